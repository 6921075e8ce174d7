//! What a send has accepted arrives, even if its process exits without dropping anything.
#![allow(clippy::exit, reason = "users' programs do")]

use std::sync::atomic::Ordering::Acquire;
use std::sync::mpsc;
use std::time::Duration;
use std::{process, thread};

use farside_fabric::{Window, on_every_driver};
use farside_msgpass::{
    Comm, Departure, Driver, Endpoint, Error, HandlerId, Node, NodeId, Sum, Tag,
};
use farside_sst::group::{Delivery, Group};
use farside_sst::{Schema, Table};

use crate::PATIENCE;
use crate::job::{Start, run, run_each};

/// Long enough for an exit that does not wait to be over.
const BUSY: Duration = Duration::from_millis(500);
/// Together, more than a socket's receiver holds.
const MESSAGES: u8 = 30;
const LENGTH: usize = 30_000;

on_every_driver!(
    messages_arrive_after_an_exit_with_unread_input,
    short_sends_that_no_transport_had_room_for_arrive_after_an_exit,
    a_message_behind_an_unfinished_one_arrives_and_is_not_taken_for_it,
    a_collective_completes_everywhere_though_each_rank_exits_right_after_it,
    a_put_lands_after_an_exit,
    a_groups_messages_are_delivered_after_an_exit,
);

fn join(driver: Driver) -> farside_fabric::Result<Node> {
    Node::builder().transports([driver]).from_env()
}

fn send_all(world: &Comm) -> farside_msgpass::Result<()> {
    let to = 1 - world.rank().0;
    (0..MESSAGES).try_for_each(|n| world.send(to, Tag(0), &vec![n; LENGTH]))
}

fn expect_all(world: &Comm) -> farside_msgpass::Result<()> {
    for n in 0..MESSAGES {
        assert!(world.recv_vec::<u8>(1, Tag(0))?.0 == [n; LENGTH]);
    }
    match world.recv_vec::<u8>(1, Tag(0)) {
        Err(Error::PeerLost(lost)) => assert_eq!(lost.departure(), Departure::Exited),
        other => panic!("{other:?}"),
    }
    Ok(())
}

fn messages_arrive_after_an_exit_with_unread_input(driver: Driver) {
    let cases = ["at once", "while another thread is in a call"];
    let jobs = run_each(Start::Launched(2, &[]), cases, |exit| {
        let node = join(driver)?;
        let world = Comm::world(&node)?;
        if world.rank() == 0 {
            world.send(1, Tag(1), b"never read")?;
            thread::sleep(BUSY);
            return Ok(expect_all(&world)?);
        }
        send_all(&world)?;
        if exit != "at once" {
            thread::spawn(move || world.recv_vec::<u8>(0, Tag(2)).map(drop));
            thread::sleep(BUSY / 10);
        }
        process::exit(0)
    });
    jobs.iter().for_each(|job| job.succeeded_quietly());
}

fn short_sends_that_no_transport_had_room_for_arrive_after_an_exit(driver: Driver) {
    let job = run(Start::Launched(2, &[]), || {
        let node = join(driver)?;
        let world = Comm::world(&node)?;
        // On a thread of its own, this does not serve the endpoint.
        let meet_idly = || thread::scope(|it| it.spawn(|| node.barrier(PATIENCE)).join().unwrap());
        if world.rank() == 0 {
            meet_idly()?;
            return Ok(expect_all(&world.with_deadline(PATIENCE))?);
        }
        send_all(&world.with_deadline(PATIENCE))?;
        meet_idly()?;
        process::exit(0)
    });
    job.succeeded_quietly();
}

#[test]
fn they_arrive_when_the_exit_is_a_failure_or_comes_from_inside_a_call() {
    let jobs = run_each(Start::Launched(2, &[]), ["failure", "inside"], |exit| {
        let node = join(Driver::Tcp)?;
        let world = Comm::world(&node)?;
        if world.rank() == 0 {
            world.send(1, Tag(1), b"never read")?;
            thread::sleep(3 * BUSY);
            expect_all(&world)?;
            println!("all arrived");
            process::exit(3);
        }
        send_all(&world)?;
        if exit == "inside" {
            world.endpoint().wait_until(PATIENCE, || process::exit(3))?;
        }
        process::exit(3)
    });
    for job in jobs {
        job.exited_with(3).said("all arrived");
    }
}

#[test]
fn two_ranks_that_exit_with_full_sockets_do_not_wait_for_each_other() {
    let job = run(Start::Launched(2, &[]), || {
        let node = join(Driver::Tcp)?;
        let world = Comm::world(&node)?;
        // Either may be gone before the other has sent all.
        drop(send_all(&world));
        drop(world.start_send(1 - world.rank().0, Tag(1), vec![0_u8; 1 << 20]));
        process::exit(0)
    });
    job.succeeded_quietly();
}

