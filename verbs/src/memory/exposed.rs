//! Memory that peers reach without our help.

use std::any::Any;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::registration::Registration;
use super::words;
use crate::{ProtectionDomain, RemoteRegion, Result, sys};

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
///
/// ```no_run
/// # use farside_verbs::*;
/// # let (device, patience) = (Device::open()?, std::time::Duration::from_secs(10));
/// # let (domain, mut completions) = (device.protection_domain()?, device.completion_queue(512)?);
/// # let queue_pair = domain.queue_pair(&mut completions).remote_access(RemoteAccess::all()).reliable()?;
/// # let itself = queue_pair.address();
/// # let mut queue_pair = queue_pair.connect(&itself)?;
/// use std::sync::atomic::Ordering;
///
/// let region = domain.expose(4096, RemoteAccess::WRITE)?;
/// let second_word = region.remote().get(8..16).unwrap(); // Give this to the peer, which writes:
/// queue_pair.post(Request::write(&42_u64.to_ne_bytes(), second_word))?;
/// completions.wait(patience)?.status()?;
/// assert_eq!(region.words()[1].load(Ordering::Acquire), 42);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ibv_mr")]
#[must_use = "dropping it revokes the peers' access"]
pub struct ExposedRegion {
    registration: Arc<Registration>,
    len: usize,
}

impl ProtectionDomain {
    /// Registers `len` zero bytes that peers may reach as `access` allows.
    ///
    /// Their queue pair must allow it too: see
    /// [`QueuePairBuilder::remote_access`](crate::QueuePairBuilder::remote_access).
    #[doc(alias = "ibv_reg_mr")]
    pub fn expose(&self, len: usize, access: RemoteAccess) -> Result<ExposedRegion> {
        ExposedRegion::register(self, len, access)
    }

    /// Like [`expose`](Self::expose), and lets memory windows be bound to the region.
    ///
    /// A window grants access of its own, so `access` may be empty. While a window is bound, the
    /// memory stays registered, and `access` stays granted, even if the region is dropped.
    #[doc(alias = "IBV_ACCESS_MW_BIND")]
    pub fn expose_for_windows(&self, len: usize, access: RemoteAccess) -> Result<ExposedRegion> {
        let flags = access.to_flags() | sys::IBV_ACCESS_MW_BIND;
        Registration::new(self, len, flags).map(ExposedRegion::new)
    }
}

impl ExposedRegion {
    pub(crate) fn register(
        domain: &ProtectionDomain,
        len: usize,
        access: RemoteAccess,
    ) -> Result<Self> {
        Registration::new(domain, len, access.to_flags()).map(Self::new)
    }

    /// The registration is of host memory that is aligned for words, and holds all of the last.
    pub(super) fn new(registration: Registration) -> Self {
        Self { len: registration.fields().length, registration: Arc::new(registration) }
    }

    /// The memory as words. If its length is no multiple of 8, peers reach part of the last one.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the memory is initialised, aligned, and holds the last word. Nothing in this
        // process sees it as anything but these atomics.
        unsafe { slice::from_raw_parts(self.registration.start().cast(), self.len.div_ceil(8)) }
    }

    /// Fills `into` with the bytes from `offset` on, by relaxed loads of words.
    ///
    /// They make a whole message only if a completion or an acquired flag has said so.
    ///
    /// # Panics
    ///
    /// If the range reaches outside the region.
    #[track_caller]
    pub fn copy_out(&self, offset: usize, into: &mut [u8]) {
        self.check(offset, into.len());
        words::copy_out(self.words(), offset, into);
    }

    /// Puts `bytes` at `offset`, by relaxed stores of words. Peers may write beside them meanwhile.
    ///
    /// # Panics
    ///
    /// If the range reaches outside the region.
    #[track_caller]
    pub fn copy_in(&self, offset: usize, bytes: &[u8]) {
        self.check(offset, bytes.len());
        words::copy_in(self.words(), offset, bytes);
    }

    #[track_caller]
    fn check(&self, offset: usize, len: usize) {
        let fits = offset.checked_add(len).is_some_and(|end| end <= self.len);
        assert!(fits, "{len} bytes at {offset} do not fit a region of {}", self.len);
    }

    /// What a peer needs in order to reach the region.
    pub fn remote(&self) -> RemoteRegion {
        self.registration.remote()
    }

    /// Revokes all access, and gives back what [`ProtectionDomain::expose_owned`] took.
    ///
    /// # Errors
    ///
    /// The region itself, if it was not made from an `M`, or a window still holds it.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn into_inner<M: Any>(mut self) -> Result<M, Self> {
        self.registration.release().ok_or(self)
    }

    /// The C region, which stays owned by this value.
    pub fn as_raw(&self) -> *mut sys::ibv_mr {
        self.registration.as_raw()
    }

    /// A clone of this keeps the memory mapped and registered.
    pub(crate) fn registration(&self) -> &Arc<Registration> {
        &self.registration
    }
}
