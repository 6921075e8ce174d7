//! Where a link's completions wait for their owners.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};

use farside_verbs::{Buffer, CompletionQueue, Failure, PostError, QueuePair, Token};

use crate::control::{Mesh, News};
use crate::error::During;
use crate::presence::Presence;
use crate::wait::Signal;
use crate::{Error, Peer, PeerLost, Result, lock};

type Outcome = Result<Option<Buffer>, Failure>;

#[derive(Debug)]
pub(super) struct Board {
    state: Mutex<State>,
    /// The completion channel, to sleep on without the lock.
    channel: OwnedFd,
    mesh: Arc<Mesh>,
    peer: Peer,
}

#[derive(Debug)]
struct State {
    /// Until the link is dropped.
    presence: Option<Presence>,
    /// Until the link is dropped or its peer is lost. Its requests then come back as abandoned.
    queue_pair: Option<QueuePair>,
    completions: CompletionQueue,
    requests: HashMap<Token, Slot>,
    last_token: Token,
    polling_threads: usize,
    /// What explains the requests that are flushed or abandoned after it.
    cause: Option<Cause>,
}

#[derive(Debug, Default)]
struct Slot {
    outcome: Option<Outcome>,
    sleeper: Weak<Signal>,
}

#[derive(Clone, Debug)]
enum Cause {
    Failed(Failure),
    Lost(PeerLost),
}

impl Board {
    pub(super) fn new(
        presence: Presence,
        peer: Peer,
        queue_pair: QueuePair,
        completions: CompletionQueue,
    ) -> Result<Self> {
        let channel = completions.as_fd().try_clone_to_owned().during("open a link")?;
        let mesh = presence.node().mesh().clone();
        let state = State {
            presence: Some(presence),
            queue_pair: Some(queue_pair),
            completions,
            requests: HashMap::new(),
            last_token: Token(0),
            polling_threads: 0,
            cause: None,
        };
        Ok(Self { state: Mutex::new(state), channel, mesh, peer })
    }

    pub(super) fn post(
        &self,
        post: impl FnOnce(&mut QueuePair, Token) -> Result<(), PostError>,
    ) -> Result<Token> {
        let state = &mut *lock(&self.state);
        // Makes room, also for an owner that never waits.
        state.poll(self.peer)?;
        let (Some(queue_pair), None) = (&mut state.queue_pair, &state.cause) else {
            return Err(state.explain(Failure::Abandoned));
        };
        state.last_token.0 += 1;
        post(queue_pair, state.last_token).map_err(farside_verbs::Error::from)?;
        state.requests.insert(state.last_token, Slot::default());
        Ok(state.last_token)
    }

    /// Takes a request's outcome if it has one. Polls for it, unless a thread is doing that.
    pub(super) fn take(&self, token: Token) -> Option<Result<Option<Buffer>>> {
        let state = &mut *lock(&self.state);
        if state.polling_threads == 0
            && let Err(error) = state.poll(self.peer)
        {
            return Some(Err(error));
        }
        let Some(slot) = state.requests.get_mut(&token) else {
            return Some(Err(Error::Invalid(
                "this request's outcome was already taken".to_owned(),
            )));
        };
        let outcome = slot.outcome.take()?;
        state.requests.remove(&token);
        Some(outcome.map_err(|failure| state.explain(failure)))
    }

    pub(super) fn forget(&self, token: Token) {
        lock(&self.state).requests.remove(&token);
    }

    /// Passes completions to their owners. True if there were any.
    pub(super) fn poll(&self) -> Result<bool> {
        lock(&self.state).poll(self.peer)
    }

    /// A signal that is raised when a peer is lost.
    pub(super) fn new_signal(&self) -> Result<Arc<Signal>> {
        self.mesh.subscribe(News::Departure)
    }

    /// Has `signal` raised when the request completes. True if the caller must also poll.
    pub(super) fn wake_for(&self, token: Token, signal: &Arc<Signal>) -> bool {
        let mut state = lock(&self.state);
        state.requests.entry(token).and_modify(|slot| slot.sleeper = Arc::downgrade(signal));
        state.polling_threads == 0
    }

    /// Has the channel turn readable at the next completion. A poll must follow.
    pub(super) fn arm(&self) -> Result<()> {
        Ok(lock(&self.state).completions.arm()?)
    }

    pub(super) fn channel(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }

    pub(super) fn thread_started(&self) {
        lock(&self.state).polling_threads += 1;
    }

    /// Wakes those who relied on the thread, so that they poll for themselves.
    pub(super) fn thread_stopped(&self) {
        let mut state = lock(&self.state);
        state.polling_threads -= 1;
        state.requests.values().for_each(Slot::wake);
    }

    pub(super) fn close(&self) {
        // Outside the lock: this may be the last of the node, whose drop waits.
        let presence = lock(&self.state).presence.take();
        drop(presence);
        let mut state = lock(&self.state);
        state.queue_pair = None;
        // An owner that polls meets the same error.
        let _ = state.poll(self.peer);
    }
}

impl State {
    fn poll(&mut self, peer: Peer) -> Result<bool> {
        let lost = self.presence.as_ref().filter(|p| p.changed()).and_then(|p| p.lost(peer.id()));
        let mut moved = self.route()?;
        if let Some(lost) = lost {
            // A device never notices that a peer is gone while it only receives. This also keeps a
            // suspected peer out of our memory.
            self.cause = Some(Cause::Lost(lost));
            self.queue_pair = None;
            moved |= self.route()?;
        }
        Ok(moved)
    }

    fn route(&mut self) -> Result<bool> {
        let mut moved = false;
        while let Some(completion) = self.completions.poll()? {
            let (token, status) = (completion.token(), completion.status());
            let buffer = completion.into_buffer();
            if let (Err(failure), None) = (status, &self.cause) {
                self.cause = Some(Cause::Failed(failure));
            }
            if let Some(slot) = self.requests.get_mut(&token) {
                slot.outcome = Some(status.map(|()| buffer));
                slot.wake();
            }
            moved = true;
        }
        Ok(moved)
    }

    /// A request that only fell with the link gets the error that brought the link down.
    fn explain(&self, failure: Failure) -> Error {
        let fell_with_it = matches!(failure, Failure::Flushed | Failure::Abandoned);
        match self.cause.clone() {
            Some(Cause::Lost(lost)) if fell_with_it || failure == Failure::PeerUnreachable => {
                lost.into()
            }
            Some(Cause::Failed(first)) if fell_with_it => farside_verbs::Error::from(first).into(),
            _ => farside_verbs::Error::from(failure).into(),
        }
    }
}

impl Slot {
    fn wake(&self) {
        if let Some(signal) = self.sleeper.upgrade() {
            signal.raise();
        }
    }
}
