//! A segment shared with one peer, and the doorbell that goes with it.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use super::barrier::LightBarrier;
use super::doorbell::{Doorbell, Socket};
use super::span::Span;
use crate::error::During;
use crate::job::control::{decode, encode};
use crate::membarrier::register_process;
use crate::process::CloseOnFork;
use crate::socket::FdMessage;
use crate::transport::connecting::{Connecting, ConnectingStream, Family};
use crate::{Error, Node, Peer, Result};

/// Two cache lines, because processors fetch lines in pairs.
pub(super) const BLOCK_WORDS: usize = 16;

/// Each side has half of the segment: a block of its flags, then the words that the other writes.
#[derive(Debug)]
pub(crate) struct SharedSegment {
    pub(crate) incoming: Span,
    pub(crate) outgoing: Span,
    pub(crate) doorbell: Doorbell,
}

/// The side that is dialled makes the segment, and sends it down the new socket.
pub(crate) struct ConnectingSegment {
    stream: ConnectingStream,
    socket: Option<CloseOnFork>,
    words: usize,
    barrier: LightBarrier,
}

impl ConnectingSegment {
    /// For a link with at least `words` in each direction.
    pub(crate) fn new(node: &Node, peer: Peer, words: usize) -> Result<Self> {
        Ok(Self {
            stream: ConnectingStream::new(node, peer, Family::Unix)?,
            socket: None,
            words: words.next_multiple_of(BLOCK_WORDS),
            barrier: LightBarrier { both_registered: false },
        })
    }

    /// Gives both sides a descriptor: the one that is dialled calls `make`, keeps the first and
    /// sends the second.
    pub(super) fn share(
        &self,
        socket: &OwnedFd,
        make: impl FnOnce() -> Result<(OwnedFd, OwnedFd)>,
    ) -> Result<Option<OwnedFd>> {
        if self.stream.is_dialled() {
            let (kept, sent) = make()?;
            FdMessage::send(socket, 0, Some(sent.as_fd()))
                .during("pass shared memory to the peer")?;
            return Ok(Some(kept));
        }
        let message = FdMessage::receive(socket).during("take shared memory from the peer")?;
        let empty = || Error::Link("the peer sent no shared memory".to_owned());
        message.map(|message| message.descriptor.ok_or_else(empty)).transpose()
    }
}

impl Connecting<SharedSegment> for ConnectingSegment {
    fn address(&self) -> Vec<u8> {
        encode(&(register_process(), self.stream.address()))
    }

    fn connect(&mut self, address: &[u8]) -> Result<()> {
        let (registered, stream): (bool, Vec<u8>) = decode(address).during("read an address")?;
        self.barrier.both_registered = registered && register_process();
        self.stream.connect(&stream)
    }

    fn poll(&mut self) -> Result<Option<SharedSegment>> {
        let socket = match self.socket.take() {
            Some(socket) => Some(socket),
            None => self.stream.poll()?,
        };
        let Some(socket) = socket else { return Ok(None) };
        let half = BLOCK_WORDS + self.words;
        let create = || {
            let file = Span::create_file(2 * half)?;
            Ok((file.try_clone().during("create shared memory")?.into(), file.into()))
        };
        let Some(file) = self.share(&socket, create)? else {
            self.socket = Some(socket);
            return Ok(None);
        };

        let (first, second) = Span::map(&File::from(file), 2 * half)?.split_at(half);
        let (ours, theirs) =
            if self.stream.is_dialled() { (first, second) } else { (second, first) };
        let (ours, incoming) = ours.split_at(BLOCK_WORDS);
        let (theirs, outgoing) = theirs.split_at(BLOCK_WORDS);
        let doorbell = Doorbell::new(Socket::new(socket, ours, theirs), self.barrier);
        Ok(Some(SharedSegment { incoming, outgoing, doorbell }))
    }
}
