//! Lets the endpoint treat every transport as one that might do bulk transfers.

use std::os::fd::BorrowedFd;

use super::{Access, Bulk, Event, Grant, Memory, Plan, Started, Token, Transport, TransportError};
use crate::{Attempt, Peer, Sleep};

/// A transport that declines every bulk transfer.
pub(crate) struct FramesOnly<T>(pub(crate) T);

const DECLINED: &str = "it carries only frames";

// SAFETY: it never passes on, or touches, any memory that it is given.
unsafe impl<T: Transport> Bulk for FramesOnly<T> {
    fn plan(&self, _: Peer, _: Memory<'_>) -> Plan {
        Plan::Frames
    }

    unsafe fn register(
        &mut self,
        _: Peer,
        _: Memory<'_>,
        _: Access,
        _: &mut Vec<u8>,
    ) -> Result<Grant, TransportError> {
        Err(DECLINED.into())
    }

    fn revoke(&mut self, _: Peer, _: Grant) {}

    unsafe fn read(
        &mut self,
        _: Peer,
        _: &[u8],
        _: usize,
        _: Memory<'_>,
        _: Token,
    ) -> Result<Started, TransportError> {
        Err(DECLINED.into())
    }

    fn abort(&mut self, _: Peer, _: Token) {}
}

impl<T: Transport> Transport for FramesOnly<T> {
    fn frame_limit(&self) -> usize {
        self.0.frame_limit()
    }

    fn eager_limit(&self) -> usize {
        self.0.eager_limit()
    }

    fn address(&mut self, peer: Peer) -> Result<Vec<u8>, TransportError> {
        self.0.address(peer)
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), TransportError> {
        self.0.connect(peer, address)
    }

    fn disconnect(&mut self, peer: Peer) {
        self.0.disconnect(peer);
    }

    #[inline]
    fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt, TransportError> {
        self.0.try_send(peer, parts)
    }

    #[inline]
    fn try_send_at_once(&mut self, peer: Peer, parts: &[&[u8]]) -> bool {
        self.0.try_send_at_once(peer, parts)
    }

    #[inline]
    fn try_send_with(
        &mut self,
        peer: Peer,
        length: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Attempt, TransportError> {
        self.0.try_send_with(peer, length, fill)
    }

    #[inline]
    fn poll(&mut self) -> Option<Event<'_>> {
        self.0.poll()
    }

    fn drained(&mut self, peer: Peer) -> Result<bool, TransportError> {
        self.0.drained(peer)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.0.descriptor()
    }

    fn arm(&mut self) -> Sleep {
        self.0.arm()
    }

    fn disarm(&mut self) {
        self.0.disarm();
    }
}
