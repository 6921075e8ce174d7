//! One GPU's primary context, and having it current for the length of a call.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::ptr;

use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute};

use super::library::Library;
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct Device {
    cu: &'static Library,
    handle: CUdevice,
    context: CUcontext,
}

// SAFETY: any number of threads may have a context current at once.
unsafe impl Send for Device {}
// SAFETY: the same.
unsafe impl Sync for Device {}

/// Proof that a device is current on this thread. Dropping it restores what was current before.
pub(super) struct Current<'a> {
    pub(super) cu: &'static Library,
    pub(super) device: CUdevice,
    was_pushed: bool,
    thread: PhantomData<(&'a Device, *const ())>,
}

impl Device {
    pub(super) fn count() -> Result<u32> {
        let (cu, mut count) = (Library::get()?, 0);
        // SAFETY: it writes one integer.
        unsafe { (cu.cuDeviceGetCount)(&mut count) }.check("count the GPUs")?;
        Ok(count.cast_unsigned())
    }

    pub(super) fn open(ordinal: u32) -> Result<Self> {
        let (cu, count) = (Library::get()?, Self::count()?);
        if ordinal >= count {
            return Err(Error::NoDevice(format!(
                "there is no GPU {ordinal}: this process sees {count}, numbered from 0; check \
                 CUDA_VISIBLE_DEVICES"
            )));
        }
        let (action, mut handle, mut context) = (format!("open GPU {ordinal}"), 0, ptr::null_mut());
        // SAFETY: each writes one handle.
        unsafe {
            (cu.cuDeviceGet)(&mut handle, ordinal as c_int).check(&action)?;
            (cu.cuDevicePrimaryCtxRetain)(&mut context, handle).check(&action)?;
        }
        Ok(Self { cu, handle, context })
    }

    pub(super) fn enter(&self) -> Result<Current<'_>> {
        let Self { cu, handle, context } = *self;
        let mut current = ptr::null_mut();
        // SAFETY: it writes one handle.
        unsafe { (cu.cuCtxGetCurrent)(&mut current) }.check("find this thread's GPU")?;
        let was_pushed = current != context;
        if was_pushed {
            // SAFETY: we retain the context for longer than it is on the stack.
            unsafe { (cu.cuCtxPushCurrent_v2)(context) }.check("make a GPU current")?;
        }
        Ok(Current { cu, device: handle, was_pushed, thread: PhantomData })
    }

    /// Leaves it current.
    pub(super) fn bind_thread(&self) -> Result<()> {
        // SAFETY: we retain the context. Once it is released, calls that use it are errors.
        unsafe { (self.cu.cuCtxSetCurrent)(self.context) }.check("make a GPU current")
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and whatever was made in it keeps us alive.
        unsafe { (self.cu.cuDevicePrimaryCtxRelease_v2)(self.handle) }.warn("release a GPU");
    }
}

impl Current<'_> {
    pub(super) fn model(&self) -> Result<String> {
        let mut name = [0_u8; 256];
        // SAFETY: it writes at most as much as it is told.
        unsafe { (self.cu.cuDeviceGetName)(name.as_mut_ptr().cast(), 255, self.device) }
            .check("ask for a GPU's name")?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    pub(super) fn has(&self, attribute: CUdevice_attribute) -> Result<bool> {
        let mut value = 0;
        // SAFETY: it writes one integer.
        unsafe { (self.cu.cuDeviceGetAttribute)(&mut value, attribute, self.device) }
            .check("ask what a GPU can do")?;
        Ok(value != 0)
    }

    /// `lack` completes "the GPU ...".
    pub(super) fn require(&self, attribute: CUdevice_attribute, lack: &str) -> Result<()> {
        match self.has(attribute)? {
            true => Ok(()),
            false => Err(Error::NoDevice(format!("the GPU ({}) {lack}", self.model()?))),
        }
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        if self.was_pushed {
            // SAFETY: this thread pushed it, and it writes one handle.
            unsafe { (self.cu.cuCtxPopCurrent_v2)(&mut ptr::null_mut()) }
                .warn("restore this thread's GPU");
        }
    }
}
