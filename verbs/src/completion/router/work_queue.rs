//! The posting end of a route.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::{Headers, Posted, slab};
use crate::completion::{QueueHandle, ledger};
use crate::{ProtectionDomain, QueuePairNumber, Resources, Result, sys};

/// The posting end of a route. Dropping it says that the device has let go of all its requests.
pub(crate) struct WorkQueue {
    pub(super) requests: Producer,
    pub(super) headers: Option<Arc<Headers>>,
    pub(super) route: u32,
    pub(super) state: Arc<State>,
    pub(super) closures: Arc<AtomicUsize>,
    pub(super) completion_queue: Arc<QueueHandle>,
}

pub(super) enum Producer {
    Ordered(ledger::Producer<Posted, Resources>),
    Shared(slab::Producer<(Posted, Resources)>),
}

/// What the two ends of a route tell each other.
#[derive(Default)]
pub(super) struct State {
    has_failed: AtomicBool,
    pub(super) is_closed: AtomicBool,
    /// The queue pairs that draw on a shared queue. Polling locks it only after a failure.
    sharers: Mutex<Vec<(QueuePairNumber, Weak<State>)>>,
}

impl State {
    pub(super) fn fail(&self) {
        self.has_failed.store(true, Ordering::Relaxed);
    }

    /// A failed receive is the end of the queue pair that took it, and of no other.
    #[cold]
    pub(super) fn fail_sharer(&self, queue_pair: QueuePairNumber) {
        let sharers = self.sharers();
        let named = sharers.iter().filter(|(number, _)| *number == queue_pair);
        named.filter_map(|(_, state)| state.upgrade()).for_each(|state| state.fail());
    }

    fn sharers(&self) -> MutexGuard<'_, Vec<(QueuePairNumber, Weak<State>)>> {
        self.sharers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl WorkQueue {
    /// Registers what a queue of `depth` receives needs if it is for datagrams.
    pub(crate) fn headers(domain: &ProtectionDomain, depth: usize) -> Result<Headers> {
        Headers::new(domain, depth)
    }

    pub(crate) fn completion_queue(&self) -> &QueueHandle {
        &self.completion_queue
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        match &self.requests {
            Producer::Ordered(ledger) => ledger.len() as usize,
            Producer::Shared(slab) => slab.len() as usize,
        }
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        match &self.requests {
            Producer::Ordered(ledger) => ledger.room() as usize,
            Producer::Shared(slab) => slab.room() as usize,
        }
    }

    /// False only if the request `id`, and every one before it, has finished.
    pub(crate) fn may_hold(&self, id: u64) -> bool {
        match &self.requests {
            Producer::Ordered(ledger) => ledger.may_hold(id as u32),
            Producer::Shared(slab) => slab.len() > 0,
        }
    }

    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        // Relaxed: the flag guards no data.
        self.state.has_failed.load(Ordering::Relaxed)
    }

    pub(crate) fn fail(&self) {
        self.state.fail();
    }

    /// Has `sends` fail when a receive that `queue_pair` took from this shared queue does.
    pub(crate) fn share_with(&self, queue_pair: QueuePairNumber, sends: &Self) {
        let mut sharers = self.state.sharers();
        if sharers.len() == sharers.capacity() {
            sharers.retain(|(_, state)| state.strong_count() > 0);
        }
        sharers.push((queue_pair, Arc::downgrade(&sends.state)));
    }

    #[inline]
    pub(crate) fn takes_datagrams(&self) -> bool {
        self.headers.is_some()
    }

    /// Where the header goes, if the receive `id` is for a datagram.
    #[inline]
    pub(crate) fn header(&self, id: u64) -> Option<sys::ibv_sge> {
        self.headers.as_ref().map(|headers| headers.element(id))
    }

    /// Returns the `wr_id` to post, or the resources if the queue is full. This comes before
    /// posting, since another thread may poll the completion at once.
    #[inline]
    pub(crate) fn record(
        &mut self,
        request: Posted,
        resources: Resources,
    ) -> Result<u64, Resources> {
        let place = match &mut self.requests {
            Producer::Ordered(ledger) => ledger.append(request, resources)?,
            Producer::Shared(slab) => {
                slab.insert((request, resources)).map_err(|(_, resources)| resources)?
            }
        };
        Ok(u64::from(self.route) << 32 | u64::from(place))
    }

    /// Takes back the request `id`, and gives its resources.
    ///
    /// # Safety
    ///
    /// It must be the last one recorded, and the device must not have accepted it.
    pub(crate) unsafe fn retract(&mut self, id: u64) -> Resources {
        // SAFETY: while the queue is open, the router removes no further than an entry names.
        let request = unsafe {
            match &mut self.requests {
                Producer::Ordered(ledger) => ledger.retract(),
                Producer::Shared(slab) => slab.retract(id as u32),
            }
        };
        request.map_or(Resources::Nothing, |(_, resources)| resources)
    }
}

impl Drop for WorkQueue {
    fn drop(&mut self) {
        // Both pair with the acquires in `Router`: whoever sees the closure sees the final ledger,
        // and every entry that the device wrote for it.
        self.state.is_closed.store(true, Ordering::Release);
        self.closures.fetch_add(1, Ordering::Release);
    }
}
