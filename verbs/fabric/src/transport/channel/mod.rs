//! What shared memory and TCP have in common: one channel for each peer.
//!
//! A poll looks at the active channels in turn. One that stays silent is marked idle, and from then
//! on costs nothing until the ready set says that it has a frame.

mod activity;
#[cfg(test)]
mod tests;

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};

use self::activity::Activity;
use super::connecting::BoxConnecting;
use super::{Event, TransportError, too_long};
use crate::peer_map::PeerMap;
use crate::progress::Poller;
use crate::{Driver, Error, Node, Peer, Result, Sleep};

/// Frames to and from one peer. Nothing blocks. An error means that the link is broken.
pub(super) trait Channel: Send + Sized + 'static {
    /// The driver that this belongs to.
    const DRIVER: Driver;
    /// The longest frame.
    const MAX_FRAME: usize;

    /// What watches the idle channels of one set.
    type ReadySet: ReadySet;

    /// Starts to open a channel.
    fn open(node: &Node, peer: Peer, ready: &mut Self::ReadySet) -> Result<BoxConnecting<Self>>;

    /// Adds the descriptors that `arm` speaks of.
    fn register(&self, poller: &Poller) -> Result<()>;

    /// From now on the poller wakes when a frame arrives, or a busy channel has room.
    fn arm(&mut self) -> Sleep;

    /// Makes what each channel's `arm` or `set_idle` has stored take effect at its peer.
    fn barrier() {}

    /// Spares the peer the cost of waking us.
    fn disarm(&mut self) {}

    /// From now on a frame shows in the ready set, so that `advance` need not be called. False if
    /// it cannot, or not yet.
    fn set_idle(&mut self, ready: &mut Self::ReadySet) -> bool;

    /// Whether an idle channel needs to be polled again. It is then no longer idle.
    fn take_ready(&mut self, ready: &mut Self::ReadySet) -> bool;
}

/// Says, for the price of one look, whether any idle [`Channel`] has a frame.
pub(super) trait ReadySet: Default + Send {
    /// Fruitless looks at a channel between two reviews of which are idle.
    const LOOKS_PER_REVIEW: usize;

    /// Whether any has become ready since the last call.
    fn poll(&mut self) -> bool;
}

/// So few channels cost no more than the ready set.
const ALWAYS_ACTIVE: usize = 2;
/// A flood from one peer keeps the ready set from being polled for at most this many frames.
const FRAMES_PER_UPKEEP: isize = 64;
/// The processors copy a long message with or without a rendezvous, which then saves little.
pub(super) const EAGER_LIMIT: usize = 256 << 10;

/// The turn while no channel is active.
const NOBODY: usize = usize::MAX;

/// One driver's channels to many peers.
pub(super) struct ChannelSet<C: Channel> {
    open: PeerMap<Open<C>>,
    /// How many of those are not idle.
    active: usize,
    /// The position at which the next poll starts, so that no peer starves the others.
    turn: usize,
    /// While this is not positive, each poll starts with `upkeep`.
    frames_until_upkeep: isize,
    fruitless_looks: usize,
    ready: C::ReadySet,
    /// Those whose address has been given out.
    offered: PeerMap<BoxConnecting<C>>,
    connecting: Vec<(Peer, BoxConnecting<C>)>,
    poller: Poller,
    node: Node,
}

struct Open<C> {
    peer: Peer,
    activity: Activity,
    /// The position of the next active one, in a circle.
    next: usize,
    channel: C,
}

impl<C: Channel> ChannelSet<C> {
    pub(super) fn new(node: &Node) -> Result<Self> {
        Ok(Self {
            open: PeerMap::default(),
            active: 0,
            turn: NOBODY,
            frames_until_upkeep: 0,
            fruitless_looks: 0,
            ready: C::ReadySet::default(),
            offered: PeerMap::default(),
            connecting: Vec::new(),
            poller: Poller::new()?,
            node: node.clone(),
        })
    }

    pub(super) fn address(&mut self, peer: Peer) -> Result<Vec<u8>> {
        let connecting = C::open(&self.node, peer, &mut self.ready)?;
        let address = connecting.address();
        self.offered.insert(peer.id(), connecting);
        Ok(address)
    }

