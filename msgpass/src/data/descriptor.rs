//! The one description of a message's bytes, which every call passes down.

use std::any::Any;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Range;
use std::ptr::NonNull;

use bytemuck::Pod;
use farside_fabric::internal::transport::{MemoryExt, copy_short};
use farside_fabric::verbs::Segment;

use super::{Element, Layout};
use crate::transport::{Memory, Region};

/// A borrow of a message's elements, wherever they lie. Offsets count the message's own bytes.
///
/// It is a shared reference if it was made from one, and otherwise a unique one.
#[derive(Debug)]
pub struct Data<'a> {
    address: NonNull<u8>,
    length: usize,
    kind: Kind<'a>,
    /// The size of an element.
    unit: u32,
    element: Element,
    access: Access,
    borrow: PhantomData<&'a mut [u8]>,
}

#[derive(Debug)]
enum Kind<'a> {
    Ordinary,
    /// It lies in an allocation of the library's.
    Shared(&'a Region),
    /// It lies in the user's own registration with a verbs device.
    Registered(&'a Segment),
    /// Its elements are at the layout's positions from the address.
    Scattered(Layout),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Access {
    Read,
    Write,
}

// SAFETY: it stands for references to bytes, a `Region`, a `Segment` and a `Layout`, which are `Sync`.
unsafe impl Send for Data<'_> {}

impl<'a> Data<'a> {
    #[inline(always)]
    pub(crate) fn new<T: Pod>(elements: &'a [T]) -> Self {
        Self::over(NonNull::from(elements), Access::Read)
    }

    #[inline(always)]
    pub(crate) fn new_mut<T: Pod>(elements: &'a mut [T]) -> Self {
        Self::over(NonNull::from(elements), Access::Write)
    }

    #[inline(always)]
    fn over<T: Pod>(elements: NonNull<[T]>, access: Access) -> Self {
        const { assert!(size_of::<T>() <= u32::MAX as usize, "an element has under 4 GiB") };
        Self {
            address: elements.cast(),
            length: elements.len() * size_of::<T>(),
            kind: Kind::Ordinary,
            unit: size_of::<T>() as u32,
            element: Element::of::<T>(),
            access,
            borrow: PhantomData,
        }
    }

    /// No bytes, for a request that has no buffer or is yet to get one.
    #[inline(always)]
    pub(crate) fn empty<T: Pod>() -> Self {
        Self::new_mut::<T>(&mut [])
    }

    /// The elements at a layout's positions from `base`.
    ///
    /// # Safety
    ///
    /// For `'a`, those elements can be read and nothing changes them. If `is_writable`, they can
    /// be written too, and nothing else uses them.
    #[cfg(feature = "ndarray")]
    pub(super) unsafe fn at<T: Pod>(base: NonNull<T>, layout: &Layout, is_writable: bool) -> Self {
        let access = if is_writable { Access::Write } else { Access::Read };
        let whole = Self::over(NonNull::slice_from_raw_parts(base, layout.extent()), access);
        whole.select(layout)
    }

    /// Names the allocation that it lies in.
    ///
    /// # Safety
    ///
    /// It does lie in it.
    #[inline(always)]
    pub(super) unsafe fn in_region(self, region: &'a Region) -> Self {
        Self { kind: Kind::Shared(region), ..self }
    }

    /// Names a registration, which a transport uses only if the bytes lie in it.
    #[inline(always)]
    pub(super) fn in_segment(self, segment: Option<&'a Segment>) -> Self {
        Self { kind: segment.map_or(Kind::Ordinary, Kind::Registered), ..self }
    }

    /// A unique borrow of a registered slice, with its registration.
    pub(super) fn of_host_slice<T: Pod>(
        slice: &'a mut farside_fabric::verbs::HostSlice<&mut [T]>,
    ) -> Self {
        let elements = NonNull::from(&mut **slice);
        Self::over(elements, Access::Write).in_segment(slice.segment())
    }

    /// The elements that a layout picks. Panics unless it is contiguous and holds them.
    pub(super) fn select(mut self, layout: &Layout) -> Self {
        let unit = self.unit();
        assert!(self.is_contiguous() && (unit == 0 || layout.extent() <= self.length / unit));
        match layout.as_run() {
            // SAFETY: the run lies within the extent.
            Some(run) => self.address = unsafe { self.address.add(run.start * unit) },
            None => self.kind = Kind::Scattered(layout.clone()),
        }
        self.length = layout.len().checked_mul(unit).expect("a message fits the address space");
        self
    }

    /// Erases the borrow's lifetime.
    ///
    /// # Safety
    ///
    /// The borrow would be valid until the result is dropped, and every transfer that was started
    /// on its [`memory`](Self::memory) is over.
    #[inline(always)]
    pub(crate) unsafe fn extend(self) -> Data<'static> {
        // SAFETY: as the caller promises.
        unsafe { std::mem::transmute(self) }
    }

    /// Some of its bytes, as elements of that type. Panics unless it is contiguous and has them.
    ///
    /// # Safety
    ///
    /// As for [`extend`](Self::extend), where nothing else uses those bytes if `is_writable`, and
    /// nothing changes them otherwise.
    #[inline(always)]
    pub(crate) unsafe fn part(
        &self,
        (offset, length): (usize, usize),
        element: Element,
        is_writable: bool,
    ) -> Data<'static> {
        let address = self.address_of(&(offset..offset.wrapping_add(length)));
        let kind = match self.kind {
            Kind::Ordinary => Kind::Ordinary,
            Kind::Shared(region) => Kind::Shared(region),
            Kind::Registered(segment) => Kind::Registered(segment),
            Kind::Scattered(_) => unreachable!("only contiguous data has parts"),
        };
        let access = if is_writable { self.access } else { Access::Read };
        let part = Data { address, length, kind, unit: 1, element, access, borrow: PhantomData };
        // SAFETY: as the caller promises.
        unsafe { part.extend() }
    }

    /// In bytes.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub(crate) fn unit(&self) -> usize {
        self.unit as usize
    }

    #[inline(always)]
    pub(crate) fn element(&self) -> Element {
        self.element
    }

    #[inline(always)]
    pub(crate) fn is_contiguous(&self) -> bool {
        !matches!(self.kind, Kind::Scattered(_))
    }

    /// Whether a transport can reach it with no registration of its own.
    pub(crate) fn is_registered(&self) -> bool {
        matches!(self.kind, Kind::Shared(_) | Kind::Registered(_))
    }

    /// Whether so many bytes are a whole number of its elements.
    #[inline(always)]
    pub(crate) fn is_whole(&self, length: usize) -> bool {
        // A division takes as long as all the rest of a receive.
        match self.unit() {
            unit if unit.is_power_of_two() => length & (unit - 1) == 0,
            unit => length.is_multiple_of(unit),
        }
    }

    /// Makes it describe a message that it has received, which is no longer than it.
    #[inline(always)]
    pub(crate) fn shrink_to(&mut self, length: usize, element: Element) {
        assert!(length <= self.length);
        (self.length, self.element) = (length, element);
    }

    /// Ends the borrow.
    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        (self.length, self.kind) = (0, Kind::Ordinary);
    }

    /// Panics unless it has those bytes. Of scattered ones, it gives the base.
    #[inline(always)]
    fn address_of(&self, range: &Range<usize>) -> NonNull<u8> {
        assert!(range.start <= range.end && range.end <= self.length);
        if !self.is_contiguous() {
            return self.address;
        }
        // SAFETY: the range is checked.
        unsafe { self.address.add(range.start) }
    }

    /// `None` unless it is contiguous.
    #[inline(always)]
    pub(crate) fn bytes(&self, range: Range<usize>) -> Option<&[u8]> {
        // SAFETY: they are borrowed. Whoever lets a transfer fill some of them reads only others.
        self.memory(range).map(|memory| unsafe { memory.bytes().as_ref() })
    }

    /// `None` unless it is contiguous.
    #[inline(always)]
    pub(crate) fn into_bytes(self) -> Option<&'a [u8]> {
        if !self.is_contiguous() {
            return None;
        }
        // SAFETY: they are borrowed for that long.
        Some(unsafe { NonNull::slice_from_raw_parts(self.address, self.length).as_ref() })
    }

    /// `None` unless it is contiguous and writable.
    #[inline(always)]
    pub(crate) fn into_bytes_mut(self) -> Option<&'a mut [u8]> {
        if !self.is_contiguous() || self.access != Access::Write {
            return None;
        }
        // SAFETY: they are uniquely borrowed for that long, and any bytes make a `Pod`.
        Some(unsafe { NonNull::slice_from_raw_parts(self.address, self.length).as_mut() })
    }

    /// What to give a bulk transfer. `None` unless it is contiguous.
    #[inline(always)]
    pub(crate) fn memory(&self, range: Range<usize>) -> Option<Memory<'_>> {
        let bytes = NonNull::slice_from_raw_parts(self.address_of(&range), range.len());
        match self.kind {
            Kind::Ordinary => Some(Memory::new(bytes, None)),
            Kind::Shared(region) => Some(Memory::new(bytes, Some(region))),
            Kind::Registered(segment) => Some(Memory::new(bytes, None).in_segment(Some(segment))),
            Kind::Scattered(_) => None,
        }
    }

    /// Fills `into` with its bytes from `offset` on.
    pub(crate) fn pack(&self, offset: usize, into: &mut [u8]) {
        let start = self.address_of(&(offset..offset + into.len())).as_ptr();
        // SAFETY: the elements are borrowed, so `into` is none of them, and the range is checked.
        unsafe {
            match &self.kind {
                Kind::Scattered(it) => it.pack(self.address.as_ptr(), self.unit(), offset, into),
                _ => into.as_mut_ptr().copy_from_nonoverlapping(start, into.len()),
            }
        }
    }

    /// Its first `length` bytes.
    pub(crate) fn to_vec(&self, length: usize) -> Vec<u8> {
        self.bytes(0..length).map(<[u8]>::to_vec).unwrap_or_else(|| {
            let mut bytes = vec![0; length];
            self.pack(0, &mut bytes);
            bytes
        })
    }

    /// Replaces its bytes from `offset` on. Panics unless it is writable.
    #[inline(always)]
    pub(crate) fn unpack(&mut self, offset: usize, from: &[u8]) {
        assert!(self.access == Access::Write);
        assert!(offset <= self.length && from.len() <= self.length - offset);
        // SAFETY: the elements are uniquely borrowed, the range is checked, and any bytes make a `Pod`.
        unsafe {
            match &self.kind {
                Kind::Scattered(it) => it.unpack(self.address.as_ptr(), self.unit(), offset, from),
                _ => copy_short(from, self.address.add(offset).as_ptr()),
            }
        }
    }

    /// Takes a whole message, and then describes just that, if it fits as it is and in one copy.
    #[inline(always)]
    pub(crate) fn try_fill(&mut self, message: &[u8], element: Element) -> bool {
        let length = message.len();
        if !((length == self.length || length < self.length && self.is_whole(length))
            && self.element.agrees_with(element)
            && self.is_contiguous()
            && self.access == Access::Write)
        {
            return false;
        }
        (self.length, self.element) = (length, element);
        // SAFETY: as in `unpack`.
        unsafe { copy_short(message, self.address.as_ptr()) };
        true
    }

    /// A new vector of `length` bytes, which are a whole number of elements, and a borrow of it.
    ///
    /// # Safety
    ///
    /// The borrow is dropped before the vector is used or dropped.
    pub(crate) unsafe fn allocate<T: Pod + Send>(length: usize) -> Option<(Self, KeepAlive)> {
        let count = length.checked_div(size_of::<T>()).unwrap_or(0);
        let mut vector = Aliased::new(bytemuck::try_zeroed_vec::<T>(count).ok()?);
        let data = Self::over(NonNull::from(&mut vector.get_mut()[..]), Access::Write);
        Some((data, vector.keep_alive()))
    }
}

