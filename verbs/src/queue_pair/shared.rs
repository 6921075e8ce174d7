//! Shared receive queues.

use std::ffi::c_int;
use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use super::PostError;
use super::chain::{self, Elements, MOST_ELEMENTS, Queue};
use super::receive::{Receive, ReceiveQueue};
use crate::completion::{Router, WorkQueue};
use crate::error::{created, released, within};
use crate::{
    Buffers, CompletionQueue, Error, ProtectionDomain, QueuePairNumber, Reader, Resources, Result,
    Token, sys,
};

/// One pool of receives for many queue pairs, so that memory grows with traffic and not with peers.
///
/// Receives complete in any order, all on the completion queue that this was made with, where it
/// reserves an entry for each. A queue pair that fails takes no other with it, and flushes only a
/// receive that it had begun to fill.
///
/// The queue lasts until it and all its queue pairs are dropped. Receives that are left then come
/// back as [`Abandoned`](crate::Failure::Abandoned). So do those whose completions a device
/// discarded with their queue pair; until then they take up room. To lose none, abort a queue pair,
/// wait for [`LastReceiveTaken`](crate::QueuePairEvent::LastReceiveTaken), and poll, before you
/// drop it.
///
/// ```no_run
/// # use farside_verbs::*;
/// # let (device, patience) = (Device::open()?, std::time::Duration::from_secs(10));
/// # let (domain, mut completions) = (device.protection_domain()?, device.completion_queue(512)?);
/// let mut shared = domain.shared_receive_queue(&mut completions).depth(64).for_connections()?;
/// shared.post_recv_batch(domain.buffers(64, 4096)?.into_iter().zip((0..).map(Token)))?;
/// let queue_pair = domain.queue_pair(&mut completions).shared_receives(&shared).reliable()?;
/// assert_eq!((shared.receive_room(), queue_pair.receive_room()), (0, 0));
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "ibv_srq", alias = "SRQ")]
pub struct SharedReceiveQueue {
    /// Passes to the handle on drop.
    receives: ManuallyDrop<ReceiveQueue>,
    handle: Arc<Handle>,
}

impl SharedReceiveQueue {
    /// Posts a receive for a message of up to the capacity of a buffer, or of a list of them.
    #[inline]
    #[doc(alias = "ibv_post_srq_recv")]
    pub fn post_recv(&mut self, into: impl Into<Buffers>, token: Token) -> Result<(), PostError> {
        chain::post_one(self, Receive::new(into, token))
    }

    /// Posts a receive without a buffer, for a write with an immediate or an empty send.
    #[inline]
    pub fn post_recv_immediate(&mut self, token: Token) -> Result<(), PostError> {
        self.post_recv(Buffers(Resources::Nothing), token)
    }

    /// Posts receives, in the manner of [`post_batch`](crate::QueuePair::post_batch).
    #[inline]
    pub fn post_recv_batch(
        &mut self,
        receives: impl IntoIterator<Item = (impl Into<Buffers>, Token)>,
    ) -> Result<(), PostError> {
        chain::post_all(self, receives.into_iter().map(|(into, token)| Receive::new(into, token)))
    }

    /// How many more receives it takes. Polling completions makes room.
    #[inline]
    pub fn receive_room(&self) -> usize {
        self.ledger().room()
    }

    /// The protection domain that it was made from.
    pub fn domain(&self) -> &ProtectionDomain {
        &self.handle.domain
    }

    /// The C queue, which stays owned by this value and its queue pairs.
    ///
    /// Its completion queue trusts every `wr_id`, so do not poll that after posting through this.
    pub fn as_raw(&self) -> *mut sys::ibv_srq {
        self.handle.raw.as_ptr()
    }

    #[inline]
    pub(super) fn ledger(&self) -> &WorkQueue {
        &self.receives.ledger
    }

    /// Enrols the queue pair whose send queue is `sends`, which must keep the result.
    pub(super) fn join(&self, queue_pair: QueuePairNumber, sends: &WorkQueue) -> Arc<Handle> {
        self.ledger().share_with(queue_pair, sends);
        Arc::clone(&self.handle)
    }
}

// SAFETY: see `ReceiveQueue::stage`.
unsafe impl Queue<Receive> for SharedReceiveQueue {
    type Work = sys::ibv_recv_wr;

    #[inline]
    fn stage(&mut self, receive: Receive, room: &mut Elements) -> Result<Self::Work, PostError> {
        self.receives.stage(receive, room)
    }

    #[inline]
    unsafe fn submit(&mut self, first: *mut Self::Work, refused: &mut *mut Self::Work) -> c_int {
        // SAFETY: the queue is live, and the caller vouches for the list.
        unsafe { sys::ibv_post_srq_recv(self.as_raw(), first, refused) }
    }

