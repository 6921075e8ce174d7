//! Seeing off short sends that were copied, because their peer took no frames at the time.
//!
//! Their calls have returned, and the program may not call again for long. So a thread hands them
//! to the transport. It has to poll for that, but leaves handlers to the program's own threads.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use farside_fabric::internal::progress::WeakBiasedLock;

use super::Engine;
use crate::core::Envelope;

/// How long a transport may take no frame before short sends stop waiting for it.
const STUCK: Duration = Duration::from_millis(1);
/// The thread does not arm the transports, which belong to the waits, and so looks at doubling intervals.
const FIRST_NAP: Duration = Duration::from_micros(250);
const LONGEST_NAP: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Backlog {
    pub(super) engine: Option<WeakBiasedLock<Engine>>,
    thread: Option<Thread>,
    is_closed: Arc<AtomicBool>,
    /// When to look again for sends that are stuck.
    next_look: Option<Instant>,
    /// Set while that thread steps the engine.
    is_on_its_thread: bool,
    /// The active messages that it has come across.
    postponed: VecDeque<(Envelope, Vec<u8>)>,
    /// Set while either of those keeps a new message's handler from running at once.
    pub(super) holds_handlers: bool,
}

/// Puts an active message behind those that are postponed, and runs them if this thread may.
#[cold]
pub(super) fn postpone(engine: &mut Engine, message: (Envelope, Vec<u8>)) {
    engine.backlog.postponed.push_back(message);
    if !engine.backlog.is_on_its_thread {
        run_postponed(engine);
    } else if engine.backlog.postponed.len() == 1 {
        engine.commands.push(run_postponed);
    }
}

fn run_postponed(engine: &mut Engine) {
    while let Some((envelope, payload)) = engine.backlog.postponed.pop_front() {
        let Engine { handlers, protocol, transports, commands, .. } = engine;
        if let Err(error) = handlers.run((envelope, &payload), (protocol, transports), commands) {
            engine.note(*error);
        }
    }
    engine.backlog.holds_handlers = false;
}

/// Completes the short sends that wait for a transport. True if there were any.
pub(super) fn start(engine: &mut Engine) -> bool {
    copy_sends(engine, true)
}

/// The same for a caller that keeps polling, and only where a transport has stopped taking frames.
pub(super) fn start_if_stuck(engine: &mut Engine, now: Instant) -> bool {
    if !engine.protocol.is_due() || engine.backlog.next_look.is_some_and(|next| now < next) {
        return false;
    }
    engine.backlog.next_look = Some(now + STUCK);
    copy_sends(engine, false)
}

fn copy_sends(engine: &mut Engine, at_once: bool) -> bool {
    // With no thread to be had, they go on waiting.
    if !engine.protocol.has_stuck_sends(at_once) || engine.is_closed || !engine.backlog.wake() {
        return false;
    }
    let moved = engine.protocol.start_backlogs(&mut engine.transports);
    if moved {
        engine.flush();
    }
    moved
}

impl Backlog {
    /// False if the thread cannot be started.
    fn wake(&mut self) -> bool {
        if self.thread.is_none()
            && let Some(engine) = self.engine.clone()
        {
            let is_closed = self.is_closed.clone();
            let builder = thread::Builder::new().name("farside-backlog".to_owned());
            let spawned = builder.spawn(move || run(&engine, &is_closed));
            self.thread = spawned.ok().map(|it| it.thread().clone());
        }
        self.thread.as_ref().inspect(|thread| thread.unpark()).is_some()
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        // The unpark orders this before the thread's next look.
        self.is_closed.store(true, Ordering::Relaxed);
        self.thread.iter().for_each(Thread::unpark);
    }
}

enum Visit {
    Moved,
    Stuck,
    Done,
}

fn run(engine: &WeakBiasedLock<Engine>, is_closed: &AtomicBool) {
    let mut nap = FIRST_NAP;
    while !is_closed.load(Ordering::Relaxed) {
        match engine.visit(visit) {
            Some(Visit::Moved) => {
                nap = FIRST_NAP;
                thread::yield_now();
            }
            Some(Visit::Done) => {
                nap = FIRST_NAP;
                thread::park();
            }
            Some(Visit::Stuck) | None => {
                thread::park_timeout(nap);
                nap = LONGEST_NAP.min(2 * nap);
            }
        }
    }
}

fn visit(engine: &mut Engine) -> Visit {
    if !engine.protocol.has_a_backlog() {
        return Visit::Done;
    }
    if engine.sleepers.has_a_waiter() {
        return Visit::Stuck;
    }
    (engine.backlog.is_on_its_thread, engine.holds_commands) = (true, true);
    engine.backlog.holds_handlers = true;
    // A transport's panic has been printed by its hook, and is no reason to leave the others.
    let moved = catch_unwind(AssertUnwindSafe(|| engine.steps())).unwrap_or(false);
    (engine.backlog.is_on_its_thread, engine.holds_commands) = (false, false);
    engine.backlog.holds_handlers = !engine.backlog.postponed.is_empty();
    if moved { Visit::Moved } else { Visit::Stuck }
}
