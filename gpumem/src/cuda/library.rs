//! The functions of libcuda that we call.
//!
//! cudarc finds the library and declares them. Its own wrappers panic on a missing symbol, and
//! return an enum that has no value for a newer driver's errors, so we call through a table.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::{fmt, ptr};

use cudarc::driver::sys::{self, *};

use crate::driver::Refusal;
use crate::{Error, Result};

macro_rules! library {
    ($(fn $name:ident($($argument:ty),*);)*) => {
        #[derive(Debug)]
        #[allow(non_snake_case)]
        pub(super) struct Library {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) -> Status,)*
        }

        impl Library {
            /// Gives the name of a function that is missing. The library itself is present.
            fn resolve() -> Result<Self, &'static str> {
                Ok(Self {
                    $($name: {
                        // Compares the arguments with the header's.
                        const _: unsafe fn($($argument),*) -> CUresult = sys::$name;
                        let name = stringify!($name);
                        // SAFETY: it has the header's signature, and is never unloaded.
                        *unsafe { culib().get(name.as_bytes()) }.map_err(|_| name)?
                    },)*
                })
            }
        }
    };
}

library! {
    fn cuInit(c_uint);
    fn cuGetErrorName(CUresult, *mut *const c_char);
    fn cuDeviceGetCount(*mut c_int);
    fn cuDeviceGet(*mut CUdevice, c_int);
    fn cuDeviceGetName(*mut c_char, c_int, CUdevice);
    fn cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    fn cuDeviceTotalMem_v2(*mut usize, CUdevice);
    fn cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    fn cuDevicePrimaryCtxRelease_v2(CUdevice);
    fn cuCtxGetCurrent(*mut CUcontext);
    fn cuCtxSetCurrent(CUcontext);
    fn cuCtxPushCurrent_v2(CUcontext);
    fn cuCtxPopCurrent_v2(*mut CUcontext);
    fn cuCtxGetDevice(*mut CUdevice);

    fn cuMemAlloc_v2(*mut CUdeviceptr, usize);
    fn cuMemAllocManaged(*mut CUdeviceptr, usize, c_uint);
    fn cuMemFree_v2(CUdeviceptr);
    fn cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    fn cuMemFreeHost(*mut c_void);
    fn cuMemHostGetDevicePointer_v2(*mut CUdeviceptr, *mut c_void, c_uint);
    fn cuMemGetAddressRange_v2(*mut CUdeviceptr, *mut usize, CUdeviceptr);
    fn cuPointerGetAttributes(c_uint, *mut CUpointer_attribute, *mut *mut c_void, CUdeviceptr);
    fn cuPointerSetAttribute(*const c_void, CUpointer_attribute, CUdeviceptr);

    fn cuMemGetAllocationGranularity(*mut usize, *const CUmemAllocationProp, CUmemAllocationGranularity_flags);
    fn cuMemAddressReserve(*mut CUdeviceptr, usize, usize, CUdeviceptr, u64);
    fn cuMemAddressFree(CUdeviceptr, usize);
    fn cuMemCreate(*mut CUmemGenericAllocationHandle, usize, *const CUmemAllocationProp, u64);
    fn cuMemRelease(CUmemGenericAllocationHandle);
    fn cuMemMap(CUdeviceptr, usize, usize, CUmemGenericAllocationHandle, u64);
    fn cuMemSetAccess(CUdeviceptr, usize, *const CUmemAccessDesc, usize);
    fn cuMemUnmap(CUdeviceptr, usize);

    fn cuStreamCreate(*mut CUstream, c_uint);
    fn cuStreamDestroy_v2(CUstream);
    fn cuStreamQuery(CUstream);
    fn cuStreamSynchronize(CUstream);
    fn cuStreamWaitEvent(CUstream, CUevent, c_uint);
    fn cuEventCreate(*mut CUevent, c_uint);
    fn cuEventRecord(CUevent, CUstream);
    fn cuEventQuery(CUevent);
    fn cuEventSynchronize(CUevent);
    fn cuEventDestroy_v2(CUevent);

    fn cuMemcpyAsync(CUdeviceptr, CUdeviceptr, usize, CUstream);
    fn cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream);
    fn cuMemsetD16Async(CUdeviceptr, u16, usize, CUstream);
    fn cuMemsetD32Async(CUdeviceptr, u32, usize, CUstream);
    fn cuMemPrefetchAsync(CUdeviceptr, usize, CUdevice, CUstream);

    fn cuIpcGetMemHandle(*mut CUipcMemHandle, CUdeviceptr);
    fn cuIpcOpenMemHandle_v2(*mut CUdeviceptr, CUipcMemHandle, c_uint);
    fn cuIpcCloseMemHandle(CUdeviceptr);
    fn cuMemGetHandleForAddressRange(*mut c_void, CUdeviceptr, usize, CUmemRangeHandleType, u64);

    fn cuDeviceGetDefaultMemPool(*mut CUmemoryPool, CUdevice);
    fn cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, *mut c_void);
    fn cuMemAllocAsync(*mut CUdeviceptr, usize, CUstream);
    fn cuMemFreeAsync(CUdeviceptr, CUstream);
}

