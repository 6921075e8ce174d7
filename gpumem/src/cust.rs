//! Our buffers and streams, in the terms of `cust`.

use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::ops::Deref;

use cust::memory::{DeviceCopy, DeviceMemory};

use crate::{DevicePointer, Lent, LentMut, Result, Stream};

impl Stream {
    /// This stream, for `cust::launch!` and whatever else takes one of `cust`'s.
    ///
    /// `cust` works on the calling thread's device, so make a `cust::context::Context` for the same
    /// GPU first. That is the primary context, which we use too.
    ///
    /// Kernels take the [`pointer`](Lent::pointer) of a [loan](Self::lend) as it is.
    pub fn as_cust(&self) -> Result<impl Deref<Target = cust::stream::Stream> + '_> {
        self.check_cuda()?;
        let handle: cust::sys::CUstream = self.as_raw().cast();
        // SAFETY: in the one version that we allow, its only field is this handle, and `transmute`
        // checks that there is room for nothing else. It is never dropped or moved out.
        let stream = unsafe {
            mem::transmute::<cust::sys::CUstream, ManuallyDrop<cust::stream::Stream>>(handle)
        };
        Ok(Borrowed(stream, PhantomData))
    }
}

/// Dropping a stream of `cust`'s would destroy the handle, which is ours.
struct Borrowed<'a>(ManuallyDrop<cust::stream::Stream>, PhantomData<&'a Stream>);

impl Deref for Borrowed<'_> {
    type Target = cust::stream::Stream;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

// SAFETY: it is an address for the device, and no reference to the host's memory.
unsafe impl<T> DeviceCopy for DevicePointer<T> {}

impl<T: DeviceCopy> From<DevicePointer<T>> for cust::memory::DevicePointer<T> {
    fn from(pointer: DevicePointer<T>) -> Self {
        Self::from_raw(pointer.as_raw())
    }
}

impl<T> DeviceMemory for Lent<'_, T> {
    fn as_raw_ptr(&self) -> cust::sys::CUdeviceptr {
        self.pointer().as_raw()
    }

    fn size_in_bytes(&self) -> usize {
        self.len() * size_of::<T>()
    }
}

impl<T> DeviceMemory for LentMut<'_, T> {
    fn as_raw_ptr(&self) -> cust::sys::CUdeviceptr {
        self.0.as_raw_ptr()
    }

    fn size_in_bytes(&self) -> usize {
        self.0.size_in_bytes()
    }
}
