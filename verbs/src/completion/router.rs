//! Matching the device's entries with the requests that they finish.
//!
//! Each work queue that reports to a completion queue has a route. A request's `wr_id` is the index
//! of its route and its sequence number there, so matching takes no search.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{fmt, io};

use super::reader::{Cursor, Entry};
use super::{QueueHandle, ledger};
use crate::{Buffer, Error, Failure, Operation, QueuePairNumber, Result, Token};

/// What we remember of a request while the device has it.
pub(crate) struct Posted {
    pub(crate) token: Token,
    pub(crate) operation: Operation,
    pub(crate) len: u32,
    /// Whether the caller must hear of success: it asked to, or has a buffer to get back.
    pub(crate) is_awaited: bool,
    pub(crate) buffer: Option<Buffer>,
}

/// A request that the device is done with.
pub(super) struct Finished {
    pub(super) request: Posted,
    pub(super) status: Result<(), Failure>,
    pub(super) queue_pair: QueuePairNumber,
}

/// The posting end of a route. Dropping it says that the device has let go of all its requests.
pub(crate) struct WorkQueue {
    ledger: ledger::Producer<Posted>,
    route: u32,
    state: Arc<State>,
    closures: Arc<AtomicUsize>,
    _completion_queue: Arc<QueueHandle>,
}

#[derive(Default)]
struct State {
    has_failed: AtomicBool,
    is_closed: AtomicBool,
}

impl WorkQueue {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.ledger.len() as usize
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.ledger.room() as usize
    }

    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        // Relaxed: the flag guards no data.
        self.state.has_failed.load(Ordering::Relaxed)
    }

    pub(crate) fn fail(&self) {
        self.state.has_failed.store(true, Ordering::Relaxed);
    }

    /// Returns the `wr_id` to post, or the request if the queue is full. This comes before posting,
    /// since another thread may poll the completion at once.
    #[inline]
    pub(crate) fn record(&mut self, request: Posted) -> Result<u64, Posted> {
        let sequence = self.ledger.append(request)?;
        Ok(u64::from(self.route) << 32 | u64::from(sequence))
    }

    /// Takes back the request just recorded.
    ///
    /// # Safety
    ///
    /// The device must not have accepted it.
    pub(crate) unsafe fn retract(&mut self) -> Option<Posted> {
        // SAFETY: while the queue is open, the router removes no further than an entry names.
        unsafe { self.ledger.retract() }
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
    ledger: ledger::Consumer<Posted>,
    state: Arc<State>,
    queue_pair: QueuePairNumber,
    reserved: usize,
    /// Seen closed. Once the device's queue is next found empty, no entry will name this route.
    is_abandoned: bool,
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
                if route.reserved > 0 && is_closed && route.ledger.len() == 0 {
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

    /// Reserves an entry for every request, signaled or not, since a failure reports them all.
    pub(crate) fn open(&mut self, queue_pair: QueuePairNumber, depth: usize) -> WorkQueue {
        self.free = self.free.checked_sub(depth).expect("`make_room` comes first");
        let (producer, consumer) = ledger::new(depth as u32);
        let state = Arc::<State>::default();
        let route = Route {
            ledger: consumer,
            state: Arc::clone(&state),
            queue_pair,
            reserved: depth,
            is_abandoned: false,
        };
        let index = self.vacant.pop().unwrap_or(self.routes.len() as u32);
        match self.routes.get_mut(index as usize) {
            Some(vacant) => *vacant = route,
            None => self.routes.push(route),
        }
        WorkQueue {
            ledger: producer,
            route: index,
            state,
            closures: Arc::clone(&self.closures),
            _completion_queue: Arc::clone(&self.queue),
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
                let finished = self.finish_oldest(entry)?;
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

    /// A work queue completes in order, so an entry also vouches for every older request.
    #[inline]
    fn finish_oldest(&mut self, entry: Entry) -> Result<Finished> {
        let route = self.routes.get_mut((entry.id >> 32) as usize).ok_or_else(unknown_entry)?;
        let older = route.ledger.position(entry.id as u32).ok_or_else(unknown_entry)?;
        let request = route.ledger.remove().ok_or_else(unknown_entry)?;
        let status = if older > 0 {
            self.pending = Some(entry);
            Ok(())
        } else {
            Failure::check(entry.status)
        };
        if status.is_err() {
            route.state.has_failed.store(true, Ordering::Relaxed);
        }
        Ok(Finished { request, status, queue_pair: route.queue_pair })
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
            match route.is_abandoned.then(|| route.ledger.remove()).flatten() {
                Some(request) if request.is_awaited => {
                    let status = Err(Failure::Abandoned);
                    return Some(Finished { request, status, queue_pair: route.queue_pair });
                }
                Some(_) => {}
                None => self.sweep += 1,
            }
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
