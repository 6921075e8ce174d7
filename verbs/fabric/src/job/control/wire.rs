//! Length-prefixed messages on a socket that never blocks.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{
    self, AddressFamily, Shutdown, SockFlag, SockType, SockaddrStorage, sockopt,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::process::CloseOnFork;
use crate::socket::{receive_some, send_some};

/// The longest message between members.
pub(crate) const MAX_MESSAGE: usize = 16 << 20;
const PREFIX: usize = size_of::<u32>();

#[derive(Debug)]
pub(crate) struct Wire {
    socket: CloseOnFork,
    unsent: Vec<u8>,
    partial: Vec<u8>,
}

impl Wire {
    pub(super) fn new(socket: impl Into<OwnedFd>) -> Self {
        Self { socket: CloseOnFork::new(socket.into()), unsent: Vec::new(), partial: Vec::new() }
    }

    /// Starts to connect. A later `flush` reports the failure.
    pub(super) fn connect(address: SocketAddr) -> io::Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let socket = socket::socket(family, SockType::Stream, flags, None)?;
        socket::setsockopt(&socket, sockopt::TcpNoDelay, &true)?;
        match socket::connect(socket.as_raw_fd(), &SockaddrStorage::from(address)) {
            Ok(()) | Err(Errno::EINPROGRESS) => Ok(Self::new(socket)),
            Err(error) => Err(error.into()),
        }
    }

    /// Queues a message and sends what the socket takes.
    pub(super) fn send(&mut self, message: &[u8]) -> io::Result<()> {
        self.unsent.extend((message.len() as u32).to_le_bytes());
        self.unsent.extend(message);
        self.flush()
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        let sent = send_some(&self.socket, &self.unsent)?;
        self.unsent.drain(..sent);
        Ok(())
    }

    /// The next whole message. Reads nothing past it, so the socket can be handed on.
    pub(super) fn receive(&mut self, limit: usize) -> io::Result<Option<Vec<u8>>> {
        loop {
            let length = self.partial.first_chunk().map(|prefix| u32::from_le_bytes(*prefix));
            let body = length.unwrap_or(0) as usize;
            if body > limit {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let have = self.partial.len();
            if have == PREFIX + body {
                return Ok(Some(std::mem::take(&mut self.partial).split_off(PREFIX)));
            }
            self.partial.resize((PREFIX + body).min(have + (64 << 10)), 0);
            let received = receive_some(&self.socket, &mut self.partial[have..]);
            self.partial.truncate(have + received.as_ref().unwrap_or(&0));
            if received? == 0 {
                return Ok(None);
            }
        }
    }

    /// Ends the connection even if a child that has yet to `exec` holds the descriptor.
    pub(super) fn hang_up(self) {
        // Fails only if it has ended already.
        let _ = socket::shutdown(self.socket.as_raw_fd(), Shutdown::Both);
    }

    pub(crate) fn into_socket(self) -> CloseOnFork {
        self.socket
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The bytes of a control message.
pub fn encode(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    postcard::to_stdvec(value).expect("control messages hold only types that postcard can write")
}

/// The inverse of [`encode`].
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "a malformed control message"))
}
