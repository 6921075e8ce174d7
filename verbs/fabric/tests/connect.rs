//! Which transport two nodes end up with when one fails.

use std::io;

use farside_fabric::internal::connect::WireUp;
use farside_fabric::internal::testing::run_job;
use farside_fabric::internal::transport::TcpTransport;
use farside_fabric::transport::{Event, Transport, TransportError};
use farside_fabric::{Attempt, Driver, NodeId, Peer};

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Address,
    Connect,
    Send,
}

/// Carries nothing, and fails one kind of call if it has a fault.
struct Faulty {
    fault: Option<Call>,
    error: fn() -> TransportError,
    is_connected: bool,
}

impl Faulty {
    fn check(&self, call: Call) -> Result<(), TransportError> {
        if self.fault == Some(call) { Err((self.error)()) } else { Ok(()) }
    }
}

impl Transport for Faulty {
    fn frame_limit(&self) -> usize {
        64
    }

    fn address(&mut self, _: Peer) -> Result<Vec<u8>, TransportError> {
        self.is_connected = true;
        self.check(Call::Address).map(|()| Vec::new())
    }

    fn connect(&mut self, _: Peer, _: &[u8]) -> Result<(), TransportError> {
        self.check(Call::Connect)
    }

    fn disconnect(&mut self, _: Peer) {
        self.is_connected = false;
    }

    fn try_send(&mut self, _: Peer, _: &[&[u8]]) -> Result<Attempt, TransportError> {
        self.check(Call::Send).map(|()| Attempt::Taken)
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        None
    }

    fn drained(&mut self, _: Peer) -> Result<bool, TransportError> {
        Ok(true)
    }
}

/// Each node's choice between a transport that fails `call` on node 1, and then TCP.
fn choices(call: Call, error: fn() -> TransportError) -> Vec<Result<usize, String>> {
    run_job(2, Driver::Tcp, |node| {
        let fault = (node.id() == NodeId(1)).then_some(call);
        let mut faulty = Faulty { fault, error, is_connected: false };
        let mut tcp = TcpTransport::new(&node).unwrap();
        let chosen = WireUp::run(&node, ("test", "choice"), None, None, |wire_up| {
            let transports: [(_, &mut dyn Transport); 2] =
                [("faulty", &mut faulty), ("tcp", &mut tcp)];
            wire_up.connect(node.peers()[0], transports)
        });
        assert!(!faulty.is_connected);
        chosen.map(|(_, position)| position).map_err(|error| error.to_string())
    })
}

#[test]
fn both_sides_go_on_to_the_next_transport_whatever_the_failure_says() {
    for call in [Call::Address, Call::Connect, Call::Send] {
        assert_eq!(choices(call, || "nothing to do with RLIMIT_NOFILE".into()), [Ok(1), Ok(1)]);
    }
}

#[test]
fn no_transport_stands_in_for_one_that_lacks_descriptors_on_either_side() {
    for call in [Call::Address, Call::Connect, Call::Send] {
        for choice in choices(call, || io::Error::from_raw_os_error(nix::libc::EMFILE).into()) {
            let error = choice.unwrap_err();
            assert!(
                error.contains("no transport reaches") && error.contains("ulimit -n"),
                "{error}"
            );
        }
    }
}
