//! Frames on a stream, each behind its length.

use std::ops::Range;

use super::outgoing::Outgoing;
use super::ready::ReadyStreams;
use crate::error::During;
use crate::progress::{Interest, Poller};
use crate::socket::receive_some;
use crate::transport::TransportError;
use crate::transport::channel::Channel;
use crate::transport::connecting::{BoxConnecting, ConnectingStream, Family, then};
use crate::{Attempt, Driver, Error, Node, Peer, Result, Sleep};

const PREFIX: usize = size_of::<u32>();
const MAX_FRAME: usize = (64 << 10) + 64;
/// Up to here, copying a part costs less than giving the kernel a list.
const LONGEST_STAGED: usize = 4 << 10;

/// Frames to and from one peer over TCP.
#[derive(Debug)]
pub(in crate::transport) struct TcpChannel {
    stream: Outgoing,
    /// Names it in the ready set.
    token: u64,
    staged: Vec<u8>,
    received: Box<[u8]>,
    /// The current frame in `received`. What follows it, up to `filled`, is not yet looked at.
    frame: Range<usize>,
    filled: usize,
}

impl TcpChannel {
    /// A frame that is taken needs no further call on this side in order to arrive.
    pub(super) fn try_send(&mut self, parts: &[&[u8]], length: usize) -> Result<Attempt> {
        if self.stream.is_busy()? {
            return Ok(Attempt::Busy);
        }
        self.staged.clear();
        self.staged.extend((length as u32).to_le_bytes());
        let (head, tail) = match parts {
            [head @ .., tail] if tail.len() > LONGEST_STAGED => (head, *tail),
            _ => (parts, &[][..]),
        };
        head.iter().for_each(|part| self.staged.extend_from_slice(part));
        self.stream.send_both(&self.staged, tail).map(|()| Attempt::Taken)
    }

    pub(super) fn try_send_with(
        &mut self,
        length: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Attempt> {
        if self.stream.is_busy()? {
            return Ok(Attempt::Busy);
        }
        self.staged.resize(PREFIX + length, 0);
        let (prefix, frame) = self.staged.split_at_mut(PREFIX);
        prefix.copy_from_slice(&(length as u32).to_le_bytes());
        fill(frame);
        self.stream.send(&self.staged).map(|()| Attempt::Taken)
    }

    /// The next frame. Those that arrived before the stream broke come before the error.
    pub(super) fn advance(&mut self) -> Result<Option<&[u8]>, TransportError> {
        loop {
            let unread = self.frame.end..self.filled;
            if let Some((prefix, body)) = self.received[unread.clone()].split_first_chunk() {
                let length = u32::from_le_bytes(*prefix) as usize;
                if length > MAX_FRAME {
                    return Err(
                        Error::Link(format!("the peer sent a frame of {length} bytes")).into()
                    );
                }
                if length <= body.len() {
                    self.frame = unread.start + PREFIX..unread.start + PREFIX + length;
                    return Ok(Some(&self.received[self.frame.clone()]));
                }
            }
            if unread.is_empty() || self.received.len() - unread.start < PREFIX + MAX_FRAME {
                (self.frame, self.filled) = (0..0, unread.len());
                self.received.copy_within(unread, 0);
            }
            let room = &mut self.received[self.filled..];
            match receive_some(&self.stream, room).during("receive over TCP")? {
                0 => return Ok(None),
                count => self.filled += count,
            }
        }
    }

    pub(super) fn is_drained(&mut self) -> Result<bool> {
        self.stream.is_drained()
    }
}

impl Channel for TcpChannel {
    const DRIVER: Driver = Driver::Tcp;
    const MAX_FRAME: usize = MAX_FRAME;

    type ReadySet = ReadyStreams;

    fn open(node: &Node, peer: Peer, _: &mut ReadyStreams) -> Result<BoxConnecting<Self>> {
        let tcp_thread = node.tcp_thread()?;
        Ok(then(ConnectingStream::new(node, peer, Family::Tcp)?, move |socket| {
            Ok(Self {
                stream: Outgoing::new(socket, tcp_thread.clone())?,
                staged: Vec::with_capacity(PREFIX + LONGEST_STAGED),
                token: peer.id().0.into(),
                received: vec![0; 4 * (PREFIX + MAX_FRAME)].into(),
                frame: 0..0,
                filled: 0,
            })
        }))
    }

    fn register(&self, poller: &Poller) -> Result<()> {
        poller.watch(&self.stream, Interest::Both)
    }

    fn arm(&mut self) -> Sleep {
        Sleep::UntilWoken
    }

    fn set_idle(&mut self, ready: &mut ReadyStreams) -> bool {
        ready.watch(&self.stream, self.token)
    }

    fn take_ready(&mut self, ready: &mut ReadyStreams) -> bool {
        ready.take(&self.stream, self.token)
    }
}
