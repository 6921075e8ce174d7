//! Frames to and from peers, reliably and in order: what `farside-msgpass` runs on.

mod attention;
#[cfg(test)]
mod tests;

use std::fmt;

use self::attention::Attention;
use crate::link::Opening;
use crate::peer_map::PeerMap;
use crate::progress::Poller;
use crate::{Attempt, Driver, Error, Node, Peer, Result, Sleep};

/// Frames to and from one peer. Nothing blocks. An error means that the link is broken.
pub trait Channel: Send + Sized + 'static {
    /// The driver that this belongs to.
    const DRIVER: Driver;
    /// The longest frame.
    const MAX_FRAME: usize;

    /// What the muted channels of one set ring.
    type Bell: Bell;

    /// Starts to open a channel.
    fn open(node: &Node, peer: Peer, bell: &mut Self::Bell) -> Result<Box<dyn Opening<Self>>>;

    /// Sends `parts`, which are `length <= MAX_FRAME` bytes in all, as one frame.
    ///
    /// A frame that is taken needs no further call on this side in order to arrive.
    fn try_send(&mut self, parts: &[&[u8]], length: usize) -> Result<Attempt>;

    /// Lets go of the current frame, and says whether another has arrived.
    ///
    /// Frames that arrived before the link broke come before the error.
    fn advance(&mut self) -> Result<bool>;

    /// The frame that `advance` has just found.
    fn frame(&self) -> &[u8];

    /// Whether all that was taken would reach the peer even if this side were dropped now.
    fn drained(&mut self) -> Result<bool>;

    /// Adds the descriptors that `arm` speaks of.
    fn register(&self, poller: &Poller) -> Result<()>;

    /// From now on the poller wakes when a frame arrives, or a busy channel has room.
    fn arm(&mut self) -> Sleep;

    /// Spares the peer the cost of waking us.
    fn disarm(&mut self) {}

    /// From now on a frame rings the bell, so that `advance` need not be called. False if it
    /// cannot, or not yet.
    fn mute(&mut self, bell: &mut Self::Bell) -> bool;

    /// Whether a muted channel needs to be polled again. It is then no longer muted.
    fn answer(&mut self, bell: &mut Self::Bell) -> bool;
}

/// Says, for the price of one look, whether any muted [`Channel`] has a frame.
pub trait Bell: Default + Send {
    /// Fruitless looks at a channel between two reviews of which to mute.
    const LOOKS_PER_REVIEW: usize;
    /// So few channels cost no more than the bell.
    const ALWAYS_POLLED: usize;

    /// After this, whatever [`Channel::answer`] does not find rings the bell.
    fn settle(&mut self) {}

    /// Whether it has rung since the last call.
    fn has_rung(&mut self) -> bool;
}

/// The channel to a peer broke, and is gone.
#[derive(Debug)]
pub struct Broken(pub Peer, pub Error);

/// One driver's channels to many peers.
pub struct Channels<C: Channel> {
    open: PeerMap<Open<C>>,
    /// How many of those are not muted.
    polled: usize,
    /// The position at which the next poll starts, so that no peer starves the others.
    turn: usize,
    bell: C::Bell,
    /// Since the bell was last listened for.
    frames: usize,
    fruitless_looks: usize,
    connecting: Vec<(Peer, Box<dyn Opening<C>>)>,
    offered: PeerMap<Box<dyn Opening<C>>>,
    poller: Poller,
    node: Node,
}

struct Open<C> {
    peer: Peer,
    attention: Attention,
    /// The position of the next that is not muted, in a circle.
    next: usize,
    channel: C,
}

/// A flood from one peer keeps the bell from being heard for at most this many frames.
const FRAMES_PER_BELL: usize = 64;

impl<C: Channel> Channels<C> {
    /// Makes a set with no peers.
    pub fn new(node: &Node) -> Result<Self> {
        let (open, polled, turn, bell, frames, fruitless_looks, connecting, offered) =
            Default::default();
        let (poller, node) = (Poller::new()?, node.clone());
        Ok(Self {
            open,
            polled,
            turn,
            bell,
            frames,
            fruitless_looks,
            connecting,
            offered,
            poller,
            node,
        })
    }

    /// What `peer` must pass to its `connect`.
    pub fn address(&mut self, peer: Peer) -> Result<Vec<u8>> {
        let opening = C::open(&self.node, peer, &mut self.bell)?;
        let address = opening.address();
        self.offered.insert(peer.id(), opening);
        Ok(address)
    }

