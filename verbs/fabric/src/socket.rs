//! System calls on a connected socket. None of them blocks.

#![allow(unsafe_code)]

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{
    self, ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg, sockopt,
};
use nix::unistd::geteuid;

/// Whether the kernel says that our own user is at the other end of a Unix socket.
pub(crate) fn is_same_user(socket: &impl AsFd) -> bool {
    socket::getsockopt(socket, sockopt::PeerCredentials)
        .is_ok_and(|it| it.uid() == geteuid().as_raw())
}

/// Sends until all is sent or the socket is full, and says how much went.
pub(crate) fn send_some(socket: impl AsFd, bytes: &[u8]) -> io::Result<usize> {
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
    let mut sent = 0;
    while sent < bytes.len() {
        match socket::send(socket.as_fd().as_raw_fd(), &bytes[sent..], flags) {
            Ok(count) => sent += count,
            Err(Errno::EAGAIN) => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(sent)
}

/// Receives what is there, which may be nothing. The end of the stream is an error.
pub(crate) fn receive_some(socket: impl AsFd, buffer: &mut [u8]) -> io::Result<usize> {
    match socket::recv(socket.as_fd().as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT) {
        Ok(0) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")),
        Ok(count) => Ok(count),
        Err(Errno::EAGAIN) => Ok(0),
        Err(error) => Err(error.into()),
    }
}

/// How many of the bytes that TCP has taken the peer's kernel has yet to acknowledge.
pub(crate) fn unacknowledged(socket: impl AsFd) -> nix::Result<libc::c_int> {
    nix::ioctl_read_bad!(output_queue, libc::TIOCOUTQ, libc::c_int);
    let mut bytes = 0;
    // SAFETY: this request writes one `int`, and the descriptor is open.
    unsafe { output_queue(socket.as_fd().as_raw_fd(), &raw mut bytes) }.map(|_| bytes)
}

/// A number, and the descriptor that came with it over a Unix socket.
pub(crate) struct FdMessage {
    pub(crate) label: u64,
    pub(crate) descriptor: Option<OwnedFd>,
}

impl FdMessage {
    pub(crate) fn send(
        socket: &OwnedFd,
        label: u64,
        descriptor: Option<BorrowedFd<'_>>,
    ) -> nix::Result<()> {
        let descriptor = descriptor.map(|descriptor| [descriptor.as_raw_fd()]);
        let rights = descriptor.as_ref().map(|one| ControlMessage::ScmRights(one));
        let label = label.to_ne_bytes();
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(&label)], rights.as_slice(), flags, None)?;
        Ok(())
    }

    /// The next one, if it has come. `EMFILE` means that it is lost, and that others may follow.
    pub(crate) fn receive(socket: &OwnedFd) -> nix::Result<Option<Self>> {
        let (mut label, mut space) = ([0; 8], nix::cmsg_space!(RawFd));
        let mut data = [IoSliceMut::new(&mut label)];
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
        let message = match recvmsg::<()>(socket.as_raw_fd(), &mut data, Some(&mut space), flags) {
            Err(Errno::EAGAIN) => return Ok(None),
            Ok(message) if message.bytes == 0 => return Err(Errno::ECONNRESET),
            message => message?,
        };
        // There is room for the descriptor, so it is cut off only if the process may open no more.
        let descriptors = match message.cmsgs().map_err(|_| Errno::EMFILE)?.next() {
            Some(ControlMessageOwned::ScmRights(descriptors)) => descriptors,
            _ => Vec::new(),
        };
        // SAFETY: the kernel has just opened these for us, and nothing else has them.
        let owned = descriptors.into_iter().map(|raw| unsafe { OwnedFd::from_raw_fd(raw) });
        let descriptor = owned.reduce(|first, _surplus| first);
        Ok(Some(Self { label: u64::from_ne_bytes(label), descriptor }))
    }
}
