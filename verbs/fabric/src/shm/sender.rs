//! The half of a channel that sends, which can be used while the other half lends a frame.

use super::bell::Cord;
use super::doorbell::Doorbell;
use super::ring::{self, Producer};
use crate::Attempt;

/// How many cells ahead of a stream of short frames to claim: a round trip's worth.
const AHEAD: u64 = 6;

/// Frames to one peer through shared memory.
#[derive(Debug)]
pub struct Sender {
    producer: Producer,
    pub(super) doorbell: Doorbell,
    pub(super) cord: Cord,
    habit: Habit,
}

/// What we have sent since a frame last came, which tells which cells will be needed next.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Habit {
    Listening,
    Answering,
    Streaming,
}

impl Sender {
    pub(super) fn new(producer: Producer, doorbell: Doorbell, cord: Cord) -> Self {
        Self { producer, doorbell, cord, habit: Habit::Listening }
    }

    /// Sends `parts`, which are `length` bytes in all and fit a frame.
    #[inline(always)]
    pub fn try_send(&mut self, parts: &[&[u8]], length: usize) -> Attempt {
        let attempt = self.producer.try_push(parts, length);
        if attempt.is_taken() {
            // In this order, so that a peer which is falling asleep sees one or gets the other.
            self.cord.pull();
            self.doorbell.ring();
            match self.habit {
                Habit::Listening => self.habit = Habit::Answering,
                _ if ring::cells_for(length) > 1 => {}
                Habit::Streaming => self.producer.claim(AHEAD),
                Habit::Answering => self.start_streaming(),
            }
        }
        attempt
    }

    #[inline(never)]
    fn start_streaming(&mut self) {
        self.habit = Habit::Streaming;
        (1..=AHEAD).for_each(|ahead| self.producer.claim(ahead));
    }

    /// A frame has come. If we answered the last, we will soon answer this one.
    #[inline(always)]
    pub(super) fn hear(&mut self) {
        if self.habit != Habit::Listening {
            self.producer.claim(0);
            self.habit = Habit::Listening;
        }
    }
}
