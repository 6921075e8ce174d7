//! Memory that peers reach without our help.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::registration::Registration;
use crate::{ProtectionDomain, RemoteKey, RemoteRegion, Result, sys};

bitflags::bitflags! {
    /// What peers may do without the owner's help.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[doc(alias = "ibv_access_flags")]
    pub struct RemoteAccess: u32 {
        /// [`Request::read`](crate::Request::read).
        const READ = sys::IBV_ACCESS_REMOTE_READ;
        /// [`Request::write`](crate::Request::write), with or without an immediate.
        const WRITE = sys::IBV_ACCESS_REMOTE_WRITE;
        /// Fetch-and-add and compare-and-swap, on aligned words.
        const ATOMIC = sys::IBV_ACCESS_REMOTE_ATOMIC;
    }
}

impl RemoteAccess {
    /// Drops bits that have no name here, which `from_bits_retain` lets through.
    pub(crate) fn to_flags(self) -> sys::ibv_access_flags {
        self.intersection(Self::all()).bits()
    }
}

/// Registered memory that peers may read or write at any moment, and so is seen only as atomics.
///
/// A device promises no order among the bytes of one write. To publish a message, follow it with a
/// second write of one word, or with an immediate. Dropping the region revokes all access.
///
/// Adapters are known to place each aligned word whole, though verbs do not promise it. Soft-RoCE
/// does so only if the kernel's `memcpy` does, which it may not under emulation.
#[derive(Debug)]
#[doc(alias = "ibv_mr")]
pub struct ExposedRegion {
    registration: Arc<Registration>,
    len: usize,
}

impl ProtectionDomain {
    /// Like [`expose`](Self::expose), and lets memory windows be bound to the region.
    ///
    /// A window grants access of its own, so `access` may be empty. While a window is bound, the
    /// memory stays registered, and `access` stays granted, even if the region is dropped.
    #[doc(alias = "IBV_ACCESS_MW_BIND")]
    pub fn expose_for_windows(&self, len: usize, access: RemoteAccess) -> Result<ExposedRegion> {
        ExposedRegion::with_flags(self, len, access.to_flags() | sys::IBV_ACCESS_MW_BIND)
    }
}

impl ExposedRegion {
    pub(crate) fn register(
        domain: &ProtectionDomain,
        len: usize,
        access: RemoteAccess,
    ) -> Result<Self> {
        Self::with_flags(domain, len, access.to_flags())
    }

    fn with_flags(
        domain: &ProtectionDomain,
        len: usize,
        flags: sys::ibv_access_flags,
    ) -> Result<Self> {
        let registration = Registration::new(domain, len, flags | sys::IBV_ACCESS_LOCAL_WRITE)?;
        Ok(Self { registration: Arc::new(registration), len })
    }

    /// The memory as words. If its length is no multiple of 8, peers reach part of the last one.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is whole, initialised pages, so it is aligned and holds the last
        // word. Nothing in this process sees it as anything but these atomics.
        unsafe { slice::from_raw_parts(self.registration.start().cast(), self.len.div_ceil(8)) }
    }

    /// What a peer needs in order to reach the region.
    pub fn remote(&self) -> RemoteRegion {
        let address = self.registration.start().expose_provenance() as u64;
        RemoteRegion::new(address, self.len, RemoteKey(self.registration.fields().rkey))
    }

    /// The C region, which stays owned by this value.
    pub fn as_raw(&self) -> *mut sys::ibv_mr {
        self.registration.as_raw()
    }

    /// A clone of this keeps the memory mapped and registered.
    #[allow(dead_code)]
    pub(crate) fn registration(&self) -> &Arc<Registration> {
        &self.registration
    }
}
