//! Waiting for requests, and cancelling them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{io, thread};

use farside_fabric::on_every_driver;
use farside_msgpass::{Comm, Driver, Error, Tag};

use crate::{LONG, PATIENCE, expect, meet, meet_idly, pattern, run};

on_every_driver!(
    a_scope_waits_for_requests_that_were_dropped_or_forgotten,
    a_cancelled_request_gives_its_buffer_back_and_delivers_nothing,
    a_receive_whose_sender_cancels_in_mid_transfer_takes_the_next_message,
);

#[test]
fn waiting_for_any_gives_requests_as_they_complete() {
    const ORDER: [u32; 3] = [1, 2, 0];
    run(2, Driver::Shm, |world, _| {
        if world.rank() == 0 {
            for tag in ORDER {
                world.send(1, Tag(tag), &pattern(LONG * tag as usize / 2)).unwrap();
                expect(&world, 1, 0);
            }
            return;
        }
        let post = |tag| world.start_recv(0, Tag(tag), vec![0_u8; LONG]).unwrap();
        let mut requests: Vec<_> = (0..3).map(post).collect();
        for tag in ORDER {
            let request = requests.remove(world.wait_any(&requests).unwrap());
            assert!(request.test().unwrap());
            assert!(requests.iter().all(|other| !other.test().unwrap()));
            assert_eq!(request.wait().unwrap().1.tag(), Tag(tag));
            world.send(0, Tag(0), b"").unwrap();
        }
        assert!(matches!(world.wait_any(&requests), Err(Error::Misuse(_))));
    });
}

fn a_scope_waits_for_requests_that_were_dropped_or_forgotten(driver: Driver) {
    run(2, driver, |world, _| {
        let other = 1 - world.rank().0;
        let outgoing: Vec<_> = (0..40).map(|n| pattern(if n < 2 { LONG + n } else { n })).collect();
        let mut incoming: Vec<_> = outgoing.iter().map(|it| vec![0_u8; it.len()]).collect();
        let exchange = world.scope(|scope| {
            for (n, (outgoing, incoming)) in outgoing.iter().zip(&mut incoming).enumerate() {
                let requests =
                    (scope.recv(other, Tag(0), incoming)?, scope.send(other, Tag(0), outgoing)?);
                match n % 3 {
                    0 => std::mem::forget(requests),
                    1 => drop(requests),
                    _ => assert_eq!(requests.0.wait()?.0, outgoing),
                }
            }
            Ok("the body's value")
        });
        assert_eq!(exchange.unwrap(), "the body's value");
        assert!(incoming == outgoing);
    });
}

#[test]
fn progress_alone_carries_a_long_message_out_of_a_scope() {
    let (has_arrived, message) = (AtomicBool::new(false), pattern(LONG));
    // On tcp the receiver cannot fetch the bytes by itself.
    run(2, Driver::Tcp, |world, _| {
        if world.rank() == 1 {
            expect(&world, 0, LONG);
            return has_arrived.store(true, Relaxed);
        }
        let start = Instant::now();
        let overlap = world.scope(|scope| {
            _ = scope.send(1, Tag(0), &message)?;
            while !has_arrived.load(Relaxed) {
                assert!(start.elapsed() < PATIENCE);
                scope.progress()?;
                thread::yield_now();
            }
            Ok(())
        });
        overlap.unwrap();
    });
}

#[test]
fn a_scope_that_fails_with_its_own_error_gives_that_and_cancels_its_requests() {
    type Any = Box<dyn std::error::Error>;
    run(1, Driver::Shm, |world, _| {
        let mut space = [0_u8; 2];
        let ours = world.scope_with_error(|scope| -> Result<(), Any> {
            _ = scope.recv(0, Tag(0), &mut space)?;
            Err(io::Error::other("the disk is full").into())
        });
        assert!(ours.unwrap_err().is::<io::Error>());
        world.send(0, Tag(0), &pattern(3)).unwrap();

        let of_a_request = world.scope_with_error(|scope| -> Result<(), Any> {
            _ = scope.recv(0, Tag(0), &mut space)?;
            Ok(())
        });
        assert!(matches!(of_a_request.unwrap_err().downcast_ref(), Some(Error::Misfit { .. })));
        expect(&world, 0, 3);
    });
}

