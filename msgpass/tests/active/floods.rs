//! Senders that never pause.

use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use farside_fabric::internal::testing::run_job;
use farside_fabric::on_every_driver;
use farside_msgpass::{Comm, Driver, Endpoint, Error, HandlerId, Message, NodeId, Tag};

use crate::{ANSWER, ECHO, PAST_THE_CREDIT, PATIENCE, echo, next_answer, other};

on_every_driver!(two_nodes_flooding_each_other_from_handlers_lose_nothing,);

const FLOOD: HandlerId = HandlerId(1);

#[test]
fn two_nodes_flooding_each_other_get_every_reply_in_order() {
    let count = 30_000_u32;
    run_job(2, Driver::Shm, |node| {
        let (builder, answered) = echo();
        let endpoint = builder.create(&node).unwrap();
        (0..count).for_each(|n| endpoint.send(other(&node), ECHO, &[n]).unwrap());
        (0..count).for_each(|n| assert_eq!(next_answer(&endpoint, &answered), n.to_ne_bytes()));
        node.barrier(PATIENCE).unwrap();
    });
}

fn two_nodes_flooding_each_other_from_handlers_lose_nothing(driver: Driver) {
    let count = if driver == Driver::Rdma { PAST_THE_CREDIT } else { 10_000 };
    run_job(2, driver, |node| {
        let (peer, (arrive, arrived), mut sent) = (other(&node), channel(), 0);
        let (block, blocked) = channel();
        let mut flood = move |message: &mut Message<'_>| {
            while sent < count {
                if !message.try_send(peer, ECHO, &[sent])?.is_taken() {
                    block.send(sent).unwrap();
                    break;
                }
                sent += 1;
            }
            Ok::<_, Error>(())
        };
        // One handler, so that each request, and each reply, sends as many more as it can.
        let endpoint = Endpoint::builder("flood")
            .handler(ECHO, move |mut message| {
                flood(&mut message)?;
                if message.payload().is_empty() {
                    return Ok(());
                }
                arrive.send(bytemuck::pod_read_unaligned::<u32>(message.payload())).unwrap();
                message.reply(ECHO, b"")
            })
            .create(&node)
            .unwrap();
        endpoint.send(node.id(), ECHO, b"").unwrap();
        let mut next = 0;
        let has_all = || {
            arrived.try_iter().for_each(|n| assert_eq!(n, std::mem::replace(&mut next, n + 1)));
            next == count
        };
        endpoint.wait_until(PATIENCE, has_all).unwrap();
        node.barrier(PATIENCE).unwrap();
        assert!(blocked.try_recv().unwrap() >= 2048);
    });
}

#[test]
fn a_handler_is_never_kept_busy_by_a_member_that_has_left() {
    run_job(2, Driver::Shm, |node| {
        let (builder, answered) = echo();
        let builder = builder.handler(FLOOD, |mut message| {
            assert!(message.try_send(NodeId(5), ECHO, b"").is_err());
            assert!(message.try_send(NodeId(1), HandlerId(9), b"").is_err());
            for _ in 0..PAST_THE_CREDIT {
                assert!(message.try_send(NodeId(1), ECHO, b"")?.is_taken());
            }
            message.reply(ANSWER, b"done")
        });
        let endpoint = builder.create(&node).unwrap();
        if node.id() == NodeId(0) {
            assert!(matches!(endpoint.wait_until(PATIENCE, || false), Err(Error::PeerLost(_))));
            endpoint.send(node.id(), FLOOD, b"").unwrap();
            assert_eq!(next_answer(&endpoint, &answered), b"done");
        }
    });
}

#[test]
fn a_departure_ends_a_receive_even_while_another_peer_floods() {
    run_job(3, Driver::Shm, |node| {
        let slow = |_: Message<'_>| {
            (0..500).for_each(|n| _ = std::hint::black_box(n));
            Ok(())
        };
        let endpoint = Endpoint::builder("flood").handler(ECHO, slow).create(&node).unwrap();
        match node.id().0 {
            0 => {
                let world = Comm::new(endpoint);
                world.set_deadline(PATIENCE);
                let outcome = world.recv_vec::<u8>(2, Tag(0));
                assert!(matches!(outcome, Err(Error::PeerLost(_))), "{outcome:?}");
            }
            1 => while endpoint.send(NodeId(0), ECHO, b"").is_ok() {},
            _ => thread::sleep(Duration::from_millis(100)),
        }
    });
}
