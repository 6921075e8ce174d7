//! Waiting for one request.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use farside_verbs::{Buffer, Token};

use super::router::Router;
use crate::progress::{Interest, Poller, Signal, Sleeper, Step, wait};
use crate::{Deadline, Error, Result, Sleep};

/// A request in flight on an [`RdmaLink`](super::RdmaLink), and the place where it completes.
///
/// Dropping this does not stop the request. If it then fails, the link's later requests say why.
#[derive(Debug)]
#[must_use = "a request may fail, and may have a buffer to give back"]
pub struct Pending {
    router: Arc<Router>,
    token: Token,
}

impl Pending {
    pub(super) fn new(router: Arc<Router>, token: Token) -> Self {
        Self { router, token }
    }

    /// Waits for the request to complete, and gives back its buffer if it had one.
    ///
    /// After a time-out the request is still in flight, and can be waited for again. After a
    /// failure, [`take_buffer`](Self::take_buffer) gives the buffer back.
    pub fn wait(&mut self, deadline: impl Into<Deadline>) -> Result<Option<Buffer>> {
        let mut waiter = Waiter { request: self, wakers: None };
        let outcome = wait(&mut waiter, &mut deadline.into(), |Waiter { request, .. }| {
            request.router.take(request.token).map_or(Step::Idle, Step::Done)
        });
        outcome.unwrap_or_else(|| Err(Error::timed_out("an RDMA request to complete")))
    }

    /// Gives back the buffer of a request whose [`wait`](Self::wait) has failed, also by the loss
    /// of the peer. That of a write or send is unchanged, and that of a read or receive is empty.
    ///
    /// `None` while the device may still use it, as after a time-out. Dropping the link ends that.
    pub fn take_buffer(&mut self) -> Option<Buffer> {
        self.router.take_buffer(self.token)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.router.forget(self.token);
    }
}

struct Waiter<'a> {
    request: &'a Pending,
    /// Made when the wait first sleeps.
    wakers: Option<(Poller, Arc<Signal>)>,
}

impl Waiter<'_> {
    fn try_arm(&mut self) -> Result<()> {
        let Pending { router, token } = self.request;
        let (poller, signal) = match &self.wakers {
            Some(wakers) => wakers,
            None => {
                let (poller, signal) = (Poller::new()?, router.new_signal()?);
                poller.watch(&*signal, Interest::Read)?;
                self.wakers.insert((poller, signal))
            }
        };
        poller.unwatch(router.channel());
        poller.clear();
        if router.wake_for(*token, signal)? {
            // Another waiter may take the channel's event, but then it polls, and raises `signal`.
            poller.watch(router.channel(), Interest::Read)?;
        }
        Ok(())
    }
}

impl Sleeper for Waiter<'_> {
    fn arm(&mut self) -> Sleep {
        // What cannot be armed can still be polled.
        self.try_arm().map_or(Sleep::NAP, |()| Sleep::UntilWoken)
    }

    fn disarm(&mut self) {}

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.wakers.as_ref().map_or(self.request.router.channel(), |(poller, _)| poller.as_fd())
    }
}