    /// Starts to connect. The channel is busy until a poll has finished the job.
    pub fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        let mut opening = self.offered.remove(peer.id()).ok_or(Error::UnknownNode(peer.id()))?;
        opening.connect(address)?;
        self.connecting.push((peer, opening));
        Ok(())
    }

    /// Drops the channel to `peer`, whatever its state.
    pub fn disconnect(&mut self, peer: Peer) {
        self.offered.remove(peer.id());
        self.connecting.retain(|(connecting, _)| *connecting != peer);
        self.open.remove(peer.id());
        self.link_polled();
    }

    /// The channel to `peer`, once it is open.
    pub fn get(&self, peer: Peer) -> Option<&C> {
        self.open.find(peer.id()).filter(|open| open.peer == peer).map(|open| &open.channel)
    }

    /// The channel to `peer`, once it is open.
    #[inline]
    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut C> {
        self.open.find_mut(peer.id()).filter(|open| open.peer == peer).map(|open| &mut open.channel)
    }

    /// Sends `parts` as one frame.
    #[inline(always)]
    pub fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt> {
        let length = parts.iter().map(|part| part.len()).sum();
        match self.open.find_mut(peer.id()) {
            Some(open) if length <= C::MAX_FRAME => open.channel.try_send(parts, length),
            _ => self.cannot_send(peer, length),
        }
    }

    #[cold]
    fn cannot_send(&self, peer: Peer, length: usize) -> Result<Attempt> {
        if length > C::MAX_FRAME {
            Err(Error::Misuse(format!("a frame has at most {} bytes, not {length}", C::MAX_FRAME)))
        } else if self.connecting.iter().any(|(connecting, _)| *connecting == peer) {
            Ok(Attempt::Busy)
        } else {
            Err(Error::UnknownNode(peer.id()))
        }
    }

    /// The next channel that has found a frame. `None` only if none has.
    #[inline(always)]
    pub fn poll(&mut self) -> Result<Option<(Peer, &mut C)>, Box<Broken>> {
        if !self.connecting.is_empty() {
            self.finish_connecting().map_err(|(peer, error)| self.broken(peer, error))?;
        }
        if self.frames >= FRAMES_PER_BELL {
            self.frames = 0;
            self.hear_bell();
            self.review_if_due();
        }
        loop {
            for passed_over in 0..self.polled {
                let position = self.turn;
                let open = &mut self.open[position];
                self.turn = open.next;
                match open.channel.advance() {
                    Ok(false) => {}
                    Ok(true) => {
                        self.frames += 1;
                        self.fruitless_looks += passed_over;
                        let open = &mut self.open[position];
                        open.attention.note_frame();
                        return Ok(Some((open.peer, &mut open.channel)));
                    }
                    Err(error) => return Err(self.broken(self.open[position].peer, error)),
                }
            }
            if self.open.len() <= C::Bell::ALWAYS_POLLED && self.open.len() == self.polled {
                return Ok(None);
            }
            if !self.hear_bell() {
                self.fruitless_looks += self.polled;
                self.review_if_due();
                return Ok(None);
            }
        }
    }

    /// True if there may now be more channels to poll.
    #[inline(always)]
    fn hear_bell(&mut self) -> bool {
        let has_rung = self.polled < self.open.len() && self.bell.has_rung();
        if has_rung {
            self.answer_bell();
        }
        has_rung
    }

    #[inline(always)]
    fn review_if_due(&mut self) {
        if self.fruitless_looks >= C::Bell::LOOKS_PER_REVIEW {
            self.mute_the_silent();
        }
    }

    #[cold]
    fn answer_bell(&mut self) {
        for Open { attention, channel, .. } in self.open.iter_mut() {
            if attention.is_muted() && channel.answer(&mut self.bell) {
                attention.wake();
            }
        }
        self.link_polled();
    }

    #[cold]
    fn mute_the_silent(&mut self) {
        self.fruitless_looks = 0;
        if self.polled <= C::Bell::ALWAYS_POLLED {
            return;
        }
        let mut has_muted = false;
        for Open { attention, channel, .. } in self.open.iter_mut() {
            has_muted |= !attention.is_muted() && attention.review(|| channel.mute(&mut self.bell));
        }
        if has_muted {
            self.bell.settle();
            self.answer_bell();
        }
    }

    fn link_polled(&mut self) {
        let polled = || (0..self.open.len()).filter(|&n| !self.open[n].attention.is_muted());
        let mut next = polled().next().unwrap_or(0);
        (self.polled, self.turn) =
            (polled().count(), polled().find(|&n| n >= self.turn).unwrap_or(next));
        for (position, open) in self.open.iter_mut().enumerate().rev() {
            if !open.attention.is_muted() {
                open.next = std::mem::replace(&mut next, position);
            }
        }
    }

    #[cold]
    fn broken(&mut self, peer: Peer, error: Error) -> Box<Broken> {
        self.disconnect(peer);
        Box::new(Broken(peer, error))
    }

    #[cold]
    fn finish_connecting(&mut self) -> Result<(), (Peer, Error)> {
        for position in (0..self.connecting.len()).rev() {
            let (peer, opening) = &mut self.connecting[position];
            let peer = *peer;
            if let Some(channel) = opening.poll().map_err(|error| (peer, error))? {
                channel.register(&self.poller).map_err(|error| (peer, error))?;
                self.connecting.swap_remove(position);
                self.open
                    .insert(peer.id(), Open { peer, attention: Attention::NEW, next: 0, channel });
                self.link_polled();
            }
        }
        Ok(())
    }

    /// Whether all that was sent to `peer` would arrive even if this were dropped now.
    pub fn drained(&mut self, peer: Peer) -> Result<bool> {
        self.open.find_mut(peer.id()).map_or(Ok(true), |open| open.channel.drained())
    }

    /// From now on, whatever the next poll does not find wakes the poller.
    pub fn arm(&mut self) -> Sleep {
        self.poller.clear();
        let longest = if self.connecting.is_empty() { Sleep::UntilWoken } else { Sleep::NAP };
        let sleep = self.open.iter_mut().map(|open| open.channel.arm()).fold(longest, Ord::min);
        if C::DRIVER == Driver::Shm {
            crate::shm::heavy_barrier();
        }
        sleep
    }

    /// Spares the peers the cost of waking us.
    pub fn disarm(&mut self) {
        self.open.iter_mut().for_each(|open| open.channel.disarm());
    }

    /// What to sleep on.
    pub fn poller(&self) -> &Poller {
        &self.poller
    }
}

impl<C: Channel> fmt::Debug for Channels<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channels").field("driver", &C::DRIVER).finish_non_exhaustive()
    }
}
