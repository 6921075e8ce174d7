//! Window writes as records on a stream, which the TCP thread lands.
//!
//! A record is a header word, with the offset in its high half and the count in its low half, and
//! then that many words. A count of zero asks for a one-byte acknowledgement. Each direction has
//! its own stream, so that the owner and the TCP thread never write to the same socket.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
use std::sync::{Arc, Mutex};

use nix::sys::socket::{Shutdown, shutdown};

use crate::error::During;
use crate::job::control::{decode, encode};
use crate::job::tcp_thread::{Registration, SocketTask};
use crate::process::CloseOnFork;
use crate::progress::{Interest, Poller, Signal};
use crate::socket::{receive_some, send_some};
use crate::transport::connecting::{BoxConnecting, Connecting, ConnectingStream, Family, then};
use crate::transport::tcp::Outgoing;
use crate::window::link::{AnyWindowLink, WindowLink};
use crate::{Attempt, Node, Peer, Result, Sleep, lock};

/// How many words go into one system call.
const BATCH_WORDS: usize = 8 << 10;
const FLUSH: u64 = 0;

pub(super) fn open(node: &Node, peer: Peer, words: usize) -> Result<BoxConnecting<AnyWindowLink>> {
    let stream = || ConnectingStream::new(node, peer, Family::Tcp);
    let streams = TwoStreams { connecting: [stream()?, stream()?], sockets: [None, None] };
    let (tcp_thread, is_lower) = (node.tcp_thread()?, node.id() < peer.id());
    Ok(then(streams, move |[upward, downward]| {
        let (outgoing, incoming) = if is_lower { (upward, downward) } else { (downward, upward) };
        let inbox = Arc::new(Inbox {
            socket: incoming,
            words: (0..words).map(|_| AtomicU64::new(0)).collect(),
            reader: Mutex::new(Some(Reader::default())),
            asleep: AtomicBool::new(false),
            landed: Signal::new()?,
        });
        Ok(AnyWindowLink::Remote(Box::new(TcpWindowLink {
            outgoing: Outgoing::new(outgoing, tcp_thread.clone())?,
            staged: Vec::with_capacity(BATCH_WORDS),
            unconfirmed: true,
            acknowledgements_due: 0,
            _registration: tcp_thread.clone().register(inbox.clone(), Interest::Read)?,
            inbox,
        })))
    }))
}

struct TcpWindowLink {
    outgoing: Outgoing,
    staged: Vec<u64>,
    /// Whether anything was written since we last asked for an acknowledgement.
    unconfirmed: bool,
    acknowledgements_due: usize,
    inbox: Arc<Inbox>,
    _registration: Registration,
}

impl WindowLink for TcpWindowLink {
    fn inbox(&self) -> &[AtomicU64] {
        &self.inbox.words
    }

    fn push(&mut self, at: usize, words: &[u64]) -> Result<Attempt> {
        if self.staged.len() + words.len() >= BATCH_WORDS {
            self.commit()?;
        }
        if self.outgoing.is_busy()? {
            return Ok(Attempt::Busy);
        }
        self.staged.push((at as u64) << 32 | words.len() as u64);
        self.staged.extend(words);
        self.unconfirmed = true;
        Ok(Attempt::Taken)
    }

    fn commit(&mut self) -> Result<()> {
        let sent = self.outgoing.send(bytemuck::cast_slice(&self.staged));
        self.staged.clear();
        sent
    }

    fn poll_flush(&mut self) -> Result<bool> {
        if self.unconfirmed && !self.outgoing.is_busy()? {
            self.staged.push(FLUSH);
            self.commit()?;
            self.unconfirmed = false;
            self.acknowledgements_due += 1;
        }
        let count = receive_some(&self.outgoing, &mut [0; 4096]).during("flush over TCP")?;
        self.acknowledgements_due = self.acknowledgements_due.saturating_sub(count);
        Ok(!self.unconfirmed && self.acknowledgements_due == 0)
    }

    fn fence(&mut self) {
        // What has already arrived can still be read, and is the last that the peer wrote.
        self.inbox.hang_up();
        while self.inbox.run() {}
        *lock(&self.inbox.reader) = None;
    }

