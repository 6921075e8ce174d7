//! The server's first step: hearing from a client.

#![forbid(unsafe_code)]

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Instant;

use nix::errno::Errno;

use super::event::{Event, gave_up};
use super::identifier::Identifier;
use super::{Error, Handshake, Result};
use crate::error::within;
use crate::{Deadline, Device, QueuePair, Reliable, Unconnected, sys};

/// Hears requests for connections on one address.
///
/// Whoever reaches the address may ask, and nothing is authenticated. Dropping the listener
/// rejects the requests that it has not handed out, and leaves the others alone.
#[derive(Debug)]
#[doc(alias = "rdma_listen")]
pub struct Listener(Identifier);

impl Listener {
    /// Listens on `address`. Port 0 takes a free port. These ports are apart from TCP's.
    ///
    /// Only `0.0.0.0` and `::` listen on every device. A loopback address is refused, because the
    /// kernel would treat it as one of those.
    #[doc(alias = "rdma_bind_addr")]
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let failed = |errno| match errno {
            Errno::ENODEV | Errno::EADDRNOTAVAIL => Error::NotOnDevice(address.ip()),
            Errno::EADDRINUSE => Error::AddressInUse(address),
            Errno::EACCES => Error::Verbs(crate::Error::ConnectionManager {
                action: "listen",
                reason: format!("port {} is for root; choose one from 1024", address.port()),
            }),
            _ => Error::system("listen", errno),
        };
        let mut identifier = Identifier::new()?;
        identifier.bind(address).map_err(failed)?;
        if identifier.binding().is_none() && !address.ip().is_unspecified() {
            return Err(Error::NotOnDevice(address.ip()));
        }
        identifier.listen().map_err(failed)?;
        Ok(Self(identifier))
    }

    /// The address that it listens on, with the port that it was given.
    pub fn local_address(&self) -> SocketAddr {
        self.0.local_address()
    }

    /// The next request, if one is ready.
    #[doc(alias = "rdma_get_cm_event")]
    pub fn poll(&mut self) -> Result<Option<Incoming>> {
        self.next(Instant::now().into())
    }

    /// The next request, or [`Error::TimedOut`].
    #[doc(alias = "rdma_get_request")]
    pub fn wait(&mut self, deadline: impl Into<Deadline>) -> Result<Incoming> {
        self.next(deadline.into().started(Instant::now()))?.ok_or_else(|| Error::TimedOut {
            waiting_for: format!("a client to connect to {}", self.local_address()),
        })
    }

    fn next(&mut self, deadline: Deadline) -> Result<Option<Incoming>> {
        while let Some(Event { kind, newcomer, private_data, .. }) = self.0.wait(deadline)? {
            if let Some(identifier) = newcomer {
                return Ok(Some(Incoming { identifier, private_data }));
            }
            if kind == sys::RDMA_CM_EVENT_DEVICE_REMOVAL {
                return Err(Error::DeviceRemoved);
            }
        }
        Ok(None)
    }
}

/// Readable while there is something to [`poll`](Listener::poll). It never blocks.
impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

/// A client's request for a connection. Dropping it rejects it.
#[derive(Debug)]
#[doc(alias = "RDMA_CM_EVENT_CONNECT_REQUEST")]
#[must_use = "dropping it rejects the client"]
pub struct Incoming {
    identifier: Identifier,
    private_data: Vec<u8>,
}

impl Incoming {
    /// The most private data that [`accept`](Self::accept) carries, in bytes.
    pub const MAX_ACCEPT_DATA: usize = 196;
    /// The most private data that [`reject`](Self::reject) carries, in bytes.
    pub const MAX_REJECT_DATA: usize = 148;

    /// The address that the client says it has.
    pub fn peer_address(&self) -> SocketAddr {
        self.identifier.peer_address()
    }

    /// What the client gave to [`connect`](super::Route::connect), padded with zeros.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// Opens the device, port and GID that the request arrived at.
    ///
    /// A [`Device`] that is already open on that port serves as well.
    pub fn open_device(&self) -> Result<Device> {
        self.identifier.open_device()
    }

    /// Connects `queue_pair` to the client's, and shows it `private_data`. It does not block.
    ///
    /// If this or the handshake fails, posted receives come back as abandoned.
    #[doc(alias = "rdma_accept")]
    pub fn accept(
        self,
        queue_pair: QueuePair<Reliable, Unconnected>,
        private_data: &[u8],
    ) -> Result<Handshake> {
        Handshake::reply(self.identifier, self.private_data, queue_pair, private_data)
    }

    /// Turns the client down. It finds `private_data` in [`Error::Rejected`].
    #[doc(alias = "rdma_reject")]
    pub fn reject(mut self, private_data: &[u8]) -> Result<()> {
        within("the length of private data", private_data.len(), 0, Self::MAX_REJECT_DATA)?;
        self.identifier.reject(private_data).map_err(|errno| match errno {
            Errno::EINVAL => gave_up(self.peer_address()),
            _ => Error::system("reject a connection", errno),
        })
    }
}
