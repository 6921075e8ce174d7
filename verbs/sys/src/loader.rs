//! Opening one of rdma-core's libraries, and finding its symbols.

use std::ffi::{CStr, CString, c_void};
use std::fmt;
use std::ptr::NonNull;

/// A library, and how to get it.
#[derive(Debug)]
pub(crate) struct Package {
    pub(crate) file: &'static CStr,
    /// The library's name, which is that of Fedora's package too.
    pub(crate) name: &'static str,
    pub(crate) apt: &'static str,
}

/// libibverbs or librdmacm is missing or too old.
#[derive(Clone)]
pub struct LoadError {
    package: &'static Package,
    cause: String,
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { package: Package { name, apt, .. }, cause } = self;
        write!(
            f,
            "cannot load {name}: {cause}; install rdma-core 35 or later \
             (`apt install {apt}` or `dnf install {name}`)"
        )
    }
}

/// The message, since this is what a `main` that returns the error prints.
impl fmt::Debug for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for LoadError {}

/// A handle from `dlopen` that is never closed.
pub(crate) struct SharedObject {
    handle: NonNull<c_void>,
    package: &'static Package,
}

impl SharedObject {
    pub(crate) fn open(package: &'static Package) -> Result<Self, LoadError> {
        // SAFETY: `file` is a C string, and the initialisers of system libraries are sound to run.
        let handle =
            unsafe { libc::dlopen(package.file.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        NonNull::new(handle).map(|handle| Self { handle, package }).ok_or_else(|| {
            // SAFETY: after a failure, `dlerror` gives a C string that lasts until this thread's
            // next call to the loader.
            let cause = unsafe { CStr::from_ptr(libc::dlerror()) };
            LoadError { package, cause: cause.to_string_lossy().into_owned() }
        })
    }

    /// Names the version, since libibverbs exports most names twice, for structures that differ.
    pub(crate) fn symbol(&self, name: &str, version: &str) -> Result<NonNull<c_void>, LoadError> {
        let missing =
            || LoadError { package: self.package, cause: format!("it has no {name}@{version}") };
        let name = CString::new(name).map_err(|_| missing())?;
        let version = CString::new(version).map_err(|_| missing())?;
        // SAFETY: the handle is open, and both names are C strings.
        #[cfg(target_env = "gnu")]
        let address =
            unsafe { libc::dlvsym(self.handle.as_ptr(), name.as_ptr(), version.as_ptr()) };
        // SAFETY: as above. musl knows only default versions, which are the ones that we list.
        #[cfg(not(target_env = "gnu"))]
        let (address, _) = (unsafe { libc::dlsym(self.handle.as_ptr(), name.as_ptr()) }, version);
        NonNull::new(address).ok_or_else(missing)
    }
}
