//! A caller's buffer while an operation uses it, with its lifetime erased.
//!
//! The protocol lets go of a loan once its operation is released (collected or withdrawn) and a
//! flush has followed. Whoever makes a loan must see to that before the buffer's own life ends.

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;

use farside_fabric::internal::transport::{MemoryExt, copy_short};
use farside_fabric::verbs::Segment;

use super::{Aliased, Buffer, BufferMut, Seal};
use crate::transport::{Memory, Region};

/// An owned buffer that the library keeps alive for a caller that has gone.
pub(crate) type Keep = Box<dyn Any + Send>;

/// Bytes to read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loan {
    bytes: NonNull<[u8]>,
    region: Option<NonNull<Region>>,
    segment: Option<NonNull<Segment>>,
}

/// Bytes to fill.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LoanMut(Loan);

// SAFETY: it stands for a reference to bytes, and ones to a `Region` and a `Segment`, which are `Sync`.
unsafe impl Send for Loan {}

impl Loan {
    /// # Safety
    ///
    /// The elements stay where they are, unchanged, until the operation is released.
    #[inline]
    pub(crate) unsafe fn new(buffer: &(impl Buffer + ?Sized)) -> Self {
        let (region, segment) =
            (buffer.region(Seal).map(NonNull::from), buffer.segment(Seal).map(NonNull::from));
        Self { bytes: super::bytes_of(buffer).into(), region, segment }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether it is neither shared nor registered.
    pub(crate) fn is_ordinary(&self) -> bool {
        self.region.is_none() && self.segment.is_none()
    }

    #[inline]
    pub(crate) fn read(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: the bytes are lent, and no transfer is writing a part that the protocol reads.
        unsafe { self.memory(range).bytes().as_ref() }
    }

    #[inline]
    pub(crate) fn memory(&self, range: Range<usize>) -> Memory<'_> {
        // SAFETY: they live as long as the buffer in them is lent.
        let (region, segment) =
            unsafe { (self.region.map(|it| it.as_ref()), self.segment.map(|it| it.as_ref())) };
        Memory::new(self.bytes, region).in_segment(segment).part(range)
    }
}

impl LoanMut {
    pub(crate) const EMPTY: Self = Self(Loan {
        bytes: NonNull::slice_from_raw_parts(NonNull::dangling(), 0),
        region: None,
        segment: None,
    });

    /// # Safety
    ///
    /// The elements stay where they are, and nothing else uses them, until the operation is
    /// released.
    #[inline]
    pub(crate) unsafe fn new(buffer: &mut (impl BufferMut + ?Sized)) -> Self {
        // First, since this borrows all of the buffer, and would end the two borrows below.
        let bytes = NonNull::<[u8]>::from(bytemuck::cast_slice_mut(buffer.elements_mut(Seal)));
        let (region, segment) =
            (buffer.region(Seal).map(NonNull::from), buffer.segment(Seal).map(NonNull::from));
        Self(Loan { bytes, region, segment })
    }

    /// A new vector that holds `bytes`, which are a whole number of elements, and a loan of it.
    pub(crate) fn allocate<T: bytemuck::Pod + Send>(bytes: usize) -> Option<(Keep, Self)> {
        let count = bytes.checked_div(size_of::<T>()).unwrap_or(0);
        let mut vector = bytemuck::try_zeroed_vec::<T>(count).ok()?;
        // SAFETY: the operation owns the vector, and gives it up only when it is released.
        let loan = unsafe { Self::new(&mut vector) };
        Some((Aliased::new(vector).into_keep(), loan))
    }

    #[inline(always)]
    pub(crate) fn write(&mut self, offset: usize, bytes: &[u8]) {
        let to = self.memory(offset..offset + bytes.len()).bytes().cast::<u8>();
        // SAFETY: the range is inside the loan, which nothing else uses. Any bytes make a `Pod`.
        unsafe { copy_short(bytes, to.as_ptr()) };
    }
}

impl std::ops::Deref for LoanMut {
    type Target = Loan;

    #[inline]
    fn deref(&self) -> &Loan {
        &self.0
    }
}
