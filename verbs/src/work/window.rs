//! Memory windows: access that a posted request grants and revokes.

use std::collections::HashSet;
use std::ops::RangeBounds;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, mem};

use crate::error::{created, released};
use crate::memory::Registration;
use crate::{
    ExposedRegion, Operation, Origin, ProtectionDomain, Refusal, RemoteAccess, RemoteKey,
    RemoteRegion, Result, sys,
};

/// A key to part of an [`ExposedRegion`], which is granted and revoked without calling the kernel.
///
/// Like a buffer, it belongs to a request while that is in flight, and comes back from
/// [`into_window`](crate::Completion::into_window). Dropping it, or its queue pair, revokes the key too.
/// The queue pair's [`remote_access`](crate::QueuePairBuilder::remote_access) applies as usual.
///
/// ```no_run
/// # use farside_verbs::*;
/// # let (device, patience) = (Device::open()?, std::time::Duration::from_secs(10));
/// # let (domain, mut completions) = (device.protection_domain()?, device.completion_queue(512)?);
/// # let queue_pair = domain.queue_pair(&mut completions).remote_access(RemoteAccess::all()).reliable()?;
/// # let itself = queue_pair.address();
/// # let mut queue_pair = queue_pair.connect(&itself)?;
/// let region = domain.expose_for_windows(4096, RemoteAccess::empty())?;
/// let window = queue_pair.memory_window()?;
/// queue_pair.post(Request::bind(window, &region, 64..128, RemoteAccess::WRITE))?;
/// let bound = completions.wait(patience)?;
/// bound.status()?;
/// let window = bound.into_window().unwrap();
/// let for_the_peer = window.remote().unwrap();
/// assert_eq!(for_the_peer.len(), 64);
/// # Ok::<(), Error>(())
/// ```
///
/// Keys differ in 8 bits, so one recurs after 256 binds. Soft-RoCE holds a peer to the bounds of
/// the region, not to those of the window. Its source also lacks a check for invalidating a window
/// twice, so agree with the peer which of you will do it.
#[doc(alias = "ibv_mw", alias = "MW")]
pub struct MemoryWindow(Box<State>);

struct State {
    /// Live for as long as `owner` has it.
    raw: Raw,
    owner: Arc<Windows>,
    origin: Origin,
    /// The key that the device knows it by: that of the last bind that succeeded.
    key: RemoteKey,
    /// What it opens if it is bound, or else what a request may be about to bind it to.
    grant: Option<Grant>,
    /// What it opened until the caller said that the peer had invalidated it.
    former: Option<Grant>,
    is_bound: bool,
}

struct Grant {
    registration: Arc<Registration>,
    range: RemoteRegion,
    access: RemoteAccess,
}

impl MemoryWindow {
    /// What the peer needs in order to reach through it, if it is bound.
    pub fn remote(&self) -> Option<RemoteRegion> {
        let Grant { range, .. } = self.0.grant.as_ref().filter(|_| self.0.is_bound)?;
        Some(RemoteRegion::new(range.address(), range.len(), self.0.key))
    }

    /// The key that the next bind will give it. A send posted after the bind can carry it at once.
    #[doc(alias = "ibv_inc_rkey")]
    pub fn next_key(&self) -> RemoteKey {
        RemoteKey(sys::ibv_inc_rkey(self.0.key.0))
    }

    /// Tells it that the peer has invalidated it, so that it can be bound again.
    ///
    /// If the peer has not, that bind fails. In case of that, it keeps its region until then.
    pub fn mark_invalidated(&mut self) {
        if mem::take(&mut self.0.is_bound) {
            self.0.former = self.0.grant.take();
        }
    }

    /// The C window, which stays owned by this value, and is freed early if its queue pair is.
    pub fn as_raw(&self) -> *mut sys::ibv_mw {
        self.0.raw.0.as_ptr()
    }

    pub(crate) fn key(&self) -> RemoteKey {
        self.0.key
    }

    /// Notes what to bind it to. If that cannot be, `admit` will refuse.
    pub(crate) fn plan(
        &mut self,
        region: &ExposedRegion,
        range: impl RangeBounds<usize>,
        access: RemoteAccess,
    ) {
        if !self.0.is_bound {
            let registration = region.registration();
            let range = region.remote().get(range);
            self.0.grant = range
                .filter(|range| !range.is_empty() && registration.allows_windows())
                .map(|range| Grant { registration: Arc::clone(registration), range, access });
        }
    }

    pub(crate) fn forget_plan(&mut self) {
        self.0.grant.take_if(|_| !self.0.is_bound);
    }

