//! The tables of functions that libibverbs and librdmacm export.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem;
use std::ptr::NonNull;
use std::sync::OnceLock;

use crate::generated::prototypes;
use crate::generated::types::*;
use crate::loader::{LoadError, Package, SharedObject};

/// Declares a table. `cargo xtask bindgen` reads its list of functions from the calls below.
macro_rules! library {
    (
        $(#[$documentation:meta])*
        $table:ident:
        $($version:literal fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*
    ) => {
        $(#[$documentation])*
        #[derive(Debug)]
        #[non_exhaustive]
        pub struct $table {
            $(
                #[doc = concat!("`", stringify!($name), "`, at symbol version `", $version, "`.")]
                pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,
            )*
        }

        impl $table {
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
    /// The exported functions of libibverbs.
    Library:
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

const VERBS: Package =
    Package { file: c"libibverbs.so.1", name: "libibverbs", apt: "ibverbs-providers" };

impl Library {
    /// Loads `libibverbs.so.1` on the first call. It stays loaded, as its providers require.
    ///
    /// # Errors
    ///
    /// If the library is not installed, or is older than rdma-core 35.
    pub fn get() -> Result<&'static Self, LoadError> {
        static LIBRARY: OnceLock<Result<Library, LoadError>> = OnceLock::new();
        let load = || Self::resolve(&SharedObject::open(&VERBS)?);
        LIBRARY.get_or_init(load).as_ref().map_err(Clone::clone)
    }
}

library! {
    /// The exported functions of librdmacm, the connection manager's library.
    CmLibrary:
    "RDMACM_1.0" fn rdma_create_event_channel() -> *mut rdma_event_channel;
    "RDMACM_1.0" fn rdma_destroy_event_channel(*mut rdma_event_channel);
    "RDMACM_1.0" fn rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
    "RDMACM_1.0" fn rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
    "RDMACM_1.0" fn rdma_create_id(*mut rdma_event_channel, *mut *mut rdma_cm_id, *mut c_void, rdma_port_space) -> c_int;
    "RDMACM_1.0" fn rdma_migrate_id(*mut rdma_cm_id, *mut rdma_event_channel) -> c_int;
    "RDMACM_1.0" fn rdma_destroy_id(*mut rdma_cm_id) -> c_int;
    "RDMACM_1.0" fn rdma_bind_addr(*mut rdma_cm_id, *mut sockaddr) -> c_int;
    "RDMACM_1.0" fn rdma_listen(*mut rdma_cm_id, c_int) -> c_int;
    "RDMACM_1.0" fn rdma_resolve_addr(*mut rdma_cm_id, *mut sockaddr, *mut sockaddr, c_int) -> c_int;
    "RDMACM_1.0" fn rdma_resolve_route(*mut rdma_cm_id, c_int) -> c_int;
    "RDMACM_1.0" fn rdma_connect(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
    "RDMACM_1.0" fn rdma_accept(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
    "RDMACM_1.0" fn rdma_reject(*mut rdma_cm_id, *const c_void, u8) -> c_int;
    "RDMACM_1.0" fn rdma_disconnect(*mut rdma_cm_id) -> c_int;
    "RDMACM_1.2" fn rdma_init_qp_attr(*mut rdma_cm_id, *mut ibv_qp_attr, *mut c_int) -> c_int;
    "RDMACM_1.2" fn rdma_establish(*mut rdma_cm_id) -> c_int;
}

const CM: Package = Package { file: c"librdmacm.so.1", name: "librdmacm", apt: "librdmacm1" };

impl CmLibrary {
    /// Loads `librdmacm.so.1` on the first call. It stays loaded.
    ///
    /// # Errors
    ///
    /// If the library is not installed, or is too old.
    pub fn get() -> Result<&'static Self, LoadError> {
        static LIBRARY: OnceLock<Result<CmLibrary, LoadError>> = OnceLock::new();
        let load = || Self::resolve(&SharedObject::open(&CM)?);
        LIBRARY.get_or_init(load).as_ref().map_err(Clone::clone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_is_an_error_that_says_what_to_install() {
        let absent = const { &Package { file: c"libfarside-absent.so", ..VERBS } };
        let error = SharedObject::open(absent).err().unwrap().to_string();
        assert!(error.contains("libfarside-absent.so"), "{error}");
        assert!(error.contains("apt install ibverbs-providers"), "{error}");
    }

    #[test]
    fn a_missing_connection_manager_is_an_error_that_names_its_own_package() {
        let absent = const { &Package { file: c"libfarside-absent.so", ..CM } };
        let error = SharedObject::open(absent).err().unwrap().to_string();
        assert!(error.starts_with("cannot load librdmacm"), "{error}");
        assert!(error.contains("apt install librdmacm1"), "{error}");
    }

    #[test]
    #[cfg(target_env = "gnu")]
    fn a_library_without_a_function_is_an_error_that_names_it() {
        let object = SharedObject::open(&Package { file: c"libc.so.6", ..VERBS }).unwrap();
        let error = Library::resolve(&object).unwrap_err().to_string();
        assert!(error.contains("ibv_get_device_list@IBVERBS_1.1"), "{error}");
    }
}
