//! Waiting on an endpoint's descriptor.

use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use farside_fabric::internal::testing::run_job;
use farside_fabric::on_every_driver;
use farside_msgpass::{Driver, NodeId, Sleep};
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::{ANSWER, PATIENCE, echo, other};

on_every_driver!(a_message_wakes_an_event_loop,);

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
            while let Sleep::AtMost(nap) = endpoint.arm().unwrap() {
                thread::sleep(nap);
            }
            node.barrier(PATIENCE).unwrap();
            let mut descriptor = [PollFd::new(endpoint.as_fd(), PollFlags::POLLIN)];
            assert_eq!(ppoll(&mut descriptor, Some(PATIENCE.into()), None), Ok(1));
        }
        node.barrier(2 * PATIENCE).unwrap();
    });
}