    /// Whether the queue pair that has `windows` may carry out `operation` on it.
    pub(crate) fn admit(
        &self,
        operation: Operation,
        windows: &Arc<Windows>,
        domain: &ProtectionDomain,
    ) -> Result<(), Refusal> {
        match (operation, self.0.is_bound, &self.0.grant) {
            _ if !Arc::ptr_eq(&self.0.owner, windows) => Err(Refusal::ForeignHandle),
            (Operation::Bind, true, _) => Err(Refusal::WindowBound),
            (Operation::Bind, false, None) => Err(Refusal::NotBindable),
            (Operation::Bind, false, Some(grant)) if !grant.registration.domain().is(domain) => {
                Err(Refusal::ForeignBuffer)
            }
            (Operation::Invalidate, false, _) => Err(Refusal::WindowUnbound),
            _ => Ok(()),
        }
    }

    /// Fills in what a bind needs.
    ///
    /// # Safety
    ///
    /// Its queue pair must be live.
    pub(crate) unsafe fn describe(&mut self, work: &mut sys::ibv_send_wr) {
        let Some(grant) = self.0.grant.as_ref().filter(|_| !self.0.is_bound) else { return };
        // Providers name the window by this field, and leave it to us to keep it current.
        // SAFETY: the window is live since its queue pair is, and is ours alone.
        unsafe { (*self.as_raw()).rkey = self.0.key.0 };
        work.__bindgen_anon_2.bind_mw.mw = self.as_raw();
        work.__bindgen_anon_2.bind_mw.rkey = self.next_key().0;
        work.__bindgen_anon_2.bind_mw.bind_info = sys::ibv_mw_bind_info {
            mr: grant.registration.as_raw(),
            addr: grant.range.address(),
            length: grant.range.len() as u64,
            mw_access_flags: grant.access.to_flags(),
        };
    }

    /// Records that a bind or an invalidation has succeeded.
    pub(crate) fn set_bound(&mut self, is_bound: bool) {
        if is_bound {
            (self.0.key, self.0.former) = (self.next_key(), None);
        }
        self.0.is_bound = is_bound;
        self.forget_plan();
    }

    /// Records that a bind may or may not have run, so that it holds both the old region and the new.
    pub(crate) fn set_perhaps_bound(&mut self) {
        (self.0.key, self.0.is_bound) = (self.next_key(), true);
    }
}

impl Drop for MemoryWindow {
    fn drop(&mut self) {
        if self.0.origin.is_inherited() {
            return;
        }
        // The lock is held to the end, so that the queue pair is not destroyed before the window.
        let mut windows = self.0.owner.lock();
        if windows.remove(&self.0.raw) {
            // SAFETY: it was in the set, and is no longer.
            unsafe { self.0.raw.free() };
        }
    }
}

impl fmt::Debug for MemoryWindow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryWindow").field("remote", &self.remote()).finish_non_exhaustive()
    }
}

/// The live windows of one queue pair. Whichever is dropped first, window or queue pair, frees one.
#[derive(Default)]
pub(crate) struct Windows(Mutex<HashSet<Raw>>);

impl Windows {
    /// Creates an unbound window.
    ///
    /// # Safety
    ///
    /// `domain` stays live until [`free_all`](Self::free_all) has been called.
    pub(crate) unsafe fn create(
        self: &Arc<Self>,
        domain: &ProtectionDomain,
    ) -> Result<MemoryWindow> {
        // SAFETY: the domain is live, and outlives the window as the caller promises.
        let raw = unsafe { sys::ibv_alloc_mw(domain.as_raw(), sys::IBV_MW_TYPE_2) };
        let raw = Raw(created("create a memory window", raw)?);
        // SAFETY: the window is live, and nothing else knows of it yet.
        let key = RemoteKey(unsafe { (*raw.0.as_ptr()).rkey });
        self.lock().insert(raw);
        let (owner, origin) = (Arc::clone(self), Origin::here());
        let state = State { raw, owner, origin, key, grant: None, former: None, is_bound: false };
        Ok(MemoryWindow(Box::new(state)))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    pub(crate) fn free_all(&self) {
        for window in self.lock().drain() {
            // SAFETY: it was in the set, and is no longer.
            unsafe { window.free() };
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashSet<Raw>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Raw(NonNull<sys::ibv_mw>);

// SAFETY: libibverbs lets any thread use a window.
unsafe impl Send for Raw {}
// SAFETY: a shared reference reaches only the pointer's value.
unsafe impl Sync for Raw {}

impl Raw {
    /// # Safety
    ///
    /// The window must be live, and is not used again.
    unsafe fn free(self) {
        // SAFETY: the caller's promises are the same.
        released("free a memory window", unsafe { sys::ibv_dealloc_mw(self.0.as_ptr()) });
    }
}
