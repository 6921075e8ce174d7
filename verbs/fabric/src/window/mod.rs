//! Memory that peers write into.

mod builder;
mod pane;

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::AtomicU64;
use std::time::Duration;

pub use builder::WindowBuilder;
use farside_verbs::ProcessBound;
use pane::Fault;
pub(crate) use pane::{AnyPane, Pane};

use crate::node::worst;
use crate::peer_map::PeerMap;
use crate::presence::Presence;
use crate::process::check_origin;
use crate::progress::{Sleeper, Step, wait};
use crate::text::warn;
use crate::{
    Attempt, Deadline, Departure, Driver, Error, Node, NodeId, Peer, PeerLost, Result, Sleep,
};

/// How long a window that is being dropped waits for its writes to land.
const LINGER: Duration = Duration::from_secs(10);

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
pub struct Window {
    /// Before `seats`, so that peers hear that we left before they see their links close.
    presence: ProcessBound<Presence>,
    seats: ProcessBound<PeerMap<Seat>>,
    words: usize,
    /// How many seats are lost.
    losses: usize,
    /// Its loop may be parked on the descriptor, so no wait of ours may disarm it.
    has_event_loop: bool,
}

struct Seat {
    peer: Peer,
    driver: Driver,
    pane: AnyPane,
    /// Once this is set the pane is fenced.
    lost: Option<PeerLost>,
    /// The application has fenced the peer, so its loss fails no more waits.
    given_up: bool,
}

