//! Protection domains.

use std::ptr::NonNull;
use std::sync::Arc;

use crate::error::{created, released};
use crate::{Device, Result, sys};

/// A set of memory and queue pairs that may be used together.
///
/// Clones share the domain. It lives until they, and everything made from them, are dropped.
///
/// ```no_run
/// # use farside_verbs::*;
/// let domain = Device::open()?.protection_domain()?;
/// let for_receives = domain.buffers(16, 1024)?;
/// let for_peers = domain.expose(4096, RemoteAccess::READ | RemoteAccess::WRITE)?;
/// drop(domain); // Both stay usable.
/// assert_eq!((for_receives.len(), for_peers.words().len()), (16, 512));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "ibv_pd")]
pub struct ProtectionDomain(Arc<Allocated>);

#[derive(Debug)]
struct Allocated {
    raw: NonNull<sys::ibv_pd>,
    device: Device,
}

// SAFETY: libibverbs lets any thread use a protection domain, and several at once.
unsafe impl Send for Allocated {}
// SAFETY: as above.
unsafe impl Sync for Allocated {}

impl Device {
    /// Creates a protection domain, from which memory and queue pairs are made.
    #[doc(alias = "ibv_alloc_pd")]
    pub fn protection_domain(&self) -> Result<ProtectionDomain> {
        // SAFETY: the context is open.
        let raw = unsafe { (self.library().ibv_alloc_pd)(self.as_raw()) };
        let raw = created("create a protection domain", raw)?;
        Ok(ProtectionDomain(Arc::new(Allocated { raw, device: self.clone() })))
    }
}

impl ProtectionDomain {
    /// The device that the domain is on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The C protection domain, which stays owned by this value.
    pub fn as_raw(&self) -> *mut sys::ibv_pd {
        self.0.raw.as_ptr()
    }

    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Drop for Allocated {
    fn drop(&mut self) {
        if self.device.is_inherited() {
            return;
        }
        // SAFETY: every child holds a `ProtectionDomain`, so none is left.
        let code = unsafe { (self.device.library().ibv_dealloc_pd)(self.raw.as_ptr()) };
        released("free a protection domain", code);
    }
}
