//! A thread that serves a table, group or endpoint whenever its owner is not in a call.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use farside_verbs::Origin;

use super::{BiasedLock, Poller, Progress, Signal, Sleep};
use crate::Result;
use crate::error::During;

/// The longest that the owner waits for a visit to end, unless one step takes longer.
const VISIT: Duration = Duration::from_micros(100);
/// The owner does not say when it leaves a call, so the thread looks at doubling intervals.
const FIRST_NAP: Duration = Duration::from_micros(500);
const LONGEST_NAP: Duration = Duration::from_millis(10);

/// It sleeps when there is nothing to do. Dropping it ends the thread.
#[derive(Debug)]
pub struct ProgressThread {
    stop: Arc<AtomicBool>,
    signal: Arc<Signal>,
    thread: Option<JoinHandle<Box<dyn Any + Send>>>,
    origin: Origin,
}

impl ProgressThread {
    /// Starts a thread of that name, which holds a share of `lock`.
    pub fn start<T: Progress>(lock: &BiasedLock<T>, name: &str) -> Result<Self> {
        let (stop, signal) = (Arc::<AtomicBool>::default(), Arc::new(Signal::new()?));
        let (lock, stopped, woken) = (lock.share(), stop.clone(), signal.clone());
        let run = move || {
            make_rounds(&lock, &stopped, &woken);
            Box::new(lock) as Box<dyn Any + Send>
        };
        let thread = thread::Builder::new().name(name.to_owned()).spawn(run);
        let thread = Some(thread.during(format_args!("start `{name}`"))?);
        Ok(Self { stop, signal, thread, origin: Origin::here() })
    }

    /// Wakes the thread when it is raised.
    pub fn signal(&self) -> &Arc<Signal> {
        &self.signal
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            return std::mem::forget(self.thread.take());
        }
        self.stop.store(true, Ordering::Release);
        self.signal.raise();
        // Its share may be the last. The value is then dropped here, where it can see a panic.
        let thread = self.thread.take().filter(|it| it.thread().id() != thread::current().id());
        drop(thread.map(JoinHandle::join));
    }
}

fn make_rounds<T: Progress>(lock: &BiasedLock<T>, stop: &AtomicBool, signal: &Arc<Signal>) {
    let mut nap = FIRST_NAP;
    while !stop.load(Ordering::Acquire) {
        // A panic has been printed by its hook, and is no reason to leave the others waiting.
        match catch_unwind(AssertUnwindSafe(|| lock.visit(Some(signal), serve))) {
            Ok(Some(Next::Again)) => {
                nap = FIRST_NAP;
                thread::yield_now();
            }
            Ok(Some(Next::Sleep(poller, sleep))) => {
                nap = FIRST_NAP;
                signal.sleep(Some(&poller), sleep);
                // The owner is back, and should have its next few calls to itself.
                if signal.take() && !stop.load(Ordering::Acquire) {
                    thread::sleep(FIRST_NAP);
                }
            }
            visit => {
                if let Ok(Some(Next::LeaveToWaiter)) = visit {
                    // It raises the signal at its next poll.
                    thread::sleep(FIRST_NAP);
                }
                signal.sleep(None, Sleep::AtMost(nap));
                nap = LONGEST_NAP.min(2 * nap);
            }
        }
    }
    lock.visit(None, |value| {
        value.serve();
        value.disarm();
    });
}

/// What to do after a visit.
enum Next {
    Again,
    Sleep(Poller, Sleep),
    LeaveToWaiter,
}

fn serve<T: Progress>(value: &mut T) -> Next {
    if value.has_a_waiter() {
        return Next::LeaveToWaiter;
    }
    if value.serve() {
        // More tends to follow.
        let start = Instant::now();
        while start.elapsed() < VISIT {
            if !value.serve() {
                thread::yield_now();
            }
        }
        return Next::Again;
    }
    let sleep = value.keep_time().min(value.arm());
    if value.serve() { Next::Again } else { Next::Sleep(value.poller().clone(), sleep) }
}
