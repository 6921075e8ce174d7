//! An established connection, and its end.

#![forbid(unsafe_code)]

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Instant;

use super::identifier::Identifier;
use super::{Error, Result};
use crate::{Deadline, QueuePair, sys};

/// A connected queue pair, with a way to say and to hear goodbye.
///
/// When it is dropped or its process dies, the kernel tells the peer, though in one packet that
/// may be lost. A host that crashes or is cut off tells nobody: only a failed request shows that.
#[derive(Debug)]
#[must_use = "dropping it disconnects"]
pub struct Connection {
    /// Dropped first, so that the device has stopped when the peer is told.
    queue_pair: QueuePair,
    identifier: Identifier,
    private_data: Vec<u8>,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Open,
    /// We have disconnected, and the peer's answer is due.
    Closing,
    Closed,
}

impl Connection {
    pub(super) fn new(
        queue_pair: QueuePair,
        identifier: Identifier,
        private_data: Vec<u8>,
    ) -> Self {
        Self { queue_pair, identifier, private_data, state: State::Open }
    }

    /// The queue pair, to post to.
    #[inline]
    pub fn queue_pair(&mut self) -> &mut QueuePair {
        &mut self.queue_pair
    }

    /// What the peer gave to `connect` or `accept`, padded with zeros.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// This end's address.
    pub fn local_address(&self) -> SocketAddr {
        self.identifier.local_address()
    }

    /// The other end's address.
    pub fn peer_address(&self) -> SocketAddr {
        self.identifier.peer_address()
    }

    /// [Aborts](QueuePair::abort) the queue pair and tells the peer. It does not block.
    ///
    /// Requests in flight are flushed, so wait for those that matter first. The kernel repeats the
    /// message for as long as this value lives: to be sure that it arrives, follow with
    /// [`wait_for_disconnect`](Self::wait_for_disconnect). A second call does nothing.
    #[doc(alias = "rdma_disconnect")]
    pub fn disconnect(&mut self) -> Result<()> {
        if self.state == State::Open {
            self.queue_pair.abort()?;
            self.identifier.disconnect().map_err(|errno| Error::system("disconnect", errno))?;
            self.state = State::Closing;
        }
        Ok(())
    }

    /// Whether the peer has disconnected, or has answered our own disconnection.
    ///
    /// On finding that it has, this answers it and aborts the queue pair, so that posted receives
    /// come back as [`Flushed`](crate::Failure::Flushed).
    #[doc(alias = "RDMA_CM_EVENT_DISCONNECTED")]
    pub fn poll_disconnect(&mut self) -> Result<bool> {
        self.closes_by(Instant::now().into())
    }

    /// Waits until [`poll_disconnect`](Self::poll_disconnect) holds, or fails as [`Error::TimedOut`].
    pub fn wait_for_disconnect(&mut self, deadline: impl Into<Deadline>) -> Result<()> {
        if self.closes_by(deadline.into().started(Instant::now()))? {
            return Ok(());
        }
        Err(Error::TimedOut { waiting_for: format!("{} to disconnect", self.peer_address()) })
    }

    /// The C identifier, which stays owned by this value. Its `qp` is null.
    pub fn as_raw(&self) -> *mut sys::rdma_cm_id {
        self.identifier.as_raw()
    }

    /// Reads on after the end too, or a late event would leave the descriptor readable for ever.
    fn closes_by(&mut self, mut deadline: Deadline) -> Result<bool> {
        loop {
            if self.state == State::Closed {
                deadline = Instant::now().into();
            }
            match self.identifier.wait(deadline)?.map(|event| event.kind) {
                None => return Ok(self.state == State::Closed),
                // A server that never got our confirmation ends with a rejection.
                Some(sys::RDMA_CM_EVENT_DISCONNECTED | sys::RDMA_CM_EVENT_REJECTED) => {
                    let answered = self.disconnect();
                    self.state = State::Closed;
                    answered?;
                }
                Some(sys::RDMA_CM_EVENT_DEVICE_REMOVAL) => {
                    self.state = State::Closed;
                    return Err(Error::DeviceRemoved);
                }
                Some(_) => {}
            }
        }
    }
}

/// Readable when [`poll_disconnect`](Connection::poll_disconnect) has news. It never blocks.
impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.identifier.as_fd()
    }
}

impl AsRawFd for Connection {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
