//! The result of a call on a handle.

use std::fmt;
use std::future::{Future, poll_fn};
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, PoisonError};
use std::task::{Context, Poll};
use std::time::Instant;

use farside_fabric::internal::process::check_origin;

use super::Handle;
use super::promise::{Delivery, Promise, State};
use crate::buffer::{Keep, unpack};
use crate::{Deadline, Failed, Result, Status};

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
    pub fn wait(self, deadline: impl Into<Deadline>) -> Result<(B, Status)> {
        Ok(self.wait_or_reclaim(deadline)?)
    }

    /// As awaiting it, and gives the buffer back with an error too, where that is safe.
    pub async fn or_reclaim(mut self) -> Result<(B, Status), Failed<B>> {
        poll_fn(|context| self.poll_or_reclaim(context)).await
    }

    /// As [`wait`](Self::wait), and gives the buffer back with an error too, where that is safe.
    pub fn wait_or_reclaim(
        mut self,
        deadline: impl Into<Deadline>,
    ) -> Result<(B, Status), Failed<B>> {
        self.check_origin()?;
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

    fn poll_or_reclaim(&mut self, context: &Context<'_>) -> Poll<Result<(B, Status), Failed<B>>> {
        self.check_origin()?;
        let mut state = self.promise().state();
        let Some(result) = state.result.take() else {
            state.waker = Some(context.waker().clone());
            return Poll::Pending;
        };
        drop(state);
        Poll::Ready(self.deliver(result))
    }

    fn check_origin(&self) -> Result<(), Failed<B>> {
        check_origin(self.handle.0.inbox.origin)
            .map_err(|it| Failed { error: it.into(), buffer: None })
    }

    fn deliver(
        &mut self,
        result: Result<Delivery, Failed<Keep>>,
    ) -> Result<(B, Status), Failed<B>> {
        self.promise = None;
        let Delivery { buffer, message } = result.map_err(|Failed { error, buffer }| Failed {
            error,
            buffer: buffer.map(|keep| unpack(Some(keep))),
        })?;
        let received = || self.handle.0.roster.status(message.map(|it| it.0));
        match self.sent.map_or_else(received, Ok) {
            Ok(status) => Ok((unpack(buffer), status)),
            Err(error) => Err(Failed { error, buffer: Some(unpack(buffer)) }),
        }
    }
}

impl<B: 'static> Future for RequestFuture<B> {
    type Output = Result<(B, Status)>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_or_reclaim(context).map_err(|failed| failed.error)
    }
}

impl<B> Drop for RequestFuture<B> {
    fn drop(&mut self) {
        if let Some(promise) = self.promise.take_if(|_| !self.handle.0.inbox.origin.is_inherited())
        {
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
