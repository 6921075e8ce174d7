//! What messages are sent from and received into.

use bytemuck::Pod;

use crate::protocol::Sink;

/// Plain data to send: a slice, array or vector.
pub trait Buffer: sealed::Read {}

/// Plain data to receive into: a slice, an array, or the elements that a vector already has.
pub trait BufferMut: sealed::Write {}

impl<B: sealed::Read + ?Sized> Buffer for B {}
impl<B: sealed::Write + ?Sized> BufferMut for B {}

mod sealed {
    use bytemuck::Pod;

    pub trait Read {
        fn as_bytes(&self) -> &[u8];
    }

    pub trait Write {
        type Element: Pod;
        fn elements(&mut self) -> &mut [Self::Element];
    }

    macro_rules! contiguous {
        ($([$($generics:tt)*] $container:ty),*) => {$(
            impl<T: Pod, $($generics)*> Read for $container {
                #[inline]
                fn as_bytes(&self) -> &[u8] {
                    bytemuck::cast_slice(self)
                }
            }

            impl<T: Pod, $($generics)*> Write for $container {
                type Element = T;

                #[inline]
                fn elements(&mut self) -> &mut [T] {
                    self
                }
            }
        )*};
    }

    contiguous!([] [T], [const N: usize] [T; N], [] Vec<T>);
}

/// Receives into the start of a slice.
pub(crate) struct Fixed<'a, T>(pub(crate) &'a mut [T]);

/// Receives into a vector that is sized to the message.
pub(crate) struct Growing<T>(pub(crate) Vec<T>);

#[inline]
fn count_of<T>(bytes: usize) -> Result<usize, String> {
    match bytes.checked_div(size_of::<T>()).unwrap_or(0) {
        count if count * size_of::<T>() == bytes => Ok(count),
        _ => Err(format!("is not a whole number of {}-byte elements", size_of::<T>())),
    }
}

impl<T: Pod> Sink for Fixed<'_, T> {
    #[inline]
    fn fit(&mut self, bytes: usize) -> Result<&mut [u8], String> {
        let room = size_of_val(self.0);
        match self.0.get_mut(..count_of::<T>(bytes)?) {
            Some(elements) => Ok(bytemuck::cast_slice_mut(elements)),
            None => Err(format!("does not fit a buffer of {room} bytes")),
        }
    }

    fn bytes(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self.0)
    }
}

impl<T: Pod> Sink for Growing<T> {
    fn fit(&mut self, bytes: usize) -> Result<&mut [u8], String> {
        let count = count_of::<T>(bytes)?;
        self.0.clear();
        self.0.try_reserve_exact(count).map_err(|_| "is more than memory holds".to_owned())?;
        self.0.resize(count, T::zeroed());
        Ok(self.bytes())
    }

    fn bytes(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}
