//! The built-in transports pass the kit.

use farside_fabric::internal::transport::{RdmaTransport, ShmTransport, TcpTransport};

use super::{Kit, Rule};
use crate::transport::{Event, Loopback, Transport, TransportError};
use crate::{Attempt, Peer};

#[test]
fn the_self_transport_keeps_the_contract() {
    Kit { nodes: 1, ..Kit::new() }.check(|_| Ok(Loopback::default())).unwrap();
}

#[test]
fn the_tcp_transport_keeps_the_contract() {
    Kit::new().check(|node| Ok(TcpTransport::new(node)?)).unwrap();
}

#[test]
fn the_shm_transport_keeps_the_contract_in_bulk_too() {
    Kit::new().check_bulk(|node| Ok(ShmTransport::new(node)?)).unwrap();
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_rdma_transport_keeps_the_contract_in_bulk_too() {
    // Shorter runs, because the device may be emulated.
    Kit::new().frames(200).check_bulk(|node| Ok(RdmaTransport::new(node)?)).unwrap();
}

/// Lends `fill` this many bytes too many, and then sends what the buffer held before.
struct PacksWrongly(Loopback, usize);

impl Transport for PacksWrongly {
    fn frame_limit(&self) -> usize {
        256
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

    fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt, TransportError> {
        self.0.try_send(peer, parts)
    }

    fn try_send_with(
        &mut self,
        peer: Peer,
        length: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Attempt, TransportError> {
        fill(&mut vec![0; length + self.1]);
        self.0.try_send(peer, &[&vec![0; length]])
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        self.0.poll()
    }

    fn drained(&mut self, peer: Peer) -> Result<bool, TransportError> {
        self.0.drained(peer)
    }
}

#[test]
fn a_transport_that_packs_wrongly_is_told_so() {
    for surplus in [0, 1] {
        let kit = Kit { nodes: 1, ..Kit::new().frames(8) };
        let violation = kit.check(move |_| Ok(PacksWrongly(Loopback::default(), surplus)));
        assert_eq!(violation.unwrap_err().rule(), Rule::Packs);
    }
}
