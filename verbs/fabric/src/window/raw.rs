//! A window whose peers are known by position, and whose writes can be batched.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use farside_verbs::ProcessBound;

use super::WindowBuilder;
use super::link::{AnyWindowLink, ConnectingLink, Fault};
use crate::connect::WireUp;
use crate::job::Membership;
use crate::peer::worst;
use crate::peer_map::PeerMap;
use crate::process::check_origin;
use crate::progress::{Poller, Sleeper, Step, wait};
use crate::text::warn;
use crate::{Attempt, Departure, Driver, Error, Node, NodeId, Peer, PeerLost, Result, Sleep};

pub(super) const MAX_WORDS: usize = 1 << 27;
/// How long a window that is being dropped waits for its writes to land.
const LINGER: Duration = Duration::from_secs(10);

/// What a [`Window`](super::Window), a table and a group's link are built on.
///
/// A position that is out of range panics. Dropping it flushes it.
pub struct RawWindow {
    /// Before `peers`, so that peers hear that we left before they see their links close.
    membership: ProcessBound<Membership>,
    peers: ProcessBound<PeerMap<PeerState>>,
    pub(super) words: usize,
    /// How many peers are lost.
    losses: usize,
    /// Its loop may be parked on the descriptor, so no wait of ours may disarm it.
    has_event_loop: bool,
}

struct PeerState {
    peer: Peer,
    driver: Driver,
    link: AnyWindowLink,
    /// Once this is set the link is fenced.
    lost: Option<PeerLost>,
    /// The application has fenced the peer, so its loss fails no more waits.
    given_up: bool,
}

impl RawWindow {
    /// Opens a window for some `kind` of thing, whose members must first `agree`.
    pub fn create(
        builder: WindowBuilder,
        node: &Node,
        kind: &str,
        agree: impl FnOnce(&mut WireUp<'_>) -> Result<()>,
    ) -> Result<Self> {
        let WindowBuilder { name, words, peers, deadline } = builder;
        let (membership, peers) =
            WireUp::run(node, (kind, &name), peers.as_deref(), deadline, |wire_up| {
                if words > MAX_WORDS {
                    let message = format!("a {kind} holds at most {MAX_WORDS} words, not {words}");
                    return Err(Error::Misuse(message));
                }
                agree(wire_up)?;
                connect(wire_up, words)
            })?;
        let (membership, peers) = (ProcessBound::new(membership), ProcessBound::new(peers));
        Ok(Self { membership, peers, words, losses: 0, has_event_loop: false })
    }

    /// The peers that the window was opened with, by id.
    pub fn peers(&self) -> impl ExactSizeIterator<Item = Peer> {
        self.peers.iter().map(|state| state.peer)
    }

    /// How writes reach a peer.
    pub fn transport(&self, peer: NodeId) -> Result<Driver> {
        Ok(self.peers[self.require(peer)?].driver)
    }

    /// As [`Window::fence`](super::Window::fence).
    pub fn fence(&mut self, peer: NodeId) -> Result<()> {
        let position = self.require(peer)?;
        let (label, us) = (self.membership.label(), self.membership.node().as_peer());
        let (ours, theirs) =
            (format!("fenced {us} from {label}"), format!("is fenced from {label}"));
        let lost = self.membership.withdraw(peer, Departure::Removed, ours, theirs);
        self.lose(position, lost);
        self.peers[position].given_up = true;
        Ok(())
    }

    /// Where a peer is in [`peers`](Self::peers).
    #[inline]
    pub fn position(&self, peer: NodeId) -> Option<usize> {
        self.peers.position(peer)
    }

    /// The peer at a position.
    #[inline]
    pub fn peer_at(&self, position: usize) -> Peer {
        self.peers[position].peer
    }

    /// The words that the peer at a position writes.
    #[inline(always)]
    pub fn inbox_at(&self, position: usize) -> &[AtomicU64] {
        self.peers[position].link.inbox()
    }

    /// As [`write`](super::Window::write), for one that is in bounds and not empty. It may wait for
    /// [`commit`](Self::commit), so that several cost one system call or doorbell.
    #[inline(always)]
    pub fn push(&mut self, position: usize, at: usize, words: &[u64]) -> Result<Attempt, PeerLost> {
        let pushed = self.live_link(position)?.push(at, words);
        self.settle(position, pushed)
    }

    /// Sends what was pushed, and wakes the peer if it sleeps.
    #[inline(always)]
    pub fn commit(&mut self, position: usize) -> Result<(), PeerLost> {
        let committed = self.live_link(position)?.commit();
        self.settle(position, committed)
    }

    /// Says that word `at` is about to be written. On shared memory its cache line then comes over
    /// meanwhile, though a peer that polls it soon takes it back.
    #[inline(always)]
    pub fn prefetch(&self, position: usize, at: usize) {
        if let AnyWindowLink::Shm(link) = &self.peers[position].link {
            link.prefetch(at);
        }
    }

    /// Arms it for an event loop. From then on no wait disarms it.
    pub fn arm_for_good(&mut self) -> Sleep {
        self.has_event_loop = true;
        self.arm_links()
    }

    /// True once all that was committed has landed.
    pub fn poll_flush(&mut self, position: usize) -> Result<bool, PeerLost> {
        let flushed = self.live_link(position)?.poll_flush();
        self.settle(position, flushed.map_err(Box::new))
    }

    /// Fences the peers that the node has seen go.
    #[inline]
    pub fn refresh(&mut self) {
        if self.membership.changed() {
            self.note_departures();
        }
    }

    /// Why the peer is gone, once that has been noticed.
    #[inline]
    pub fn lost(&self, position: usize) -> Option<&PeerLost> {
        self.peers[position].lost.as_ref()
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
            let peers = self.peers.iter().filter(move |state| state.given_up == given_up);
            worst(peers.filter_map(|state| state.lost.clone()))
        };
        if self.peers.iter().all(|state| state.lost.is_some()) {
            losses(false).or_else(|| losses(true))
        } else {
            losses(false).filter(|lost| lost.departure().is_failure())
        }
    }