impl Window {
    /// The most words in an inbox: 1 GiB.
    pub const MAX_WORDS: usize = 1 << 27;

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
        self.seats.iter().map(|seat| seat.peer)
    }

    /// How writes reach a peer.
    pub fn transport(&self, peer: NodeId) -> Result<Driver> {
        Ok(self.seats[self.require(peer)?].driver)
    }

    /// The words that `peer` writes.
    #[inline]
    pub fn inbox(&self, peer: NodeId) -> Result<&[AtomicU64]> {
        Ok(self.inbox_at(self.require(peer)?))
    }

    /// Writes `words` into our inbox at `peer`, starting at word `at`.
    ///
    /// Over RDMA, [`flush`](Self::flush) or drop the window before `process::exit`, which does not
    /// wait for the write to land.
    pub fn write(&mut self, peer: NodeId, at: usize, words: &[u64]) -> Result<Attempt> {
        if at.checked_add(words.len()).is_none_or(|end| end > self.words) {
            return Err(Error::OutOfBounds { at, words: words.len(), window: self.words });
        }
        let position = self.require(peer)?;
        self.refresh();
        let attempt =
            if words.is_empty() { Attempt::Taken } else { self.push(position, at, words)? };
        self.commit(position)?;
        Ok(attempt)
    }

    /// Waits until all that was written to `peer` has landed.
    pub fn flush(&mut self, peer: NodeId, deadline: impl Into<Deadline>) -> Result<()> {
        let position = self.require(peer)?;
        let flushed = wait(self, &mut deadline.into(), |window| {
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
        let position = self.require(peer)?;
        let (label, us) = (self.presence.label(), self.presence.node().as_peer());
        let (ours, theirs) =
            (format!("fenced {us} from {label}"), format!("is fenced from {label}"));
        let lost = self.presence.withdraw(peer, Departure::Removed, ours, theirs);
        self.lose(position, lost);
        self.seats[position].given_up = true;
        Ok(())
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
        check_origin(self.seats.origin())?;
        let outcome = wait(self, &mut deadline.into(), |window| {
            window.refresh();
            // Before `done`, which then sees all that the lost peer wrote.
            let obstacle = window.obstacle();
            if done(window) {
                return Step::Done(Ok(()));
            }
            match obstacle {
                Some(lost) => Step::Done(Err(lost.into())),
                // A write in `done` has found a link broken.
                None if window.obstacle().is_some() => Step::Worked,
                None => Step::Idle,
            }
        });
        outcome.unwrap_or_else(|| Err(Error::timed_out(format!("a write to {}", self.label()))))
    }

    /// For an event loop: after this, look at the inboxes once more, then wait for the window's
    /// [descriptor](AsFd) to turn readable. Fails as [`wait_until`](Self::wait_until) does.
    pub fn arm(&mut self) -> Result<Sleep> {
        check_origin(self.seats.origin())?;
        let sleep = self.arm_for_good();
        self.obstacle().map_or(Ok(sleep), |lost| Err(lost.into()))
    }

    /// The position of a peer, for a call that may use its link.
    #[inline]
    fn require(&self, peer: NodeId) -> Result<usize> {
        check_origin(self.seats.origin()).and_then(|()| self.seats.require(peer))
    }

    fn arm_panes(&mut self) -> Sleep {
        self.presence.poller().clear();
        self.refresh();
        let mut longest = Sleep::UntilWoken;
        for position in 0..self.seats.len() {
            let Ok(armed) = self.live_pane(position).map(|pane| pane.arm()) else { continue };
            if let Ok(sleep) = self.settle(position, armed.map_err(Box::new)) {
                longest = longest.min(sleep);
            }
        }
        if self.seats.iter().any(|seat| seat.driver == Driver::Shm) {
            crate::shm::heavy_barrier();
        }
        longest
    }

    #[inline(always)]
    fn live_pane(&mut self, position: usize) -> Result<&mut AnyPane, PeerLost> {
        let Seat { pane, lost, .. } = &mut self.seats[position];
        lost.clone().map_or(Ok(pane), Err)
    }

    /// Takes a fault as the loss of the peer.
    #[inline(always)]
    fn settle<T>(&mut self, position: usize, outcome: Result<T, Fault>) -> Result<T, PeerLost> {
        outcome.map_err(|fault| self.broken(position, fault))
    }

    #[cold]
    fn broken(&mut self, position: usize, fault: Fault) -> PeerLost {
        let lost = self.presence.explain(self.seats[position].peer.id(), &fault);
        self.lose(position, lost.clone());
        lost
    }

    fn lose(&mut self, position: usize, lost: PeerLost) {
        let seat = &mut self.seats[position];
        if seat.lost.is_none() {
            seat.pane.fence();
            seat.lost = Some(lost);
            self.losses += 1;
        }
    }

    #[cold]
    fn note_departures(&mut self) {
        for position in 0..self.seats.len() {
            if let Some(lost) = self.presence.lost(self.seats[position].peer.id()) {
                self.lose(position, lost);
            }
        }
    }
}

/// For `farside-sst`, which knows peers by their position in [`Window::peers`].
#[doc(hidden)]
impl Window {
    #[inline]
    pub fn position(&self, peer: NodeId) -> Option<usize> {
        self.seats.position(peer)
    }

    #[inline]
    pub fn peer_at(&self, position: usize) -> Peer {
        self.seats[position].peer
    }

    #[inline(always)]
    pub fn inbox_at(&self, position: usize) -> &[AtomicU64] {
        self.seats[position].pane.inbox()
    }

    /// As [`write`](Self::write), for one that is in bounds and not empty. It may wait for
    /// [`commit`](Self::commit), so that several cost one system call or doorbell.
    #[inline(always)]
    pub fn push(&mut self, position: usize, at: usize, words: &[u64]) -> Result<Attempt, PeerLost> {
        let pushed = self.live_pane(position)?.push(at, words);
        self.settle(position, pushed)
    }

    /// Sends what was pushed, and wakes the peer if it sleeps.
    #[inline(always)]
    pub fn commit(&mut self, position: usize) -> Result<(), PeerLost> {
        let committed = self.live_pane(position)?.commit();
        self.settle(position, committed)
    }

    /// Says that word `at` is about to be written. On shared memory its cache line then comes over
    /// meanwhile, though a peer that polls it soon takes it back.
    #[inline(always)]
    pub fn claim(&self, position: usize, at: usize) {
        if let AnyPane::Shm(pane) = &self.seats[position].pane {
            pane.claim(at);
        }
    }

    pub fn arm_for_good(&mut self) -> Sleep {
        self.has_event_loop = true;
        self.arm_panes()
    }

    pub fn poll_flush(&mut self, position: usize) -> Result<bool, PeerLost> {
        let flushed = self.live_pane(position)?.poll_flush();
        self.settle(position, flushed.map_err(Box::new))
    }

    /// Fences the peers that the node has seen go.
    #[inline]
    pub fn refresh(&mut self) {
        if self.presence.changed() {
            self.note_departures();
        }
    }

    #[inline]
    pub fn lost(&self, position: usize) -> Option<&PeerLost> {
        self.seats[position].lost.as_ref()
    }

    /// How many peers are [lost](Self::lost).
    #[inline]
    pub fn losses(&self) -> usize {
        self.losses
    }

    /// A loss that ends every wait: a failure, or any once no peer is left.
    #[inline]
    pub fn obstacle(&self) -> Option<PeerLost> {
        if self.losses > 0 { self.find_obstacle() } else { None }
    }

    #[cold]
    fn find_obstacle(&self) -> Option<PeerLost> {
        let losses = |given_up| {
            let seats = self.seats.iter().filter(move |seat| seat.given_up == given_up);
            worst(seats.filter_map(|seat| seat.lost.clone()))
        };
        if self.seats.iter().all(|seat| seat.lost.is_some()) {
            losses(false).or_else(|| losses(true))
        } else {
            losses(false).filter(|lost| lost.departure().is_failure())
        }
    }

    pub fn label(&self) -> &str {
        self.presence.label()
    }

    pub fn poller(&self) -> &crate::progress::Poller {
        self.presence.poller()
    }
}

#[doc(hidden)]
impl Sleeper for Window {
    fn arm(&mut self) -> Sleep {
        self.arm_panes()
    }

    fn disarm(&mut self) {
        if self.has_event_loop {
            return;
        }
        self.seats.iter_mut().filter(|seat| seat.lost.is_none()).for_each(|s| s.pane.disarm());
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }
}

impl AsFd for Window {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.presence.poller().as_fd()
    }
}

impl AsRawFd for Window {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if self.seats.origin().is_inherited() {
            return;
        }
        wait(self, &mut LINGER.into(), |window| {
            window.refresh();
            let landing =
                (0..window.seats.len()).filter(|&n| window.poll_flush(n).is_ok_and(|f| !f));
            if landing.count() == 0 { Step::Done(()) } else { Step::Idle }
        })
        .unwrap_or_else(|| {
            warn(format_args!(
                "{} closes with writes that have not landed in {LINGER:?}",
                self.label()
            ));
        });
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Window").field("label", &self.label()).field("words", &self.words))
            .finish_non_exhaustive()
    }
}
