//! Memory that peers write into.

mod builder;
mod link;
mod raw;
mod rdma;
mod shm;
mod tcp;

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::AtomicU64;

pub use builder::WindowBuilder;
pub use raw::RawWindow;

use crate::progress::{Sleeper, Step, wait};
use crate::{Attempt, Deadline, Driver, Error, Node, NodeId, Peer, Result, Sleep};

/// Memory that peers write into: here, one inbox of 8-byte words for each peer, zero at first.
///
/// - A write takes its words when it is called, or answers busy. The peer need not call anything
///   for it to land.
/// - Writes from one node become visible in order: once an `Acquire` load has seen a word of one,
///   all earlier ones are visible. Within a write, only each word is whole.
/// - A peer that is lost is fenced, and its inbox stays readable.
///
/// Dropping a window flushes it.
///
/// ```
/// use farside_fabric::{Node, Window};
/// use std::sync::atomic::Ordering::{Acquire, Relaxed};
/// use std::time::Duration;
///
/// # fn main() -> farside_fabric::Result<()> {
/// let (node, patience) = (Node::from_env_or_spawn(2)?, Duration::from_secs(10));
/// let other = node.peers()[0].id();
/// let mut window = Window::create(&node, "mailbox", 3)?;
///
/// // Writes land in order, so word 0 can say that the rest is there.
/// for (at, words) in [(1, &[20, 22][..]), (0, &[1])] {
///     window.wait_until(patience, |it| it.write(other, at, words).is_ok_and(|it| it.is_taken()))?;
/// }
/// window.wait_until(patience, |it| it.inbox(other).is_ok_and(|it| it[0].load(Acquire) == 1))?;
/// assert_eq!(window.inbox(other)?[1..].iter().map(|it| it.load(Relaxed)).sum::<u64>(), 42);
/// # drop(window);
/// # node.wait_for_copies(patience)
/// # }
/// ```
pub struct Window(RawWindow);

impl Window {
    /// The most words in an inbox: 1 GiB.
    pub const MAX_WORDS: usize = raw::MAX_WORDS;

    /// Opens a window of `words` words with every member, each of which must make the same call.
    pub fn create(node: &Node, name: &str, words: usize) -> Result<Self> {
        Self::builder(name, words).create(node)
    }

    /// As [`create`](Self::create), with a choice of peers and deadline.
    pub fn builder(name: &str, words: usize) -> WindowBuilder {
        WindowBuilder::new(name, words)
    }

    /// The peers that the window was opened with, by id.
    pub fn peers(&self) -> impl ExactSizeIterator<Item = Peer> {
        self.0.peers()
    }

    /// How writes reach a peer.
    pub fn transport(&self, peer: NodeId) -> Result<Driver> {
        self.0.transport(peer)
    }

    /// The words that `peer` writes.
    #[inline]
    pub fn inbox(&self, peer: NodeId) -> Result<&[AtomicU64]> {
        Ok(self.0.inbox_at(self.0.require(peer)?))
    }

    /// Writes `words` into our inbox at `peer`, starting at word `at`.
    ///
    /// Over RDMA, [`flush`](Self::flush) or drop the window before `process::exit`, which does not
    /// wait for the write to land.
    pub fn write(&mut self, peer: NodeId, at: usize, words: &[u64]) -> Result<Attempt> {
        if at.checked_add(words.len()).is_none_or(|end| end > self.0.words) {
            return Err(Error::OutOfBounds { at, words: words.len(), window: self.0.words });
        }
        let position = self.0.require(peer)?;
        self.0.refresh();
        let attempt =
            if words.is_empty() { Attempt::Taken } else { self.0.push(position, at, words)? };
        self.0.commit(position)?;
        Ok(attempt)
    }

    /// Waits until all that was written to `peer` has landed.
    pub fn flush(&mut self, peer: NodeId, deadline: impl Into<Deadline>) -> Result<()> {
        let position = self.0.require(peer)?;
        let flushed = wait(&mut self.0, &mut deadline.into(), |window| {
            window.refresh();
            match window.poll_flush(position) {
                Ok(false) => Step::Idle,
                outcome => Step::Done(outcome),
            }
        });
        flushed.ok_or_else(|| Error::timed_out(format!("writes to node {peer} to land")))??;
        Ok(())
    }

    /// Gives up on `peer`, live or lost: its inbox stops changing, its flush fails, and it no
    /// longer ends [`wait_until`](Self::wait_until).
    pub fn fence(&mut self, peer: NodeId) -> Result<()> {
        self.0.fence(peer)
    }

    /// Waits until `done` answers true. It is asked again when a write lands or a busy peer has
    /// room, and often besides.
    ///
    /// While it answers false, the wait fails if a peer has failed or every peer is gone.
    pub fn wait_until(
        &mut self,
        deadline: impl Into<Deadline>,
        mut done: impl FnMut(&mut Self) -> bool,
    ) -> Result<()> {
        self.0.check_origin()?;
        let outcome = wait(&mut Waiting(self), &mut deadline.into(), |Waiting(window)| {
            window.0.refresh();
            // Before `done`, which then sees all that the lost peer wrote.
            let obstacle = window.0.obstacle();
            if done(window) {
                return Step::Done(Ok(()));
            }
            match obstacle {
                Some(lost) => Step::Done(Err(lost.into())),
                // A write in `done` has found a link broken.
                None if window.0.obstacle().is_some() => Step::Worked,
                None => Step::Idle,
            }
        });
        outcome.unwrap_or_else(|| Err(Error::timed_out(format!("a write to {}", self.0.label()))))
    }

    /// For an event loop: after this, look at the inboxes once more, then wait for the window's
    /// [descriptor](AsFd) to turn readable. Fails as [`wait_until`](Self::wait_until) does.
    pub fn arm(&mut self) -> Result<Sleep> {
        self.0.check_origin()?;
        let sleep = self.0.arm_for_good();
        self.0.obstacle().map_or(Ok(sleep), |lost| Err(lost.into()))
    }
}

/// A window in [`Window::wait_until`], whose predicate is given the window itself.
struct Waiting<'a>(&'a mut Window);

impl Sleeper for Waiting<'_> {
    fn arm(&mut self) -> Sleep {
        self.0.0.arm()
    }

    fn disarm(&mut self) {
        self.0.0.disarm();
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsFd for Window {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for Window {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
