//! Replies, at once and later.

use std::sync::mpsc::channel;
use std::thread;

use farside_fabric::internal::testing::run_job;
use farside_fabric::on_every_driver;
use farside_msgpass::{Comm, Driver, HandlerId, NodeId, Reply};

use crate::{ANSWER, ECHO, PAST_THE_CREDIT, PATIENCE, echo, next_answer, other};

on_every_driver!(
    a_request_of_any_size_gets_its_reply,
    another_thread_may_reply_later_and_in_any_order,
);

const LATER: HandlerId = HandlerId(1);

fn a_request_of_any_size_gets_its_reply(driver: Driver) {
    run_job(2, driver, |node| {
        let (builder, answered) = echo();
        let endpoint = builder.create(&node).unwrap();
        for length in [0, 1, 4152, 4153, 8240, 8241, 65_592, 65_593, 150_000] {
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

fn another_thread_may_reply_later_and_in_any_order(driver: Driver) {
    run_job(2, driver, |node| {
        let ((builder, answered), (jobs, queue)) = (echo(), channel::<(Vec<u8>, Reply)>());
        let builder = builder.handler(LATER, move |message| {
            jobs.send((message.payload().to_vec(), message.defer()?)).unwrap();
            Ok(())
        });
        let (endpoint, peer) = (builder.create(&node).unwrap(), other(&node));
        let worker = thread::spawn(move || {
            for (request, reply) in queue.iter().take(3).collect::<Vec<_>>().into_iter().rev() {
                assert_eq!(reply.destination(), peer);
                reply.send(ANSWER, &request.repeat(35_000)).unwrap();
            }
        });
        let requests: [&[u8]; 3] = [b"", b"a", b"bc"];
        requests.iter().for_each(|&request| endpoint.send(peer, LATER, request).unwrap());
        for request in requests.iter().rev() {
            assert!(next_answer(&endpoint, &answered) == request.repeat(35_000));
        }
        node.barrier(PATIENCE).unwrap();
        worker.join().unwrap();
    });
}

#[test]
fn a_handle_serves_requests_while_the_owner_computes() {
    run_job(2, Driver::Shm, |node| {
        let (builder, answered) = echo();
        let world = Comm::new(builder.create(&node).unwrap());
        let handle = world.handle().unwrap();
        let request = handle.send_active(1 - world.rank().0, ECHO, vec![7_u8; 70_000]);
        assert!(answered.recv_timeout(PATIENCE).unwrap() == request.wait(PATIENCE).unwrap().0);
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
fn kept_tokens_hold_the_sender_back_and_dropped_ones_let_it_go_on() {
    run_job(2, Driver::Shm, |node| {
        let ((builder, answered), (keep, kept)) = (echo(), channel());
        let builder = builder.handler(LATER, move |message| {
            // Once nobody keeps them, they are dropped at once.
            drop(keep.send(message.defer()?));
            Ok(())
        });
        let endpoint = builder.create(&node).unwrap();
        if node.id() == NodeId(1) {
            node.barrier(PATIENCE).unwrap();
            drop(kept);
            return node.barrier(PATIENCE).unwrap();
        }
        let send = || endpoint.send(other(&node), LATER, b"");
        (0..2048).for_each(|_| send().unwrap());
        endpoint.set_deadline(PATIENCE / 600);
        assert!((2048..PAST_THE_CREDIT).any(|_| send().is_err()));
        node.barrier(PATIENCE).unwrap();

        endpoint.set_deadline(PATIENCE);
        (0..2 * PAST_THE_CREDIT).for_each(|_| send().unwrap());
        endpoint.send(other(&node), ECHO, b"last").unwrap();
        assert_eq!(next_answer(&endpoint, &answered), b"last");
        node.barrier(PATIENCE).unwrap();
    });
}
