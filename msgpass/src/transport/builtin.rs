//! The fabric's drivers as transports.

use std::os::fd::{AsFd, BorrowedFd};

use farside_fabric::internal::{Arrival, Channel, Channels, RdmaChannel, ShmChannel, TcpChannel};

use super::{Event, Transport, TransportError};
use crate::{Attempt, Driver, Node, Peer, Sleep};

pub(crate) fn builtin(driver: Driver, node: &Node) -> Result<Box<dyn Transport>, TransportError> {
    Ok(match driver {
        Driver::Shm => Box::new(Builtin(Channels::<ShmChannel>::new(node)?)),
        Driver::Rdma => Box::new(Builtin(Channels::<RdmaChannel>::new(node)?)),
        Driver::Tcp => Box::new(Builtin(Channels::<TcpChannel>::new(node)?)),
        other => return Err(format!("the fabric's {other} driver has no channel").into()),
    })
}

struct Builtin<C>(Channels<C>);

impl<C: Channel> Transport for Builtin<C> {
    fn max_frame(&self) -> usize {
        C::MAX_FRAME
    }

    fn address(&mut self, peer: Peer) -> Result<Vec<u8>, TransportError> {
        Ok(self.0.address(peer)?)
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), TransportError> {
        Ok(self.0.connect(peer, address)?)
    }

    fn disconnect(&mut self, peer: Peer) {
        self.0.disconnect(peer);
    }

    fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt, TransportError> {
        Ok(self.0.try_send(peer, parts)?)
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        self.0.poll().map(|arrival| match arrival {
            Arrival::Frame(peer, frame) => Event::Frame(peer, frame),
            Arrival::Broken(peer, error) => Event::Failed(peer, error.into()),
        })
    }

    fn drained(&mut self, peer: Peer) -> Result<bool, TransportError> {
        Ok(self.0.drained(peer)?)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.poller().as_fd())
    }

    fn arm(&mut self) -> Sleep {
        self.0.arm()
    }

    fn disarm(&mut self) {
        self.0.disarm();
    }
}