fn a_cancelled_request_gives_its_buffer_back_and_delivers_nothing(driver: Driver) {
    run(2, driver, |world, node| {
        if world.rank() == 0 {
            let long = world.start_send(1, Tag(0), pattern(LONG)).unwrap();
            let short = world.start_send_synchronous(1, Tag(0), pattern(1)).unwrap();
            meet(node);
            assert!(long.cancel().unwrap() == (pattern(LONG), None));
            assert_eq!(short.cancel().unwrap(), (pattern(1), None));
            return world.send(1, Tag(1), &pattern(2)).unwrap();
        }
        let request = world.start_recv(0, Tag(1), vec![9_u8; 2]).unwrap();
        assert_eq!(request.cancel().unwrap(), (vec![9; 2], None));
        meet(node);
        world.probe(0, Tag(1)).unwrap();
        expect(&world, 0, 2);
    });
}

#[test]
fn cancelling_too_late_gives_the_status() {
    run(2, Driver::Shm, |world, _| {
        if world.rank() == 0 {
            let request = world.start_send(1, Tag(0), pattern(3)).unwrap();
            assert_eq!(request.cancel().unwrap().1.unwrap().byte_len(), 3);
            return world.send(1, Tag(0), &pattern(LONG)).unwrap();
        }
        for length in [3, LONG] {
            world.probe(0, Tag(0)).unwrap();
            let request = world.start_recv(0, Tag(0), vec![0_u8; length]).unwrap();
            let (buffer, status) = request.cancel().unwrap();
            assert!(buffer == pattern(length) && status.unwrap().byte_len() == length);
        }
    });
}

fn a_receive_whose_sender_cancels_in_mid_transfer_takes_the_next_message(driver: Driver) {
    run(2, driver, |world, node| {
        if world.rank() == 0 {
            let request = world.start_send(1, Tag(0), pattern(LONG)).unwrap();
            meet_idly(node);
            assert_eq!(request.cancel().unwrap().1, None);
            return world.send(1, Tag(0), &pattern(LONG - 1)).unwrap();
        }
        world.probe(0, Tag(0)).unwrap();
        let request = world.start_recv(0, Tag(0), vec![0_u8; LONG]).unwrap();
        meet(node);
        let (buffer, status) = request.wait().unwrap();
        assert!(buffer[..status.byte_len()] == pattern(LONG - 1));
    });
}

#[test]
fn one_failure_ends_a_wait_for_all_and_leaves_every_message_queued() {
    run(1, Driver::Shm, |world, _| {
        [1, 9].into_iter().for_each(|length| world.send(0, Tag(0), &pattern(length)).unwrap());
        let post = |tag| world.start_recv(0, Tag(tag), vec![0_u8; 4]).unwrap();
        let outcome = world.wait_all([post(5), post(0), post(0)]);
        assert!(matches!(outcome, Err(Error::Misfit { bytes: 9, .. })), "{outcome:?}");
        [1, 9].into_iter().for_each(|length| expect(&world, 0, length));
    });
}

#[test]
fn requests_of_related_communicators_can_be_awaited_together_and_no_others() {
    run(1, Driver::Shm, |world, node| {
        let related = world.duplicate().unwrap();
        let stranger = Comm::from_peers(node, "stranger", []).unwrap();
        let requests = [&world, &related, &stranger]
            .map(|comm| comm.start_recv(0, Tag(0), vec![0_u8]).unwrap());
        related.send(0, Tag(0), b"x").unwrap();
        assert_eq!(world.wait_any(&requests[..2]).unwrap(), 1);
        assert!(matches!(world.wait_any(&requests), Err(Error::Misuse(_))));
    });
}
