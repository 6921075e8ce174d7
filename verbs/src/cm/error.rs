//! Why there is no connection.

use std::io;
use std::net::{IpAddr, SocketAddr};

use crate::error::debug_as_display;

/// Why the connection manager failed. `?` turns it into the crate's [`Error`](crate::Error).
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kernel offers no connection manager to this process.
    #[error(
        "the kernel's connection manager does not open: {0}; it needs an RDMA device, the module \
         `rdma_ucm`, and the right to read and write /dev/infiniband/rdma_cm"
    )]
    Unavailable(io::Error),

    /// The address does not belong to an RDMA device, or is not reached through one.
    #[error(
        "{0} is not on an RDMA device; use an address of an interface that `rdma link` lists, or \
         of an IPoIB interface, also between processes of one host"
    )]
    NotOnDevice(IpAddr),

    /// Something else listens there.
    #[error("{0} is in use; choose another port, or port 0 for any that is free")]
    AddressInUse(SocketAddr),

    /// This host cannot find the way to the peer's.
    #[error("there is no route to {peer}: {cause}; check the address, `ip route` and `ip neigh`")]
    #[non_exhaustive]
    NoRoute {
        /// The address that was to be resolved.
        peer: IpAddr,
        /// What the kernel answered.
        cause: io::Error,
    },

    /// The peer's host answered that it has no listener there.
    #[error("nobody listens on {0}; check the port, and start the server first")]
    NobodyListening(SocketAddr),

    /// The peer's program turned the connection down, or dropped it half made.
    #[error("{peer} rejected the connection; its private data or its log may say why")]
    #[non_exhaustive]
    Rejected {
        /// Who did.
        peer: SocketAddr,
        /// What it gave to [`Incoming::reject`](super::Incoming::reject), padded with zeros.
        private_data: Vec<u8>,
    },

    /// The handshake failed in some other way.
    #[error("the handshake with {peer} broke off: {reason}")]
    #[non_exhaustive]
    BrokenOff {
        /// The other end.
        peer: SocketAddr,
        /// What happened, and the cure.
        reason: String,
    },

    /// The queue pair is not on the port that the connection uses.
    #[error(
        "the queue pair is on {found}, and the connection on {needed}; build it on the device \
         that `open_device` gives"
    )]
    #[non_exhaustive]
    WrongDevice {
        /// The queue pair's device and port.
        found: String,
        /// The connection's.
        needed: String,
    },

    /// The device went away.
    #[error("the RDMA device was removed; drop everything made from it, and see `dmesg`")]
    DeviceRemoved,

    /// The deadline passed.
    #[error("timed out waiting for {waiting_for}")]
    #[non_exhaustive]
    TimedOut {
        /// What did not come.
        waiting_for: String,
    },

    /// A library is missing, an argument is out of range, or a verb or a system call failed.
    #[error(transparent)]
    Verbs(#[from] crate::Error),
}

debug_as_display!(Error);

impl Error {
    pub(super) fn system(action: &'static str, cause: impl Into<io::Error>) -> Self {
        crate::Error::system(action, cause).into()
    }
}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Verbs(error) => error,
            Error::TimedOut { waiting_for } => Self::TimedOut { waiting_for },
            _ => Self::ConnectionManager { action: "connect", reason: error.to_string() },
        }
    }
}
