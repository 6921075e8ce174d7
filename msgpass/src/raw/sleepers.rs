//! Those that sleep on an engine while other threads may use it.
//!
//! Another thread can take the frame that a sleeper waits for, and clear the engine's descriptor
//! before the sleeper has seen it. So each sleeper also has a signal, which every change raises.

use std::sync::Arc;

use farside_fabric::internal::progress::{Interest, Poller, Signal};

use crate::Result;

pub(super) struct Sleepers {
    asleep: Vec<Arc<Signal>>,
    spare: Vec<Arc<Signal>>,
    /// Threads that have let go of the lock in the middle of a wait.
    pub(super) waiters: usize,
    /// It watches the engine's descriptor, and the event loop's signal.
    event_loop: (Poller, Arc<Signal>),
    has_an_event_loop: bool,
}

impl Sleepers {
    pub(super) fn new(engine: &Poller) -> Result<Self> {
        let (poller, signal) = (Poller::new()?, Signal::new()?);
        poller.watch(engine, Interest::Read)?;
        poller.watch(&signal, Interest::Read)?;
        let event_loop = (poller, Arc::new(signal));
        let (asleep, spare) = Default::default();
        Ok(Self { asleep, spare, waiters: 0, event_loop, has_an_event_loop: false })
    }

    pub(super) fn has_a_waiter(&self) -> bool {
        self.waiters > 0
    }

    /// If so, the transports must stay armed.
    pub(super) fn may_be_asleep(&self) -> bool {
        self.has_an_event_loop || !self.asleep.is_empty()
    }

    #[inline(always)]
    pub(super) fn are_any_asleep(&self) -> bool {
        !self.asleep.is_empty()
    }

    #[inline(always)]
    pub(super) fn wake(&mut self) {
        if self.are_any_asleep() {
            self.wake_all();
        }
    }

    #[cold]
    fn wake_all(&mut self) {
        self.asleep.drain(..).for_each(|signal| signal.raise());
    }

    /// A signal for a thread that is about to sleep. `None` if there are no descriptors left.
    pub(super) fn lend_signal(&mut self) -> Option<Arc<Signal>> {
        self.spare.pop().or_else(|| Signal::new().ok().map(Arc::new))
    }

    pub(super) fn add(&mut self, signal: &Arc<Signal>) {
        if !self.asleep.iter().any(|it| Arc::ptr_eq(it, signal)) {
            self.asleep.push(signal.clone());
        }
    }

    pub(super) fn take_back(&mut self, signal: Arc<Signal>) {
        self.asleep.retain(|it| !Arc::ptr_eq(it, &signal));
        if signal.take() {
            signal.quiet();
        }
        self.spare.push(signal);
    }

    pub(super) fn has_an_event_loop(&self) -> bool {
        self.has_an_event_loop
    }

    pub(super) fn event_loop_poller(&self) -> &Poller {
        &self.event_loop.0
    }

    /// Before the engine is armed.
    pub(super) fn park_event_loop(&mut self) {
        self.has_an_event_loop = true;
        self.event_loop.0.clear();
        self.add(&self.event_loop.1.clone());
    }
}