/// An owned buffer that the library holds for a caller, or after the caller has gone.
#[derive(Debug)]
pub(crate) struct KeepAlive(Box<dyn Any + Send>);

impl KeepAlive {
    /// Panics unless it was made from a `B`.
    pub(crate) fn into_inner<B: 'static>(self) -> B {
        self.0
            .downcast::<Aliased<B>>()
            .expect("a request gives back what it was given")
            .into_inner()
    }
}

/// A buffer, or a reference to one, that an extended [`Data`] points into. Moving a bare `Box` or
/// `&mut` would tell the compiler that nothing else does.
pub(crate) struct Aliased<B>(MaybeUninit<B>);

impl<B> Aliased<B> {
    #[inline(always)]
    pub(crate) fn new(buffer: B) -> Self {
        Self(MaybeUninit::new(buffer))
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self) -> &mut B {
        // SAFETY: it is initialised for as long as `self` lives.
        unsafe { self.0.assume_init_mut() }
    }

    #[inline(always)]
    pub(crate) fn into_inner(self) -> B {
        // SAFETY: it is initialised, and is not dropped a second time.
        unsafe { ManuallyDrop::new(self).0.assume_init_read() }
    }

    pub(crate) fn keep_alive(self) -> KeepAlive
    where
        B: Send + 'static,
    {
        KeepAlive(Box::new(self))
    }
}

impl<B> Drop for Aliased<B> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: it is initialised, and is not used again.
        unsafe { self.0.assume_init_drop() }
    }
}
