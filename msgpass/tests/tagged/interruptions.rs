//! Callers that drop, forget, time out or panic while a message is on its way.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use farside_fabric::internal::testing::run_job;
use farside_fabric::on_every_driver;
use farside_msgpass::{Comm, Driver, Error, Node, Rank, SharedBuffer, Tag};

use crate::{LONG, PATIENCE, PAUSE, assert_timed_out, expect, meet, meet_idly, pattern, run};

on_every_driver!(
    a_dropped_receive_leaves_its_message_to_the_next,
    so_do_two_in_a_row_into_shared_buffers,
    so_does_a_wait_that_times_out,
    so_does_a_scope_that_panics_and_its_buffer_is_left_alone,
    a_scope_that_fails_takes_back_a_send_that_is_being_read,
    a_send_that_timed_out_is_never_delivered,
);

/// How far a message has got when its receive is interrupted.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Stage {
    Unsent,
    Matched,
    Answered,
    Complete,
}

const STAGES: [Stage; 4] = [Stage::Unsent, Stage::Matched, Stage::Answered, Stage::Complete];

/// Rank 1 posts a receive in `interrupt`, calls what it is given, and then gives the receive up.
/// That message and the one behind it must both arrive, in order.
fn at_each_stage(driver: Driver, interrupt: impl Fn(&Comm, &dyn Fn()) + Sync) {
    run(2, driver, |world, node| {
        for (stage, length) in STAGES.into_iter().flat_map(|stage| [(stage, 8), (stage, LONG)]) {
            if world.rank() == 0 {
                send_up_to(stage, length, &world, node);
                continue;
            }
            if stage > Stage::Unsent {
                world.probe(0, Tag(1)).unwrap();
            }
            interrupt(&world, &|| {
                meet_idly(node);
                if stage == Stage::Complete {
                    world.recv(0, Tag(2), &mut [0_u8; 0]).unwrap();
                }
                meet_idly(node);
                world.endpoint().progress().unwrap();
            });
            meet_idly(node);
            expect(&world, 0, length);
            expect(&world, 0, 1);
        }
    });
}

fn send_up_to(stage: Stage, length: usize, world: &Comm, node: &Node) {
    let start = || {
        let request = world.start_send(1, Tag(0), pattern(length)).unwrap();
        world.send(1, Tag(1), &pattern(1)).unwrap();
        request
    };
    let mut request = (stage > Stage::Unsent).then(start);
    meet_idly(node);
    match stage {
        Stage::Unsent | Stage::Matched => {}
        Stage::Answered => drop(world.endpoint().progress().unwrap()),
        Stage::Complete => {
            request.take().unwrap().wait().unwrap();
            world.send(1, Tag(2), b"").unwrap();
        }
    }
    (0..2).for_each(|_| meet_idly(node));
    if let Some(request) = request.or_else(|| (stage == Stage::Unsent).then(start)) {
        request.wait().unwrap();
    }
}

fn a_dropped_receive_leaves_its_message_to_the_next(driver: Driver) {
    at_each_stage(driver, |world, advance| {
        let _request = world.start_recv(0, Tag(0), vec![0_u8; LONG]).unwrap();
        advance();
    });
}

fn so_do_two_in_a_row_into_shared_buffers(driver: Driver) {
    at_each_stage(driver, |world, advance| {
        let post = || world.start_recv(0, Tag(0), SharedBuffer::<u8>::zeroed(LONG).unwrap());
        let _requests = [post().unwrap(), post().unwrap()];
        advance();
    });
}

fn so_does_a_wait_that_times_out(driver: Driver) {
    at_each_stage(driver, |world, advance| {
        let requests = [0, 9].map(|tag| world.start_recv(0, Tag(tag), vec![0_u8; LONG]).unwrap());
        advance();
        world.set_deadline(Duration::ZERO);
        assert_timed_out(world.wait_any(&requests[1..]));
        assert_timed_out(world.wait_all(requests));
        world.set_deadline(PATIENCE);
    });
}

fn so_does_a_scope_that_panics_and_its_buffer_is_left_alone(driver: Driver) {
    at_each_stage(driver, |world, advance| {
        let mut buffer = vec![0_u8; LONG];
        let doomed = || {
            world.scope::<()>(|scope| {
                std::mem::forget(scope.recv(0, Tag(0), &mut buffer)?);
                advance();
                resume_unwind(Box::new("as asked"))
            })
        };
        assert!(catch_unwind(AssertUnwindSafe(doomed)).unwrap_err().is::<&str>());
        buffer.fill(0);
        world.endpoint().progress().unwrap();
        assert!(buffer == vec![0; LONG]);
    });
}

#[test]
fn a_send_goes_on_when_its_request_is_dropped_or_forgotten() {
    run(2, Driver::Shm, |world, node| {
        if world.rank() == 0 {
            drop(world.start_send(1, Tag(0), pattern(LONG)).unwrap());
            std::mem::forget(world.start_send(1, Tag(0), pattern(LONG + 1)).unwrap());
            drop(world.start_send_synchronous(1, Tag(0), pattern(2)).unwrap());
            world.send(1, Tag(0), &pattern(3)).unwrap();
            return meet(node);
        }
        meet(node);
        [LONG, LONG + 1, 2, 3].into_iter().for_each(|length| expect(&world, 0, length));
    });
}

#[test]
fn a_forgotten_receive_takes_its_message_and_no_other() {
    run(2, Driver::Shm, |world, _| {
        if world.rank() == 0 {
            return [LONG, 1].into_iter().for_each(|n| world.send(1, Tag(0), &pattern(n)).unwrap());
        }
        std::mem::forget(world.start_recv(0, Tag(0), vec![0_u8; LONG]).unwrap());
        expect(&world, 0, 1);
    });
}

fn a_scope_that_fails_takes_back_a_send_that_is_being_read(driver: Driver) {
    run(2, driver, |world, node| {
        if world.rank() == 1 {
            world.probe(0, Tag(0)).unwrap();
            let request = world.start_recv(0, Tag(0), vec![0_u8; LONG]).unwrap();
            meet_idly(node);
            let (buffer, status) = request.wait().unwrap();
            return assert_eq!(&buffer[..status.byte_len()], b"next");
        }
        let message = pattern(LONG);
        let outcome = world.scope::<()>(|scope| {
            _ = scope.send(1, Tag(0), &message)?;
            meet_idly(node);
            Err(Error::Misuse("as asked".to_owned()))
        });
        assert_eq!(outcome.unwrap_err().to_string(), "as asked");
        drop(message);
        world.send(1, Tag(0), b"next").unwrap();
    });
}

fn a_send_that_timed_out_is_never_delivered(driver: Driver) {
    run_job(2, driver, |node| {
        let world = Comm::world(&node).unwrap();
        world.set_deadline(PAUSE);
        let (late, awaited) = match world.rank() {
            Rank(0) => (world.send(1, Tag(0), &pattern(LONG)), "rank 1 to "),
            _ => (world.recv(0, Tag(9), &mut [0_u8]).map(drop), "a message from rank 0 with tag 9"),
        };
        let late = late.unwrap_err().to_string();
        assert!(late.starts_with(&format!("timed out waiting for {awaited}")), "{late}");

        node.barrier(PATIENCE).unwrap();
        world.set_deadline(PATIENCE);
        match world.rank() {
            Rank(0) => world.send(1, Tag(0), b"next").unwrap(),
            _ => assert_eq!(world.recv_vec::<u8>(0, Tag(0)).unwrap().0, b"next"),
        }
    });
}
