//! Declarations of rdma-core's libibverbs and librdmacm, which are loaded at run time.
//!
//! Building needs no headers or C compiler, and a program starts on a host without them.
//! Names and meanings are those of the C manual pages. For a safe interface, see `farside-verbs`.
//!
//! ```
//! use farside_rdma_core_sys::Library;
//!
//! match Library::get() {
//!     Ok(library) => {
//!         let mut count = 0;
//!         // SAFETY: `count` is writable, and the list is freed once.
//!         unsafe {
//!             let list = (library.ibv_get_device_list)(&mut count);
//!             if !list.is_null() {
//!                 (library.ibv_free_device_list)(list);
//!             }
//!         }
//!         println!("{count} devices");
//!     }
//!     Err(error) => println!("{error}"),
//! }
//! ```
//!
//! Exported functions are fields of [`Library`] and [`CmLibrary`]. Those that the header defines
//! inline, such as [`ibv_post_send`], are plain functions here. They call the provider directly, as
//! in C, so loading at run time costs the data path nothing.

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("Farside needs 64-bit Linux");

mod inline;
mod library;
mod loader;

#[allow(missing_debug_implementations, missing_docs, non_camel_case_types, unreachable_pub)]
#[allow(non_snake_case, clippy::undocumented_unsafe_blocks)]
mod generated {
    #[allow(dead_code, reason = "only their types are used, which Rust 1.88 does not count")]
    pub(crate) mod prototypes;
    pub(crate) mod types;
}

pub use generated::types::*;
pub use inline::*;
pub use library::{CmLibrary, Library};
pub use loader::LoadError;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
