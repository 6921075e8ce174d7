//! Matching the device's entries with the requests that they finish.
//!
//! Each work queue that reports to a completion queue has a route. A request's `wr_id` is the index
//! of its route and its place there, so matching takes no search.

mod headers;
mod slab;
mod work_queue;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, io, iter};

pub(super) use headers::HEADER_LEN;
use headers::Headers;
pub(crate) use work_queue::WorkQueue;
use work_queue::{Producer, State};

use super::reader::{Cursor, Entry};
use super::{QueueHandle, ledger};
use crate::{Cargo, DatagramAddress, Error, Failure, Operation, QueuePairNumber, Result, Token};

/// What we remember of a request while the device has it.
pub(crate) struct Posted {
    pub(crate) token: Token,
    pub(crate) operation: Operation,
    pub(crate) len: u32,
    /// Whether the caller must hear of success: it asked to, or has cargo to get back.
    pub(crate) is_awaited: bool,
    pub(crate) cargo: Cargo,
}

/// A request that the device is done with.
pub(super) struct Finished {
    pub(super) request: Posted,
    pub(super) status: Result<(), Failure>,
    pub(super) queue_pair: QueuePairNumber,
    /// Set if a datagram arrived.
    pub(super) sender: Option<DatagramAddress>,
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
        ledger: ledger::Consumer<Posted>,
        queue_pair: QueuePairNumber,
    },
    Shared {
        slab: slab::Consumer<Posted>,
        /// The slots before this one were emptied after the route was abandoned.
        swept: u32,
    },
}

impl Consumer {
    fn is_empty(&self) -> bool {
        match self {
            Self::Ordered { ledger, .. } => ledger.len() == 0,
            Self::Shared { slab, swept } => slab.first_filled(*swept).is_none(),
        }
    }

    /// Takes any request that is left.
    fn abandon(&mut self) -> Option<Finished> {
        let (request, queue_pair) = match self {
            Self::Ordered { ledger, queue_pair } => (ledger.remove()?, *queue_pair),
            Self::Shared { slab, swept } => {
                *swept = slab.first_filled(*swept)?;
                (slab.take(*swept)?, QueuePairNumber(0))
            }
        };
        Some(Finished { request, status: Err(Failure::Abandoned), queue_pair, sender: None })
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
    #[inline]
    pub(super) fn next(&mut self, cursor: &mut impl Cursor) -> Result<Option<Finished>> {
        loop {
            let entry = match self.pending.take() {
                None => cursor.advance()?,
                pending => pending,
            };
            if let Some(entry) = entry {
                let finished = self.finish(entry, cursor)?;
                if finished.request.is_awaited || finished.status.is_err() {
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
    fn finish(&mut self, entry: Entry, cursor: &impl Cursor) -> Result<Finished> {
        let route = self.routes.get_mut((entry.id >> 32) as usize).ok_or_else(unknown_entry)?;
        let mut status = Failure::check(entry.status);
        let sender = route.headers.as_ref().filter(|_| status.is_ok()).map(|headers| {
            // SAFETY: the entry says that the receive has completed, and it is removed only below.
            unsafe { headers.sender(entry.id, cursor) }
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
                let queue_pair = QueuePairNumber(cursor.queue_pair());
                if status.is_err() {
                    route.state.fail_sharer(queue_pair);
                }
                (slab.take(entry.id as u32), queue_pair)
            }
        };
        Ok(Finished { request: request.ok_or_else(unknown_entry)?, status, queue_pair, sender })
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
    fn next_abandoned(&mut self) -> Option<Finished> {
        while let Some(route) = self.routes.get_mut(self.sweep) {
            if route.is_abandoned {
                let mut left = iter::from_fn(|| route.requests.abandon());
                if let Some(finished) = left.find(|finished| finished.request.is_awaited) {
                    return Some(finished);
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
