//! Memory that peers reach without our help.

use std::slice;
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
    registration: Registration,
    len: usize,
}

impl ExposedRegion {
    pub(crate) fn register(
        domain: &ProtectionDomain,
        len: usize,
        access: RemoteAccess,
    ) -> Result<Self> {
        let flags = access.to_flags() | sys::IBV_ACCESS_LOCAL_WRITE;
        Ok(Self { registration: Registration::new(domain, len, flags)?, len })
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
}
