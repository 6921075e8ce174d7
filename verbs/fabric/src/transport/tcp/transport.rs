//! TCP as a transport.

use std::os::fd::BorrowedFd;

use super::channel::TcpChannel;
use crate::transport::channel::{Channel, ChannelSet, EAGER_LIMIT};
use crate::transport::{Event, Transport, TransportError};
use crate::{Attempt, Node, Peer, Result, Sleep};

/// Frames on a stream for each peer. Long messages travel as frames too.
#[derive(Debug)]
pub struct TcpTransport(pub(in crate::transport) ChannelSet<TcpChannel>);

impl TcpTransport {
    /// Makes one that is connected to nobody.
    pub fn new(node: &Node) -> Result<Self> {
        ChannelSet::new(node).map(Self)
    }
}

impl Transport for TcpTransport {
    fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt, TransportError> {
        let length = parts.iter().map(|part| part.len()).sum();
        let Some(channel) = self.0.for_sending(peer, length)? else { return Ok(Attempt::Busy) };
        Ok(channel.try_send(parts, length)?)
    }

    fn try_send_with(
        &mut self,
        peer: Peer,
        length: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Attempt, TransportError> {
        let Some(channel) = self.0.for_sending(peer, length)? else { return Ok(Attempt::Busy) };
        Ok(channel.try_send_with(length, fill)?)
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        self.0.poll(TcpChannel::advance)
    }

    fn frame_limit(&self) -> usize {
        TcpChannel::MAX_FRAME
    }

    fn eager_limit(&self) -> usize {
        EAGER_LIMIT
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

    fn drained(&mut self, peer: Peer) -> Result<bool, TransportError> {
        Ok(self.0.get_mut(peer).map_or(Ok(true), TcpChannel::is_drained)?)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.descriptor())
    }

    fn arm(&mut self) -> Sleep {
        self.0.arm()
    }
}
