//! Matching the device's entries with the requests that they finish.
//!
//! Each work queue that reports to a completion queue has a route. A request's `wr_id` is the index
//! of its route and its place there, so matching takes no search.

mod finished;
mod headers;
mod in_turn;
mod slab;
mod work_queue;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, io, iter};

pub(super) use finished::Finished;
pub(super) use headers::HEADER_LEN;
use headers::Headers;
pub(crate) use work_queue::WorkQueue;
use work_queue::{Producer, State};

use super::reader::{Cursor, Entry, Slot};
use super::{QueueHandle, ledger};
use crate::{
    DatagramAddress, Error, Failure, Operation, QueuePairNumber, Resources, Result, Token,
};

/// What we remember of a request while the device has it, apart from its resources.
#[derive(Clone, Copy)]
pub(crate) struct Posted {
    pub(crate) token: Token,
    pub(crate) operation: Operation,
    pub(crate) len: u32,
    pub(crate) owed: Owed,
}

/// What the caller must be given if a request succeeds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owed {
    /// A completion, since it asked for one.
    Completion,
    /// A completion with its resources, whether it asked or not.
    Resources,
    Nothing,
}

impl Owed {
    #[inline]
    pub(crate) fn new(is_signaled: bool, resources: &Resources) -> Self {
        match resources {
            Resources::Nothing if is_signaled => Self::Completion,
            Resources::Nothing => Self::Nothing,
            _ => Self::Resources,
        }
    }
}

/// What the slow path returns. It is not a `Finished`, so that the fast path's need no address.
struct Outcome {
    request: Posted,
    resources: Resources,
    status: Result<(), Failure>,
    queue_pair: QueuePairNumber,
    is_datagram: bool,
}

/// The polling ends of all routes into one completion queue, and the account of its capacity.
pub(crate) struct Router {
    queue: Arc<QueueHandle>,
    routes: Vec<Route>,
    /// Routes whose place can be taken.
    vacant: Vec<u32>,
    /// Entries that no route has reserved.
    free: usize,
    /// An entry whose request waits behind older, unsignaled ones.
    pending: Option<Entry>,
    /// Who sent the datagram that arrived last.
    sender: Option<DatagramAddress>,
    closures: Arc<AtomicUsize>,
    closures_seen: usize,
    /// No route before this one has abandoned requests.
    sweep: usize,
}

struct Route {
    requests: Consumer,
    headers: Option<Arc<Headers>>,
    state: Arc<State>,
    reserved: usize,
    /// Seen closed. Once the device's queue is next found empty, no entry will name this route.
    is_abandoned: bool,
}

enum Consumer {
    Ordered {
        ledger: ledger::Consumer<Posted, Resources>,
        queue_pair: QueuePairNumber,
    },
    Shared {
        slab: slab::Consumer<(Posted, Resources)>,
        /// The slots before this one were emptied after the route was abandoned.
        swept: u32,
    },
}

impl Entry {
    #[inline(always)]
    fn route(self) -> usize {
        (self.id >> 32) as usize
    }
}

impl Consumer {
    fn is_empty(&self) -> bool {
        match self {
            Self::Ordered { ledger, .. } => ledger.len() == 0,
            Self::Shared { slab, swept } => slab.first_filled(*swept).is_none(),
        }
    }

    /// Takes any request that is left.
    fn abandon(&mut self) -> Option<Outcome> {
        let ((request, resources), queue_pair) = match self {
            Self::Ordered { ledger, queue_pair } => (ledger.remove()?, *queue_pair),
            Self::Shared { slab, swept } => {
                *swept = slab.first_filled(*swept)?;
                (slab.take(*swept)?, QueuePairNumber(0))
            }
        };
        let status = Err(Failure::Abandoned);
        Some(Outcome { request, resources, status, queue_pair, is_datagram: false })
    }
}

impl Router {
    pub(super) fn new(queue: Arc<QueueHandle>, capacity: usize) -> Self {
        Self {
            queue,
            routes: Vec::new(),
            vacant: Vec::new(),
            free: capacity,
            pending: None,
            sender: None,
            closures: Arc::default(),
            closures_seen: 0,
            sweep: 0,
        }
    }

    pub(crate) fn queue(&self) -> &QueueHandle {
        &self.queue
    }

    /// Makes sure that routes of `needed` requests in all can be opened.
    pub(crate) fn make_room(&mut self, needed: usize) -> Result<()> {
        if self.free < needed {
            for (route, index) in self.routes.iter_mut().zip(0..) {
                let is_closed = route.state.is_closed.load(Ordering::Acquire);
                if route.reserved > 0 && is_closed && route.requests.is_empty() {
                    self.free += std::mem::take(&mut route.reserved);
                    self.vacant.push(index);
                }
            }
        }
        if self.free < needed {
            return Err(Error::CompletionQueueTooSmall { needed, free: self.free });
        }
        Ok(())
    }

    /// Opens a route for a send or receive queue, whose requests finish in order.
    pub(crate) fn open(
        &mut self,
        queue_pair: QueuePairNumber,
        depth: usize,
        headers: Option<Headers>,
    ) -> WorkQueue {
        let (producer, ledger) = ledger::new(depth as u32);
        let consumer = Consumer::Ordered { ledger, queue_pair };
        self.add(Producer::Ordered(producer), consumer, depth, headers)
    }

    /// Opens a route for a shared receive queue.
    pub(crate) fn open_shared(&mut self, depth: usize, headers: Option<Headers>) -> WorkQueue {
        let (producer, slab) = slab::new(depth as u32);
        self.add(Producer::Shared(producer), Consumer::Shared { slab, swept: 0 }, depth, headers)
    }

