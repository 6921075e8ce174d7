//! Short sends to a rank that makes no call.

use std::sync::Barrier;
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Instant;

use farside_fabric::internal::testing::run_job;
use farside_fabric::on_every_driver;
use farside_msgpass::{Comm, Driver, Endpoint, Error, HandlerId, Layout, Node, Tag};

use crate::{PATIENCE, PAUSE, expect, meet, meet_idly, pattern, run};

on_every_driver!(
    short_sends_return_while_the_receiver_computes_and_arrive_while_the_sender_does,
    short_active_messages_do_the_same,
    short_sends_arrive_though_the_sender_drops_its_communicator_at_once,
);

const NOTE: HandlerId = HandlerId(0);

/// Counts and lengths of messages, each within the limits and more than a ring holds.
fn floods(driver: Driver) -> &'static [(usize, usize)] {
    match driver {
        Driver::Rdma => &[(1500, 8), (28, 32 << 10)],
        _ => &[(20_000, 8), (28, 32 << 10), (3, 256 << 10)],
    }
}

fn numbered(n: usize, length: usize) -> Vec<u8> {
    let mut message = if length > 8 { pattern(length) } else { vec![0; 8] };
    message[..8].copy_from_slice(&n.to_ne_bytes());
    message
}

fn short_sends_return_while_the_receiver_computes_and_arrive_while_the_sender_does(driver: Driver) {
    run(2, driver, |world, node| {
        for &(count, length) in floods(driver) {
            world.barrier().unwrap();
            let mut messages = (0..count).map(|n| numbered(n, length));
            if world.rank() == 0 {
                messages.try_for_each(|message| world.send(1, Tag(0), &message)).unwrap();
                meet_idly(node);
            } else {
                meet_idly(node);
                assert!(messages.all(|it| world.recv_vec::<u8>(0, Tag(0)).unwrap().0 == it));
            }
            meet_idly(node);
        }
    });
}

/// A payload, and the name of the thread that ran its handler.
type Note = (Vec<u8>, Option<String>);

fn noting(node: &Node) -> (Comm, Receiver<Note>) {
    let (notes, noted) = channel();
    let builder = Endpoint::builder("notes").handler(NOTE, move |message| {
        let note = (message.payload().to_vec(), thread::current().name().map(str::to_owned));
        notes.send(note).map_err(Error::other)
    });
    let world = Comm::new(builder.create(node).unwrap());
    world.set_deadline(PATIENCE);
    (world, noted)
}

#[track_caller]
fn expect_notes((world, noted): &(Comm, Receiver<Note>), (count, length): (usize, usize)) {
    let mut notes = Vec::new();
    let have_come = || {
        notes.extend(noted.try_iter().take(count - notes.len()));
        notes.len() == count
    };
    world.endpoint().wait_until(PATIENCE, have_come).unwrap();
    for (n, (payload, ran_on)) in notes.into_iter().enumerate() {
        assert!(payload == numbered(n, length), "message {n} is {:?}", &payload[..8]);
        assert_eq!(ran_on.as_deref(), thread::current().name());
    }
}

fn send_notes(world: &Comm, numbers: impl Iterator<Item = usize>, length: usize) {
    let other = world.peer(1 - world.rank().0).unwrap().id();
    numbers.for_each(|n| world.endpoint().send(other, NOTE, &numbered(n, length)).unwrap());
}

fn short_active_messages_do_the_same(driver: Driver) {
    run_job(2, driver, |node| {
        let noting = noting(&node);
        for (count, length) in [(2048, 400), (28, 32 << 10)] {
            (noting.0.rank() == 0).then(|| send_notes(&noting.0, 0..count, length));
            meet_idly(&node);
            (noting.0.rank() == 1).then(|| expect_notes(&noting, (count, length)));
            meet_idly(&node);
            noting.0.barrier().unwrap();
        }
    });
}

fn short_sends_arrive_though_the_sender_drops_its_communicator_at_once(driver: Driver) {
    let lengths = || (0..28).map(|n| (32 << 10) - n);
    run(2, driver, |world, node| {
        let copy = world.duplicate().unwrap();
        if world.rank() == 0 {
            lengths().for_each(|length| copy.send(1, Tag(0), &pattern(length)).unwrap());
            drop(copy);
            meet_idly(node);
            return drop(world);
        }
        meet_idly(node);
        lengths().for_each(|length| expect(&copy, 0, length));
    });
}

#[test]
fn the_root_of_unchecked_broadcasts_does_not_wait_for_a_rank_that_computes() {
    run(2, Driver::Shm, |world, node| {
        let unchecked = world.duplicate_unchecked().unwrap();
        (world.rank() == 1).then(|| meet_idly(node));
        for length in (0..40).map(|n| 20_000 + n) {
            let mut data = if world.rank() == 0 { pattern(length) } else { vec![0; length] };
            unchecked.broadcast(0, &mut data).unwrap();
            assert!(data == pattern(length));
        }
        (world.rank() == 0).then(|| meet_idly(node));
        meet_idly(node);
    });
}