    pub(super) fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        let mut connecting = self.offered.remove(peer.id()).ok_or(Error::UnknownNode(peer.id()))?;
        connecting.connect(address)?;
        self.connecting.push((peer, connecting));
        self.frames_until_upkeep = 0;
        Ok(())
    }

    pub(super) fn disconnect(&mut self, peer: Peer) {
        self.offered.remove(peer.id());
        self.connecting.retain(|(connecting, _)| *connecting != peer);
        self.open.remove(peer.id());
        self.chain_active();
    }

    /// The channel to `peer`, if it is open and finding it takes no search.
    #[inline(always)]
    pub(super) fn find_quickly(&mut self, peer: Peer) -> Option<&mut C> {
        self.open.find_in_table(peer.id()).map(|open| &mut open.channel)
    }

    /// The channel for a frame of so many bytes. `None` if it is only not open yet.
    #[inline]
    pub(super) fn for_sending(
        &mut self,
        peer: Peer,
        length: usize,
    ) -> Result<Option<&mut C>, TransportError> {
        match self.open.position(peer.id()) {
            Some(position) if length <= C::MAX_FRAME => Ok(Some(&mut self.open[position].channel)),
            _ => self.cannot_send(peer, length).map(|()| None),
        }
    }

    /// Gives the active channels a turn each, until `advance` finds a frame or a fault in one.
    #[inline(always)]
    pub(super) fn poll(
        &mut self,
        mut advance: impl FnMut(&mut C) -> Result<Option<&[u8]>, TransportError>,
    ) -> Option<Event<'_>> {
        if self.frames_until_upkeep <= 0
            && let Err(failure) = self.upkeep()
        {
            return Some(Event::Failed(failure.0, failure.1));
        }
        let mut looks = 0;
        loop {
            if let Some(open) = self.open.get_mut(self.turn) {
                self.turn = open.next;
                match advance(&mut open.channel) {
                    Ok(None) => looks += 1,
                    Ok(Some(frame)) => {
                        let frame = std::ptr::from_ref(frame);
                        open.activity.note_frame();
                        self.frames_until_upkeep -= 1;
                        #[allow(unsafe_code)]
                        // SAFETY: it borrows the channel, and so `self`. The borrow checker would
                        // hold that against the turns that do not return.
                        return Some(Event::Frame(open.peer, unsafe { &*frame }));
                    }
                    Err(error) => {
                        let peer = open.peer;
                        self.disconnect(peer);
                        return Some(Event::Failed(peer, error));
                    }
                }
                self.fruitless_looks += 1;
            }
            if looks < self.active {
                continue;
            }
            if self.active == self.open.len() && self.active <= ALWAYS_ACTIVE {
                return None;
            }
            if !self.poll_ready_set() {
                self.review_if_due();
                return None;
            }
            looks = 0;
        }
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    pub(super) fn arm(&mut self) -> Sleep {
        self.poller.clear();
        let longest = if self.connecting.is_empty() { Sleep::UntilWoken } else { Sleep::NAP };
        let sleep = self.open.iter_mut().map(|open| open.channel.arm()).fold(longest, Ord::min);
        C::barrier();
        sleep
    }

    pub(super) fn disarm(&mut self) {
        self.open.iter_mut().for_each(|open| open.channel.disarm());
    }

    /// The channel to `peer`, once it is open.
    pub(super) fn get(&self, peer: Peer) -> Option<&C> {
        self.open.find(peer.id()).filter(|open| open.peer == peer).map(|open| &open.channel)
    }

    /// The channel to `peer`, once it is open.
    pub(super) fn get_mut(&mut self, peer: Peer) -> Option<&mut C> {
        self.open.find_mut(peer.id()).filter(|open| open.peer == peer).map(|open| &mut open.channel)
    }

    /// Succeeds if the channel is only not open yet.
    #[cold]
    #[inline(never)]
    fn cannot_send(&self, peer: Peer, length: usize) -> Result<(), TransportError> {
        if length > C::MAX_FRAME {
            Err(too_long(length, C::MAX_FRAME))
        } else if self.connecting.iter().any(|(connecting, _)| *connecting == peer) {
            Ok(())
        } else {
            Err(Error::UnknownNode(peer.id()).into())
        }
    }

    /// What a poll does only now and then. The error is boxed so that the outcome is one register.
    #[cold]
    #[inline(never)]
    fn upkeep(&mut self) -> Result<(), Box<(Peer, TransportError)>> {
        for position in (0..self.connecting.len()).rev() {
            let peer = self.connecting[position].0;
            if let Err(error) = self.poll_connecting(position) {
                self.disconnect(peer);
                return Err(Box::new((peer, error.into())));
            }
        }
        self.frames_until_upkeep = if self.connecting.is_empty() { FRAMES_PER_UPKEEP } else { 0 };
        self.poll_ready_set();
        self.review_if_due();
        Ok(())
    }

    fn poll_connecting(&mut self, position: usize) -> Result<()> {
        if let Some(channel) = self.connecting[position].1.poll()? {
            channel.register(&self.poller)?;
            let (peer, _) = self.connecting.swap_remove(position);
            self.open.insert(peer.id(), Open { peer, activity: Activity::NEW, next: 0, channel });
            self.chain_active();
        }
        Ok(())
    }

    /// True if there may now be more channels to poll.
    #[inline(always)]
    fn poll_ready_set(&mut self) -> bool {
        let is_any_ready = self.active < self.open.len() && self.ready.poll();
        if is_any_ready {
            self.activate_ready();
        }
        is_any_ready
    }

    #[inline(always)]
    fn review_if_due(&mut self) {
        if self.fruitless_looks >= C::ReadySet::LOOKS_PER_REVIEW {
            self.review();
        }
    }

    #[cold]
    #[inline(never)]
    fn activate_ready(&mut self) {
        for Open { activity, channel, .. } in self.open.iter_mut() {
            if activity.is_idle() && channel.take_ready(&mut self.ready) {
                activity.activate();
            }
        }
        self.chain_active();
    }

    /// Marks the channels that have long been silent as idle.
    #[cold]
    #[inline(never)]
    fn review(&mut self) {
        self.fruitless_looks = 0;
        if self.active <= ALWAYS_ACTIVE {
            return;
        }
        let mut has_changed = false;
        for Open { activity, channel, .. } in self.open.iter_mut() {
            has_changed |=
                !activity.is_idle() && activity.review(|| channel.set_idle(&mut self.ready));
        }
        if has_changed {
            // After this, whatever `take_ready` does not find shows in the ready set.
            C::barrier();
            self.activate_ready();
        }
    }

    fn chain_active(&mut self) {
        let active = || (0..self.open.len()).filter(|&n| !self.open[n].activity.is_idle());
        let mut next = active().next().unwrap_or(NOBODY);
        (self.active, self.turn) =
            (active().count(), active().find(|&n| n >= self.turn).unwrap_or(next));
        for (position, open) in self.open.iter_mut().enumerate().rev() {
            if !open.activity.is_idle() {
                open.next = std::mem::replace(&mut next, position);
            }
        }
    }
}

impl<C: Channel> fmt::Debug for ChannelSet<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChannelSet").field("driver", &C::DRIVER).finish_non_exhaustive()
    }
}
