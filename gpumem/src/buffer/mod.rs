//! Typed memory of any kind.

mod cursor;
mod export;
mod lent;
mod memory;
mod region;
mod slice;

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::panic::Location;

use bytemuck::Pod;
pub use cursor::Cursor;
pub use export::IpcHandle;
pub use lent::{DevicePointer, Lent, LentMut};
pub(crate) use memory::{Access, Memory, Origin};
pub(crate) use region::Region;
pub use slice::{Slice, SliceMut};

use crate::context::size_for;
use crate::{Context, Error, Kind, Result};

/// Elements in any [`Kind`] of memory, from a [`Context`] or a [`Pool`](crate::Pool).
///
/// Its own methods block; a [`Stream`](crate::Stream) has those that do not. Dropping it frees it
/// once no stream uses it. Only a buffer from a pool does not wait for that.
///
/// ```
/// use farside_gpumem::{Context, Kind};
///
/// let mut buffer = Context::host()?.alloc::<u32>(Kind::Pinned, 4)?;
/// buffer.copy_from_slice(&[1, 2, 3, 4])?;
/// buffer.slice_mut(2..)?.fill(0)?;
/// assert_eq!(buffer.to_vec()?, [1, 2, 0, 0]);
/// # Ok::<(), farside_gpumem::Error>(())
/// ```
pub struct Buffer<T> {
    pub(crate) memory: Memory,
    len: usize,
    elements: PhantomData<[T]>,
}

impl Context {
    /// Allocates `len` zeroed elements.
    #[track_caller]
    pub fn alloc<T: Pod>(&self, kind: Kind, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc_uninit(kind, len)?;
        // The system's pages are zeroed already, and are better left untouched.
        if kind != Kind::Host {
            buffer.fill_bytes(0)?;
        }
        Ok(buffer)
    }

    /// Allocates `len` elements, with whatever bytes the memory last had.
    #[track_caller]
    pub fn alloc_uninit<T: Pod>(&self, kind: Kind, len: usize) -> Result<Buffer<T>> {
        let (shared, kind, bytes) = (&self.0, self.0.actual(kind), size_for::<T>(len)?);
        let address = shared.insist(kind, bytes, || shared.acquire(kind, bytes.max(1)))?;
        shared.ledger.enter(address, bytes, kind, Location::caller());
        Ok(Buffer::new(Memory::new(address, bytes, kind, Origin::Own(shared.clone())), len))
    }
}

impl<T: Pod> Buffer<T> {
    #[inline]
    pub(crate) fn new(memory: Memory, len: usize) -> Self {
        Self { memory, len, elements: PhantomData }
    }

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
        self.memory.bytes
    }

    /// The kind of memory.
    pub fn kind(&self) -> Kind {
        self.memory.kind
    }

    /// The first element, which is aligned to 256 bytes. The buffer knows nothing of what is done
    /// through this: for kernels, [lend](crate::Stream::lend) it instead.
    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.memory.address)
    }

    /// As [`as_ptr`](Self::as_ptr), for kernels. For mapped memory the two may differ.
    #[doc(alias = "cuMemHostGetDevicePointer")]
    pub fn device_pointer(&self) -> Result<DevicePointer<T>> {
        Slice::from(self).device_pointer()
    }

    /// Some of the elements. A range that reaches outside is an error.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        Slice::from(self).slice(range)
    }

    /// As [`slice`](Self::slice), to write.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_, T>> {
        SliceMut::from(self).narrow(range)
    }

    /// The elements in place, once no stream is writing them. Memory on the device is an error.
    pub fn host(&self) -> Result<&[T]> {
        Slice::from(self).host()
    }

    /// The elements in place, once no stream is using them. Memory on the device is an error.
    ///
    /// No stream can be given them while they are borrowed:
    ///
    /// ```compile_fail,E0499
    /// # use farside_gpumem::{Buffer, Result, Stream};
    /// # fn race(stream: &Stream, mut pinned: Buffer<u8>) -> Result<()> {
    /// let elements = pinned.host_mut()?;
    /// stream.fill(&mut pinned, 1)?;
    /// elements[0] = 2;
    /// # Ok(())
    /// # }
    /// ```
    pub fn host_mut(&mut self) -> Result<&mut [T]> {
        SliceMut::from(self).host_mut()
    }

    /// Sets every element.
    pub fn fill(&mut self, value: T) -> Result<()> {
        SliceMut::from(self).fill(value)
    }

    /// Sets every byte.
    pub fn fill_bytes(&mut self, byte: u8) -> Result<()> {
        SliceMut::from(self).fill_bytes(byte)
    }

    /// Copies from a buffer or slice of the same length, of any kind or context.
    #[doc(alias = "cuMemcpy")]
    pub fn copy_from<'a>(&mut self, from: impl Into<Slice<'a, T>>) -> Result<()> {
        SliceMut::from(self).copy_from(from)
    }

    /// Copies from a slice of the same length.
    pub fn copy_from_slice(&mut self, from: &[T]) -> Result<()> {
        SliceMut::from(self).copy_from_slice(from)
    }

    /// Copies into a slice of the same length.
    pub fn copy_to_slice(&self, to: &mut [T]) -> Result<()> {
        Slice::from(self).copy_to_slice(to)
    }

    /// Copies into a new vector.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        Slice::from(self).to_vec()
    }

    /// The bytes, as something to read, write and seek in.
    pub fn cursor(&mut self) -> Cursor<'_> {
        Cursor::new(Region::whole(&self.memory))
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Memory { kind, address, .. } = self.memory;
        write!(f, "Buffer({} elements of {kind} memory at {address:#x})", self.len)
    }
}

pub(crate) fn check_lengths(to: usize, from: usize) -> Result<()> {
    match to == from {
        true => Ok(()),
        false => Err(Error::Misuse(format!("cannot copy {from} elements into {to}"))),
    }
}