#[test]
fn a_short_send_of_any_kind_is_done_with_its_buffer_when_it_ends() {
    const COUNT: usize = 28;
    const LENGTH: usize = 32 << 10;
    run(2, Driver::Shm, |world, node| {
        if world.rank() == 1 {
            meet_idly(node);
            (0..COUNT).for_each(|_| expect(&world, 0, LENGTH));
            return meet_idly(node);
        }
        let halves = Layout::indexed([LENGTH / 2..LENGTH, 0..LENGTH / 2]).unwrap();
        for n in 0..COUNT {
            let mut swapped = pattern(LENGTH);
            swapped.rotate_left(LENGTH / 2);
            let mut picked = halves.of(swapped).unwrap();
            match n % 4 {
                0 => world.send(1, Tag(0), &picked).unwrap(),
                1 => world.scope(|scope| scope.send(1, Tag(0), &picked).map(drop)).unwrap(),
                2 => picked = world.start_send(1, Tag(0), picked).unwrap().wait().unwrap().0,
                _ => {
                    let future = world.handle().unwrap().send(1, Tag(0), picked);
                    picked = future.wait(PATIENCE).unwrap().0;
                }
            }
            picked.whole_mut().fill(0);
        }
        (0..2).for_each(|_| meet_idly(node));
    });
}

#[test]
fn a_rank_that_only_sends_finds_the_credit_that_has_come_back() {
    const LENGTH: usize = 4096;
    // Unlike a node's, this barrier polls no endpoint.
    let turn = Barrier::new(2);
    run(2, Driver::Shm, |world, _| {
        world.set_deadline(PATIENCE / 10);
        let unchecked = world.duplicate_unchecked().unwrap();
        let mut outcome = Ok(());
        // Each round fits the ring, and all together are several times the credit.
        for _ in 0..100 {
            let mut data = pattern(LENGTH);
            let mut round = || {
                (0..10).try_for_each(|_| {
                    match world.rank().0 {
                        0 => world.send(1, Tag(0), &data)?,
                        _ => _ = world.recv(0, Tag(0), &mut data)?,
                    }
                    unchecked.broadcast(0, &mut data)
                })
            };
            for rank in 0..2 {
                if world.rank() == rank && outcome.is_ok() {
                    outcome = round();
                }
                turn.wait();
            }
        }
        outcome.unwrap();
    });
}

#[test]
fn short_sends_complete_for_a_program_that_only_polls() {
    const LENGTH: usize = 32 << 10;
    let polls: [fn(&Comm); 3] = [
        |_| {},
        |world| _ = world.endpoint().progress().unwrap(),
        |world| _ = world.endpoint().arm().unwrap(),
    ];
    run(2, Driver::Shm, |world, node| {
        for poll in polls {
            if world.rank() == 0 {
                let start = |_| world.start_send(1, Tag(0), pattern(LENGTH)).unwrap();
                let sends: Vec<_> = (0..28).map(start).collect();
                let since = Instant::now();
                while !sends.iter().all(|send| send.test().unwrap()) {
                    assert!(since.elapsed() < PATIENCE, "they wait for the receiver");
                    poll(&world);
                }
                meet_idly(node);
            } else {
                meet_idly(node);
                (0..28).for_each(|_| expect(&world, 0, LENGTH));
            }
            world.barrier().unwrap();
        }
    });
}

/// The thread that sees a backlog off has to poll, and so finds the messages that come meanwhile.
#[test]
fn handlers_wait_for_the_programs_own_thread_and_keep_their_order() {
    const LENGTH: usize = 32 << 10;
    type Call = fn(&Comm) -> Box<dyn FnOnce() + '_>;
    let calls: [Call; 3] = [
        |world| Box::new(|| expect(world, 1, 5)),
        |world| {
            let receive = world.start_recv(1, Tag(0), pattern(5)).unwrap();
            Box::new(|| drop(receive.wait().unwrap()))
        },
        |world| {
            Box::new(|| drop(world.probe_matched(1, Tag(0)).unwrap().recv_vec::<u8>().unwrap()))
        },
    ];
    run_job(2, Driver::Shm, |node| {
        let noting @ (world, noted) = &noting(&node);
        for call in calls {
            if world.rank() == 1 {
                meet_idly(&node);
                send_notes(world, 0..10, 8);
                (0..28).for_each(|_| expect(world, 0, LENGTH));
                thread::sleep(PAUSE);
                send_notes(world, 10..20, 8);
                world.send(0, Tag(0), &pattern(5)).unwrap();
                meet_idly(&node);
            } else {
                let first_call_after = call(world);
                (0..28).for_each(|_| world.send(1, Tag(0), &pattern(LENGTH)).unwrap());
                (0..2).for_each(|_| meet_idly(&node));
                assert_eq!(noted.try_recv().ok(), None);
                first_call_after();
                expect_notes(noting, (20, 8));
            }
            meet(&node);
            meet_idly(&node);
        }
    });
}