    unsafe fn retract(&mut self, work: &Self::Work) -> Resources {
        // SAFETY: the caller's promises are the same.
        unsafe { self.receives.retract(work) }
    }

    fn fail(&mut self) {
        self.ledger().fail();
    }
}

impl Drop for SharedReceiveQueue {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        self.handle.orphans.get_or_init(|| unsafe { ManuallyDrop::take(&mut self.receives) });
    }
}

impl fmt::Debug for SharedReceiveQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedReceiveQueue")
            .field("receive_room", &self.receive_room())
            .finish_non_exhaustive()
    }
}

/// The C queue, which its queue pairs keep alive.
pub(super) struct Handle {
    raw: NonNull<sys::ibv_srq>,
    /// The receives that are posted, once nobody can post more.
    orphans: OnceLock<ReceiveQueue>,
    domain: ProtectionDomain,
}

// SAFETY: libibverbs lets any thread use a shared receive queue, and several at once.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.domain.device().is_inherited() {
            return;
        }
        // SAFETY: the owner and every queue pair hold the handle, so none is left.
        let code = unsafe { (self.domain.device().library().ibv_destroy_srq)(self.raw.as_ptr()) };
        if !released("destroy a shared receive queue", code) {
            mem::forget(self.orphans.take());
        }
    }
}

impl ProtectionDomain {
    /// Starts to build a shared receive queue whose receives complete on `completions`.
    #[doc(alias = "ibv_create_srq")]
    pub fn shared_receive_queue<'a>(
        &'a self,
        completions: &'a mut CompletionQueue<impl Reader>,
    ) -> SharedReceiveQueueBuilder<'a> {
        let router = completions.router();
        SharedReceiveQueueBuilder { domain: self, router, depth: 64, list_limit: 1 }
    }
}

/// The settings of a new shared receive queue, from [`ProtectionDomain::shared_receive_queue`].
#[derive(Debug)]
#[must_use]
#[doc(alias = "ibv_srq_init_attr")]
pub struct SharedReceiveQueueBuilder<'a> {
    domain: &'a ProtectionDomain,
    router: &'a mut Router,
    depth: usize,
    list_limit: usize,
}

impl SharedReceiveQueueBuilder<'_> {
    /// How many receives can be posted. The default is 64.
    #[doc(alias = "max_wr")]
    pub fn depth(self, depth: usize) -> Self {
        Self { depth, ..self }
    }

    /// How many buffers one receive can [list](Buffers). The default is 1.
    #[doc(alias = "max_sge")]
    pub fn list_limit(self, buffers: usize) -> Self {
        Self { list_limit: buffers, ..self }
    }

    /// Creates a queue for queue pairs that connect.
    pub fn for_connections(self) -> Result<SharedReceiveQueue> {
        self.create(false)
    }

    /// Creates a queue for datagram queue pairs.
    pub fn for_datagrams(self) -> Result<SharedReceiveQueue> {
        self.create(true)
    }

    fn create(self, has_headers: bool) -> Result<SharedReceiveQueue> {
        let Self { domain, router, depth, list_limit } = self;
        let (device, limits) = (domain.device(), domain.device().info().limits);
        if limits.shared_queue_depth == 0 {
            return Err(Error::Unsupported {
                feature: "a shared receive queue",
                device: device.info().name.clone(),
                reason: "give each queue pair receives of its own".into(),
            });
        }
        let most_elements = limits.buffers_per_shared_receive.min(MOST_ELEMENTS);
        within("the depth of a shared receive queue", depth, 1, limits.shared_queue_depth)?;
        within("the list limit", list_limit, 1, most_elements.saturating_sub(has_headers.into()))?;
        if router.queue().device().as_raw() != device.as_raw() {
            return Err(Error::ForeignCompletionQueue);
        }
        router.make_room(depth)?;
        let headers = has_headers.then(|| WorkQueue::headers(domain, depth)).transpose()?;

        let max_sge = list_limit as u32 + u32::from(has_headers);
        let attr = sys::ibv_srq_attr { max_wr: depth as u32, max_sge, srq_limit: 0 };
        let mut attributes = sys::ibv_srq_init_attr { attr, ..Default::default() };
        // SAFETY: the domain is live, and the handle will keep it so.
        let raw = unsafe { (device.library().ibv_create_srq)(domain.as_raw(), &mut attributes) };
        let raw = created("create a shared receive queue", raw)?;
        let handle = Arc::new(Handle { raw, orphans: OnceLock::new(), domain: domain.clone() });
        let receives = ReceiveQueue::new(router.open_shared(depth, headers), domain, list_limit);
        Ok(SharedReceiveQueue { receives: ManuallyDrop::new(receives), handle })
    }
}
