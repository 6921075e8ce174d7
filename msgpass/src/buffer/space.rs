//! Buffers in the forms that operations hold them in.

use std::mem::{ManuallyDrop, MaybeUninit};

use bytemuck::Pod;

use super::{BufferMut, Element, Keep, LoanMut};
use crate::protocol::{Space, Tenure};

/// # Safety
///
/// As for [`LoanMut::new`].
#[inline(always)]
pub(crate) unsafe fn space_in<B: BufferMut + ?Sized>(buffer: &mut B, tenure: Tenure) -> Space {
    let (unit, element) = (size_of::<B::Element>(), Element::of::<B::Element>());
    // SAFETY: as the caller promises.
    Space { loan: unsafe { LoanMut::new(buffer) }, unit, element, tenure }
}

/// For a vector that is made to fit its message.
pub(crate) fn space_for<T: Pod + Send>() -> Space {
    let tenure = Tenure::Made(LoanMut::allocate::<T>);
    Space { loan: LoanMut::EMPTY, unit: size_of::<T>(), element: Element::of::<T>(), tenure }
}

/// The buffer that an operation owned.
pub(crate) fn unpack<B: 'static>(keep: Option<Keep>) -> B {
    let buffer = keep.and_then(|keep| keep.downcast::<Aliased<B>>().ok());
    buffer.expect("an operation gives back what it was given").into_inner()
}

/// A buffer, or a reference to one, that is lent out. Moving a bare `Box` or `&mut` would tell the
/// compiler that nothing else points to the elements.
pub(crate) struct Aliased<B>(MaybeUninit<B>);

impl<B> Aliased<B> {
    #[inline(always)]
    pub(crate) fn new(buffer: B) -> Self {
        Self(MaybeUninit::new(buffer))
    }

    /// To make the loan from.
    #[inline(always)]
    pub(crate) fn get_mut(&mut self) -> &mut B {
        // SAFETY: it is initialised for as long as `self` lives.
        unsafe { self.0.assume_init_mut() }
    }

    /// For when the loan is over.
    #[inline(always)]
    pub(crate) fn into_inner(self) -> B {
        // SAFETY: it is initialised, and is not dropped a second time.
        unsafe { ManuallyDrop::new(self).0.assume_init_read() }
    }

    pub(crate) fn into_keep(self) -> Keep
    where
        B: Send + 'static,
    {
        Box::new(self)
    }
}

impl<B> Drop for Aliased<B> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: it is initialised, and is not used again.
        unsafe { self.0.assume_init_drop() }
    }
}
