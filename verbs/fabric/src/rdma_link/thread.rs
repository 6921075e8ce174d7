//! One thread that polls for many links.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use farside_verbs::Origin;

use super::RdmaLink;
use super::router::Router;
use crate::error::During;
use crate::process::check_origin;
use crate::progress::{Interest, Poller, Signal, Sleeper, Step, wait};
use crate::{Deadline, Result, Sleep};

/// Polls some [`RdmaLink`]s, and passes each completion, failed or not, to its
/// [`Pending`](super::Pending). It sleeps when they are idle.
///
/// While it runs, waiters leave the device to it, and a lost peer is shut out of our memory without
/// any call of ours. Dropping it stops it, and waiters poll for themselves again.
#[derive(Debug)]
#[must_use = "the thread stops when this is dropped"]
pub struct PollingThread {
    stop: Arc<Signal>,
    thread: Option<JoinHandle<Result<()>>>,
    origin: Origin,
}

impl PollingThread {
    /// Starts a thread for `links`, any of which may be dropped before it is.
    pub fn start<'a>(links: impl IntoIterator<Item = &'a RdmaLink>) -> Result<Self> {
        let stop = Arc::new(Signal::new()?);
        let mut polled = Polled { routers: Vec::new(), poller: Poller::new()? };
        polled.poller.watch(&*stop, Interest::Read)?;
        for RdmaLink { router, .. } in links {
            let departures = router.new_signal()?;
            polled.poller.watch(&*departures, Interest::Read)?;
            polled.poller.watch(router.channel(), Interest::Read)?;
            router.thread_started();
            polled.routers.push((router.clone(), departures));
        }
        let stopped = stop.clone();
        let thread = (thread::Builder::new().name("farside-rdma".to_owned()))
            .spawn(move || polled.run(&stopped))
            .during("start the polling thread")?;
        Ok(Self { stop, thread: Some(thread), origin: Origin::here() })
    }

    /// Stops the thread. An error means that a completion queue failed, which had ended it early.
    pub fn stop(mut self) -> Result<()> {
        self.join()
    }

    fn join(&mut self) -> Result<()> {
        check_origin(self.origin).inspect_err(|_| std::mem::forget(self.thread.take()))?;
        self.stop.raise();
        self.thread.take().and_then(|thread| thread.join().ok()).unwrap_or(Ok(()))
    }
}

impl Drop for PollingThread {
    fn drop(&mut self) {
        // Whoever polls that queue next meets the same error.
        let _ = self.join();
    }
}

struct Polled {
    routers: Vec<(Arc<Router>, Arc<Signal>)>,
    poller: Poller,
}

impl Polled {
    fn run(mut self, stop: &Signal) -> Result<()> {
        let ended = wait(&mut self, &mut { Deadline::NEVER }, |Self { routers, .. }| match routers
            .iter()
            .try_fold(false, |moved, (router, _)| Ok(router.poll()? | moved))
        {
            Ok(moved) if !stop.take() => moved.into(),
            outcome => Step::Done(outcome.map(drop)),
        });
        ended.unwrap_or(Ok(()))
    }
}

impl Sleeper for Polled {
    fn arm(&mut self) -> Sleep {
        self.poller.clear();
        let armed = self.routers.iter().try_for_each(|(router, _)| router.arm());
        armed.map_or(Sleep::NAP, |()| Sleep::UntilWoken)
    }

    fn disarm(&mut self) {}

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

impl Drop for Polled {
    fn drop(&mut self) {
        self.routers.iter().for_each(|(router, _)| router.thread_stopped());
    }
}