    fn register(&self, poller: &Poller) -> Result<()> {
        poller.watch(&self.inbox.landed, Interest::Read)?;
        poller.watch(&self.outgoing, Interest::Both)
    }

    fn arm(&mut self) -> Result<Sleep> {
        self.inbox.asleep.store(true, Ordering::Relaxed);
        // Pairs with the fence in `Inbox::run`: it sees the flag, or we see its words.
        fence(Ordering::SeqCst);
        Ok(Sleep::UntilWoken)
    }

    fn disarm(&mut self) {
        self.inbox.asleep.store(false, Ordering::Relaxed);
    }
}

#[derive(Debug)]
struct Inbox {
    socket: CloseOnFork,
    words: Box<[AtomicU64]>,
    /// Until the stream ends or is fenced.
    reader: Mutex<Option<Reader>>,
    asleep: AtomicBool,
    landed: Signal,
}

impl Inbox {
    fn hang_up(&self) {
        // Fails only if the stream has ended already.
        let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Both);
    }
}

impl SocketTask for Inbox {
    fn run(&self) -> bool {
        let mut reader = lock(&self.reader);
        let more = reader.as_mut().map_or(Ok(false), |reader| reader.land(self));
        fence(Ordering::SeqCst);
        if self.asleep.load(Ordering::Relaxed) {
            self.landed.raise();
        }
        more.unwrap_or_else(|_| {
            // The writer's next flush fails, and it reports the broken link to both sides.
            *reader = None;
            self.hang_up();
            false
        })
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[derive(Debug, Default)]
struct Reader {
    buffer: Vec<u8>,
    /// Bytes at the start of `buffer` that are less than a word.
    carried: usize,
    /// Where the rest of the current record goes.
    record: Range<usize>,
}

impl Reader {
    /// Lands what one `recv` gives. False if that was nothing.
    fn land(&mut self, inbox: &Inbox) -> io::Result<bool> {
        self.buffer.resize(8 * BATCH_WORDS, 0);
        let count = receive_some(&inbox.socket, &mut self.buffer[self.carried..])?;
        let filled = self.carried + count;
        for &word in self.buffer[..filled].as_chunks().0 {
            let word = u64::from_ne_bytes(word);
            if let Some(at) = self.record.next() {
                inbox.words[at].store(word, Ordering::Relaxed);
            } else if word == FLUSH {
                // A writer that cannot be answered finds that out by itself.
                let _ = send_some(&inbox.socket, &[0]);
            } else {
                let at = (word >> 32) as usize;
                self.record = at..at + word as u32 as usize;
                inbox.words.get(self.record.clone()).ok_or(io::ErrorKind::InvalidData)?;
                // Pairs with the reader's acquire: whoever sees this write sees all before it.
                fence(Ordering::Release);
            }
        }
        self.carried = filled % 8;
        self.buffer.copy_within(filled - self.carried..filled, 0);
        Ok(count > 0)
    }
}

struct TwoStreams {
    connecting: [ConnectingStream; 2],
    sockets: [Option<CloseOnFork>; 2],
}

impl Connecting<[CloseOnFork; 2]> for TwoStreams {
    fn address(&self) -> Vec<u8> {
        encode(&self.connecting.each_ref().map(Connecting::address))
    }

    fn connect(&mut self, address: &[u8]) -> Result<()> {
        let addresses: [Vec<u8>; 2] = decode(address).during("read an address")?;
        self.connecting.iter_mut().zip(addresses).try_for_each(|(stream, to)| stream.connect(&to))
    }

    fn poll(&mut self) -> Result<Option<[CloseOnFork; 2]>> {
        for (stream, socket) in self.connecting.iter_mut().zip(&mut self.sockets) {
            if socket.is_none() {
                *socket = stream.poll()?;
            }
        }
        match std::mem::take(&mut self.sockets) {
            [Some(first), Some(second)] => return Ok(Some([first, second])),
            sockets => self.sockets = sockets,
        }
        Ok(None)
    }
}
