//! The client's first step: finding the way to a server.

#![forbid(unsafe_code)]

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use nix::errno::Errno;

use super::identifier::Identifier;
use super::{Error, Handshake, Result};
use crate::{Deadline, Device, QueuePair, Reliable, Unconnected, sys};

/// The way to a peer: which local device reaches it, and by which path.
#[derive(Debug)]
#[doc(alias = "rdma_cm_id")]
pub struct Route(Identifier);

impl Route {
    /// The most private data that [`connect`](Self::connect) carries, in bytes.
    pub const MAX_CONNECT_DATA: usize = 56;

    /// Finds the way to `peer`. The program there learns nothing of it.
    ///
    /// It blocks while the network is asked for the peer's hardware address.
    #[doc(alias = "rdma_resolve_addr", alias = "rdma_resolve_route")]
    pub fn resolve(peer: SocketAddr, deadline: impl Into<Deadline>) -> Result<Self> {
        let deadline = deadline.into().started(Instant::now());
        let mut route = Self(Identifier::new()?);
        // The kernel would pick any device for these, and not one that has the address.
        if peer.ip().is_loopback() || peer.ip().is_unspecified() {
            return Err(Error::NotOnDevice(peer.ip()));
        }
        route.0.resolve_address(peer, deadline).map_err(|errno| unresolved(peer, errno.into()))?;
        route.expect(sys::RDMA_CM_EVENT_ADDR_RESOLVED, peer, deadline)?;
        route.0.resolve_route(deadline).map_err(|errno| unresolved(peer, errno.into()))?;
        route.expect(sys::RDMA_CM_EVENT_ROUTE_RESOLVED, peer, deadline)?;
        Ok(route)
    }

    /// Opens the device, port and GID that the route starts from.
    ///
    /// A [`Device`] that is already open on that port serves as well.
    pub fn open_device(&self) -> Result<Device> {
        self.0.open_device()
    }

    /// Asks the peer for a connection, and shows it `private_data`. It does not block.
    ///
    /// If this or the handshake fails, posted receives come back as abandoned.
    #[doc(alias = "rdma_connect")]
    pub fn connect(
        self,
        queue_pair: QueuePair<Reliable, Unconnected>,
        private_data: &[u8],
    ) -> Result<Handshake> {
        Handshake::request(self.0, queue_pair, private_data)
    }

    fn expect(
        &mut self,
        kind: sys::rdma_cm_event_type,
        peer: SocketAddr,
        deadline: Deadline,
    ) -> Result<()> {
        match self.0.wait(deadline)? {
            Some(event) if event.kind == kind => Ok(()),
            Some(event) if event.kind == sys::RDMA_CM_EVENT_DEVICE_REMOVAL => {
                Err(Error::DeviceRemoved)
            }
            Some(event) => Err(unresolved(peer, event.cause())),
            None => Err(unresolved(peer, Errno::ETIMEDOUT.into())),
        }
    }
}

fn unresolved(peer: SocketAddr, cause: io::Error) -> Error {
    match cause.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ENODEV) => Error::NotOnDevice(peer.ip()),
        _ => Error::NoRoute { peer: peer.ip(), cause },
    }
}
