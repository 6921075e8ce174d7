//! Frames as sends, each into a receive that is known to be posted.

use std::collections::VecDeque;

use farside_verbs::{Buffer, ExposedRegion};

use super::credits::{Credits, Kind, RECEIVES};
use super::staged::{Link, LinkOpening, Mark, Received, Shape};
use crate::link::{Opening, then};
use crate::wait::{Interest, Poller};
use crate::{Attempt, Driver, Node, Peer, Result, Sleep};

const MAX_FRAME: usize = (4 << 10) + 64;
/// About 340 KiB of locked memory.
const SHAPE: Shape =
    Shape { exposed_len: 0, buffer_len: MAX_FRAME, staging_buffers: 32, receive_buffers: RECEIVES };

/// Frames to and from one peer over RDMA.
#[derive(Debug)]
pub struct Channel {
    link: Link,
    credits: Credits,
    /// Frames that were polled on the way to credits or room.
    arrived: VecDeque<Buffer>,
    current: Option<Buffer>,
    /// Just after the last frame sent.
    sent: Mark,
    /// What the peer's empty writes name.
    _exposed: ExposedRegion,
}

impl Channel {
    /// Takes in one send from the peer. False if there was none.
    #[inline]
    fn receive(&mut self) -> Result<bool> {
        let Some(Received { immediate, buffer }) = self.link.poll()? else { return Ok(false) };
        match (immediate.and_then(|immediate| self.credits.handle(immediate)), buffer) {
            (Some(Kind::Frame), Some(buffer)) => self.arrived.push_back(buffer),
            (Some(Kind::Refund), Some(buffer)) => self.link.recycle(buffer),
            _ => self.link.fail("the peer returned credits that it was never given"),
        }
        Ok(true)
    }

    /// Without room, a completion is coming, and the poll that it causes leads here again.
    #[inline]
    fn refund(&mut self) {
        if self.link.has_room(0, 0)
            && let Some(immediate) = self.credits.poll_refund()
        {
            // The link keeps the error, and reports it after the frames that have arrived.
            let _ = self.link.send(&[], 0, immediate);
        }
    }

    #[inline]
    fn can_send(&self, length: usize) -> bool {
        self.credits.can_send() && self.link.has_room(length, 0)
    }

    fn catch_up(&mut self) -> Result<()> {
        while self.receive()? {}
        self.refund();
        Ok(())
    }
}

impl crate::channel::Channel for Channel {
    const DRIVER: Driver = Driver::Rdma;
    const MAX_FRAME: usize = MAX_FRAME;

    fn open(node: &Node, _: Peer) -> Result<Box<dyn Opening<Self>>> {
        Ok(then(LinkOpening::new(node, SHAPE)?, |(link, exposed)| {
            Ok(Self {
                link,
                credits: Credits::new(),
                arrived: VecDeque::with_capacity(RECEIVES),
                current: None,
                sent: Mark::START,
                _exposed: exposed,
            })
        }))
    }

    #[inline]
    fn try_send(&mut self, parts: &[&[u8]], length: usize) -> Result<Attempt> {
        if !self.can_send(length) {
            self.catch_up()?;
            if !self.can_send(length) {
                return Ok(Attempt::Busy);
            }
        }
        self.link.send(parts, length, self.credits.spend())?;
        self.sent = self.link.mark();
        Ok(Attempt::Taken)
    }

    #[inline]
    fn advance(&mut self) -> Result<bool> {
        if let Some(read) = self.current.take() {
            self.link.recycle(read);
            self.credits.release();
        }
        while self.arrived.is_empty() && self.receive()? {}
        self.refund();
        self.current = self.arrived.pop_front();
        Ok(self.current.is_some())
    }

    #[inline]
    fn frame(&self) -> &[u8] {
        self.current.as_deref().unwrap_or_default()
    }

    fn drained(&mut self) -> Result<bool> {
        self.catch_up()?;
        self.link.confirm(self.sent)
    }

    fn register(&self, poller: &Poller) -> Result<()> {
        poller.watch(&self.link, Interest::Read)
    }

    fn arm(&mut self) -> Sleep {
        // A queue that cannot be armed can still be polled.
        self.link.arm().map_or(Sleep::NAP, |()| Sleep::UntilWoken)
    }
}
