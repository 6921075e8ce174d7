//! The thread that does for TCP what a NIC does for RDMA: it lands writes, and finishes sends,
//! while the application computes.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Debug;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::error::During;
use crate::process::exit::{self, Exit, Flush};
use crate::progress::{Interest, Poller, Signal};
use crate::text::print_warning;
use crate::{Result, lock};

/// Work on one socket.
pub(super) trait Job: AsFd + Debug + Send + Sync {
    /// Does a bounded share. True if there may be more to do before the socket's next event.
    fn run(&self) -> bool;

    /// Whether it has taken bytes that a live peer has yet to get.
    fn is_sending(&self) -> bool {
        false
    }
}

#[derive(Debug)]
pub(crate) struct Pump {
    shared: Arc<Shared>,
    last_token: AtomicU64,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct Shared {
    poller: Poller,
    stop: Signal,
    jobs: Mutex<HashMap<u64, Arc<dyn Job>>>,
    warned: Once,
}

/// Keeps a job with the pump until it is dropped.
#[derive(Debug)]
pub(super) struct Hired {
    pump: Arc<Pump>,
    token: u64,
}

impl Pump {
    pub(crate) fn start() -> Result<Self> {
        let (poller, stop) = (Poller::new()?, Signal::new()?);
        poller.watch(&stop, Interest::Read)?;
        let shared = Arc::new(Shared { poller, stop, jobs: Mutex::default(), warned: Once::new() });
        exit::flush_first(Arc::<Shared>::downgrade(&shared));
        let theirs = shared.clone();
        let thread = (thread::Builder::new().name("farside-tcp".to_owned()))
            .spawn(move || theirs.run())
            .during("start the TCP thread")?;
        Ok(Self { shared, last_token: AtomicU64::new(0), thread: Some(thread) })
    }

    pub(super) fn hire(self: Arc<Self>, job: Arc<dyn Job>, interest: Interest) -> Result<Hired> {
        let token = self.last_token.fetch_add(1, Ordering::Relaxed) + 1;
        lock(&self.shared.jobs).insert(token, job.clone());
        let hired = Hired { pump: self, token };
        hired.pump.shared.poller.watch_as(job.as_fd(), interest, token)?;
        Ok(hired)
    }
}

impl Shared {
    fn run(&self) {
        let mut ready = BTreeSet::new();
        while !self.stop.take() {
            let sleep = if ready.is_empty() { Duration::MAX } else { Duration::ZERO };
            ready.extend(self.poller.next(sleep));
            ready.retain(|token| {
                let job = lock(&self.jobs).get(token).cloned();
                job.is_some_and(|job| job.run())
            });
        }
    }
}

/// The kernel would go on sending after our exit, but the peer, told that we are gone, would not go
/// on reading. With unread input it resets the connection instead.
impl Flush for Shared {
    fn flush(&self, exit: Exit) -> bool {
        /// Nothing here learns that a peer is suspected.
        const LINGER: Duration = Duration::from_secs(10);
        let is_sending = lock(&self.jobs).values().any(|job| job.is_sending());
        let is_late = exit.since.elapsed() > LINGER;
        if is_sending && is_late {
            self.warned.call_once(|| {
                print_warning(format_args!("the exit has waited {LINGER:?} for a peer to read"));
            });
        }
        !is_sending || is_late
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.shared.stop.raise();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Hired {
    fn drop(&mut self) {
        lock(&self.pump.shared.jobs).remove(&self.token);
    }
}
