//! Slices that know which segment they lie in, if any.

use std::ops::{Deref, DerefMut};

use crate::{MemoryKind, Segment};

/// A borrow of host memory that may lie in a [`Segment`]: `&[T]` or `&mut [T]`, to which it
/// dereferences.
///
/// It is how an allocator shows a messaging library whether memory is registered already.
#[derive(Debug)]
pub struct HostSlice<S> {
    elements: S,
    segment: Option<Segment>,
}

impl<S> HostSlice<S> {
    /// `segment` is kept only if it is host memory, and has all the elements.
    pub fn new<T>(elements: S, segment: Option<Segment>) -> Self
    where
        S: Deref<Target = [T]>,
    {
        let (address, bytes) = (elements.as_ptr().addr(), size_of_val::<[T]>(&elements));
        let segment = segment.filter(|segment| {
            segment.kind() == MemoryKind::Host && segment.offset_of(address, bytes).is_some()
        });
        Self { elements, segment }
    }

    /// The segment that has the elements, if they are registered.
    pub fn segment(&self) -> Option<&Segment> {
        self.segment.as_ref()
    }
}

impl<S: Deref> Deref for HostSlice<S> {
    type Target = S::Target;

    fn deref(&self) -> &S::Target {
        &self.elements
    }
}

impl<S: DerefMut> DerefMut for HostSlice<S> {
    fn deref_mut(&mut self) -> &mut S::Target {
        &mut self.elements
    }
}
