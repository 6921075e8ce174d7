//! What messages are sent from and received into.

mod element;
mod loan;
mod shared;
mod space;

use std::sync::Arc;

use bytemuck::Pod;
use farside_fabric::verbs::HostSlice;

pub(crate) use element::Element;
pub(crate) use loan::{Keep, Loan, LoanMut};
pub(crate) use sealed::Seal;
pub use shared::SharedBuffer;
pub(crate) use space::{Aliased, space_for, space_in, unpack};

/// Plain data to send: a slice, array, vector, `Box<[T]>`, `Arc<[T]>` or [`SharedBuffer`], or a
/// `HostSlice` of `farside-verbs`, such as the `message` of a `farside-gpumem` buffer.
///
/// A reference to a buffer is one too. Its elements are of the [`Pod`] type `Self::Element`.
pub trait Buffer: sealed::Buffer {}

/// Plain data to receive into. For a vector, that is the elements that it already has.
pub trait BufferMut: Buffer + sealed::BufferMut {}

/// A buffer that a request or a future can own: a vector, `Box<[T]>`, `Arc<[T]>` or
/// [`SharedBuffer`]. Its elements stay where they are when it moves.
pub trait OwnedBuffer: Buffer + sealed::Owned + Send + 'static {}

impl<T: Pod> Buffer for [T] {}
impl<T: Pod, const N: usize> Buffer for [T; N] {}
impl<T: Pod> Buffer for Vec<T> {}
impl<T: Pod> Buffer for Box<[T]> {}
impl<T: Pod> Buffer for Arc<[T]> {}
impl<T: Pod> Buffer for SharedBuffer<T> {}
impl<T: Pod> Buffer for HostSlice<&[T]> {}
impl<T: Pod> Buffer for HostSlice<&mut [T]> {}
impl<B: Buffer + ?Sized> Buffer for &B {}
impl<B: Buffer + ?Sized> Buffer for &mut B {}

impl<T: Pod> BufferMut for [T] {}
impl<T: Pod, const N: usize> BufferMut for [T; N] {}
impl<T: Pod> BufferMut for Vec<T> {}
impl<T: Pod> BufferMut for Box<[T]> {}
impl<T: Pod> BufferMut for SharedBuffer<T> {}
impl<T: Pod> BufferMut for HostSlice<&mut [T]> {}
impl<B: BufferMut + ?Sized> BufferMut for &mut B {}

impl<T: Pod + Send> OwnedBuffer for Vec<T> {}
impl<T: Pod + Send> OwnedBuffer for Box<[T]> {}
impl<T: Pod + Send + Sync> OwnedBuffer for Arc<[T]> {}
impl<T: Pod + Send> OwnedBuffer for SharedBuffer<T> {}

pub(crate) mod sealed {
    use std::sync::Arc;

    use bytemuck::Pod;

    use farside_fabric::verbs::{HostSlice, Segment};

    use crate::transport::Region;

    /// Keeps other crates from calling these methods through a bound.
    #[derive(Debug)]
    pub struct Seal;

    pub trait Buffer {
        type Element: Pod;

        fn elements(&self, _: Seal) -> &[Self::Element];

        /// The library's allocation that holds the elements.
        #[inline]
        fn region(&self, _: Seal) -> Option<&Region> {
            None
        }

        /// The registration that holds the elements.
        #[inline]
        fn segment(&self, _: Seal) -> Option<&Segment> {
            None
        }
    }

    pub trait BufferMut: Buffer {
        fn elements_mut(&mut self, _: Seal) -> &mut [Self::Element];
    }

    pub trait Owned {}

    impl<T> Owned for Vec<T> {}
    impl<T> Owned for Box<[T]> {}
    impl<T> Owned for Arc<[T]> {}
    impl<T> Owned for super::SharedBuffer<T> {}

    macro_rules! contiguous {
        ($([$($generics:tt)*] $container:ty),*) => {$(
            impl<T: Pod, $($generics)*> Buffer for $container {
                type Element = T;

                #[inline]
                fn elements(&self, _: Seal) -> &[T] {
                    self
                }
            }

            impl<T: Pod, $($generics)*> BufferMut for $container {
                #[inline]
                fn elements_mut(&mut self, _: Seal) -> &mut [T] {
                    self
                }
            }
        )*};
    }

    contiguous!([] [T], [const N: usize] [T; N], [] Vec<T>, [] Box<[T]>);

    macro_rules! references {
        ($($reference:ty),*) => {$(
            impl<B: Buffer + ?Sized> Buffer for $reference {
                type Element = B::Element;

                #[inline]
                fn elements(&self, seal: Seal) -> &[B::Element] {
                    B::elements(self, seal)
                }

                #[inline]
                fn region(&self, seal: Seal) -> Option<&Region> {
                    B::region(self, seal)
                }

                #[inline]
                fn segment(&self, seal: Seal) -> Option<&Segment> {
                    B::segment(self, seal)
                }
            }
        )*};
    }

    references!(&B, &mut B);

    impl<B: BufferMut + ?Sized> BufferMut for &mut B {
        #[inline]
        fn elements_mut(&mut self, seal: Seal) -> &mut [B::Element] {
            B::elements_mut(self, seal)
        }
    }

    impl<T: Pod> Buffer for HostSlice<&[T]> {
        type Element = T;

        fn elements(&self, _: Seal) -> &[T] {
            self
        }

        fn segment(&self, _: Seal) -> Option<&Segment> {
            HostSlice::segment(self)
        }
    }

    impl<T: Pod> Buffer for HostSlice<&mut [T]> {
        type Element = T;

        fn elements(&self, _: Seal) -> &[T] {
            self
        }

        fn segment(&self, _: Seal) -> Option<&Segment> {
            HostSlice::segment(self)
        }
    }

    impl<T: Pod> BufferMut for HostSlice<&mut [T]> {
        fn elements_mut(&mut self, _: Seal) -> &mut [T] {
            self
        }
    }

    impl<T: Pod> Buffer for Arc<[T]> {
        type Element = T;

        #[inline]
        fn elements(&self, _: Seal) -> &[T] {
            self
        }
    }
}

#[inline]
pub(crate) fn bytes_of(buffer: &(impl Buffer + ?Sized)) -> &[u8] {
    bytemuck::cast_slice(buffer.elements(Seal))
}

#[inline(always)]
pub(crate) fn element_of<B: Buffer + ?Sized>(_: &B) -> Element {
    Element::of::<B::Element>()
}
