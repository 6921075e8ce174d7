//! The result of a call on a handle.

use std::fmt;
use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use farside_fabric::internal::process::check_origin;

use super::Handle;
use crate::data::KeepAlive;
use crate::raw::{Fulfilment, Promise};
use crate::{Deadline, Failed, Result, Status};

/// A send, receive or collective that a [`Handle`] has started. It gives the buffer back when it is complete.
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
    /// Unless it is a receive's, which comes with its message.
    status: Option<Status>,
    unpack: fn(Option<KeepAlive>) -> B,
}

impl<B> RequestFuture<B> {
    pub(super) fn new(
        handle: Handle,
        promise: Arc<Promise>,
        status: Option<Status>,
        unpack: fn(Option<KeepAlive>) -> B,
    ) -> Self {
        Self { promise: Some(promise), handle, status, unpack }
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
        let patience = deadline.into().remaining(Instant::now());
        self.deliver(self.promise().wait(&self.handle.0.commands, patience))
    }

    fn poll_or_reclaim(&mut self, context: &Context<'_>) -> Poll<Result<(B, Status), Failed<B>>> {
        self.check_origin()?;
        self.promise().poll(context.waker()).map(|outcome| self.deliver(outcome))
    }

    fn check_origin(&self) -> Result<(), Failed<B>> {
        check_origin(self.handle.0.commands.origin)
            .map_err(|it| Failed { error: it.into(), buffer: None })
    }

    fn deliver(
        &mut self,
        outcome: Result<Fulfilment, Failed<KeepAlive>>,
    ) -> Result<(B, Status), Failed<B>> {
        self.promise = None;
        let (receipt, buffer) = outcome
            .map_err(|it| Failed::new(it.error, it.buffer.map(KeepAlive::into_inner)))?
            .into_parts();
        let received = || self.handle.0.communicator.received(receipt.expect("it is a receive"));
        match (self.status.map_or_else(received, Ok), (self.unpack)(buffer)) {
            (Ok(status), buffer) => Ok((buffer, status)),
            (Err(error), buffer) => Err(Failed::new(error, Some(buffer))),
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
        let commands = &self.handle.0.commands;
        if let Some(promise) = self.promise.take_if(|_| !commands.origin.is_inherited()) {
            promise.abandon(commands);
        }
    }
}

impl<B> fmt::Debug for RequestFuture<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestFuture").finish_non_exhaustive()
    }
}
