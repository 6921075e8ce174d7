//! A value of any type that keeps registered memory alive.

use std::any::{Any, TypeId};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

/// A box that may be moved while pointers into its value are in use, which a `Box` may not.
#[derive(Debug)]
pub(super) struct Owner {
    value: NonNull<dyn Any + Send>,
    /// Kept apart, since asking the value would borrow it.
    type_id: TypeId,
}

// SAFETY: it owns a value that is `Send`.
unsafe impl Send for Owner {}
// SAFETY: a shared reference never reaches the value.
unsafe impl Sync for Owner {}

impl Owner {
    pub(super) fn new<M: Any + Send>(value: M) -> Self {
        let value = NonNull::<M>::from(Box::leak(Box::new(value)));
        Self { value, type_id: TypeId::of::<M>() }
    }

    /// Also gives the value's bytes, which stay borrowed until the owner is dropped or unwrapped.
    ///
    /// `as_mut` is asked once, so it cannot answer with other bytes later.
    pub(super) fn with_bytes<M: AsMut<[u8]> + Any + Send>(value: M) -> (Self, NonNull<[u8]>) {
        let owner = Self::new(value);
        // SAFETY: the value is an `M`, and nothing else refers to it.
        let bytes = M::as_mut(unsafe { owner.value.cast().as_mut() }).into();
        (owner, bytes)
    }

    pub(super) fn is<M: Any>(&self) -> bool {
        self.type_id == TypeId::of::<M>()
    }

    /// # Panics
    ///
    /// If the value is not an `M`.
    pub(super) fn into_inner<M: Any>(self) -> M {
        assert!(self.is::<M>());
        // SAFETY: the pointer is a leaked box of an `M`, which `drop` will not see.
        *unsafe { Box::from_raw(ManuallyDrop::new(self).value.cast().as_ptr()) }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the pointer is a leaked box.
        drop(unsafe { Box::from_raw(self.value.as_ptr()) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_inside_the_value_stay_put_when_the_owner_moves() {
        let (owner, mut bytes) = Owner::with_bytes([1_u8; 4]);
        let moved = Box::new(owner);
        // SAFETY: the owner is live, and nothing else uses its bytes.
        unsafe { bytes.as_mut()[2] = 7 };
        assert!(!moved.is::<Vec<u8>>());
        assert_eq!(moved.into_inner::<[u8; 4]>(), [1, 1, 7, 1]);
    }
}
