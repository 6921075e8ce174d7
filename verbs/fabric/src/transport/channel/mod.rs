//! A transport made of one channel for each peer, as shared memory and TCP are.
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
use super::{Event, Transport, TransportError, too_long};
use crate::peer_map::PeerMap;
use crate::progress::Poller;
use crate::{Attempt, Driver, Error, Node, Peer, Result, Sleep};

/// Frames to and from one peer. Nothing blocks. An error means that the link is broken.
pub trait Channel: Send + Sized + 'static {
    /// The driver that this belongs to.
    const DRIVER: Driver;
    /// The longest frame.
    const MAX_FRAME: usize;

    /// What watches the idle channels of one set.
    type ReadySet: ReadySet;

    /// Starts to open a channel.
    fn open(node: &Node, peer: Peer, ready: &mut Self::ReadySet) -> Result<BoxConnecting<Self>>;

    /// Sends `parts`, which are `length <= MAX_FRAME` bytes in all, as one frame.
    ///
    /// A frame that is taken needs no further call on this side in order to arrive.
    fn try_send(&mut self, parts: &[&[u8]], length: usize) -> Result<Attempt>;

    /// As `try_send`, for a frame that `fill` writes. That is called only if there is room.
    fn try_send_with(&mut self, length: usize, fill: &mut dyn FnMut(&mut [u8])) -> Result<Attempt>;

    /// Lets go of the current frame, and says whether another has arrived.
    ///
    /// Frames that arrived before the link broke come before the error.
    fn advance(&mut self) -> Result<bool, TransportError>;

    /// The frame that `advance` has just found.
    fn frame(&self) -> &[u8];

    /// Whether all that was taken would reach the peer even if this side were dropped now.
    fn drained(&mut self) -> Result<bool>;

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
pub trait ReadySet: Default + Send {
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
const EAGER_LIMIT: usize = 256 << 10;

/// One driver's channels to many peers.
pub struct ChannelSet<C: Channel> {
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

impl<C: Channel> Transport for ChannelSet<C> {
    fn frame_limit(&self) -> usize {
        C::MAX_FRAME
    }

    fn eager_limit(&self) -> usize {
        EAGER_LIMIT
    }

    fn address(&mut self, peer: Peer) -> Result<Vec<u8>, TransportError> {
        let connecting = C::open(&self.node, peer, &mut self.ready)?;
        let address = connecting.address();
        self.offered.insert(peer.id(), connecting);
        Ok(address)
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), TransportError> {
        let mut connecting = self.offered.remove(peer.id()).ok_or(Error::UnknownNode(peer.id()))?;
        connecting.connect(address)?;
        self.connecting.push((peer, connecting));
        self.frames_until_upkeep = 0;
        Ok(())
    }

    fn disconnect(&mut self, peer: Peer) {
        self.offered.remove(peer.id());
        self.connecting.retain(|(connecting, _)| *connecting != peer);
        self.open.remove(peer.id());
        self.chain_active();
    }

    #[inline(always)]
    fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt, TransportError> {
        let length = parts.iter().map(|part| part.len()).sum();
        match self.open.find_mut(peer.id()) {
            Some(open) if length <= C::MAX_FRAME => Ok(open.channel.try_send(parts, length)?),
            _ => self.cannot_send(peer, length).map(|()| Attempt::Busy),
        }
    }

    #[inline]
    fn try_send_with(
        &mut self,
        peer: Peer,
        length: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Attempt, TransportError> {
        match self.open.find_mut(peer.id()) {
            Some(open) if length <= C::MAX_FRAME => Ok(open.channel.try_send_with(length, fill)?),
            _ => self.cannot_send(peer, length).map(|()| Attempt::Busy),
        }
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event<'_>> {
        if self.frames_until_upkeep <= 0
            && let Err(failure) = self.upkeep()
        {
            let (peer, error) = *failure;
            return Some(Event::Failed(peer, error));
        }
        loop {
            for passed_over in 0..self.active {
                let position = self.turn;
                let open = &mut self.open[position];
                self.turn = open.next;
                match open.channel.advance() {
                    Ok(false) => {}
                    Ok(true) => {
                        open.activity.note_frame();
                        self.frames_until_upkeep -= 1;
                        self.fruitless_looks += passed_over;
                        let open = &self.open[position];
                        return Some(Event::Frame(open.peer, open.channel.frame()));
                    }
                    Err(error) => {
                        let peer = open.peer;
                        self.disconnect(peer);
                        return Some(Event::Failed(peer, error));
                    }
                }
            }
            if self.open.len() <= ALWAYS_ACTIVE && self.open.len() == self.active {
                return None;
            }
            if !self.poll_ready_set() {
                self.fruitless_looks += self.active;
                self.review_if_due();
                return None;
            }
        }
    }

    fn drained(&mut self, peer: Peer) -> Result<bool, TransportError> {
        Ok(self.open.find_mut(peer.id()).map_or(Ok(true), |open| open.channel.drained())?)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.as_fd())
    }

    fn arm(&mut self) -> Sleep {
        self.poller.clear();
        let longest = if self.connecting.is_empty() { Sleep::UntilWoken } else { Sleep::NAP };
        let sleep = self.open.iter_mut().map(|open| open.channel.arm()).fold(longest, Ord::min);
        C::barrier();
        sleep
    }

    fn disarm(&mut self) {
        self.open.iter_mut().for_each(|open| open.channel.disarm());
    }
}

impl<C: Channel> ChannelSet<C> {
    /// Makes one that is connected to nobody.
    pub fn new(node: &Node) -> Result<Self> {
        Ok(Self {
            open: PeerMap::default(),
            active: 0,
            turn: 0,
            frames_until_upkeep: 0,
            fruitless_looks: 0,
            ready: C::ReadySet::default(),
            offered: PeerMap::default(),
            connecting: Vec::new(),
            poller: Poller::new()?,
            node: node.clone(),
        })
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
        let mut next = active().next().unwrap_or(0);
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