#[test]
fn a_dropped_request_and_a_deferred_reply_arrive_too() {
    const ASK: HandlerId = HandlerId(0);
    const ANSWER: HandlerId = HandlerId(1);
    let job = run(Start::Launched(2, &[]), || {
        let node = join(Driver::Shm)?;
        let ((deferred, replies), (answers, answered)) = (mpsc::channel(), mpsc::channel());
        let endpoint = Endpoint::builder("world")
            .handler(ASK, move |message| deferred.send(message.defer()?).map_err(Error::other))
            .handler(ANSWER, move |_| answers.send(()).map_err(Error::other));
        let world = Comm::new(endpoint.create(&node)?);
        if world.rank() == 0 {
            world.endpoint().send(NodeId(1), ASK, b"")?;
            thread::sleep(BUSY);
            assert!(world.recv_vec::<u8>(1, Tag(0))?.0 == vec![7; 1 << 20]);
            assert_eq!(world.recv_vec::<u8>(1, Tag(0))?.0, b"behind it");
            return Ok(world.endpoint().wait_until(PATIENCE, || answered.try_recv().is_ok())?);
        }
        let mut reply = None;
        world.endpoint().wait_until(PATIENCE, || {
            reply = replies.try_recv().ok();
            reply.is_some()
        })?;
        drop(world.start_send(0, Tag(0), vec![7_u8; 1 << 20])?);
        world.send(0, Tag(0), b"behind it")?;
        reply.unwrap().send(ANSWER, b"")?;
        process::exit(0)
    });
    job.succeeded_quietly();
}

fn a_message_behind_an_unfinished_one_arrives_and_is_not_taken_for_it(driver: Driver) {
    let job = run(Start::Launched(2, &[]), || {
        let node = join(driver)?;
        let world = Comm::world(&node)?;
        if world.rank() == 1 {
            let _unfinished = world.start_send(0, Tag(0), vec![7_u8; 1 << 20])?;
            world.send(0, Tag(0), b"behind it")?;
            world.send(0, Tag(1), b"last words")?;
            process::exit(3);
        }
        let gone = world.recv_vec::<u8>(1, Tag(2)).unwrap_err().to_string();
        assert!(gone.contains("exited with status 3"), "{gone}");
        assert_eq!(world.recv_vec::<u8>(1, Tag(1))?.0, b"last words");
        // Receives that end unseen leave the gap to the next.
        let start = || world.start_recv(1, Tag(0), vec![0_u8; 1 << 20]);
        drop(start()?);
        assert_eq!(start()?.cancel()?.1, None);
        let future = world.handle()?.recv_vec::<u8>(1, Tag(0));
        world.endpoint().progress()?;
        drop(future);
        let gap = world.recv_vec::<u8>(1, Tag(0)).unwrap_err();
        assert!(matches!(gap, Error::PeerLost(_)) && gap.to_string().contains("not finished"));
        assert_eq!(world.recv_vec::<u8>(1, Tag(0))?.0, b"behind it");
        process::exit(3)
    });
    job.exited_with(3);
}

fn a_collective_completes_everywhere_though_each_rank_exits_right_after_it(driver: Driver) {
    let job = run(Start::Launched(5, &[]), || {
        let node = join(driver)?;
        let world = Comm::world(&node)?;
        // So that the others are gone before it has the result.
        let is_slow = world.rank() == 3;
        let add = |left: u32, right: u32| {
            thread::sleep(if is_slow { BUSY / 5 } else { Duration::ZERO });
            left + right
        };
        assert_eq!(world.allreduce_one(1, Sum)?, 5);
        assert_eq!(world.allreduce_one(1, add)?, 5);
        process::exit(0)
    });
    job.succeeded_quietly();
}

fn a_groups_messages_are_delivered_after_an_exit(driver: Driver) {
    let job = run(Start::Launched(3, &[]), || {
        let node = join(driver)?;
        let mut group = Group::builder("group").ring_bytes(16 << 10).create(&node)?;
        if node.id() == NodeId(2) {
            group.send(&[0; LENGTH], PATIENCE)?;
            (1..4).try_for_each(|n| group.sender().send(&[n; LENGTH], PATIENCE))?;
            process::exit(0);
        }
        let mut heard = Vec::new();
        loop {
            match group.recv(PATIENCE)? {
                Delivery::Message(message) => heard.push(message.payload()[LENGTH - 1]),
                Delivery::View(view) if view.id() > 0 => break,
                _ => {}
            }
        }
        assert_eq!(heard, [0, 1, 2, 3]);
        Ok(())
    });
    job.succeeded_quietly();
}

fn a_put_lands_after_an_exit(driver: Driver) {
    // More than a link takes at once, but for an emulated device.
    let words = if driver == Driver::Rdma { 1 << 12 } else { 1 << 19 };
    let job = run(Start::Launched(2, &[]), || {
        let node = join(driver)?;
        let mut schema = Schema::new();
        let (values, round) = (schema.values::<u64>("values", words), schema.counter("round"));
        let mut table = Table::create(&node, "table", schema)?;
        if node.id() == NodeId(0) {
            return Ok(table.wait_until(PATIENCE, |rows| rows.get(NodeId(1), round) == 4)?);
        }
        for n in 1..=4 {
            table.set_elements(values, &vec![n; words]);
            table.advance_to(round, n);
            table.put()?;
        }
        process::exit(0)
    });
    job.succeeded_quietly();
}

#[test]
fn a_write_to_a_window_over_tcp_lands_after_an_exit() {
    const WORDS: usize = 1 << 21;
    let job = run(Start::Launched(2, &[]), || {
        let node = join(Driver::Tcp)?;
        let mut window = Window::create(&node, "window", WORDS)?;
        if node.id() == NodeId(1) {
            assert!(window.write(NodeId(0), 0, &vec![7; WORDS])?.is_taken());
            process::exit(0);
        }
        let has_landed =
            |it: &mut Window| it.inbox(NodeId(1)).is_ok_and(|it| it[WORDS - 1].load(Acquire) == 7);
        Ok(window.wait_until(PATIENCE, has_landed)?)
    });
    job.succeeded_quietly();
}
