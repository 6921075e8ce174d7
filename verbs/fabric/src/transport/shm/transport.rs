//! Shared memory as a transport: the way of a frame into a peer's ring, and out of ours.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{Ordering, compiler_fence};

use super::channel::ShmChannel;
use super::ring::{self, Corrupt, Producer};
use crate::transport::channel::{ChannelSet, EAGER_LIMIT};
use crate::transport::{Event, Transport, TransportError};
use crate::{Attempt, Error, Node, Peer, Result, Sleep};

/// Frames through rings, and long messages in one copy.
#[derive(Debug)]
pub struct ShmTransport(pub(in crate::transport) ChannelSet<ShmChannel>);

impl ShmTransport {
    /// Makes one that is connected to nobody.
    pub fn new(node: &Node) -> Result<Self> {
        ChannelSet::new(node).map(Self)
    }
}

impl Transport for ShmTransport {
    /// A frame of one cell, to a peer that is polling, takes no call.
    #[inline(always)]
    fn try_send_at_once(&mut self, peer: Peer, parts: &[&[u8]]) -> bool {
        let Some(channel) = self.0.find_quickly(peer) else { return false };
        let Some(cell) = channel.producer.try_push_cell(parts) else { return false };
        // Pairs with the heavy barrier of a peer that stops polling, as in `Doorbell::ring`.
        compiler_fence(Ordering::SeqCst);
        match channel.pattern {
            _ if channel.idle.are_we_idle() || !channel.doorbell.is_surely_awake() => {
                channel.announce_cell();
            }
            SendPattern::STREAMING => cell.prefetch_for_write(AHEAD),
            SendPattern::LISTENING => channel.pattern = SendPattern(1),
            _ => channel.announce_cell(),
        }
        true
    }

    #[inline(always)]
    fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt, TransportError> {
        let length = parts.iter().map(|part| part.len()).sum();
        let Some(channel) = self.0.for_sending(peer, length)? else { return Ok(Attempt::Busy) };
        let attempt = channel.producer.try_push(parts, length);
        Ok(channel.announce(attempt, length))
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event<'_>> {
        self.0.poll(
            #[inline(always)]
            |ShmChannel { consumer, producer, pattern, doorbell, memory, .. }| {
                let on_release = || {
                    doorbell.ring();
                    memory.tidy();
                };
                let frame = consumer.advance(on_release).map_err(|Corrupt| corrupt())?;
                if frame.is_some() && *pattern != SendPattern::LISTENING {
                    pattern.note_arrival(producer);
                }
                Ok(frame)
            },
        )
    }

    fn try_send_with(
        &mut self,
        peer: Peer,
        length: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Attempt, TransportError> {
        let Some(channel) = self.0.for_sending(peer, length)? else { return Ok(Attempt::Busy) };
        let attempt = channel.producer.try_push_with(length, fill);
        Ok(channel.announce(attempt, length))
    }

    fn frame_limit(&self) -> usize {
        ring::MAX_FRAME
    }

    fn eager_limit(&self) -> usize {
        EAGER_LIMIT
    }

    fn address(&mut self, peer: Peer) -> Result<Vec<u8>, TransportError> {
        Ok(self.0.address(peer)?)
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), TransportError> {
        Ok(self.0.connect(peer, address)?)
    }

    fn disconnect(&mut self, peer: Peer) {
        self.0.disconnect(peer);
    }

    /// The peer's mapping keeps the ring alive.
    fn drained(&mut self, _: Peer) -> Result<bool, TransportError> {
        Ok(true)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.descriptor())
    }

    fn arm(&mut self) -> Sleep {
        self.0.arm()
    }

    fn disarm(&mut self) {
        self.0.disarm();
    }
}

#[cold]
fn corrupt() -> TransportError {
    Error::Link("the shared ring is corrupt".to_owned()).into()
}

impl ShmChannel {
    /// Makes sure that the peer finds a frame which was taken, and gets ready for the next.
    #[inline(always)]
    fn announce(&mut self, attempt: Attempt, length: usize) -> Attempt {
        if attempt.is_taken() {
            // In this order, so that a peer which is falling asleep sees one or gets the other.
            self.idle.signal_if_idle();
            self.doorbell.ring();
            self.pattern.note_send(&self.producer, ring::cells_for(length));
        }
        attempt
    }

    #[inline(never)]
    fn announce_cell(&mut self) {
        _ = self.announce(Attempt::Taken, 0);
    }
}

/// How many frames ahead of a stream to prefetch: a round trip's worth.
const AHEAD: usize = 6;

/// What we have sent since a frame last came, which tells which cells will be needed next: nothing,
/// a stream, or else one answer of so many cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SendPattern(usize);

impl SendPattern {
    pub(super) const LISTENING: Self = Self(0);
    const STREAMING: Self = Self(usize::MAX);

    #[inline(always)]
    fn note_send(&mut self, producer: &Producer, cells: usize) {
        /// The stores of a frame with more cells than this overlap their misses by themselves.
        const LONGEST_STREAMED: usize = 3;
        match *self {
            Self::LISTENING => *self = Self(cells),
            _ if cells > LONGEST_STREAMED => {}
            Self::STREAMING => prefetch(producer, (AHEAD - 1) * cells..AHEAD * cells),
            _ => {
                *self = Self::STREAMING;
                prefetch(producer, 1..AHEAD * cells + 1);
            }
        }
    }

    /// If we answered the last frame, we will soon answer this one, at the same length.
    #[inline(always)]
    fn note_arrival(&mut self, producer: &Producer) {
        /// About as many cells as can be on their way at once.
        const LONGEST_PREFETCH: usize = 40;
        producer.prefetch(0);
        if let Self(cells @ 2..=LONGEST_PREFETCH) = std::mem::replace(self, Self::LISTENING) {
            prefetch(producer, 1..cells + 1);
        }
    }
}

#[inline(never)]
fn prefetch(producer: &Producer, cells: Range<usize>) {
    cells.for_each(|ahead| producer.prefetch(ahead));
}
