//! Descriptors to sleep on.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::error::During;
use crate::{Result, Sleep};

/// Many descriptors as one, which turns readable when something new happens to any of them.
///
/// It is edge-triggered: [`clear`](Self::clear) it, look for work, and only then sleep.
#[derive(Clone, Debug)]
pub struct Poller(Arc<Epoll>);

/// What a [`Poller`] wakes for.
#[derive(Clone, Copy, Debug)]
pub enum Interest {
    /// Something arrived.
    Read,
    /// A full socket has room again.
    Write,
    /// Either.
    Both,
}

impl Poller {
    /// Makes one that watches nothing.
    pub fn new() -> Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).during("create an epoll set")?;
        Ok(Self(Arc::new(epoll)))
    }

    /// Watches `descriptor` until it is closed.
    pub fn watch(&self, descriptor: impl AsFd, interest: Interest) -> Result<()> {
        self.watch_as(descriptor, interest, 0)
    }

    /// Watches `descriptor`, for which [`next`](Self::next) will report `token`.
    pub(crate) fn watch_as(
        &self,
        descriptor: impl AsFd,
        interest: Interest,
        token: u64,
    ) -> Result<()> {
        let flags = match interest {
            Interest::Read => EpollFlags::EPOLLIN,
            Interest::Write => EpollFlags::EPOLLOUT,
            Interest::Both => EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT,
        };
        let event = EpollEvent::new(flags | EpollFlags::EPOLLET, token);
        self.0.add(descriptor, event).during("watch a descriptor")
    }

    pub(crate) fn unwatch(&self, descriptor: impl AsFd) {
        // Fails only for a descriptor that is not watched.
        let _ = self.0.delete(descriptor);
    }

    /// Forgets what has happened so far.
    pub fn clear(&self) {
        self.drain(drop);
    }

    /// Gives the token of each descriptor that something has happened to.
    pub(crate) fn drain(&self, mut take: impl FnMut(u64)) {
        while self.next(Duration::ZERO).map(&mut take).count() == BATCH {}
    }

    /// Waits up to `timeout`, and gives the tokens of descriptors that something happened to.
    pub(crate) fn next(&self, timeout: Duration) -> impl ExactSizeIterator<Item = u64> + use<> {
        let mut events = [EpollEvent::empty(); BATCH];
        let milliseconds = timeout.as_nanos().div_ceil(1_000_000);
        let timeout = EpollTimeout::try_from(milliseconds).unwrap_or(EpollTimeout::MAX);
        // The only error left is an interruption, which is a wake-up like any other.
        let count = self.0.wait(&mut events, timeout).unwrap_or(0);
        events.into_iter().take(count).map(|event| event.data())
    }
}

const BATCH: usize = 32;

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}

/// News from another thread: a flag for one that polls, and a descriptor for one that sleeps.
pub struct Signal {
    raised: AtomicBool,
    on_raise: OnceLock<Box<dyn Fn() + Send + Sync + UnwindSafe + RefUnwindSafe>>,
    event: EventFd,
}

impl Signal {
    /// Makes one that is not raised.
    pub fn new() -> Result<Self> {
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let event = EventFd::from_flags(flags).during("create an eventfd")?;
        Ok(Self { raised: AtomicBool::new(false), on_raise: OnceLock::new(), event })
    }

    pub(super) fn on_raise(&self, action: impl Fn() + Send + Sync + 'static) {
        let action = AssertUnwindSafe(action);
        assert!(self.on_raise.set(Box::new(move || (*action)())).is_ok(), "it has one action");
    }

    /// Sets the flag, and makes the descriptor readable.
    pub fn raise(&self) {
        // Release pairs with the acquire in `take`: whoever sees the flag sees the news.
        self.raised.store(true, Ordering::Release);
        self.on_raise.get().iter().for_each(|action| action());
        // Fails only when the count is about to pass 2^64.
        let _ = self.event.write(1);
    }

    /// Whether [`take`](Self::take) would answer true.
    #[inline(always)]
    pub fn is_raised(&self) -> bool {
        self.raised.load(Ordering::Relaxed)
    }

    /// Whether it was raised since the last call. A plain load when it was not.
    #[inline]
    pub fn take(&self) -> bool {
        self.is_raised() && self.raised.swap(false, Ordering::Acquire)
    }

    /// Makes the descriptor unreadable, for a sleeper that does not go through a [`Poller`].
    pub fn quiet(&self) {
        // Fails only when it is quiet already.
        let _ = self.event.read();
    }

    /// Sleeps until it is raised, `also` is readable, or `sleep` is over.
    pub(crate) fn sleep(&self, also: Option<&Poller>, sleep: Sleep) {
        let descriptors = also.map(AsFd::as_fd).into_iter().chain([self.as_fd()]);
        let mut descriptors: Vec<_> =
            descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN)).collect();
        let timeout = if let Sleep::AtMost(nap) = sleep { Some(nap.into()) } else { None };
        // An interruption is a wake-up like any other.
        let _ = ppoll(&mut descriptors, timeout, None);
        self.quiet();
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signal").field("raised", &self.raised).finish_non_exhaustive()
    }
}

impl AsFd for Signal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
