//! Descriptors sent over a Unix socket.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

/// A number, and the descriptor that came with it.
pub(super) struct FdMessage {
    pub(super) label: u64,
    pub(super) descriptor: Option<OwnedFd>,
}

impl FdMessage {
    pub(super) fn send(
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
    pub(super) fn receive(socket: &OwnedFd) -> nix::Result<Option<Self>> {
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
