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
pub(crate) trait SocketTask: AsFd + Debug + Send + Sync {
    /// Does a bounded share. True if there may be more to do before the socket's next event.
    fn run(&self) -> bool;

    /// Whether it has taken bytes that a live peer has yet to get.
    fn is_sending(&self) -> bool {
        false
    }
}

#[derive(Debug)]
pub(crate) struct TcpThread {
    shared: Arc<Shared>,
    last_token: AtomicU64,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct Shared {
    poller: Poller,
    stop: Signal,
    tasks: Mutex<HashMap<u64, Arc<dyn SocketTask>>>,
    warned: Once,
}

/// Keeps a task with the TCP thread until it is dropped.
#[derive(Debug)]
pub(crate) struct Registration {
    tcp_thread: Arc<TcpThread>,
    token: u64,
}

impl TcpThread {
    pub(crate) fn start() -> Result<Self> {
        let (poller, stop) = (Poller::new()?, Signal::new()?);
        poller.watch(&stop, Interest::Read)?;
        let shared =
            Arc::new(Shared { poller, stop, tasks: Mutex::default(), warned: Once::new() });
        exit::flush_first(Arc::<Shared>::downgrade(&shared));
        let theirs = shared.clone();
        let thread = (thread::Builder::new().name("farside-tcp".to_owned()))
            .spawn(move || theirs.run())
            .during("start the TCP thread")?;
        Ok(Self { shared, last_token: AtomicU64::new(0), thread: Some(thread) })
    }

    pub(crate) fn register(
        self: Arc<Self>,
        task: Arc<dyn SocketTask>,
        interest: Interest,
    ) -> Result<Registration> {
        let token = self.last_token.fetch_add(1, Ordering::Relaxed) + 1;
        lock(&self.shared.tasks).insert(token, task.clone());
        let registration = Registration { tcp_thread: self, token };
        registration.tcp_thread.shared.poller.watch_as(task.as_fd(), interest, token)?;
        Ok(registration)
    }
}

impl Shared {
    fn run(&self) {
        let mut ready = BTreeSet::new();
        while !self.stop.take() {
            let sleep = if ready.is_empty() { Duration::MAX } else { Duration::ZERO };
            ready.extend(self.poller.next(sleep));
            ready.retain(|token| {
                let task = lock(&self.tasks).get(token).cloned();
                task.is_some_and(|task| task.run())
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
        let is_sending = lock(&self.tasks).values().any(|task| task.is_sending());
        let is_late = exit.since.elapsed() > LINGER;
        if is_sending && is_late {
            self.warned.call_once(|| {
                print_warning(format_args!("the exit has waited {LINGER:?} for a peer to read"));
            });
        }
        !is_sending || is_late
    }
}

impl Drop for TcpThread {
    fn drop(&mut self) {
        self.shared.stop.raise();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&self.tcp_thread.shared.tasks).remove(&self.token);
    }
}