    /// Reserves an entry for every request, signaled or not, since a failure reports them all.
    fn add(
        &mut self,
        producer: Producer,
        consumer: Consumer,
        depth: usize,
        headers: Option<Headers>,
    ) -> WorkQueue {
        self.free = self.free.checked_sub(depth).expect("`make_room` comes first");
        let (state, headers) = (Arc::<State>::default(), headers.map(Arc::new));
        let route = Route {
            requests: consumer,
            headers: headers.clone(),
            state: Arc::clone(&state),
            reserved: depth,
            is_abandoned: false,
        };
        let index = self.vacant.pop().unwrap_or(self.routes.len() as u32);
        match self.routes.get_mut(index as usize) {
            Some(vacant) => *vacant = route,
            None => self.routes.push(route),
        }
        WorkQueue {
            requests: producer,
            headers,
            route: index,
            state,
            closures: Arc::clone(&self.closures),
            completion_queue: Arc::clone(&self.queue),
        }
    }

    /// The next request that the caller must hear of. A receive leaves `cursor` on its entry.
    #[inline(always)]
    pub(super) fn next(&mut self, cursor: &mut impl Cursor) -> Result<Option<Finished>> {
        if self.pending.is_none() {
            match cursor.advance()? {
                Some(entry) => match self.turn(entry).and_then(|mut turn| turn.finish(entry)) {
                    None => self.pending = Some(entry),
                    finished => return Ok(finished),
                },
                None if self.is_settled() => return Ok(None),
                None => {}
            }
        }
        let Some(outcome) = self.next_of_any_kind(cursor)? else { return Ok(None) };
        let mut finished = Finished::new(outcome.request, outcome.resources, outcome.queue_pair);
        (finished.status, finished.is_datagram) = (outcome.status, outcome.is_datagram);
        Ok(Some(finished))
    }

    /// Whether no dropped queue pair has requests to give back.
    #[inline(always)]
    fn is_settled(&self) -> bool {
        self.sweep >= self.routes.len()
            && self.closures.load(Ordering::Relaxed) == self.closures_seen
    }

    pub(super) fn sender(&self) -> &Option<DatagramAddress> {
        &self.sender
    }

    #[inline(never)]
    fn next_of_any_kind(&mut self, cursor: &mut impl Cursor) -> Result<Option<Outcome>> {
        loop {
            let entry = match self.pending.take() {
                None => cursor.advance()?,
                pending => pending,
            };
            if let Some(entry) = entry {
                let finished = self.finish(entry, &cursor.slot())?;
                if finished.request.owed != Owed::Nothing || finished.status.is_err() {
                    return Ok(Some(finished));
                }
            } else if self.sweep < self.routes.len() {
                if let Some(finished) = self.next_abandoned() {
                    return Ok(Some(finished));
                }
            } else if !self.notice_closures() {
                return Ok(None);
            }
        }
    }

    #[inline]
    fn finish(&mut self, entry: Entry, slot: &impl Slot) -> Result<Outcome> {
        let route = self.routes.get_mut(entry.route()).ok_or_else(unknown_entry)?;
        let mut status = Failure::check(entry.status);
        let sender = route.headers.as_ref().filter(|_| status.is_ok()).map(|headers| {
            // SAFETY: the entry says that the receive has completed, and it is removed only below.
            unsafe { headers.sender(entry.id, slot) }
        });
        let (request, queue_pair) = match &mut route.requests {
            Consumer::Ordered { ledger, queue_pair } => {
                // Such a queue completes in order, so an entry also vouches for every older request.
                if ledger.position(entry.id as u32).ok_or_else(unknown_entry)? > 0 {
                    (self.pending, status) = (Some(entry), Ok(()));
                } else if status.is_err() {
                    route.state.fail();
                }
                (ledger.remove(), *queue_pair)
            }
            Consumer::Shared { slab, .. } => {
                let queue_pair = QueuePairNumber(slot.queue_pair());
                if status.is_err() {
                    route.state.fail_sharer(queue_pair);
                }
                (slab.take(entry.id as u32), queue_pair)
            }
        };
        let ((request, resources), is_datagram) =
            (request.ok_or_else(unknown_entry)?, sender.is_some());
        self.sender = sender;
        Ok(Outcome { request, resources, status, queue_pair, is_datagram })
    }

    #[inline]
    fn notice_closures(&mut self) -> bool {
        let closures = self.closures.load(Ordering::Acquire);
        if closures == self.closures_seen {
            return false;
        }
        (self.closures_seen, self.sweep) = (closures, 0);
        for route in &mut self.routes {
            route.is_abandoned = route.state.is_closed.load(Ordering::Acquire);
        }
        true
    }

    #[cold]
    fn next_abandoned(&mut self) -> Option<Outcome> {
        while let Some(route) = self.routes.get_mut(self.sweep) {
            if route.is_abandoned {
                let mut left = iter::from_fn(|| route.requests.abandon());
                if let Some(outcome) = left.find(|left| left.request.owed != Owed::Nothing) {
                    return Some(outcome);
                }
                route.headers = None;
            }
            self.sweep += 1;
        }
        None
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Router").field("free", &self.free).finish_non_exhaustive()
    }
}

#[cold]
fn unknown_entry() -> Error {
    let cause = io::Error::other("it names no request in flight; was one posted through `as_raw`?");
    Error::system("match a completion", cause)
}
