//! How other threads hand a member bytes to send.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use farside_fabric::internal::process::check_origin;
use farside_fabric::internal::progress::Signal;
use farside_fabric::verbs::Origin;

use super::member::Ending;
use super::{Group, Position, SendError};
use crate::{Deadline, Peer};
use crate::{Error, Result};

/// Sends to a [`Group`] from any thread, also while the group's owner waits for a delivery.
///
/// Messages through one group's senders keep their order, apart from those of [`Group::send`].
#[derive(Clone, Debug)]
pub struct Sender(pub(super) Arc<Chute>);

impl Sender {
    /// As [`Group::send`]. With a zero deadline it never blocks, which suits `async` code.
    pub fn send(&self, payload: &[u8], deadline: impl Into<Deadline>) -> Result<(), SendError> {
        self.0.push(payload, deadline.into(), "room for a message").map_err(SendError::NotAccepted)
    }
}

/// Sends a joiner the application's state. It can be moved to another thread with a snapshot.
///
/// Only [`finish`](Self::finish) completes the state, an empty one too. Dropping the writer instead
/// fails the joiner with [`Error::NoState`].
#[derive(Debug)]
#[must_use = "the joiner fails unless `finish` is called"]
pub struct StateWriter {
    pub(super) chute: Arc<Chute>,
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
        self.chute.push(chunk, deadline.into(), "the joiner to take more of the state")
    }

    /// Says that the state is complete.
    pub fn finish(mut self) {
        self.is_finished = true;
    }
}

impl Drop for StateWriter {
    fn drop(&mut self) {
        if self.chute.origin.is_inherited() {
            return;
        }
        self.chute.state().is_complete = Some(self.is_finished);
        self.chute.signal.raise();
    }
}

/// A queue that is bounded in bytes, and takes any one item when it is empty.
#[derive(Debug)]
pub(super) struct Chute {
    state: Mutex<State>,
    has_room: Condvar,
    limit: usize,
    signal: Arc<Signal>,
    origin: Origin,
}

#[derive(Debug, Default)]
struct State {
    items: VecDeque<Vec<u8>>,
    size: usize,
    /// Set when a state's writer is done.
    is_complete: Option<bool>,
    /// Set when the member takes no more.
    ending: Option<Ending>,
}

fn size_of_item(item: &[u8]) -> usize {
    item.len() + size_of::<Vec<u8>>()
}

impl Chute {
    /// `signal` is raised when there is something to take.
    pub(super) fn new(limit: usize, signal: &Arc<Signal>) -> Arc<Self> {
        let (state, has_room) = Default::default();
        Arc::new(Self { state, has_room, limit, signal: signal.clone(), origin: Origin::here() })
    }

    fn push(&self, bytes: &[u8], mut deadline: Deadline, waiting_for: &str) -> Result<()> {
        check_origin(self.origin)?;
        if bytes.len() > Group::MAX_MESSAGE {
            return Err(Error::TooLong { bytes: bytes.len() });
        }
        let (item, patience) = (bytes.to_vec(), deadline.remaining(Instant::now()));
        let is_full = |state: &mut State| {
            state.ending.is_none()
                && state.size > 0
                && state.size + size_of_item(bytes) > self.limit
        };
        let (mut state, _) = (self.has_room.wait_timeout_while(self.state(), patience, is_full))
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(ending) = &state.ending {
            return Err(ending.report());
        } else if is_full(&mut state) {
            return Err(Error::TimedOut { waiting_for: waiting_for.to_owned() });
        }
        state.size += size_of_item(&item);
        state.items.push_back(item);
        // With more in it, the member is coming back anyway.
        if state.items.len() == 1 {
            self.signal.raise();
        }
        Ok(())
    }

    /// Offers `take` each item until it answers false.
    pub(super) fn drain(&self, mut take: impl FnMut(&[u8]) -> bool) -> Drained {
        let mut state = self.state();
        let before = state.size;
        while state.items.front().is_some_and(|item| take(item)) {
            state.size -= state.items.pop_front().map_or(0, |item| size_of_item(&item));
        }
        let moved = state.size < before;
        if moved {
            self.has_room.notify_all();
        }
        let is_empty = state.items.is_empty();
        Drained { moved, is_empty, is_complete: state.is_complete.filter(|_| is_empty) }
    }

    /// What is in it can still be drained.
    pub(super) fn close(&self, ending: &Ending) {
        self.state().ending.get_or_insert_with(|| ending.clone());
        self.has_room.notify_all();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Drained {
    pub(super) moved: bool,
    pub(super) is_empty: bool,
    /// Once a state's last chunk has been taken: whether its writer finished.
    pub(super) is_complete: Option<bool>,
}
