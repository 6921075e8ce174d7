//! Where a link's completions wait for their owners.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use farside_verbs::{Buffer, CompletionQueue, Failure, ProcessBound, QueuePair, Token};

use crate::error::During;
use crate::job::Membership;
use crate::job::control::{Mesh, News};
use crate::process::check_origin;
use crate::progress::Signal;
use crate::{Error, Peer, PeerLost, Result, lock};

#[derive(Debug)]
pub(super) struct Router {
    state: ProcessBound<Mutex<State>>,
    /// The completion channel, to sleep on without the lock.
    channel: OwnedFd,
    mesh: Arc<Mesh>,
    peer: Peer,
}

#[derive(Debug)]
struct State {
    /// Until the link is dropped.
    membership: Option<Membership>,
    /// Until the link is dropped or its peer is lost. Its requests then come back as abandoned.
    queue_pair: Option<QueuePair>,
    completions: CompletionQueue,
    requests: HashMap<Token, Slot>,
    last_token: Token,
    polling_threads: usize,
    /// What explains the requests that are flushed or abandoned after it.
    cause: Option<Cause>,
    /// Buffers that nobody will take.
    unclaimed: Vec<Buffer>,
}

/// Frees unclaimed buffers only after unlocking: that may run a `Drop` which uses the link.
struct Locked<'a> {
    state: MutexGuard<'a, State>,
    unclaimed: Vec<Buffer>,
}

#[derive(Debug, Default)]
struct Slot {
    /// Once the request has completed, and so the device is done with its buffer.
    status: Option<Result<(), Failure>>,
    buffer: Option<Buffer>,
    sleeper: Weak<Signal>,
}

#[derive(Clone, Debug)]
enum Cause {
    Failed(Failure),
    Lost(PeerLost),
}

impl Router {
    pub(super) fn new(
        membership: Membership,
        peer: Peer,
        queue_pair: QueuePair,
        completions: CompletionQueue,
    ) -> Result<Self> {
        let channel = completions.as_fd().try_clone_to_owned().during("open a link")?;
        let mesh = membership.node().mesh().clone();
        let state = State {
            membership: Some(membership),
            queue_pair: Some(queue_pair),
            completions,
            requests: HashMap::new(),
            last_token: Token(0),
            polling_threads: 0,
            cause: None,
            unclaimed: Vec::new(),
        };
        Ok(Self { state: ProcessBound::new(Mutex::new(state)), channel, mesh, peer })
    }

    /// Fails only in a forked child.
    fn lock(&self) -> Result<Locked<'_>> {
        check_origin(self.state.origin())?;
        Ok(Locked { state: lock(&self.state), unclaimed: Vec::new() })
    }

    /// How many more receives, and how many other requests, can be posted.
    pub(super) fn room(&self) -> Result<(usize, usize)> {
        let mut state = self.lock()?;
        state.poll(self.peer)?;
        Ok(state.queue_pair.as_ref().map_or((0, 0), |pair| (pair.receive_room(), pair.send_room())))
    }

    /// Calls `post` with the lock held, unless the link is down.
    pub(super) fn post(
        &self,
        post: impl FnOnce(&mut QueuePair, Token) -> Result<()>,
    ) -> Result<Token> {
        let state = &mut *self.lock()?;
        // Makes room, also for an owner that never waits.
        state.poll(self.peer)?;
        let (Some(queue_pair), None) = (&mut state.queue_pair, &state.cause) else {
            return Err(state.explain(Failure::Abandoned));
        };
        state.last_token.0 += 1;
        post(queue_pair, state.last_token)?;
        state.requests.insert(state.last_token, Slot::default());
        Ok(state.last_token)
    }

    /// Takes a request's outcome if it has one. Polls for it, unless a thread is doing that.
    ///
    /// A failure stays, and so does its buffer.
    pub(super) fn take(&self, token: Token) -> Option<Result<Option<Buffer>>> {
        let mut state = match self.lock() {
            Ok(state) => state,
            Err(error) => return Some(Err(error)),
        };
        if state.polling_threads == 0
            && let Err(error) = state.poll(self.peer)
        {
            return Some(Err(error));
        }
        let Some(slot) = state.requests.get(&token) else {
            return Some(Err(Error::Misuse("this request's outcome was already taken".to_owned())));
        };
        Some(match slot.status? {
            Ok(()) => Ok(state.requests.remove(&token).and_then(|slot| slot.buffer)),
            Err(failure) => Err(state.explain(failure)),
        })
    }

    /// The buffer of a request that has failed.
    pub(super) fn take_buffer(&self, token: Token) -> Option<Buffer> {
        let mut state = self.lock().ok()?;
        let slot = state.requests.get_mut(&token)?;
        slot.buffer.take_if(|_| matches!(slot.status, Some(Err(_))))
    }

    pub(super) fn forget(&self, token: Token) {
        let slot = self.lock().map(|mut state| state.requests.remove(&token));
        drop(slot);
    }

    /// Passes completions to their owners. True if there were any.
    pub(super) fn poll(&self) -> Result<bool> {
        self.lock()?.poll(self.peer)
    }

    /// A signal that is raised when a peer is lost.
    pub(super) fn new_signal(&self) -> Result<Arc<Signal>> {
        self.mesh.subscribe(News::Departure)
    }

    /// Has `signal` raised when the request completes. True if the caller must also poll, for
    /// which the channel is then armed: under this lock, so as to take no event from a new thread.
    pub(super) fn wake_for(&self, token: Token, signal: &Arc<Signal>) -> Result<bool> {
        let mut state = self.lock()?;
        state.requests.entry(token).and_modify(|slot| slot.sleeper = Arc::downgrade(signal));
        if state.polling_threads == 0 {
            state.completions.arm()?;
        }
        Ok(state.polling_threads == 0)
    }

    /// Has the channel turn readable at the next completion. A poll must follow.
    pub(super) fn arm(&self) -> Result<()> {
        Ok(self.lock()?.completions.arm()?)
    }

    pub(super) fn channel(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }

    pub(super) fn thread_started(&self) {
        let Ok(mut state) = self.lock() else { return };
        state.polling_threads += 1;
    }

    /// Wakes those who relied on the thread, so that they poll for themselves.
    pub(super) fn thread_stopped(&self) {
        let Ok(mut state) = self.lock() else { return };
        state.polling_threads -= 1;
        state.requests.values().for_each(Slot::wake);
    }

    pub(super) fn close(&self) {
        // Outside the lock: this may be the last of the node, whose drop waits.
        let membership = self.lock().map(|mut state| state.membership.take());
        drop(membership);
        let Ok(mut state) = self.lock() else { return };
        state.queue_pair = None;
        // An owner that polls meets the same error.
        let _ = state.poll(self.peer);
    }
}

impl State {
    fn poll(&mut self, peer: Peer) -> Result<bool> {
        let lost = self.membership.as_ref().filter(|p| p.changed()).and_then(|p| p.lost(peer.id()));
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
            let mut buffer = completion.into_buffer();
            if let (Err(failure), None) = (status, &self.cause) {
                self.cause = Some(Cause::Failed(failure));
            }
            if let Some(slot) = self.requests.get_mut(&token) {
                (slot.status, slot.buffer) = (Some(status), buffer.take());
                slot.wake();
            }
            self.unclaimed.extend(buffer);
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

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // Fields drop in order, so these go after the guard.
        self.unclaimed = std::mem::take(&mut self.state.unclaimed);
    }
}
