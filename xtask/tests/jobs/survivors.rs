//! The manual's way for survivors to go on.

use std::env;
use std::time::Duration;

use farside_fabric::on_every_driver;
use farside_msgpass::transport::{Event, Transport, TransportError};
use farside_msgpass::{
    Attempt, Comm, Driver, Endpoint, Error, Node, NodeId, Peer, Result, Sum, Tag,
};
use nix::sys::signal::{Signal, raise};

use crate::job::{Start, die, run, run_each};

on_every_driver!(a_ring_goes_on_through_two_losses_in_a_row_and_all_name_each);

// From the manual.
/// A communicator of the nodes that are left. Drop all communicators of the old one first.
fn regroup(node: &Node) -> Result<Comm> {
    loop {
        for peer in node.peers() {
            if node.peer(peer.id()).is_err() {
                node.remove_node(peer.id())?;
            }
        }
        match Comm::world(node) {
            Err(Error::PeerLost(_)) => {} // One that this node had not noticed yet.
            opened => return opened,
        }
    }
}
// Up to here.

#[test]
fn this_is_the_recipe_of_the_manual() {
    crate::assert_in_manual("survivors.rs", "guide/failures.md");
}

/// Passes a token round, so that most ranks wait for one that is healthy. Node 1 dies in the first
/// ring, and node 3 in the second.
fn circulate(world: &Comm, node: &Node) -> Result<u32> {
    let (rank, size) = (world.rank().0, world.size());
    for lap in 0..3 {
        if rank != 0 || lap > 0 {
            world.recv_vec::<u8>((rank + size - 1) % size, Tag(0))?;
        }
        if lap == 1 && matches!((size, node.id().0), (5, 1) | (4, 3)) {
            die();
        }
        if rank != size - 1 || lap < 2 {
            world.send((rank + 1) % size, Tag(0), b"token")?;
        }
    }
    world.allreduce_one(node.id().0, Sum)
}

fn a_ring_goes_on_through_two_losses_in_a_row_and_all_name_each(driver: Driver) {
    let job = run(Start::Alone, || {
        let node = Node::builder().transports([driver]).from_env_or_spawn(5)?;
        let (mut world, mut causes) = (Comm::world(&node)?, Vec::new());
        let sum = loop {
            match circulate(&world, &node) {
                Err(Error::PeerLost(lost)) => causes.push(lost.root_cause().peer().id().0),
                other => break other?,
            }
            drop(world);
            world = regroup(&node)?;
        };
        println!("lost {causes:?}, and the rest add up to {sum}");
        Ok(())
    });
    let said = job.exited_with(0).output.matches("lost [1, 3], and the rest add up to 6").count();
    assert_eq!(said, 3, "{}", job.output);
}

/// Only rank 1 suspects the rank that stops, so rank 0 has just its word for it.
#[test]
fn a_failure_that_only_another_rank_has_seen_is_a_lost_peer_too() {
    let jobs = run_each(Start::Alone, ["collective", "send"], |call| {
        let is_1 = env::var("FARSIDE_RANK").is_ok_and(|rank| rank == "1");
        let timeout = if is_1 { Duration::from_secs(2) } else { Duration::MAX };
        let node = Node::builder().peer_timeout(timeout).from_env_or_spawn(3)?;
        let world = Comm::world(&node)?;
        let copy = world.duplicate()?;
        node.barrier(crate::PATIENCE)?;
        let outcome = match (world.rank().0, call) {
            (2, _) => return Ok(raise(Signal::SIGSTOP)?),
            (_, "collective") => copy.barrier(),
            (0, _) => copy.send_synchronous(1, Tag(0), b""),
            _ => copy.recv_vec::<u8>(2, Tag(0)).map(drop),
        };
        drop(copy);
        let Err(Error::PeerLost(lost)) = outcome else { panic!("{outcome:?}") };
        println!("{:?} {:?}", lost.peer().id(), lost.departure());
        node.remove_node(lost.peer().id())?;
        world.send_recv(
            (1 - world.rank().0, Tag(0), b""),
            (1 - world.rank().0, Tag(0), &mut [0_u8]),
        )?;
        Ok(())
    });
    for job in jobs {
        assert_eq!(job.exited_with(0).output.matches("NodeId(2) Suspected").count(), 2, "{job:?}");
    }
}

#[test]
fn the_root_cause_is_not_a_failure_that_was_dealt_with_before() {
    let job = run(Start::Alone, || {
        let node = Node::from_env_or_spawn(4)?;
        let world = Comm::world(&node)?;
        let hear = |from: u32| match world.recv_vec::<u8>(from, Tag(0)) {
            Err(Error::PeerLost(lost)) => lost.root_cause().peer().id(),
            other => panic!("{other:?}"),
        };
        node.barrier(crate::PATIENCE)?;
        if world.rank() == 1 {
            die();
        }
        node.remove_node(hear(1))?;
        node.barrier(crate::PATIENCE)?;
        match world.rank().0 {
            3 => die(),
            rank => assert_eq!(hear(if rank == 0 { 2 } else { 3 }), NodeId(3)),
        }
        Ok(())
    });
    job.exited_with(0);
}

/// Node 1 dies once it has connected, and node 0 cannot connect to it.
struct Doomed(Node);

impl Transport for Doomed {
    fn frame_limit(&self) -> usize {
        64
    }

    fn address(&mut self, _: Peer) -> Result<Vec<u8>, TransportError> {
        Ok(Vec::new())
    }

    fn connect(&mut self, _: Peer, _: &[u8]) -> Result<(), TransportError> {
        if self.0.id() == NodeId(1) { Ok(()) } else { Err("connection refused".into()) }
    }

    fn disconnect(&mut self, peer: Peer) {
        if self.0.id() == NodeId(1) {
            die();
        }
        while self.0.peer(peer.id()).is_ok() {
            std::thread::yield_now();
        }
    }

    fn try_send(&mut self, _: Peer, _: &[&[u8]]) -> Result<Attempt, TransportError> {
        Ok(Attempt::Busy)
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        None
    }

    fn drained(&mut self, _: Peer) -> Result<bool, TransportError> {
        Ok(true)
    }
}

#[test]
fn a_transport_that_fails_to_connect_because_of_a_crash_gives_a_lost_peer() {
    let job = run(Start::Alone, || {
        let node = Node::builder().transports(["doomed"]).from_env_or_spawn(2)?;
        let opened = Endpoint::builder("world")
            .transport("doomed", |node| Ok(Doomed(node.clone())))
            .create(&node);
        assert!(matches!(opened, Err(Error::PeerLost(_))), "{opened:?}");
        Ok(())
    });
    job.exited_with(0);
}
