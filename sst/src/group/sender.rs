//! How other threads hand a member messages, and chunks of its state, to send.

use super::queue::Producer;
use super::{Position, SendError};
use crate::{Deadline, Peer, Result};

/// Sends to a [`Group`](super::Group) from any thread, also while the group's owner waits for a
/// delivery.
///
/// Messages through one group's senders keep their order, apart from those of
/// [`Group::send`](super::Group::send).
#[derive(Clone, Debug)]
pub struct Sender(pub(super) Producer);

impl Sender {
    /// As [`Group::send`](super::Group::send). With a zero deadline it never blocks, which
    /// suits `async` code.
    pub fn send(&self, payload: &[u8], deadline: impl Into<Deadline>) -> Result<(), SendError> {
        self.0.push(payload, deadline.into(), "room for a message").map_err(SendError::NotAccepted)
    }
}

/// Sends a joiner the application's state. It can be moved to another thread with a snapshot.
///
/// Only [`finish`](Self::finish) completes the state, an empty one too. Dropping the writer instead
/// fails the joiner with [`Error::NoState`](crate::Error::NoState).
#[derive(Debug)]
#[must_use = "the joiner fails unless `finish` is called"]
pub struct StateWriter {
    pub(super) chunks: Producer,
    pub(super) joiner: Peer,
    pub(super) position: Position,
    pub(super) is_finished: bool,
}

impl StateWriter {
    /// Who gets the state.
    pub fn joiner(&self) -> Peer {
        self.joiner
    }

    /// The state must have all messages before this applied, and no others.
    pub fn position(&self) -> Position {
        self.position
    }

    /// Sends the next chunk, and waits while the joiner is far behind. After a time-out the same
    /// chunk can be written again. What is written for a joiner that has gone is dropped.
    pub fn write(&mut self, chunk: &[u8], deadline: impl Into<Deadline>) -> Result<()> {
        self.chunks.push(chunk, deadline.into(), "the joiner to take more of the state")
    }

    /// Says that the state is complete.
    pub fn finish(mut self) {
        self.is_finished = true;
    }
}

impl Drop for StateWriter {
    fn drop(&mut self) {
        self.chunks.finish(self.is_finished);
    }
}
