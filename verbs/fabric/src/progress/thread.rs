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
/// The owner does not say when it leaves a call, so the attendant looks at doubling intervals.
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
    /// Starts a thread of that name, which holds a share of `served`.
    pub fn start<T: Progress>(served: &BiasedLock<T>, name: &str) -> Result<Self> {
        let (stop, signal) = (Arc::<AtomicBool>::default(), Arc::new(Signal::new()?));
        let (served, stopped, woken) = (served.share(), stop.clone(), signal.clone());
        let run = move || {
            make_rounds(&served, &stopped, &woken);
            Box::new(served) as Box<dyn Any + Send>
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

fn make_rounds<T: Progress>(served: &BiasedLock<T>, stop: &AtomicBool, signal: &Arc<Signal>) {
    let mut nap = FIRST_NAP;
    while !stop.load(Ordering::Acquire) {
        // A panic has been printed by its hook, and is no reason to leave the others waiting.
        match catch_unwind(AssertUnwindSafe(|| served.visit(Some(signal), attend))) {
            Ok(Some(None)) => {
                nap = FIRST_NAP;
                thread::yield_now();
            }
            Ok(Some(Some((poller, sleep)))) => {
                nap = FIRST_NAP;
                signal.sleep(Some(&poller), sleep);
                // The owner is back, and should have its next few calls to itself.
                if signal.take() && !stop.load(Ordering::Acquire) {
                    thread::sleep(FIRST_NAP);
                }
            }
            Ok(None) | Err(_) => {
                signal.sleep(None, Sleep::AtMost(nap));
                nap = LONGEST_NAP.min(2 * nap);
            }
        }
    }
    served.visit(None, |value| {
        value.serve();
        value.disarm();
    });
}

/// Gives what to sleep on, and for how long, once there is nothing to do.
fn attend<T: Progress>(value: &mut T) -> Option<(Poller, Sleep)> {
    if value.serve() {
        // More tends to follow.
        let start = Instant::now();
        while start.elapsed() < VISIT {
            if !value.serve() {
                thread::yield_now();
            }
        }
        return None;
    }
    let sleep = value.keep_time().min(value.arm());
    (!value.serve()).then(|| (value.poller().clone(), sleep))
}
