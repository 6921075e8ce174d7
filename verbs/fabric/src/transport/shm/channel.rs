//! A ring in each direction, and how the two are set up.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};

use super::barrier::heavy_barrier;
use super::doorbell::Doorbell;
use super::peer_memory::PeerMemory;
use super::process::{Cookie, CookieRef, Process};
use super::ready::{IdleFlags, ReadyWord};
use super::ring::{self, Consumer, Mapped, Producer};
use super::segment::{BLOCK_WORDS, ConnectingSegment, SharedSegment};
use super::transport::SendPattern;
use crate::error::During;
use crate::job::control::{decode, encode};
use crate::progress::Poller;
use crate::transport::channel::Channel;
use crate::transport::connecting::{BoxConnecting, Connecting};
use crate::{Driver, Node, Peer, Result, Sleep};

/// Frames to and from one peer through shared memory.
#[derive(Debug)]
pub(in crate::transport) struct ShmChannel {
    pub(super) producer: Producer,
    pub(super) consumer: Consumer,
    pub(super) doorbell: Doorbell,
    pub(super) idle: IdleFlags,
    pub(super) pattern: SendPattern,
    /// Boxed, so that a poll of many channels strides over little else than their rings.
    pub(super) memory: Box<PeerMemory>,
}

impl ShmChannel {
    /// Whether the peer's end is gone, with its process or by itself. It then writes no more.
    pub(super) fn has_hung_up(&self) -> bool {
        let mut socket = [PollFd::new(self.doorbell.socket().as_fd(), PollFlags::empty())];
        poll(&mut socket, PollTimeout::ZERO).is_ok()
            && socket[0].revents().is_some_and(|it| it.contains(PollFlags::POLLHUP))
    }
}

impl Channel for ShmChannel {
    const DRIVER: Driver = Driver::Shm;
    const MAX_FRAME: usize = ring::MAX_FRAME;

    type ReadySet = ReadyWord;

    fn open(node: &Node, peer: Peer, ready: &mut ReadyWord) -> Result<BoxConnecting<Self>> {
        Ok(Box::new(ConnectingChannel {
            peer,
            connecting: ConnectingSegment::new(node, peer, BLOCK_WORDS + ring::WORDS)?,
            link: None,
            socket: None,
            ready_word: ready.file()?,
            cookie: Some(Cookie::new()?),
            theirs: CookieRef::default(),
            cells: ring::size_among(node.local_size() as usize - 1),
        }))
    }

    fn register(&self, poller: &Poller) -> Result<()> {
        self.doorbell.register(poller)?;
        self.memory.register(poller)
    }

    fn arm(&mut self) -> Sleep {
        self.memory.tidy();
        self.doorbell.arm()
    }

    fn barrier() {
        heavy_barrier();
    }

    fn disarm(&mut self) {
        self.doorbell.disarm();
    }

    fn set_idle(&mut self, _: &mut ReadyWord) -> bool {
        self.doorbell.has_heavy_barrier() && self.idle.set_idle()
    }

    fn take_ready(&mut self, _: &mut ReadyWord) -> bool {
        self.idle.has_signalled() || self.consumer.has_frame()
    }
}

/// Opens a link, and then a second socket, so that descriptors never hold up the doorbell.
struct ConnectingChannel {
    peer: Peer,
    connecting: ConnectingSegment,
    link: Option<SharedSegment>,
    socket: Option<OwnedFd>,
    ready_word: Arc<File>,
    /// Until the channel takes it.
    cookie: Option<Cookie>,
    theirs: CookieRef,
    /// Of each ring: the fewer of what the two sides would like.
    cells: usize,
}

impl Connecting<ShmChannel> for ConnectingChannel {
    fn address(&self) -> Vec<u8> {
        encode(&(
            self.cookie.as_ref().map(Cookie::mark).unwrap_or_default(),
            self.cells,
            self.connecting.address(),
        ))
    }

    fn connect(&mut self, address: &[u8]) -> Result<()> {
        let (theirs, cells, link): (CookieRef, usize, Vec<u8>) =
            decode(address).during("read an address")?;
        (self.theirs, self.cells) = (theirs, self.cells.min(cells));
        self.connecting.connect(&link)
    }

    fn poll(&mut self) -> Result<Option<ShmChannel>> {
        if self.link.is_none() {
            self.link = self.connecting.poll()?;
        }
        let Some(link) = &self.link else { return Ok(None) };
        if self.socket.is_none() {
            self.socket = self.connecting.share(link.doorbell.socket(), socket_pair)?;
            self.socket
                .iter()
                .try_for_each(|socket| IdleFlags::send_word(socket, &self.ready_word))?;
        }
        let Some(socket) = &self.socket else { return Ok(None) };
        let Some(their_word) = IdleFlags::receive_word(socket)? else { return Ok(None) };
        let (Some(link), Some(socket), Some(cookie)) =
            (self.link.take(), self.socket.take(), self.cookie.take())
        else {
            return Ok(None);
        };

        let SharedSegment { incoming, outgoing, doorbell } = link;
        let (heard, incoming) = incoming.split_at(BLOCK_WORDS);
        let (told, outgoing) = outgoing.split_at(BLOCK_WORDS);
        let ((peer_is_idle, told), (we_are_idle, heard)) = (told.split_flag(), heard.split_flag());
        let idle = IdleFlags::new(their_word, (peer_is_idle, we_are_idle));
        let process = Process::behind(doorbell.socket(), self.theirs);
        let marks = (cookie, self.theirs);
        #[allow(unsafe_code)]
        // SAFETY: the segment is this link's alone. The peer takes the other end of each ring, and
        // has come to the same `cells` from the two addresses.
        let [outgoing, incoming] =
            [outgoing, incoming].map(|it| unsafe { Mapped::new(it, self.cells) });
        Ok(Some(ShmChannel {
            producer: Producer::new(outgoing),
            doorbell,
            idle,
            pattern: SendPattern::LISTENING,
            consumer: Consumer::new(incoming),
            memory: Box::new(PeerMemory::new(self.peer, process, marks, socket, (told, heard))),
        }))
    }
}

fn socket_pair() -> Result<(OwnedFd, OwnedFd)> {
    socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)
        .during("open a Unix socket")
}
