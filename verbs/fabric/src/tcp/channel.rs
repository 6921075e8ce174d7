//! Frames on a stream, each behind its length.

use std::ops::Range;

use super::bell::Bell;
use super::outgoing::Outgoing;
use crate::control::receive_some;
use crate::error::During;
use crate::link::{Family, Opening, StreamOpening, then};
use crate::progress::{Interest, Poller};
use crate::{Attempt, Driver, Error, Node, Peer, Result, Sleep};

const PREFIX: usize = size_of::<u32>();
const MAX_FRAME: usize = (64 << 10) + 64;
/// Up to here, copying a part costs less than giving the kernel a list.
const LONGEST_STAGED: usize = 4 << 10;

/// Frames to and from one peer over TCP.
#[derive(Debug)]
pub struct Channel {
    stream: Outgoing,
    /// Names it to the bell.
    token: u64,
    staged: Vec<u8>,
    received: Box<[u8]>,
    /// The current frame in `received`. What follows it, up to `filled`, is not yet looked at.
    frame: Range<usize>,
    filled: usize,
}

impl crate::channel::Channel for Channel {
    const DRIVER: Driver = Driver::Tcp;
    const MAX_FRAME: usize = MAX_FRAME;

    type Bell = Bell;

    fn open(node: &Node, peer: Peer, _: &mut Bell) -> Result<Box<dyn Opening<Self>>> {
        let pump = node.pump()?;
        Ok(then(StreamOpening::new(node, peer, Family::Tcp)?, move |socket| {
            Ok(Self {
                stream: Outgoing::new(socket, pump.clone())?,
                staged: Vec::with_capacity(PREFIX + LONGEST_STAGED),
                token: peer.id().0.into(),
                received: vec![0; 4 * (PREFIX + MAX_FRAME)].into(),
                frame: 0..0,
                filled: 0,
            })
        }))
    }

    fn try_send(&mut self, parts: &[&[u8]], length: usize) -> Result<Attempt> {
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

    fn advance(&mut self) -> Result<bool> {
        loop {
            let unread = self.frame.end..self.filled;
            if let Some((prefix, body)) = self.received[unread.clone()].split_first_chunk() {
                let length = u32::from_le_bytes(*prefix) as usize;
                if length > MAX_FRAME {
                    return Err(Error::Link(format!("the peer sent a frame of {length} bytes")));
                }
                if length <= body.len() {
                    self.frame = unread.start + PREFIX..unread.start + PREFIX + length;
                    return Ok(true);
                }
            }
            if unread.is_empty() || self.received.len() - unread.start < PREFIX + MAX_FRAME {
                (self.frame, self.filled) = (0..0, unread.len());
                self.received.copy_within(unread, 0);
            }
            let room = &mut self.received[self.filled..];
            match receive_some(&self.stream, room).during("receive over TCP")? {
                0 => return Ok(false),
                count => self.filled += count,
            }
        }
    }

    fn frame(&self) -> &[u8] {
        &self.received[self.frame.clone()]
    }

    fn drained(&mut self) -> Result<bool> {
        self.stream.is_drained()
    }

    fn register(&self, poller: &Poller) -> Result<()> {
        poller.watch(&self.stream, Interest::Both)
    }

    fn arm(&mut self) -> Sleep {
        Sleep::UntilWoken
    }

    fn mute(&mut self, bell: &mut Bell) -> bool {
        bell.watch(&self.stream, self.token)
    }

    fn answer(&mut self, bell: &mut Bell) -> bool {
        bell.answer(&self.stream, self.token)
    }
}
