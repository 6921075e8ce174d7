//! Frames through a ring in each direction.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};

use super::bell::{Bell, Cord};
use super::link::{BLOCK_WORDS, Link, LinkOpening};
use super::peer_memory::PeerMemory;
use super::process::{Cookie, Mark, Process};
use super::ring::{self, Consumer, Corrupt, Mapped, Producer};
use super::sender::Sender;
use crate::control::{decode, encode};
use crate::error::During;
use crate::link::Opening;
use crate::progress::Poller;
use crate::{Attempt, Driver, Error, Node, Peer, Result, Sleep};

/// A frame of three to so many cells comes sooner if we poll them all, and not only the first. With
/// more, we would keep taking them from the producer while it fills them.
const WATCHED_CELLS: usize = 5;

/// Frames to and from one peer through shared memory.
#[derive(Debug)]
pub struct Channel {
    sender: Sender,
    consumer: Consumer,
    /// Of the last frame. The next is likely to be as long.
    cells: usize,
    /// Boxed, so that a poll of many channels strides over little else than their rings.
    memory: Box<PeerMemory>,
}

impl Channel {
    /// The frame that has just been found, and the way to answer it.
    #[inline(always)]
    pub fn split(&mut self) -> (&[u8], &mut Sender) {
        (self.consumer.frame(), &mut self.sender)
    }

    /// Offers the next frame to `take`. If that declines, or there is a fault, it is left to a poll.
    #[inline(always)]
    pub fn take_if(&mut self, take: impl FnOnce(&[u8]) -> bool) -> bool {
        let is_taken = self.next_frame() == Ok(true) && take(self.consumer.frame());
        if !is_taken {
            self.consumer.put_back();
        }
        is_taken
    }

    #[inline(always)]
    fn next_frame(&mut self) -> Result<bool, Corrupt> {
        self.consumer.advance(|| {
            self.sender.doorbell.ring();
            self.memory.tidy();
        })
    }

    /// Whether the peer's end is gone, with its process or by itself. It then writes no more.
    pub fn has_hung_up(&self) -> bool {
        let mut socket = [PollFd::new(self.sender.doorbell.socket().as_fd(), PollFlags::empty())];
        poll(&mut socket, PollTimeout::ZERO).is_ok()
            && socket[0].revents().is_some_and(|it| it.contains(PollFlags::POLLHUP))
    }

    /// The way past the rings, for long messages.
    pub fn memory(&self) -> &PeerMemory {
        &self.memory
    }

    /// The way past the rings, for long messages.
    pub fn memory_mut(&mut self) -> &mut PeerMemory {
        &mut self.memory
    }
}

impl crate::channel::Channel for Channel {
    const DRIVER: Driver = Driver::Shm;
    const MAX_FRAME: usize = ring::MAX_FRAME;

    type Bell = Bell;

    fn open(node: &Node, peer: Peer, bell: &mut Bell) -> Result<Box<dyn Opening<Self>>> {
        Ok(Box::new(ChannelOpening {
            peer,
            opening: LinkOpening::new(node, peer, BLOCK_WORDS + ring::WORDS)?,
            link: None,
            socket: None,
            bell: bell.file()?,
            cookie: Some(Cookie::new()?),
            theirs: Mark::default(),
            cells: ring::size_among(node.local_size() as usize - 1),
        }))
    }

    #[inline(always)]
    fn try_send(&mut self, parts: &[&[u8]], length: usize) -> Result<Attempt> {
        Ok(self.sender.try_send(parts, length))
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<bool> {
        let has_frame = self.next_frame().map_err(|Corrupt| corrupt())?;
        if has_frame {
            self.sender.hear();
            self.cells = ring::cells_for(self.consumer.frame().len());
        } else if let 3..=WATCHED_CELLS = self.cells {
            (1..self.cells).for_each(|ahead| self.consumer.fetch(ahead));
        }
        Ok(has_frame)
    }

    #[inline]
    fn frame(&self) -> &[u8] {
        self.consumer.frame()
    }

    fn drained(&mut self) -> Result<bool> {
        // The peer's mapping keeps the ring alive.
        Ok(true)
    }

    fn register(&self, poller: &Poller) -> Result<()> {
        self.sender.doorbell.register(poller)?;
        self.memory.register(poller)
    }

    fn arm(&mut self) -> Sleep {
        self.memory.tidy();
        self.sender.doorbell.arm()
    }

    fn disarm(&mut self) {
        self.sender.doorbell.disarm();
    }

    fn mute(&mut self, _: &mut Bell) -> bool {
        self.sender.doorbell.has_heavy_barrier() && self.sender.cord.mute()
    }

    fn answer(&mut self, _: &mut Bell) -> bool {
        self.sender.cord.was_pulled() || self.consumer.has_frame()
    }
}

#[cold]
fn corrupt() -> Error {
    Error::Link("the shared ring is corrupt".to_owned())
}

/// Opens a link, and then a second socket, so that descriptors never hold up the doorbell.
struct ChannelOpening {
    peer: Peer,
    opening: LinkOpening,
    link: Option<Link>,
    socket: Option<OwnedFd>,
    bell: Arc<File>,
    /// Until the channel takes it.
    cookie: Option<Cookie>,
    theirs: Mark,
    /// Of each ring: the fewer of what the two sides would like.
    cells: usize,
}

impl Opening<Channel> for ChannelOpening {
    fn address(&self) -> Vec<u8> {
        encode(&(
            self.cookie.as_ref().map(Cookie::mark).unwrap_or_default(),
            self.cells,
            self.opening.address(),
        ))
    }

    fn connect(&mut self, address: &[u8]) -> Result<()> {
        let (theirs, cells, link): (Mark, usize, Vec<u8>) =
            decode(address).during("read an address")?;
        (self.theirs, self.cells) = (theirs, self.cells.min(cells));
        self.opening.connect(&link)
    }

    fn poll(&mut self) -> Result<Option<Channel>> {
        if self.link.is_none() {
            self.link = self.opening.poll()?;
        }
        let Some(link) = &self.link else { return Ok(None) };
        if self.socket.is_none() {
            self.socket = self.opening.share(link.doorbell.socket(), socket_pair)?;
            self.socket.iter().try_for_each(|socket| Cord::offer(socket, &self.bell))?;
        }
        let Some(socket) = &self.socket else { return Ok(None) };
        let Some(bell) = Cord::accept(socket)? else { return Ok(None) };
        let (Some(link), Some(socket), Some(cookie)) =
            (self.link.take(), self.socket.take(), self.cookie.take())
        else {
            return Ok(None);
        };

        let Link { incoming, outgoing, doorbell } = link;
        let (heard, incoming) = incoming.split_at(BLOCK_WORDS);
        let (told, outgoing) = outgoing.split_at(BLOCK_WORDS);
        let ((muting, told), (muted, heard)) = (told.split_flag(), heard.split_flag());
        let cord = Cord::new(bell, (muting, muted));
        let process = Process::behind(doorbell.socket(), self.theirs);
        let marks = (cookie, self.theirs);
        Ok(Some(Channel {
            sender: Sender::new(Producer::new(Mapped::new(outgoing, self.cells)), doorbell, cord),
            cells: 1,
            consumer: Consumer::new(Mapped::new(incoming, self.cells)),
            memory: Box::new(PeerMemory::new(self.peer, process, marks, socket, (told, heard))),
        }))
    }
}

fn socket_pair() -> Result<(OwnedFd, OwnedFd)> {
    socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)
        .during("open a Unix socket")
}
