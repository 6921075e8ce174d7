//! A transport of the user's own, beside the built-in ones, that works or does not.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

use farside_fabric::internal::testing::local_job;
use farside_msgpass::stall::Finding;
use farside_msgpass::transport::{Event, Transport, TransportError};
use farside_msgpass::{Attempt, Comm, Endpoint, HandlerId, Node, NodeId, Peer, Reply, Source, Tag};

use crate::{PATIENCE, stall, until_reported};

thread_local!(static PANICS: Cell<bool> = const { Cell::new(false) });
thread_local!(static DEFERRED: Cell<Option<Reply>> = const { Cell::new(None) });

const DEFER: HandlerId = HandlerId(0);

type Queues = Arc<Mutex<HashMap<Peer, VecDeque<(Peer, Vec<u8>)>>>>;

/// Carries tiny frames through short queues, and declines node 2.
struct Wire {
    us: Peer,
    queues: Queues,
    lent: Vec<u8>,
    /// How many more frames it delivers.
    delivers: u32,
}

impl Transport for Wire {
    fn frame_limit(&self) -> usize {
        64
    }

    fn address(&mut self, _: Peer) -> Result<Vec<u8>, TransportError> {
        Ok(Vec::new())
    }

    fn connect(&mut self, peer: Peer, _: &[u8]) -> Result<(), TransportError> {
        if peer.id() == NodeId(2) { Err("no cable".into()) } else { Ok(()) }
    }

    fn disconnect(&mut self, _: Peer) {}

    fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt, TransportError> {
        assert!(!PANICS.take(), "as asked");
        let mut queues = self.queues.lock().unwrap();
        let (queue, frame) = (queues.entry(peer).or_default(), parts.concat());
        assert!(frame.len() <= self.frame_limit());
        if queue.len() == 4 {
            return Ok(Attempt::Busy);
        }
        queue.push_back((self.us, frame));
        Ok(Attempt::Taken)
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        let mut queues = self.queues.lock().unwrap();
        let from;
        (from, self.lent) = queues.get_mut(&self.us).filter(|_| self.delivers > 0)?.pop_front()?;
        self.delivers -= 1;
        Some(Event::Frame(from, &self.lent))
    }

    fn drained(&mut self, _: Peer) -> Result<bool, TransportError> {
        Ok(true)
    }
}

fn run(
    size: u32,
    delivers: u32,
    program: impl Fn(farside_msgpass::Result<Endpoint>, &Node) + Sync,
) {
    let (queues, program) = (Queues::default(), &program);
    let patience = Duration::from_secs(if delivers > 0 { 60 } else { 2 });
    thread::scope(|scope| {
        for node in local_job(size, &Node::builder().transports(["wire", "shm"])) {
            let (queues, lent) = (queues.clone(), Vec::new());
            let wire = move |node: &Node| Ok(Wire { us: node.as_peer(), queues, lent, delivers });
            let builder = Endpoint::builder("mixed").transport("wire", wire).deadline(patience);
            let builder = builder.handler(DEFER, |message| {
                DEFERRED.set(message.defer().ok());
                Ok(())
            });
            scope.spawn(move || program(builder.create(&node), &node));
        }
    });
}

#[test]
fn a_custom_transport_carries_messages_and_a_peer_that_it_declines_gets_the_next() {
    run(3, u32::MAX, |endpoint, _| {
        let world = Comm::new(endpoint.unwrap());
        let (us, message) = (world.rank().0, |rank: u32| vec![rank; 1000]);
        for rank in (0..3).filter(|&rank| rank != us) {
            let expected = if rank == 2 || us == 2 { "shm" } else { "wire" };
            assert_eq!(world.endpoint().transport(NodeId(rank)).unwrap(), expected);
            world.send(rank, Tag(0), &message(us)).unwrap();
        }
        for _ in 0..2 {
            let (received, status) = world.recv_vec::<u32>(Source::Any, Tag(0)).unwrap();
            assert_eq!(received, message(status.source().0));
        }
    });
}

#[test]
fn a_transport_that_delivers_nothing_is_named() {
    run(2, 0, |endpoint, _| {
        let error = endpoint.unwrap_err().to_string();
        assert!(error.contains("transport `wire` to carry a greeting"), "{error}");
    });
}

