//! Memory that an allocator or another device manages, registered once and carved many times.

use std::ops::Range;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::Arc;

use super::owner::Owner;
use super::registration::Registration;
use crate::{Buffer, ProtectionDomain, RemoteAccess, RemoteRegion, Result, sys};

/// Whether the processor may touch some registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Ordinary memory, which buffers lend as slices.
    Host,
    /// Memory that only devices touch, such as a GPU's. Its buffers can be sent, written and
    /// read into. They cannot be dereferenced, or posted as receives.
    Opaque,
}

/// A registration from which buffers are carved at will, with no call to the device.
///
/// Clones share it. It is deregistered when they, and all its buffers, are dropped.
#[derive(Clone, Debug)]
#[doc(alias = "ibv_mr")]
pub struct Segment(Arc<Registration>);

impl ProtectionDomain {
    /// Registers `len` bytes of a dma-buf from `offset`, as [opaque](MemoryKind::Opaque) memory.
    ///
    /// The descriptor may be closed afterwards. A device that cannot import dma-bufs gives
    /// [`Error::Unsupported`](crate::Error::Unsupported).
    #[doc(alias = "ibv_reg_dmabuf_mr")]
    pub fn register_dma_buf(
        &self,
        descriptor: impl AsFd,
        offset: usize,
        len: usize,
        access: RemoteAccess,
    ) -> Result<Segment> {
        Registration::dma_buf(self, descriptor.as_fd(), offset, len, access.to_flags())
            .map(|registration| Segment(Arc::new(registration)))
    }

    /// Registers memory by its address. `keep_alive` is dropped once the device has let go of it.
    ///
    /// For host memory, [`register`](Self::register)'s rule on whole pages applies.
    ///
    /// # Safety
    ///
    /// - `memory` stays allocated, at this address, until `keep_alive` is dropped. If a buffer is
    ///   forgotten, that is never.
    /// - No Rust reference covers bytes that a peer may be writing. A peer that reads bytes while
    ///   they change gets any mix of old and new.
    /// - If `kind` is opaque, whoever has the segment can [write all of it](Segment::opaque_buffer)
    ///   at any time, so no other code relies on those bytes staying as they are.
    #[doc(alias = "ibv_reg_mr")]
    pub unsafe fn register_raw(
        &self,
        memory: NonNull<[u8]>,
        kind: MemoryKind,
        access: RemoteAccess,
        keep_alive: impl Send + 'static,
    ) -> Result<Segment> {
        let access = access.to_flags() | sys::IBV_ACCESS_LOCAL_WRITE;
        // SAFETY: the registration drops `keep_alive` only once it is deregistered.
        let registration = unsafe { Registration::foreign(self, memory, kind, access) }?;
        Ok(Segment(Arc::new(registration.keeping(Owner::new(keep_alive)))))
    }

    /// Registers host memory for peers to read. The device never writes it, so it may be a `static`.
    ///
    /// # Safety
    ///
    /// As for [`register_raw`](Self::register_raw).
    #[doc(alias = "ibv_reg_mr")]
    pub unsafe fn register_read_only(
        &self,
        memory: NonNull<[u8]>,
        keep_alive: impl Send + 'static,
    ) -> Result<Segment> {
        let access = sys::IBV_ACCESS_REMOTE_READ;
        // SAFETY: the registration drops `keep_alive` only once it is deregistered.
        let registration =
            unsafe { Registration::foreign(self, memory, MemoryKind::Host, access) }?;
        Ok(Segment(Arc::new(registration.keeping(Owner::new(keep_alive)))))
    }
}

impl Segment {
    /// A full buffer over `range` of opaque memory. Such buffers may overlap.
    ///
    /// # Panics
    ///
    /// If the range reaches outside the segment, or the memory is the host's.
    #[track_caller]
    pub fn opaque_buffer(&self, range: Range<usize>) -> Buffer {
        assert!(self.kind() == MemoryKind::Opaque, "carve host memory with `Segment::buffer`");
        // SAFETY: the memory is opaque.
        unsafe { self.buffer(range) }
    }

    /// A full buffer over `range`, of the segment's kind.
    ///
    /// # Safety
    ///
    /// If it is host memory, nothing else in this process uses the bytes until the buffer and all
    /// parts split from it are dropped. That includes other buffers. They are initialised by the
    /// time that it is dereferenced, and writable if it is written to.
    ///
    /// # Panics
    ///
    /// If the range reaches outside the segment.
    #[track_caller]
    pub unsafe fn buffer(&self, range: Range<usize>) -> Buffer {
        let len = self.0.fields().length;
        assert!(range.start <= range.end && range.end <= len, "{range:?} is outside {len} bytes");
        // SAFETY: the range is inside, and the caller vouches for the rest.
        unsafe { Buffer::over(Arc::clone(&self.0), range) }
    }

    /// Whether the processor may touch the memory.
    pub fn kind(&self) -> MemoryKind {
        self.0.kind()
    }

    /// Where so many bytes at that address start in the segment, if it has all of them.
    #[doc(hidden)]
    pub fn offset_of(&self, address: usize, bytes: usize) -> Option<usize> {
        let fields = self.0.fields();
        let offset = address.checked_sub(fields.addr.addr())?;
        (offset.checked_add(bytes)? <= fields.length).then_some(offset)
    }

    /// Whether it was registered in that domain.
    #[doc(hidden)]
    pub fn is_in(&self, domain: &ProtectionDomain) -> bool {
        self.0.fields().pd == domain.as_raw()
    }

    /// What a peer needs in order to reach the segment. Its key opens all of it.
    pub fn remote(&self) -> RemoteRegion {
        self.0.remote()
    }

    /// The C region, which stays owned by the segment and its buffers.
    pub fn as_raw(&self) -> *mut sys::ibv_mr {
        self.0.as_raw()
    }
}
