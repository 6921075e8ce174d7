//! `ndarray`'s arrays and views as buffers. A message has their elements in row-major order.

use std::ptr::NonNull;

use bytemuck::Pod;
use ndarray::{Array, ArrayBase, ArrayRef, Dimension};

use super::buffer::sealed::{self, Seal};
use super::{Buffer, BufferMut, Data, Layout, OwnedBuffer};

/// # Safety
///
/// `first` is the array's own pointer, which is writable if this says so.
unsafe fn scattered<'a, T: Pod, D: Dimension>(
    array: &'a ArrayRef<T, D>,
    first: *const T,
    is_writable: bool,
) -> Data<'a> {
    // An array has at most `isize::MAX` elements, so at most 63 of its axes are longer than 1.
    let layout = Layout::from_strides(array.shape(), array.strides()).expect("it is an array's");
    let first = NonNull::new(first.cast_mut()).expect("an array's pointer is never null");
    // SAFETY: the layout names the array's elements, which are borrowed, from the lowest on.
    unsafe { Data::at(first.sub(layout.first()), &layout, is_writable) }
}

impl<T: Pod, D: Dimension> sealed::Buffer for ArrayRef<T, D> {
    type Element = T;

    fn data(&self, _: Seal) -> Data<'_> {
        // SAFETY: the pointer is only read through.
        self.as_slice().map_or_else(|| unsafe { scattered(self, self.as_ptr(), false) }, Data::new)
    }
}

impl<T: Pod, D: Dimension> sealed::BufferMut for ArrayRef<T, D> {
    fn data_mut(&mut self, _: Seal) -> Data<'_> {
        if self.is_standard_layout() {
            return Data::new_mut(self.as_slice_mut().expect("its layout is standard"));
        }
        let first = self.as_mut_ptr();
        // SAFETY: the array is uniquely borrowed, and so are its elements.
        unsafe { scattered(self, first, true) }
    }
}

impl<T: Pod, S: ndarray::Data<Elem = T>, D: Dimension> sealed::Buffer for ArrayBase<S, D, T> {
    type Element = T;

    fn data(&self, seal: Seal) -> Data<'_> {
        (**self).data(seal)
    }
}

impl<T: Pod, S: ndarray::DataMut<Elem = T>, D: Dimension> sealed::BufferMut for ArrayBase<S, D, T> {
    fn data_mut(&mut self, seal: Seal) -> Data<'_> {
        (**self).data_mut(seal)
    }
}

impl<T: Pod, D: Dimension> Buffer for ArrayRef<T, D> {}
impl<T: Pod, D: Dimension> BufferMut for ArrayRef<T, D> {}
impl<T: Pod, S: ndarray::Data<Elem = T>, D: Dimension> Buffer for ArrayBase<S, D, T> {}
impl<T: Pod, S: ndarray::DataMut<Elem = T>, D: Dimension> BufferMut for ArrayBase<S, D, T> {}
impl<T: Pod + Send, D: Dimension + 'static> OwnedBuffer for Array<T, D> {}
impl<T, D> sealed::Owned for Array<T, D> {}
