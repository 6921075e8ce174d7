//! Frames through a ring in each direction.

use super::link::{Doorbell, Link, LinkOpening};
use super::ring::{self, Consumer, Corrupt, Producer};
use crate::link::{Opening, then};
use crate::wait::Poller;
use crate::{Attempt, Driver, Error, Node, Peer, Result, Sleep};

/// Frames to and from one peer through shared memory.
#[derive(Debug)]
pub struct Channel {
    producer: Producer,
    consumer: Consumer,
    doorbell: Doorbell,
}

impl crate::channel::Channel for Channel {
    const DRIVER: Driver = Driver::Shm;
    const MAX_FRAME: usize = ring::MAX_FRAME;

    fn open(node: &Node, peer: Peer) -> Result<Box<dyn Opening<Self>>> {
        Ok(then(LinkOpening::new(node, peer, ring::WORDS)?, |link| {
            let Link { incoming, outgoing, doorbell } = link;
            let (producer, consumer) = (Producer::new(outgoing), Consumer::new(incoming));
            Ok(Self { producer, consumer, doorbell })
        }))
    }

    #[inline]
    fn try_send(&mut self, parts: &[&[u8]], length: usize) -> Result<Attempt> {
        let attempt = self.producer.try_push(parts, length);
        if attempt.is_taken() {
            self.doorbell.ring();
        }
        Ok(attempt)
    }

    #[inline]
    fn advance(&mut self) -> Result<bool> {
        (self.consumer.advance(|| self.doorbell.ring()))
            .map_err(|Corrupt| Error::Link("the shared ring is corrupt".to_owned()))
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
        self.doorbell.register(poller)
    }

    fn arm(&mut self) -> Sleep {
        self.doorbell.arm();
        Sleep::UntilWoken
    }

    fn disarm(&mut self) {
        self.doorbell.disarm();
    }
}