#[test]
fn a_transport_that_takes_frames_and_does_not_deliver_them_is_named_from_both_ends() {
    // The greeting, and one message.
    run(2, 2, |endpoint, node| {
        let world = Comm::new(endpoint.unwrap());
        let is_the_fault = |finding: &Finding| {
            matches!(finding, Finding::Undelivered {
                from: NodeId(0), to: NodeId(1), transport, handed: 3, delivered: 1, ..
            } if transport == "wire")
        };
        if world.rank() == 0 {
            (0..3).for_each(|_| world.send(1, Tag(0), b"").unwrap());
        } else {
            world.recv_vec::<u8>(0, Tag(0)).unwrap();
        }
        let hang = || stall(&world, || world.recv_vec::<u8>(1 - world.rank().0, Tag(0)));
        let report = until_reported(hang, |report| report.findings.iter().any(is_the_fault));
        assert_eq!(report.findings.len(), 1, "{report}");
        let blame =
            "transport `wire` is at fault: it took 3 frames from rank 0 and has delivered 1";
        assert!(report.to_string().contains(blame), "{report}");
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
fn a_transport_that_panics_while_a_scope_is_cancelled_leaves_no_buffer_lent() {
    run(2, u32::MAX, |endpoint, node| {
        let world = Comm::new(endpoint.unwrap());
        if world.rank() == 1 {
            node.barrier(PATIENCE).unwrap();
            world.send(0, Tag(0), b"late").unwrap();
            return node.barrier(PATIENCE).unwrap();
        }
        let mut lent = [0_u8; 4];
        let cancel = AssertUnwindSafe(|| {
            world.scope(|scope| {
                _ = scope.send_synchronous(1, Tag(9), b"")?;
                _ = scope.recv(1, Tag(0), &mut lent)?;
                PANICS.set(true);
                world.peer(7).map(drop)
            })
        });
        assert!(catch_unwind(cancel).is_err());
        node.barrier(PATIENCE).unwrap();
        assert_eq!(world.recv_vec::<u8>(1, Tag(0)).unwrap().0, b"late");
        assert_eq!(lent, [0; 4]);
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
fn a_receive_is_withdrawn_also_if_a_transport_panics_while_it_is_dropped() {
    run(2, u32::MAX, |endpoint, node| {
        let world = Comm::new(endpoint.unwrap());
        world.set_deadline(PATIENCE);
        if world.rank() == 1 {
            world.endpoint().send(NodeId(0), DEFER, b"").unwrap();
            node.barrier(PATIENCE).unwrap();
            world.send(0, Tag(0), b"late").unwrap();
            return node.barrier(PATIENCE).unwrap();
        }
        let mut reply = None;
        let has_come = || DEFERRED.take().map(|it| reply = Some(it)).is_some();
        world.endpoint().wait_until(PATIENCE, has_come).unwrap();
        let request = world.start_recv(1, Tag(0), vec![0_u8; 4]).unwrap();
        // This goes out with the endpoint's next call, which is the drop.
        reply.unwrap().send(DEFER, b"").unwrap();
        PANICS.set(true);
        assert!(catch_unwind(AssertUnwindSafe(|| drop(request))).is_err());

        node.barrier(PATIENCE).unwrap();
        assert_eq!(world.recv_vec::<u8>(1, Tag(0)).unwrap().0, b"late");
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
fn a_transport_that_panics_in_the_wait_for_a_long_message_leaves_it_to_the_next_receive() {
    const LONG: usize = 40_000;
    // Unlike a node's, this barrier serves no endpoint.
    let turn = Barrier::new(2);
    for is_scoped in [true, false] {
        run(2, u32::MAX, |endpoint, _| {
            let world = Comm::new(endpoint.unwrap());
            world.set_deadline(PATIENCE);
            if world.rank() == 1 {
                turn.wait();
                let request = world.start_send(0, Tag(0), vec![7_u8; LONG]).unwrap();
                turn.wait();
                return drop(request.wait().unwrap());
            }
            let mut lent = vec![0_u8; LONG];
            let announced = || {
                (0..2).for_each(|_| _ = turn.wait());
                PANICS.set(true);
            };
            let receive = AssertUnwindSafe(|| match is_scoped {
                true => world.scope(|scope| {
                    scope.recv(1, Tag(0), &mut lent).inspect(|_| announced())?.wait().map(drop)
                }),
                false => {
                    let request = world.start_recv(1, Tag(0), lent.clone());
                    request.inspect(|_| announced())?.wait().map(drop)
                }
            });
            assert!(catch_unwind(receive).is_err());
            assert!(world.recv_vec::<u8>(1, Tag(0)).unwrap().0 == [7; LONG]);
            assert!(lent == [0; LONG]);
        });
    }
}
