//! The fabric's channels as a transport.

use std::os::fd::{AsFd, BorrowedFd};

use farside_fabric::internal::{Channel, Channels};

use super::{Event, Transport, TransportError};
use crate::{Attempt, Peer, Sleep};

#[doc(hidden)]
impl<C: Channel> Transport for Channels<C> {
    fn frame_limit(&self) -> usize {
        C::MAX_FRAME
    }

    fn address(&mut self, peer: Peer) -> Result<Vec<u8>, TransportError> {
        Ok(Self::address(self, peer)?)
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), TransportError> {
        Ok(Self::connect(self, peer, address)?)
    }

    fn disconnect(&mut self, peer: Peer) {
        Self::disconnect(self, peer);
    }

    #[inline(always)]
    fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt, TransportError> {
        Ok(Self::try_send(self, peer, parts)?)
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        match Self::poll(self) {
            Ok(found) => found.map(|(peer, channel)| Event::Frame(peer, channel.frame())),
            Err(broken) => Some(Event::Failed(broken.0, broken.1.into())),
        }
    }

    fn drained(&mut self, peer: Peer) -> Result<bool, TransportError> {
        Ok(Self::drained(self, peer)?)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller().as_fd())
    }

    fn arm(&mut self) -> Sleep {
        Self::arm(self)
    }

    fn disarm(&mut self) {
        Self::disarm(self);
    }
}
