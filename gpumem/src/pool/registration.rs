//! Pools whose memory a NIC can use without registering it again.

use bytemuck::Pod;
use farside_verbs::{HostSlice, ProtectionDomain, Segment};

use super::PoolBuilder;
use crate::buffer::{Origin, Region};
use crate::{Buffer, Result, Slice, SliceMut};

impl PoolBuilder {
    /// Registers each of the pool's segments with a NIC, once, when the pool grows by it. No buffer
    /// then spans two, and a segment is deregistered before it is freed.
    ///
    /// A peer that has been given a segment's key can read all of it. Device memory is of
    /// [`Kind::Communication`](crate::Kind::Communication) then, and needs a NIC that can register
    /// it by its address, which on Linux takes `nvidia-peermem`.
    pub fn register(mut self, domain: &ProtectionDomain) -> Self {
        self.domain = Some(domain.clone());
        self
    }
}

impl<T: Pod> Buffer<T> {
    /// Whether it is from a [registered](PoolBuilder::register) pool.
    pub fn is_registered(&self) -> bool {
        segment_of(Slice::from(self).region()).is_some()
    }

    /// The segment of a [registered](PoolBuilder::register) pool that holds it, and its offset
    /// there in bytes, for requests of your own.
    ///
    /// # Safety
    ///
    /// Requests on the segment stay within this buffer, and end before it is dropped. One that
    /// writes overlaps no other use of those bytes, by the host or by a stream.
    pub unsafe fn segment(&self) -> Option<(Segment, usize)> {
        segment_of(Slice::from(self).region())
    }

    /// As [`host`](Self::host), in the form that `farside-msgpass` sends best.
    ///
    /// Any buffer that the host can touch will do. One from a [registered](PoolBuilder::register)
    /// pool brings its segment, so that a NIC reads it with no further registration.
    pub fn message(&self) -> Result<HostSlice<&[T]>> {
        Slice::from(self).message()
    }

    /// As [`message`](Self::message), to receive into.
    pub fn message_mut(&mut self) -> Result<HostSlice<&mut [T]>> {
        SliceMut::from(self).message_mut()
    }
}

impl<'a, T: Pod> Slice<'a, T> {
    /// As [`Buffer::message`].
    pub fn message(self) -> Result<HostSlice<&'a [T]>> {
        let segment = segment_of(self.region()).map(|(segment, _)| segment);
        Ok(HostSlice::new(self.host()?, segment))
    }
}

impl<'a, T: Pod> SliceMut<'a, T> {
    /// As [`Buffer::message_mut`].
    pub fn message_mut(self) -> Result<HostSlice<&'a mut [T]>> {
        let segment = segment_of(self.region()).map(|(segment, _)| segment);
        Ok(HostSlice::new(self.host_mut()?, segment))
    }
}

fn segment_of(region: Region<'_>) -> Option<(Segment, usize)> {
    let Origin::Pool(loan) = &region.memory.origin else { return None };
    let (start, segment) = loan.segment()?;
    Some((segment, region.addresses().start - start))
}
