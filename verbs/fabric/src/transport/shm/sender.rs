//! The half of a channel that sends.

use std::ops::Range;

use super::doorbell::Doorbell;
use super::ready::IdleFlags;
use super::ring::{self, Producer};
use crate::Attempt;

/// How many frames ahead of a stream to prefetch: a round trip's worth.
const AHEAD: usize = 6;
/// The stores of a frame with more cells than this overlap their misses by themselves.
const LONGEST_STREAMED: usize = 3;
/// The most cells to prefetch for an answer: about as many as can be on their way at once.
const LONGEST_PREFETCH: usize = 40;

/// Frames to one peer through shared memory.
#[derive(Debug)]
pub(super) struct Sender {
    producer: Producer,
    pub(super) doorbell: Doorbell,
    pub(super) idle: IdleFlags,
    pattern: SendPattern,
}

/// What we have sent since a frame last came, which tells which cells will be needed next.
#[derive(Clone, Copy, Debug, PartialEq)]
enum SendPattern {
    Listening,
    /// One frame, of so many cells.
    Answering(usize),
    Streaming,
}

impl Sender {
    pub(super) fn new(producer: Producer, doorbell: Doorbell, idle: IdleFlags) -> Self {
        Self { producer, doorbell, idle, pattern: SendPattern::Listening }
    }

    /// Sends `parts`, which are `length` bytes in all and fit a frame.
    #[inline(always)]
    pub(super) fn try_send(&mut self, parts: &[&[u8]], length: usize) -> Attempt {
        let attempt = self.producer.try_push(parts, length);
        if attempt.is_taken() {
            self.finish_send(length);
        }
        attempt
    }

    /// Sends the `length` bytes that `fill` writes, which fit a frame.
    #[inline]
    pub(super) fn try_send_with(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> Attempt {
        let attempt = self.producer.try_push_with(length, fill);
        if attempt.is_taken() {
            self.finish_send(length);
        }
        attempt
    }

    #[inline(always)]
    fn finish_send(&mut self, length: usize) {
        // In this order, so that a peer which is falling asleep sees one or gets the other.
        self.idle.signal_if_idle();
        self.doorbell.ring();
        match (self.pattern, ring::cells_for(length)) {
            (SendPattern::Listening, cells) => self.pattern = SendPattern::Answering(cells),
            (SendPattern::Streaming, 1) => self.producer.prefetch(AHEAD),
            (SendPattern::Streaming, cells @ ..=LONGEST_STREAMED) => {
                self.prefetch((AHEAD - 1) * cells..AHEAD * cells);
            }
            (SendPattern::Answering(_), cells @ ..=LONGEST_STREAMED) => {
                self.pattern = SendPattern::Streaming;
                self.prefetch(1..AHEAD * cells + 1);
            }
            _ => {}
        }
    }

    /// A frame has come. If we answered the last, we will soon answer this one, at the same length.
    #[inline(always)]
    pub(super) fn note_arrival(&mut self) {
        if self.pattern != SendPattern::Listening {
            self.producer.prefetch(0);
            if let SendPattern::Answering(cells @ 2..=LONGEST_PREFETCH) = self.pattern {
                self.prefetch(1..cells + 1);
            }
            self.pattern = SendPattern::Listening;
        }
    }

    #[inline(never)]
    fn prefetch(&self, cells: Range<usize>) {
        cells.for_each(|ahead| self.producer.prefetch(ahead));
    }
}
