//! The sending half of a stream, which takes all of a message or none of it.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, SockaddrStorage, getpeername, sendmsg};

use crate::error::During;
use crate::job::tcp_thread::{Registration, SocketTask, TcpThread};
use crate::process::CloseOnFork;
use crate::progress::Interest;
use crate::socket::{send_some, unacknowledged};
use crate::{Result, lock};

const ACTION: &str = "send over TCP";

#[derive(Debug)]
pub(crate) struct Outgoing {
    stream: Arc<Stream>,
    _registration: Registration,
}

#[derive(Debug)]
struct Stream {
    socket: CloseOnFork,
    /// What a full socket did not take of the last message. The TCP thread or the owner sends it.
    rest: Mutex<Vec<u8>>,
    /// Whether `rest` holds anything, so that the usual send takes no lock.
    has_rest: AtomicBool,
}

impl Outgoing {
    pub(crate) fn new(socket: CloseOnFork, tcp_thread: Arc<TcpThread>) -> Result<Self> {
        let (rest, has_rest) = Default::default();
        let stream = Arc::new(Stream { socket, rest, has_rest });
        Ok(Self { _registration: tcp_thread.register(stream.clone(), Interest::Write)?, stream })
    }

    pub(crate) fn is_busy(&self) -> Result<bool> {
        // Acquire pairs with the release in `send_rest`: the TCP thread's last send came first.
        Ok(self.stream.has_rest.load(Ordering::Acquire)
            && self.stream.send_rest(&[]).during(ACTION)?)
    }

    /// Takes all of `message`. Only when not busy.
    pub(crate) fn send(&mut self, message: &[u8]) -> Result<()> {
        let sent = send_some(&self.stream.socket, message).during(ACTION)?;
        if sent < message.len() {
            self.stream.send_rest(&[&message[sent..]]).during(ACTION)?;
        }
        Ok(())
    }

    /// As [`send`](Self::send), for a message in two parts.
    pub(crate) fn send_both(&mut self, head: &[u8], tail: &[u8]) -> Result<()> {
        if tail.is_empty() {
            return self.send(head);
        }
        let (socket, parts) = (self.stream.socket.as_raw_fd(), [head, tail].map(IoSlice::new));
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        let sent = match sendmsg::<()>(socket, &parts, &[], flags, None) {
            Err(Errno::EAGAIN) => 0,
            sent => sent.during(ACTION)?,
        };
        let of_head = sent.min(head.len());
        if sent < head.len() + tail.len() {
            self.stream.send_rest(&[&head[of_head..], &tail[sent - of_head..]]).during(ACTION)?;
        }
        Ok(())
    }

    /// Whether the peer's kernel has acknowledged every byte.
    pub(crate) fn is_drained(&self) -> Result<bool> {
        Ok(!self.is_busy()? && unacknowledged(self).during(ACTION)? == 0)
    }
}

impl Stream {
    /// Adds `more` and sends what it can. True if some is left.
    fn send_rest(&self, more: &[&[u8]]) -> io::Result<bool> {
        let mut rest = lock(&self.rest);
        more.iter().for_each(|part| rest.extend_from_slice(part));
        // Also right after a short send: the TCP thread may have had its event before `more` came.
        let sent = send_some(&self.socket, &rest)?;
        rest.drain(..sent);
        self.has_rest.store(!rest.is_empty(), Ordering::Release);
        Ok(!rest.is_empty())
    }
}

impl SocketTask for Stream {
    fn run(&self) -> bool {
        // The owner meets the same error at its next send.
        let _ = self.send_rest(&[]);
        false
    }

    fn is_sending(&self) -> bool {
        // A connection that was reset has no peer, though it still counts what it could not send.
        getpeername::<SockaddrStorage>(self.socket.as_raw_fd()).is_ok()
            && self.send_rest(&[]).is_ok_and(|has_rest| has_rest || unacknowledged(self) != Ok(0))
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsFd for Outgoing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
