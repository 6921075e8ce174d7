//! An operation that outlives the call which started it.

use crate::collective::{Collective, Operation};

/// An operation whose type and lifetime are erased.
pub(crate) struct BoxedOperation(pub(super) Box<dyn Operation + Send>);

impl BoxedOperation {
    /// # Safety
    ///
    /// It is dropped, or [unboxed](Self::unbox), before any borrow in the operation ends.
    #[inline]
    pub(crate) unsafe fn new<'a>(operation: impl Collective + Send + 'a) -> Self {
        let boxed: Box<dyn Operation + Send + 'a> = Box::new(operation);
        // SAFETY: as the caller promises.
        Self(unsafe {
            std::mem::transmute::<Box<dyn Operation + Send + 'a>, Box<dyn Operation + Send>>(boxed)
        })
    }

    /// # Safety
    ///
    /// It was made from a `C`.
    #[inline]
    pub(crate) unsafe fn unbox<C: Collective>(self) -> C::Buffers {
        // SAFETY: as the caller promises.
        unsafe { Box::from_raw(Box::into_raw(self.0).cast::<C>()) }.into_buffers()
    }

    /// # Safety
    ///
    /// It was made from a `C`. The buffers may be used for as long as it is borrowed.
    pub(crate) unsafe fn buffers<C: Collective>(&mut self) -> *mut C::Buffers {
        // SAFETY: as the caller promises.
        unsafe { (*std::ptr::from_mut(&mut *self.0).cast::<C>()).buffers_mut() }
    }
}