impl Library {
    /// Loads and initialises the driver, unless that has been done.
    pub(super) fn get() -> Result<&'static Self> {
        let library = Self::loaded()?;
        // SAFETY: the flags must be zero, and it may be called again and again.
        match unsafe { (library.cuInit)(0) } {
            Status::SUCCESS => Ok(library),
            status => Err(Error::NoDevice(format!("CUDA does not start: {status}"))),
        }
    }

    pub(super) fn loaded() -> Result<&'static Self> {
        static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
        let load = || {
            // SAFETY: loading NVIDIA's library has no conditions.
            if !unsafe { is_culib_present() } {
                return Err("there is no GPU to use: libcuda.so.1 cannot be loaded; install \
                            NVIDIA's driver, or add its folder to LD_LIBRARY_PATH"
                    .to_owned());
            }
            Self::resolve().map_err(|name| {
                format!("libcuda has no {name}; install a driver for CUDA 12 or later")
            })
        };
        LIBRARY.get_or_init(load).as_ref().map_err(|problem| Error::NoDevice(problem.clone()))
    }
}

/// A `CUresult`, which may be one that our header does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub(super) struct Status(u32);

impl Status {
    const SUCCESS: Self = Self(CUresult::CUDA_SUCCESS as u32);
    const NOT_READY: Self = Self(CUresult::CUDA_ERROR_NOT_READY as u32);
    const OUT_OF_MEMORY: Self = Self(CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32);

    /// `action` completes "cannot ...".
    pub(super) fn check(self, action: &str) -> Result<()> {
        if self == Self::SUCCESS { Ok(()) } else { Err(Error::driver(action, self)) }
    }

    /// For a call that takes memory. `shortage` says what has run out, if that is why it failed.
    pub(super) fn granted(self, action: &str, shortage: &str) -> Result<(), Refusal> {
        match self {
            Self::OUT_OF_MEMORY => Err(Refusal::Exhausted(shortage.to_owned())),
            _ => Ok(self.check(action)?),
        }
    }

    /// For a query.
    pub(super) fn is_ready(self, action: &str) -> Result<bool> {
        if self == Self::NOT_READY { Ok(false) } else { self.check(action).map(|()| true) }
    }

    /// For a call whose caller can do nothing about a failure.
    pub(super) fn warn(self, action: &str) {
        if let Err(error) = self.check(action) {
            tracing::warn!("{error}");
        }
    }

    fn name(self) -> Option<&'static CStr> {
        type Function = unsafe extern "C" fn(Status, *mut *const c_char) -> Status;
        let (function, mut name) = (Library::loaded().ok()?.cuGetErrorName, ptr::null());
        // SAFETY: a `Status` is passed as a `CUresult` is, and any number is allowed. A name that
        // it gives is a constant of the library's.
        unsafe {
            let function = std::mem::transmute::<*const (), Function>(function as *const ());
            let is_known = function(self, &mut name) == Self::SUCCESS && !name.is_null();
            is_known.then(|| CStr::from_ptr(name))
        }
    }

    fn cure(self) -> Option<&'static str> {
        use cudaError_enum::*;
        const FAULT: &str = "a kernel has faulted, and the device is lost to this process; \
                             `compute-sanitizer` with FARSIDE_GPU_POOLS=off finds where";
        let cures = [
            (CUDA_ERROR_NO_DEVICE, "check `nvidia-smi` and CUDA_VISIBLE_DEVICES"),
            (CUDA_ERROR_STUB_LIBRARY, "take the toolkit's `stubs` folder off LD_LIBRARY_PATH"),
            (
                CUDA_ERROR_SYSTEM_DRIVER_MISMATCH,
                "libcuda and the kernel's module must be of one version",
            ),
            (CUDA_ERROR_SYSTEM_NOT_READY, "start NVIDIA's fabric manager"),
            (
                CUDA_ERROR_DEVICE_UNAVAILABLE,
                "another process has the device; `nvidia-smi` shows which",
            ),
            (CUDA_ERROR_NOT_INITIALIZED, "a forked child cannot use CUDA if its parent has"),
            (CUDA_ERROR_ILLEGAL_ADDRESS, FAULT),
            (CUDA_ERROR_MISALIGNED_ADDRESS, FAULT),
            (CUDA_ERROR_LAUNCH_FAILED, FAULT),
        ];
        cures.into_iter().find(|(code, _)| *code as u32 == self.0).map(|(_, cure)| cure)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(&name.to_string_lossy())?,
            None => write!(f, "CUDA error {}", self.0)?,
        }
        self.cure().map_or(Ok(()), |cure| write!(f, "; {cure}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lack_of_memory_is_worth_a_retry() {
        let refusal = |code| Status(code).granted("allocate", "the device is full");
        assert!(refusal(0).is_ok());
        assert!(matches!(refusal(2), Err(Refusal::Exhausted(_))));
        assert!(matches!(refusal(1), Err(Refusal::Other(Error::Driver { .. }))));
    }

    #[test]
    fn a_failed_query_is_not_taken_for_unfinished_work() {
        assert!(Status(0).is_ready("ask").unwrap());
        assert!(!Status(600).is_ready("ask").unwrap());
        let fault = Status(700).is_ready("ask").unwrap_err().to_string();
        assert!(fault.contains("compute-sanitizer"), "{fault}");
    }

    #[test]
    fn an_error_that_no_header_knows_is_given_by_number() {
        let error = Status(54_321).check("copy").unwrap_err();
        assert_eq!(error.to_string(), "cannot copy: CUDA error 54321");
    }
}
