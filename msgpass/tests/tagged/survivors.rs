//! Going on after a rank has crashed.

use std::sync::mpsc::channel;

use farside_fabric::internal::testing::run_job;
use farside_fabric::on_every_driver;
use farside_msgpass::{
    Comm, Departure, Driver, Endpoint, Error, HandlerId, NodeId, Source, Sum, Tag,
};

use crate::{LONG, PATIENCE, crash, lost, meet, pattern, run};

on_every_driver!(every_wait_for_anyone_works_again_once_the_lost_peer_is_removed);

fn every_wait_for_anyone_works_again_once_the_lost_peer_is_removed(driver: Driver) {
    const CALL: HandlerId = HandlerId(0);
    run_job(3, driver, |node| {
        let (calls, called) = channel();
        let endpoint =
            Endpoint::builder("farm").handler(CALL, move |_| calls.send(()).map_err(Error::other));
        let world = Comm::new(endpoint.create(&node).unwrap());
        let endpoint = world.endpoint();
        world.set_deadline(PATIENCE);
        match world.rank().0 {
            2 => return crash((world, node)),
            1 => {
                world.recv_vec::<u8>(0, Tag(0)).unwrap();
                endpoint.send(NodeId(0), CALL, b"").unwrap();
                (0..2).for_each(|_| world.send(0, Tag(0), b"").unwrap());
                return drop(world.recv_vec::<u8>(0, Tag(0)).unwrap());
            }
            _ => {}
        }
        let error = endpoint.wait_until(PATIENCE, || false).unwrap_err();
        assert!(error.to_string().contains("call `Node::remove_node`"), "{error}");
        assert_eq!(lost(endpoint.arm()), (2, Departure::Exited));
        assert_eq!(lost(world.recv_vec::<u8>(Source::Any, Tag(0))), (2, Departure::Exited));

        node.remove_node(NodeId(2)).unwrap();
        let _ = endpoint.arm().unwrap();
        assert_eq!(world.try_probe(Source::Any, Tag(0)).unwrap(), None);
        let future = world.handle().unwrap().recv_vec::<u8>(Source::Any, Tag(0));
        world.send(1, Tag(0), b"").unwrap();
        endpoint.wait_until(PATIENCE, || called.try_recv().is_ok()).unwrap();
        world.recv_vec::<u8>(Source::Any, Tag(0)).and(future.wait(PATIENCE)).unwrap();

        // What needs the lost peer itself still fails.
        assert_eq!(lost(world.recv_vec::<u8>(2, Tag(0))), (2, Departure::Exited));
        assert_eq!(lost(world.barrier()), (2, Departure::Exited));
        world.send(1, Tag(0), b"").unwrap();
    });
}

#[test]
fn a_call_that_fails_because_of_a_crash_elsewhere_names_the_crash() {
    run_job(3, Driver::Shm, |node| {
        let world = Comm::world(&node).unwrap();
        world.set_deadline(PATIENCE);
        let copy = world.duplicate().unwrap();
        match world.rank().0 {
            2 => {
                meet(&node);
                crash((world, copy));
            }
            1 => {
                meet(&node);
                assert_eq!(lost(world.recv_vec::<u8>(2, Tag(0))), (2, Departure::Exited));
                copy.probe(0, Tag(0)).unwrap();
                drop(copy);
                world.recv_vec::<u8>(0, Tag(1)).unwrap();
            }
            _ => {
                meet(&node);
                assert_eq!(lost(copy.send(1, Tag(0), &pattern(LONG))), (2, Departure::Exited));
                world.send(1, Tag(1), b"").unwrap();
                let Err(Error::PeerLost(left)) = world.recv_vec::<u8>(1, Tag(0)) else { panic!() };
                assert_eq!((left.peer().id(), left.departure()), (NodeId(1), Departure::Left));
                let cause = left.root_cause();
                assert_eq!((cause.peer().id(), cause.departure()), (NodeId(2), Departure::Exited));
            }
        }
    });
}

#[test]
fn ranks_that_list_different_members_share_no_collective() {
    run(3, Driver::Shm, |_, node| {
        // Nodes 0 and 2 have given each other up, and node 1 has kept both.
        let listed = node.peers().into_iter().filter(|it| it.id().0.abs_diff(node.id().0) == 1);
        let survivors = Comm::from_peers(node, "survivors", listed).unwrap();
        let error = survivors.allreduce_one(1, Sum).unwrap_err().to_string();
        assert!(error.contains("with other members than this node has"), "{error}");
    });
}
