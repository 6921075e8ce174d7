//! What messages are sent from and received into.

use std::sync::Arc;

use bytemuck::Pod;
use farside_fabric::verbs::HostSlice;

use self::sealed::Seal;
use super::Data;

/// Plain data to send. Its elements are of the [`Pod`] type `Self::Element`.
///
/// | Elements | Buffer |
/// |---|---|
/// | side by side | a slice, array, vector, `Box<[T]>`, `Arc<[T]>` or [`SharedBuffer`](crate::SharedBuffer) |
/// | registered | a `HostSlice` of `farside-verbs`, such as the `message` of a `farside-gpumem` buffer |
/// | scattered | a [`Selection`](crate::Selection); with the feature `ndarray`, any array or view |
///
/// A reference to a buffer is a buffer too.
pub trait Buffer: sealed::Buffer {}

/// Plain data to receive into. For a vector, that is the elements that it already has.
pub trait BufferMut: Buffer + sealed::BufferMut {}

/// A buffer that a request or a future can own: a vector, `Box<[T]>`, `Arc<[T]>`,
/// [`SharedBuffer`](crate::SharedBuffer) or `ndarray::Array`, or a selection from one. Its elements
/// stay where they are when it moves.
pub trait OwnedBuffer: Buffer + sealed::Owned + Send + 'static {}

pub(super) mod sealed {
    use bytemuck::Pod;

    use crate::data::Data;

    /// Keeps other crates from calling these methods through a bound.
    #[derive(Debug)]
    pub struct Seal;

    pub trait Buffer {
        type Element: Pod;

        fn data(&self, _: Seal) -> Data<'_>;
    }

    pub trait BufferMut: Buffer {
        fn data_mut(&mut self, _: Seal) -> Data<'_>;
    }

    /// Memory safety rests on this: its [`Data`] points to nothing that moves with it.
    pub trait Owned {}
}

macro_rules! slices {
    ($([$($generics:tt)*] $container:ty;)*) => {$(
        impl<T: Pod, $($generics)*> Buffer for $container {}

        impl<T: Pod, $($generics)*> sealed::Buffer for $container {
            type Element = T;

            #[inline(always)]
            fn data(&self, _: Seal) -> Data<'_> {
                Data::new(&self[..])
            }
        }
    )*};
}

macro_rules! mutable_slices {
    ($([$($generics:tt)*] $container:ty;)*) => {$(
        slices!([$($generics)*] $container;);

        impl<T: Pod, $($generics)*> BufferMut for $container {}

        impl<T: Pod, $($generics)*> sealed::BufferMut for $container {
            #[inline(always)]
            fn data_mut(&mut self, _: Seal) -> Data<'_> {
                Data::new_mut(&mut self[..])
            }
        }
    )*};
}

mutable_slices!([] [T]; [const N: usize] [T; N]; [] Vec<T>; [] Box<[T]>;);
slices!([] Arc<[T]>;);

impl<T: Pod + Send> OwnedBuffer for Vec<T> {}
impl<T: Pod + Send> OwnedBuffer for Box<[T]> {}
impl<T: Pod + Send + Sync> OwnedBuffer for Arc<[T]> {}
impl<T> sealed::Owned for Vec<T> {}
impl<T> sealed::Owned for Box<[T]> {}
impl<T> sealed::Owned for Arc<[T]> {}

macro_rules! references {
    ($($reference:ty, $registered:ty;)*) => {$(
        impl<B: Buffer + ?Sized> Buffer for $reference {}

        impl<B: Buffer + ?Sized> sealed::Buffer for $reference {
            type Element = B::Element;

            #[inline(always)]
            fn data(&self, seal: Seal) -> Data<'_> {
                (**self).data(seal)
            }
        }

        impl<T: Pod> Buffer for $registered {}

        impl<T: Pod> sealed::Buffer for $registered {
            type Element = T;

            fn data(&self, _: Seal) -> Data<'_> {
                Data::new(self).in_segment(self.segment())
            }
        }
    )*};
}

references!(&B, HostSlice<&[T]>; &mut B, HostSlice<&mut [T]>;);

impl<B: BufferMut + ?Sized> BufferMut for &mut B {}

impl<B: BufferMut + ?Sized> sealed::BufferMut for &mut B {
    #[inline(always)]
    fn data_mut(&mut self, seal: Seal) -> Data<'_> {
        (**self).data_mut(seal)
    }
}

impl<T: Pod> BufferMut for HostSlice<&mut [T]> {}

impl<T: Pod> sealed::BufferMut for HostSlice<&mut [T]> {
    fn data_mut(&mut self, _: Seal) -> Data<'_> {
        Data::of_host_slice(self)
    }
}
