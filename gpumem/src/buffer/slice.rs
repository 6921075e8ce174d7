//! Checked parts of a buffer.

use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use bytemuck::Pod;

use super::memory::Access;
use super::region::Region;
use super::{Buffer, DevicePointer, check_lengths};
use crate::{Error, Kind, Result};

/// Some of a [`Buffer`]'s elements, to read.
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a, T> {
    region: Region<'a>,
    len: usize,
    elements: PhantomData<&'a [T]>,
}

/// Some of a [`Buffer`]'s elements, to write.
#[derive(Debug)]
pub struct SliceMut<'a, T> {
    /// Never copied out for longer than a borrow of `self`.
    inner: Slice<'a, T>,
    elements: PhantomData<&'a mut [T]>,
}

impl<'a, T: Pod> Slice<'a, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Their size.
    pub fn byte_len(&self) -> usize {
        self.region.addresses().len()
    }

    /// The kind of memory.
    pub fn kind(&self) -> Kind {
        self.region.kind()
    }

    /// As [`Buffer::as_ptr`].
    pub fn as_ptr(&self) -> *mut T {
        self.region.pointer()
    }

    /// As [`Buffer::device_pointer`].
    pub fn device_pointer(&self) -> Result<DevicePointer<T>> {
        DevicePointer::to(self.region)
    }

    /// A part of this. A range that reaches outside is an error.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let Range { start, end } = check_range(range, self.len)?;
        let region = self.region.part(start * size_of::<T>()..end * size_of::<T>());
        Ok(Self { region, len: end - start, ..self })
    }

    /// As [`Buffer::host`].
    pub fn host(self) -> Result<&'a [T]> {
        self.region.claim_for_host(Access::Read)?;
        // SAFETY: the elements are aligned, initialised host memory, and any bytes make a `Pod`. No
        // stream is writing them, and none can be told to while the buffer is borrowed.
        Ok(unsafe { std::slice::from_raw_parts(self.as_ptr(), self.len) })
    }

    /// Copies into a slice of the same length, and waits.
    pub fn copy_to_slice(&self, to: &mut [T]) -> Result<()> {
        check_lengths(to.len(), self.len)?;
        self.region.read(bytemuck::cast_slice_mut(to))
    }

    /// Copies into a new vector, and waits.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut vector = bytemuck::try_zeroed_vec(self.len)
            .map_err(|()| Error::driver("copy to a vector", "the host has too little memory"))?;
        self.copy_to_slice(&mut vector).map(|()| vector)
    }

    pub(crate) fn region(&self) -> Region<'a> {
        self.region
    }
}

impl<'a, T: Pod> SliceMut<'a, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.inner.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.inner.is_empty()
    }

    /// The same elements, to read.
    pub fn as_slice(&self) -> Slice<'_, T> {
        self.inner
    }

    /// A part of this. A range that reaches outside is an error.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_, T>> {
        self.inner.slice(range).map(SliceMut::new)
    }

    /// The elements before `middle`, and the rest.
    pub fn split_at(self, middle: usize) -> Result<(Self, Self)> {
        Ok((Self::new(self.inner.slice(..middle)?), Self::new(self.inner.slice(middle..)?)))
    }

    /// As [`Buffer::host_mut`].
    pub fn host_mut(self) -> Result<&'a mut [T]> {
        self.inner.region.claim_for_host(Access::Write)?;
        // SAFETY: as in `Slice::host`. No stream is using them at all, and they are ours alone.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.inner.as_ptr(), self.inner.len) })
    }

    /// Sets every element, and waits.
    pub fn fill(&mut self, value: T) -> Result<()> {
        self.inner.region.fill(bytemuck::bytes_of(&value))
    }

    /// Sets every byte, and waits.
    pub fn fill_bytes(&mut self, byte: u8) -> Result<()> {
        self.inner.region.fill(&[byte])
    }

    /// Copies from a buffer or slice of the same length, of any kind or context, and waits.
    pub fn copy_from<'b>(&mut self, from: impl Into<Slice<'b, T>>) -> Result<()> {
        let from = from.into();
        check_lengths(self.len(), from.len)?;
        self.inner.region.copy(from.region)
    }

    /// Copies from a slice of the same length, and waits.
    pub fn copy_from_slice(&mut self, from: &[T]) -> Result<()> {
        check_lengths(self.len(), from.len())?;
        self.inner.region.write(bytemuck::cast_slice(from))
    }

    /// The caller has `inner` exclusively for `'a`.
    fn new(inner: Slice<'a, T>) -> Self {
        Self { inner, elements: PhantomData }
    }

    pub(super) fn narrow(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.inner.slice(range).map(Self::new)
    }

    pub(crate) fn region(&self) -> Region<'a> {
        self.inner.region
    }
}

impl<'a, T> From<&'a Buffer<T>> for Slice<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        Self { region: Region::whole(&buffer.memory), len: buffer.len, elements: PhantomData }
    }
}

impl<'a, T: Pod> From<&'a mut Buffer<T>> for SliceMut<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        Self::new((&*buffer).into())
    }
}

impl<'a, T: Pod> From<&'a mut SliceMut<'_, T>> for SliceMut<'a, T> {
    fn from(slice: &'a mut SliceMut<'_, T>) -> Self {
        Self::new(slice.inner)
    }
}

fn check_range(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start as u128,
        Bound::Excluded(&before) => before as u128 + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last as u128 + 1,
        Bound::Excluded(&end) => end as u128,
        Bound::Unbounded => len as u128,
    };
    match start <= end && end <= len as u128 {
        true => Ok(start as usize..end as usize),
        false => Err(Error::Misuse(format!("{start}..{end} is not a range within {len} elements"))),
    }
}
