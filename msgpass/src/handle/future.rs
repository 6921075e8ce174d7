//! The result of a call on a handle.

use std::fmt;
use std::future::Future;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, PoisonError};
use std::task::{Context, Poll};
use std::time::Instant;

use super::Handle;
use super::promise::{Delivery, Promise, State};
use crate::buffer::unpack;
use crate::{Deadline, Result, Status};

/// A send or receive that a [`Handle`] has started. It gives the buffer back when it is complete.
///
/// It may be dropped at any moment, as by `select!`. A send then goes on by itself and arrives
/// whole. A receive leaves its message to the next, even if it had already arrived. That costs a copy,
/// so a loop that drops each receive sooner than a copy takes may never get the message: keep one
/// future across its turns.
#[must_use = "dropping a receive withdraws it"]
pub struct RequestFuture<B> {
    /// `None` once the result has been given.
    promise: Option<Arc<Promise>>,
    handle: Handle,
    /// The status of a send.
    sent: Option<Status>,
    buffer: PhantomData<fn() -> B>,
}

impl<B> RequestFuture<B> {
    pub(super) fn new(handle: Handle, promise: Arc<Promise>, sent: Option<Status>) -> Self {
        Self { promise: Some(promise), handle, sent, buffer: PhantomData }
    }

    fn promise(&self) -> &Arc<Promise> {
        self.promise.as_ref().expect("a future is not polled after it is ready")
    }
}

impl<B: 'static> RequestFuture<B> {
    /// Blocks this thread until it is complete. A time-out cancels it. Not for handlers.
    pub fn wait(mut self, deadline: impl Into<Deadline>) -> Result<(B, Status)> {
        let (promise, is_pending) = (self.promise().clone(), |it: &mut State| it.result.is_none());
        let patience = deadline.into().remaining(Instant::now());
        let (mut state, _) =
            (promise.settled.wait_timeout_while(promise.state(), patience, is_pending))
                .unwrap_or_else(PoisonError::into_inner);
        if state.result.is_none() {
            let theirs = promise.clone();
            self.handle.0.inbox.push(move |engine| engine.time_out_promise(&theirs));
            state = (promise.settled.wait_while(state, is_pending))
                .unwrap_or_else(PoisonError::into_inner);
        }
        self.deliver(state.result.take().expect("it is settled"))
    }

    fn deliver(&mut self, result: Result<Delivery>) -> Result<(B, Status)> {
        self.promise = None;
        let Delivery { buffer, message } = result?;
        let received = || self.handle.0.roster.status(message.map(|it| it.0));
        Ok((unpack(buffer), self.sent.map_or_else(received, Ok)?))
    }
}

impl<B: 'static> Future for RequestFuture<B> {
    type Output = Result<(B, Status)>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.promise().state();
        let Some(result) = state.result.take() else {
            state.waker = Some(context.waker().clone());
            return Poll::Pending;
        };
        drop(state);
        Poll::Ready(self.deliver(result))
    }
}

impl<B> Drop for RequestFuture<B> {
    fn drop(&mut self) {
        if let Some(promise) = self.promise.take() {
            let mut state = promise.state();
            state.is_abandoned = true;
            let waker = state.waker.take();
            drop(state);
            drop(waker);
            self.handle.0.inbox.push(move |engine| engine.abandon_promise(&promise));
        }
    }
}

impl<B> fmt::Debug for RequestFuture<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestFuture").finish_non_exhaustive()
    }
}
