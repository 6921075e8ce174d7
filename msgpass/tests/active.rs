//! One suite for active messages, on every driver.

use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Duration;

use farside_fabric::internal::run_job;
use farside_fabric::on_every_driver;
use farside_msgpass::{Driver, Endpoint, EndpointBuilder, Error, HandlerId, Node, NodeId, Sleep};
use nix::poll::{PollFd, PollFlags, ppoll};

const PATIENCE: Duration = Duration::from_secs(60);
const ECHO: HandlerId = HandlerId(0);
const ANSWER: HandlerId = HandlerId(300);
const FAULTY: HandlerId = HandlerId(1);

on_every_driver!(
    a_request_of_any_size_gets_its_reply,
    two_nodes_flooding_each_other_get_every_reply_in_order,
    a_message_wakes_an_event_loop,
);

fn echo() -> (EndpointBuilder, Receiver<Vec<u8>>) {
    let (answers, answered) = channel();
    let builder = Endpoint::builder("echo")
        .handler(ECHO, |message| {
            let payload = message.payload();
            message.reply(ANSWER, payload)
        })
        .handler(ANSWER, move |message| {
            answers.send(message.payload().to_vec()).unwrap();
            Ok(())
        });
    (builder, answered)
}

fn next_answer(endpoint: &Endpoint, answered: &Receiver<Vec<u8>>) -> Vec<u8> {
    let mut answer = None;
    let arrived = || {
        answer = answered.try_recv().ok();
        answer.is_some()
    };
    endpoint.wait_until(PATIENCE, arrived).unwrap();
    answer.unwrap()
}

fn other(node: &Node) -> NodeId {
    node.peers()[0].id()
}

fn a_request_of_any_size_gets_its_reply(driver: Driver) {
    run_job(2, driver, |node| {
        let (builder, answered) = echo();
        let endpoint = builder.create(&node).unwrap();
        for length in [0, 1, 4152, 4153, 8240, 8241, 65_592, 65_593, 400_000] {
            let payload: Vec<u8> = (0..length).map(|n| (n % 251 + node.id().0) as u8).collect();
            for to in [other(&node), node.id()] {
                endpoint.send(to, ECHO, &payload).unwrap();
                assert!(next_answer(&endpoint, &answered) == payload, "{length}");
            }
        }
        // The peer may still be asking, and is answered from inside the barrier.
        node.barrier(PATIENCE).unwrap();
    });
}

fn two_nodes_flooding_each_other_get_every_reply_in_order(driver: Driver) {
    let count = if driver == Driver::Rdma { 2500_u32 } else { 30_000 };
    run_job(2, driver, |node| {
        let (builder, answered) = echo();
        let endpoint = builder.create(&node).unwrap();
        (0..count).for_each(|n| endpoint.send(other(&node), ECHO, &[n]).unwrap());
        (0..count).for_each(|n| assert_eq!(next_answer(&endpoint, &answered), n.to_ne_bytes()));
        node.barrier(PATIENCE).unwrap();
    });
}

fn a_message_wakes_an_event_loop(driver: Driver) {
    run_job(2, driver, |node| {
        let (builder, answered) = echo();
        let endpoint = builder.create(&node).unwrap();
        if node.id() == NodeId(0) {
            thread::sleep(Duration::from_millis(100));
            endpoint.send(other(&node), ANSWER, b"wake up").unwrap();
        } else {
            while let sleep = endpoint.arm().unwrap()
                && answered.try_recv().is_err()
            {
                let timeout = if let Sleep::AtMost(nap) = sleep { nap } else { PATIENCE };
                let mut descriptor = [PollFd::new(endpoint.as_fd(), PollFlags::POLLIN)];
                let ready = ppoll(&mut descriptor, Some(timeout.into()), None).unwrap();
                assert!(ready == 1 || sleep != Sleep::UntilWoken);
            }
        }
        node.barrier(2 * PATIENCE).unwrap();
    });
}

#[test]
fn mistakes_with_handlers_are_named_and_leave_the_endpoint_usable() {
    run_job(1, Driver::Shm, |node| {
        let (builder, answered) = echo();
        let builder = builder.handler(FAULTY, |message| match message.payload() {
            b"panic" => panic!("as asked"),
            b"stray" => message.reply(HandlerId(9), b""),
            _ => message.reply(FAULTY, b"again"),
        });
        let (endpoint, us) = (builder.create(&node).unwrap(), node.id());

        let unknown = endpoint.send(us, HandlerId(9), b"").unwrap_err();
        assert_eq!(unknown.to_string(), "node 0 has no handler 9");
        for (payload, problem) in [
            (b"panic", "it panicked: as asked"),
            (b"stray", "node 0 has no handler 9"),
            (b"again", "a reply cannot be replied to"),
        ] {
            endpoint.send(us, FAULTY, payload).unwrap();
            let error = endpoint.wait_until(PATIENCE, || false).unwrap_err().to_string();
            assert_eq!(error, format!("handler 1 failed on a message from node 0: {problem}"));
        }
        let reentry = || matches!(endpoint.progress(), Err(Error::Misuse(_)));
        endpoint.wait_until(PATIENCE, reentry).unwrap();

        endpoint.send(us, ECHO, b"fine").unwrap();
        assert_eq!(next_answer(&endpoint, &answered), b"fine");
    });
}

#[test]
fn a_handler_registered_twice_fails_the_endpoint_on_every_node() {
    run_job(2, Driver::Shm, |node| {
        let id = if node.id() == NodeId(0) { ECHO } else { FAULTY };
        let error = echo().0.handler(id, |_| Ok(())).create(&node).unwrap_err().to_string();
        assert!(error.contains("handler 0 is registered twice"), "{error}");
    });
}

#[test]
fn a_blocking_call_on_its_thread_leaves_an_event_loop_armed() {
    run_job(2, Driver::Shm, |node| {
        let (builder, _answered) = echo();
        let endpoint = builder.create(&node).unwrap();
        if node.id() == NodeId(0) {
            thread::sleep(Duration::from_millis(100));
            node.barrier(PATIENCE).unwrap();
            thread::sleep(Duration::from_millis(100));
            endpoint.send(other(&node), ANSWER, b"wake up").unwrap();
        } else {
            assert_eq!(endpoint.arm().unwrap(), Sleep::UntilWoken);
            node.barrier(PATIENCE).unwrap();
            let mut descriptor = [PollFd::new(endpoint.as_fd(), PollFlags::POLLIN)];
            assert_eq!(ppoll(&mut descriptor, Some(PATIENCE.into()), None), Ok(1));
        }
        node.barrier(2 * PATIENCE).unwrap();
    });
}

#[test]
fn a_departure_ends_a_receive_even_while_another_peer_floods() {
    run_job(3, Driver::Shm, |node| {
        let slow = |_: farside_msgpass::Message<'_>| {
            (0..500).for_each(|n| _ = std::hint::black_box(n));
            Ok(())
        };
        let endpoint = Endpoint::builder("flood").handler(ECHO, slow).create(&node).unwrap();
        match node.id().0 {
            0 => {
                let world = farside_msgpass::Comm::new(endpoint);
                world.set_deadline(PATIENCE).unwrap();
                let outcome = world.recv_vec::<u8>(2, farside_msgpass::Tag(0));
                assert!(matches!(outcome, Err(Error::PeerLost(_))), "{outcome:?}");
            }
            1 => while endpoint.send(NodeId(0), ECHO, b"").is_ok() {},
            _ => thread::sleep(Duration::from_millis(100)),
        }
    });
}
