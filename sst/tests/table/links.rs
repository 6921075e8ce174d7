//! Members that are reached in different ways, or no longer at all.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use farside_sst::{Departure, Driver, Node, NodeId};

use crate::{FIRST, PATIENCE, SECOND, table};

/// Node `n` may use the drivers from the `n`th on, or all if it is node 0.
fn one_table_works_over(drivers: &[Driver]) {
    let allowed = |id: usize| &drivers[id.saturating_sub(1)..];
    let start = |id| Node::builder().transports(allowed(id)).alone(NodeId(id as u32)).unwrap();
    let nodes: Vec<_> = (0..=drivers.len()).map(start).collect();
    for (position, node) in nodes.iter().enumerate() {
        for lower in &nodes[..position] {
            node.add_node(lower.id(), lower.address(), PATIENCE).unwrap();
        }
    }
    let member = |node: &Node| {
        let (mut table, step, value) = table::<[u64; 9]>(node);
        for peer in node.peers() {
            let expected = allowed(peer.id().max(node.id()).0 as usize)[0];
            assert_eq!(table.transport(peer.id()).unwrap(), expected);
        }
        for round in 1..=10 {
            table.set(value, [round; 9]);
            table.advance_to(step, round);
            table.put().unwrap();
            table.wait_until(PATIENCE, |rows| rows.min(step) >= round).unwrap();
            assert!(table.rows().all(value, |value| value == [round; 9]));
            table.sync(PATIENCE).unwrap();
        }
    };
    thread::scope(|scope| nodes.iter().for_each(|node| drop(scope.spawn(|| member(node)))));
}

#[test]
fn one_table_mixes_shm_and_tcp() {
    one_table_works_over(&[Driver::Shm, Driver::Tcp]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn one_table_mixes_shm_rdma_and_tcp() {
    one_table_works_over(&[Driver::Shm, Driver::Rdma, Driver::Tcp]);
}

/// Passes bytes on until the cable is cut, and then loses them.
fn relay(mut from: &TcpStream, mut to: &TcpStream, is_cut: &AtomicBool) {
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        if !is_cut.load(Ordering::Relaxed) {
            to.write_all(&buffer[..count]).unwrap();
        }
    }
}

#[test]
fn members_that_are_cut_off_each_hear_of_the_other_once() {
    // With no key, they would go round the cable by a Unix socket.
    let builder = Node::builder().key("secret").peer_timeout(Duration::from_secs(3));
    let [first, second] = [FIRST, SECOND].map(|id| builder.clone().alone(id).unwrap());
    let cable = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (near, far, is_cut) =
        (cable.local_addr().unwrap(), first.address(), AtomicBool::new(false));

    let member = |node: Node| {
        let (mut table, step, _) = table::<u8>(&node);
        let (failed, log) = mpsc::channel();
        table.on_failure(move |table, lost| {
            failed.send((lost.peer().id().0, lost.departure())).unwrap();
            table.freeze(lost.peer().id()).unwrap();
        });
        table.advance_to(step, 1);
        table.sync(PATIENCE).unwrap();
        is_cut.store(true, Ordering::Relaxed);

        let other = NodeId(1 - node.id().0);
        table.wait_until(PATIENCE, |rows| !rows.is_live(other)).unwrap();
        table.progress().unwrap();
        assert_eq!(Vec::from_iter(log.try_iter()), [(other.0, Departure::Suspected)]);
        assert_eq!(table.rows().get(other, step), 1);
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            let (near, far) = (cable.accept().unwrap().0, TcpStream::connect(far).unwrap());
            thread::scope(|scope| {
                scope.spawn(|| relay(&near, &far, &is_cut));
                relay(&far, &near, &is_cut);
            });
        });
        second.add_node(FIRST, near, PATIENCE).unwrap();
        // Our side of the handshake may end before the other has made us a member.
        while first.peers().is_empty() {
            thread::yield_now();
        }
        scope.spawn(|| member(first));
        member(second);
    });
}
