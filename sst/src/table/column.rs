//! The typed handles by which a program names columns.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use bytemuck::Pod;

pub(super) use self::sealed::{Handle, Sealed};

/// A column that holds a `u64` which only grows.
#[derive(Clone, Copy, Debug)]
pub struct Counter(Handle);

/// A column that holds a `bool`. Like a counter, it lands after the values that are put with it.
#[derive(Clone, Copy, Debug)]
pub struct Flag(Handle);

/// A column that holds a `T`.
#[derive(Clone, Copy)]
pub struct Value<T>(Handle, PhantomData<fn() -> T>);

/// A run of [`Counter`]s, [`Flag`]s or [`Value`]s whose length is chosen at run time.
///
/// Each element is set, sent and read by itself: it is never torn, but two elements may be from
/// different puts.
#[derive(Clone, Copy, Debug)]
pub struct Vector<C> {
    first: C,
    len: usize,
}

/// A [`Counter`], a [`Flag`] or a [`Value`], also as an element of a [`Vector`].
pub trait Column: Columns {
    /// What the column holds.
    type Item;

    #[doc(hidden)]
    fn from_handle(handle: Handle) -> Self;

    /// The item whose bytes `fill` gives.
    #[doc(hidden)]
    fn read(fill: impl FnOnce(&mut [u8])) -> Self::Item;
}

/// A [`Column`] or a [`Vector`].
pub trait Columns: Sealed + Copy {}

mod sealed {
    #[derive(Clone, Copy, Debug)]
    pub struct Handle {
        pub index: usize,
        /// Unique in the process, to catch a handle that is used on the wrong table.
        pub serial: u64,
        pub element: usize,
    }

    pub trait Sealed {
        /// Of the first entry.
        fn handle(&self) -> Handle;

        fn entries(&self) -> usize {
            1
        }
    }
}

impl<C: Column> Vector<C> {
    pub(super) fn new(first: C, len: usize) -> Self {
        Self { first, len }
    }

    /// How many elements it has.
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// One element, which serves wherever a column does.
    ///
    /// # Panics
    ///
    /// If `index` is out of bounds.
    #[inline]
    #[track_caller]
    pub fn at(self, index: usize) -> C {
        assert!(index < self.len, "a vector of {} has no element {index}", self.len);
        self.skip(index)
    }

    /// A range of its elements, numbered from 0 again.
    ///
    /// # Panics
    ///
    /// If `range` is out of bounds.
    #[track_caller]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        let len = self.len;
        assert!(start <= end && end <= len, "a vector of {len} has no range {start}..{end}");
        Self::new(self.skip(start), end - start)
    }

    /// Its elements, in order.
    pub fn iter(self) -> impl ExactSizeIterator<Item = C> {
        (0..self.len).map(move |index| self.at(index))
    }

    #[inline]
    fn skip(self, elements: usize) -> C {
        let first = self.first.handle();
        C::from_handle(Handle { element: first.element + elements, ..first })
    }
}

impl Column for Counter {
    type Item = u64;

    #[inline]
    fn from_handle(handle: Handle) -> Self {
        Self(handle)
    }

    #[inline(always)]
    fn read(fill: impl FnOnce(&mut [u8])) -> u64 {
        Value::<u64>::read(fill)
    }
}

impl Column for Flag {
    type Item = bool;

    #[inline]
    fn from_handle(handle: Handle) -> Self {
        Self(handle)
    }

    #[inline(always)]
    fn read(fill: impl FnOnce(&mut [u8])) -> bool {
        Value::<u64>::read(fill) != 0
    }
}

impl<T: Pod> Column for Value<T> {
    type Item = T;

    #[inline]
    fn from_handle(handle: Handle) -> Self {
        Self(handle, PhantomData)
    }

    #[inline(always)]
    fn read(fill: impl FnOnce(&mut [u8])) -> T {
        let mut item = T::zeroed();
        fill(bytemuck::bytes_of_mut(&mut item));
        item
    }
}

impl Columns for Counter {}
impl Columns for Flag {}
impl<T: Pod> Columns for Value<T> {}
impl<C: Column> Columns for Vector<C> {}

impl Sealed for Counter {
    #[inline]
    fn handle(&self) -> Handle {
        self.0
    }
}

impl Sealed for Flag {
    #[inline]
    fn handle(&self) -> Handle {
        self.0
    }
}

impl<T> Sealed for Value<T> {
    #[inline]
    fn handle(&self) -> Handle {
        self.0
    }
}

impl<C: Column> Sealed for Vector<C> {
    fn handle(&self) -> Handle {
        self.first.handle()
    }

    fn entries(&self) -> usize {
        self.len
    }
}

impl<T> fmt::Debug for Value<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Value").field(&self.0).finish()
    }
}
