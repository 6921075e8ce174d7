//! Loading libibverbs, and the table of its exported functions.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::{fmt, mem};

use crate::generated::prototypes;
use crate::generated::types::*;

/// Declares [`Library`]. `cargo xtask bindgen` reads its list of functions from the call below.
macro_rules! library {
    ($($version:literal fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The exported functions of libibverbs.
        #[derive(Debug)]
        #[non_exhaustive]
        pub struct Library {
            $(
                #[doc = concat!("`", stringify!($name), "`, at symbol version `", $version, "`.")]
                pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,
            )*
        }

        impl Library {
            fn resolve(object: &SharedObject) -> Result<Self, LoadError> {
                Ok(Self {
                    $($name: {
                        type Function = unsafe extern "C" fn($($argument),*) $(-> $result)?;
                        // Compares the signature with the header's, and links nothing.
                        const _: Function = prototypes::$name;
                        let address = object.symbol(stringify!($name), $version)?;
                        // SAFETY: this version of the symbol has the header's signature, and the
                        // library is never unloaded.
                        unsafe { mem::transmute::<NonNull<c_void>, Function>(address) }
                    },)*
                })
            }
        }
    };
}

library! {
    "IBVERBS_1.1" fn ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    "IBVERBS_1.1" fn ibv_free_device_list(*mut *mut ibv_device);
    "IBVERBS_1.1" fn ibv_get_device_name(*mut ibv_device) -> *const c_char;
    "IBVERBS_1.1" fn ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    "IBVERBS_1.1" fn ibv_close_device(*mut ibv_context) -> c_int;
    "IBVERBS_1.1" fn ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    "IBVERBS_1.1" fn ibv_query_port(*mut ibv_context, u8, *mut _compat_ibv_port_attr) -> c_int;
    "IBVERBS_1.11" fn _ibv_query_gid_table(*mut ibv_context, *mut ibv_gid_entry, usize, u32, usize) -> isize;
    "IBVERBS_1.1" fn ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    "IBVERBS_1.1" fn ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    "IBVERBS_1.1" fn ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
    "IBVERBS_1.1" fn ibv_dereg_mr(*mut ibv_mr) -> c_int;
    "IBVERBS_1.0" fn ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    "IBVERBS_1.0" fn ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    "IBVERBS_1.1" fn ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    "IBVERBS_1.1" fn ibv_destroy_cq(*mut ibv_cq) -> c_int;
    "IBVERBS_1.1" fn ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    "IBVERBS_1.1" fn ibv_ack_cq_events(*mut ibv_cq, c_uint);
    "IBVERBS_1.1" fn ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    "IBVERBS_1.1" fn ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    "IBVERBS_1.1" fn ibv_query_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int, *mut ibv_qp_init_attr) -> c_int;
    "IBVERBS_1.1" fn ibv_destroy_qp(*mut ibv_qp) -> c_int;
    "IBVERBS_1.1" fn ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    "IBVERBS_1.1" fn ibv_modify_srq(*mut ibv_srq, *mut ibv_srq_attr, c_int) -> c_int;
    "IBVERBS_1.1" fn ibv_destroy_srq(*mut ibv_srq) -> c_int;
    "IBVERBS_1.1" fn ibv_create_ah(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
    "IBVERBS_1.1" fn ibv_init_ah_from_wc(*mut ibv_context, u8, *mut ibv_wc, *mut ibv_grh, *mut ibv_ah_attr) -> c_int;
    "IBVERBS_1.1" fn ibv_destroy_ah(*mut ibv_ah) -> c_int;
    "IBVERBS_1.1" fn ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    "IBVERBS_1.1" fn ibv_ack_async_event(*mut ibv_async_event);
    "IBVERBS_1.1" fn ibv_fork_init() -> c_int;
    "IBVERBS_1.12" fn ibv_reg_dmabuf_mr(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
    "IBVERBS_1.13" fn ibv_is_fork_initialized() -> ibv_fork_status;
}

impl Library {
    /// Loads `libibverbs.so.1` on the first call. It stays loaded, as its providers require.
    ///
    /// # Errors
    ///
    /// If the library is not installed, or is older than rdma-core 35.
    pub fn get() -> Result<&'static Self, LoadError> {
        static LIBRARY: OnceLock<Result<Library, LoadError>> = OnceLock::new();
        let load = || Self::resolve(&SharedObject::open(c"libibverbs.so.1")?);
        LIBRARY.get_or_init(load).as_ref().map_err(Clone::clone)
    }
}

/// libibverbs is missing or too old.
#[derive(Clone, Debug)]
pub struct LoadError(String);

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "cannot load libibverbs: {}; install rdma-core 35 or later \
             (`apt install ibverbs-providers` or `dnf install libibverbs`)",
            self.0
        )
    }
}

impl std::error::Error for LoadError {}

/// A handle from `dlopen` that is never closed.
struct SharedObject(NonNull<c_void>);

impl SharedObject {
    fn open(name: &CStr) -> Result<Self, LoadError> {
        // SAFETY: `name` is a C string, and the initialisers of system libraries are sound to run.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        NonNull::new(handle).map(Self).ok_or_else(|| {
            // SAFETY: after a failure, `dlerror` gives a C string that lasts until this thread's
            // next call to the loader.
            LoadError(unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into_owned())
        })
    }

    /// Names the version, since libibverbs exports most names twice, for structures that differ.
    fn symbol(&self, name: &str, version: &str) -> Result<NonNull<c_void>, LoadError> {
        let missing = || LoadError(format!("it has no {name}@{version}"));
        let name = CString::new(name).map_err(|_| missing())?;
        let version = CString::new(version).map_err(|_| missing())?;
        // SAFETY: the handle is open, and both names are C strings.
        #[cfg(target_env = "gnu")]
        let address = unsafe { libc::dlvsym(self.0.as_ptr(), name.as_ptr(), version.as_ptr()) };
        // SAFETY: as above. musl knows only default versions, which are the ones that we list.
        #[cfg(not(target_env = "gnu"))]
        let (address, _) = (unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) }, version);
        NonNull::new(address).ok_or_else(missing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_is_an_error_that_says_what_to_install() {
        let error = SharedObject::open(c"libfarside-absent.so").err().unwrap().to_string();
        assert!(error.contains("libfarside-absent.so") && error.contains("apt install"), "{error}");
    }

    #[test]
    #[cfg(target_env = "gnu")]
    fn a_library_without_a_function_is_an_error_that_names_it() {
        let object = SharedObject::open(c"libc.so.6").unwrap();
        let error = Library::resolve(&object).unwrap_err().to_string();
        assert!(error.contains("ibv_get_device_list@IBVERBS_1.1"), "{error}");
    }
}