    /// The kind and the name, for messages.
    pub fn label(&self) -> &str {
        self.membership.label()
    }

    /// What to sleep on.
    pub fn poller(&self) -> &Poller {
        self.membership.poller()
    }

    /// Fails in a forked child.
    #[inline]
    pub(super) fn check_origin(&self) -> Result<()> {
        check_origin(self.peers.origin())
    }

    /// The position of a peer, for a call that may use its link.
    #[inline]
    pub(super) fn require(&self, peer: NodeId) -> Result<usize> {
        self.check_origin().and_then(|()| self.peers.require(peer))
    }

    fn arm_links(&mut self) -> Sleep {
        self.membership.poller().clear();
        self.refresh();
        let mut longest = Sleep::UntilWoken;
        for position in 0..self.peers.len() {
            let Ok(armed) = self.live_link(position).map(|link| link.arm()) else { continue };
            if let Ok(sleep) = self.settle(position, armed.map_err(Box::new)) {
                longest = longest.min(sleep);
            }
        }
        if let Some(barrier) = self.peers.iter().find_map(|state| state.link.barrier()) {
            barrier();
        }
        longest
    }

    #[inline(always)]
    fn live_link(&mut self, position: usize) -> Result<&mut AnyWindowLink, PeerLost> {
        let PeerState { link, lost, .. } = &mut self.peers[position];
        lost.clone().map_or(Ok(link), Err)
    }

    /// Takes a fault as the loss of the peer.
    #[inline(always)]
    fn settle<T>(&mut self, position: usize, outcome: Result<T, Fault>) -> Result<T, PeerLost> {
        outcome.map_err(|fault| self.broken(position, fault))
    }

    #[cold]
    fn broken(&mut self, position: usize, fault: Fault) -> PeerLost {
        let lost = self.membership.report_broken_link(self.peers[position].peer.id(), &fault);
        self.lose(position, lost.clone());
        lost
    }

    fn lose(&mut self, position: usize, lost: PeerLost) {
        let state = &mut self.peers[position];
        if state.lost.is_none() {
            state.link.fence();
            state.lost = Some(lost);
            self.losses += 1;
        }
    }

    #[cold]
    fn note_departures(&mut self) {
        for position in 0..self.peers.len() {
            if let Some(lost) = self.membership.lost(self.peers[position].peer.id()) {
                self.lose(position, lost);
            }
        }
    }
}

impl Sleeper for RawWindow {
    fn arm(&mut self) -> Sleep {
        self.arm_links()
    }

    fn disarm(&mut self) {
        if self.has_event_loop {
            return;
        }
        self.peers.iter_mut().filter(|state| state.lost.is_none()).for_each(|s| s.link.disarm());
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }
}

impl AsFd for RawWindow {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller().as_fd()
    }
}

impl Drop for RawWindow {
    fn drop(&mut self) {
        if self.peers.origin().is_inherited() {
            return;
        }
        wait(self, &mut LINGER.into(), |window| {
            window.refresh();
            let unflushed =
                (0..window.peers.len()).filter(|&n| window.poll_flush(n).is_ok_and(|f| !f));
            if unflushed.count() == 0 { Step::Done(()) } else { Step::Idle }
        })
        .unwrap_or_else(|| {
            warn(format_args!(
                "{} closes with writes that have not landed in {LINGER:?}",
                self.label()
            ));
        });
    }
}

impl fmt::Debug for RawWindow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Window").field("label", &self.label()).field("words", &self.words))
            .finish_non_exhaustive()
    }
}

fn connect(wire_up: &mut WireUp<'_>, words: usize) -> Result<PeerMap<PeerState>> {
    let membership = wire_up.membership();
    let known: Vec<_> = Driver::ALL.iter().map(|driver| driver.name()).collect();
    let (drivers, names): (Vec<_>, Vec<_>) =
        wire_up.allowed_transports(&known)?.into_iter().map(|n| (Driver::ALL[n], known[n])).unzip();

    let sizes = wire_up.gather(&words)?;
    if let Some((peer, theirs)) = sizes.iter().find(|(_, theirs)| *theirs != words) {
        let difference = format!("it has {theirs} words there and {words} words here");
        return Err(wire_up.mismatch(*peer, difference));
    }
    let open = |(peer, _): (Peer, _)| {
        let (chosen, link) = wire_up.open_link(peer, &names, |n| {
            Ok(Box::new(ConnectingLink::new(drivers[n], membership.node(), peer, words)?))
        })?;
        link.register(membership.poller())?;
        let driver = drivers[chosen];
        Ok((peer.id(), PeerState { peer, driver, link, lost: None, given_up: false }))
    };
    sizes.into_iter().map(open).collect()
}
