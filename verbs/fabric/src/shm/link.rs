//! A segment shared with one peer, and the doorbell that goes with it.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

use super::barrier::{LightBarrier, prepare_process};
use super::span::Span;
use crate::control::{decode, encode, receive_some, send_some};
use crate::error::During;
use crate::link::{Family, Opening, StreamOpening};
use crate::wait::{Interest, Poller};
use crate::{Error, Node, Peer, Result};

/// Two cache lines, because processors fetch lines in pairs.
pub(super) const BLOCK_WORDS: usize = 16;

/// Each side has half of the segment: a block of its flags, then the words that the other writes.
#[derive(Debug)]
pub(super) struct Link {
    pub(super) incoming: Span,
    pub(super) outgoing: Span,
    pub(super) doorbell: Doorbell,
}

/// Both sides' flags. They change rarely, so reading the peer's hits our own cache.
#[derive(Debug)]
pub(super) struct Doorbell {
    ours: Flags,
    theirs: Flags,
    barrier: LightBarrier,
    armed: bool,
    socket: OwnedFd,
}

#[derive(Debug)]
struct Flags(Span);

// The flags carry no data, and the barriers order them, so every access is relaxed.
impl Flags {
    #[inline]
    fn asleep(&self) -> &AtomicU64 {
        &self.0[0]
    }

    #[inline]
    fn fenced(&self) -> &AtomicU64 {
        &self.0[1]
    }
}

impl Doorbell {
    /// Wakes the peer if it sleeps. To be called after storing what it may be waiting for.
    #[inline]
    pub(super) fn ring(&self) {
        self.barrier.pass();
        if self.theirs.asleep().load(Ordering::Relaxed) != 0 {
            self.wake();
        }
    }

    #[cold]
    fn wake(&self) {
        if self.theirs.asleep().swap(0, Ordering::Relaxed) != 0 {
            // If this fails the peer is gone, which the control mesh reports.
            let _ = send_some(&self.socket, &[0]);
        }
    }

    /// Asks to be woken. A `heavy_barrier` must come between this and the last look for work.
    pub(super) fn arm(&mut self) {
        self.disarm();
        self.ours.asleep().store(1, Ordering::Relaxed);
        self.armed = true;
    }

    pub(super) fn disarm(&mut self) {
        if std::mem::take(&mut self.armed) && self.ours.asleep().swap(0, Ordering::Relaxed) == 0 {
            // Keeps the socket from filling. A byte that is still on its way goes next time.
            let _ = receive_some(&self.socket, &mut [0; 64]);
        }
    }

    pub(super) fn register(&self, poller: &Poller) -> Result<()> {
        poller.watch(&self.socket, Interest::Read)
    }

    /// Tells the peer to stop writing. After a `heavy_barrier`, it starts no further write.
    pub(super) fn fence(&self) {
        self.ours.fenced().store(1, Ordering::Relaxed);
    }

    /// If not, the peer's `fence` will see all that we stored before this call.
    #[inline]
    pub(super) fn is_fenced(&self) -> bool {
        self.barrier.pass();
        self.theirs.fenced().load(Ordering::Relaxed) != 0
    }
}

/// The side that is dialled makes the segment, and sends it down the new socket.
pub(super) struct LinkOpening {
    stream: StreamOpening,
    socket: Option<OwnedFd>,
    words: usize,
    barrier: LightBarrier,
}

impl LinkOpening {
    /// For a link with at least `words` in each direction.
    pub(super) fn new(node: &Node, peer: Peer, words: usize) -> Result<Self> {
        Ok(Self {
            stream: StreamOpening::new(node, peer, Family::Unix)?,
            socket: None,
            words: words.next_multiple_of(BLOCK_WORDS),
            barrier: LightBarrier { both_registered: false },
        })
    }
}

impl Opening<Link> for LinkOpening {
    fn address(&self) -> Vec<u8> {
        encode(&(prepare_process(), self.stream.address()))
    }

    fn connect(&mut self, address: &[u8]) -> Result<()> {
        let (registered, stream): (bool, Vec<u8>) = decode(address).during("read an address")?;
        self.barrier.both_registered = registered && prepare_process();
        self.stream.connect(&stream)
    }

    fn poll(&mut self) -> Result<Option<Link>> {
        let socket = match self.socket.take() {
            Some(socket) => Some(socket),
            None => self.stream.poll()?,
        };
        let Some(socket) = socket else { return Ok(None) };
        let half = BLOCK_WORDS + self.words;
        let file = if self.stream.is_dialled() {
            send_file(&socket, Span::create_file(2 * half)?)?
        } else if let Some(file) = receive_file(&socket)? {
            file
        } else {
            self.socket = Some(socket);
            return Ok(None);
        };

        let (first, second) = Span::map(&file, 2 * half)?.split_at(half);
        let (ours, theirs) =
            if self.stream.is_dialled() { (first, second) } else { (second, first) };
        let (ours, incoming) = ours.split_at(BLOCK_WORDS);
        let (theirs, outgoing) = theirs.split_at(BLOCK_WORDS);
        let (ours, theirs) = (Flags(ours), Flags(theirs));
        let doorbell = Doorbell { ours, theirs, barrier: self.barrier, armed: false, socket };
        Ok(Some(Link { incoming, outgoing, doorbell }))
    }
}

fn send_file(socket: &OwnedFd, file: File) -> Result<File> {
    let descriptors = [file.as_raw_fd()];
    let rights = [ControlMessage::ScmRights(&descriptors)];
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
    sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(&[0])], &rights, flags, None)
        .during("pass shared memory to the peer")?;
    Ok(file)
}

fn receive_file(socket: &OwnedFd) -> Result<Option<File>> {
    const ACTION: &str = "take shared memory from the peer";
    let (mut byte, mut space) = ([0], nix::cmsg_space!(RawFd));
    let mut data = [IoSliceMut::new(&mut byte)];
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
    let message = match recvmsg::<()>(socket.as_raw_fd(), &mut data, Some(&mut space), flags) {
        Err(Errno::EAGAIN) => return Ok(None),
        message => message.during(ACTION)?,
    };
    // There is room for the descriptor, so it is cut off only if the process may open no more.
    match message.cmsgs().map_err(|_| Errno::EMFILE).during(ACTION)?.next() {
        Some(ControlMessageOwned::ScmRights(descriptors)) if descriptors.len() == 1 => {
            // SAFETY: the kernel has just opened this descriptor for us, and nothing else has it.
            Ok(Some(unsafe { File::from_raw_fd(descriptors[0]) }))
        }
        _ => Err(Error::Link("the peer sent no shared memory".to_owned())),
    }
}
