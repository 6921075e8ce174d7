//! Buffers that the library allocates.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::slice;
use std::sync::Arc;

use farside_fabric::internal::transport::RegionExt;

use bytemuck::Pod;

use super::buffer::sealed::{self, Seal};
use super::{Buffer, BufferMut, Data, OwnedBuffer};
use crate::transport::Region;
use crate::{Error, Result};

/// A buffer for long messages that is used many times. It dereferences to a slice.
///
/// Peers on this host map it and copy without a system call, and an RDMA device registers it once.
/// For that, pass the buffer itself to a call, and not a slice of it. Each holds a descriptor.
///
/// ```
/// # use farside_msgpass::SharedBuffer;
/// let mut halo = SharedBuffer::<f64>::zeroed(1 << 16)?;
/// halo[0] = 1.5;
/// # Ok::<_, farside_msgpass::Error>(())
/// ```
#[doc(alias = "MPI_Alloc_mem")]
pub struct SharedBuffer<T> {
    /// Not a `Box`, whose moves would assert that nothing else points to it.
    region: Arc<Region>,
    len: usize,
    elements: PhantomData<[T]>,
}

impl<T: Pod> SharedBuffer<T> {
    /// Allocates `len` elements.
    pub fn zeroed(len: usize) -> Result<Self> {
        const { assert!(align_of::<T>() <= 4096, "a region is aligned only to a page") };
        let bytes = std::alloc::Layout::array::<T>(len).map_err(|_| {
            Error::Misuse(format!("{len} elements of {} bytes fit no memory", size_of::<T>()))
        })?;
        Ok(Self { region: Arc::new(Region::new(bytes.size())?), len, elements: PhantomData })
    }
}

impl<T> Deref for SharedBuffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the region holds `len` aligned elements, for which any bytes are valid. A peer
        // writes there only while a receive owns this buffer.
        unsafe { slice::from_raw_parts(self.region.bytes().cast().as_ptr(), self.len) }
    }
}

impl<T> DerefMut for SharedBuffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and nothing else has the region.
        unsafe { slice::from_raw_parts_mut(self.region.bytes().cast().as_ptr(), self.len) }
    }
}

impl<T: Pod> Buffer for SharedBuffer<T> {}
impl<T: Pod> BufferMut for SharedBuffer<T> {}
impl<T: Pod + Send> OwnedBuffer for SharedBuffer<T> {}
impl<T> sealed::Owned for SharedBuffer<T> {}

impl<T: Pod> sealed::Buffer for SharedBuffer<T> {
    type Element = T;

    #[inline]
    fn data(&self, _: Seal) -> Data<'_> {
        // SAFETY: the elements are the region's.
        unsafe { Data::new(self).in_region(&self.region) }
    }
}

impl<T: Pod> sealed::BufferMut for SharedBuffer<T> {
    #[inline]
    fn data_mut(&mut self, _: Seal) -> Data<'_> {
        let start = self.region.bytes().cast::<T>().as_ptr();
        // SAFETY: as in `deref_mut` and `data`.
        unsafe { Data::new_mut(slice::from_raw_parts_mut(start, self.len)).in_region(&self.region) }
    }
}

impl<T> fmt::Debug for SharedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedBuffer").field("len", &self.len).finish_non_exhaustive()
    }
}
