//! A deadlock that is proved ends its waits, and what only looks like one does not.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use farside_fabric::internal::testing::run_job;
use farside_fabric::on_every_driver;
use farside_msgpass::stall::{Activity, Finding};
use farside_msgpass::{
    Comm, Deadline, Driver, Endpoint, Error, HandlerId, Message, Node, NodeId, Result, Source, Sum,
    Tag, ThreadLevel, collective,
};

use crate::{A_WHILE, PATIENCE, stall, until_reported};

const STALL: Duration = Duration::from_millis(20);
/// Too long to be sent before it is received.
const LONG: usize = 270_000;

on_every_driver!(every_wait_in_a_deadlock_ends_with_the_report_and_the_ranks_can_go_on);

/// With no deadline.
fn run(size: u32, driver: Driver, program: impl Fn(Comm, &Node) + Sync) {
    run_job(size, driver, |node| {
        let world = Comm::world(&node).unwrap();
        world.endpoint().set_stall_time(STALL).unwrap();
        // The ranks are threads of one process, which has others.
        world.endpoint().set_thread_level(ThreadLevel::Serialized).unwrap();
        program(world, &node);
    });
}

#[track_caller]
fn deadlock<T>(outcome: Result<T>) -> String {
    let error = outcome.err().expect("it is a deadlock");
    let is_cycle = |finding: &Finding| matches!(finding, Finding::Deadlock { .. });
    assert!(matches!(error, Error::Deadlock { .. }), "{error}");
    assert!(error.stall_report().unwrap().findings.iter().any(is_cycle), "{error}");
    error.to_string()
}

fn every_wait_in_a_deadlock_ends_with_the_report_and_the_ranks_can_go_on(driver: Driver) {
    run(3, driver, |world, node| {
        let (right, long) = ((world.rank().0 + 1) % 3, vec![0_u8; LONG]);
        let report = deadlock(world.send(right, Tag(0), &long));
        assert!(report.contains(&format!("rank {right} to receive {LONG} bytes")), "{report}");
        assert_eq!(report.matches("has waited").count(), 2, "{report}");

        deadlock(world.recv_vec::<u8>(right, Tag(1)));
        deadlock(world.probe(Source::Any, Tag(1)));
        deadlock(world.send_synchronous(right, Tag(3), b""));
        let requests = [1, 2].map(|tag| world.start_recv(right, Tag(tag), vec![0_u8]).unwrap());
        deadlock(world.wait_any(&requests));
        deadlock(world.wait_all(requests));

        // One that only waits for the two in the cycle hears of it from them.
        let call =
            || if world.rank() == 0 { world.barrier() } else { world.allreduce(&mut [1], Sum) };
        let report = call().unwrap_err().to_string();
        assert!(
            report.contains("deadlock: ") && report.contains("different collectives"),
            "{report}"
        );
        assert_eq!(world.allreduce_one(1, Sum).unwrap(), 3);
        assert_eq!(world.try_probe(Source::Any, Tag::ANY).unwrap(), None);
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
fn a_wait_for_a_collective_that_does_not_block_can_be_in_a_deadlock() {
    run(2, Driver::Shm, |world, node| {
        let copies = [(); 2].map(|()| world.duplicate().unwrap());
        let request = copies[world.rank().index()].start(collective::barrier()).unwrap();
        assert!(deadlock(world.wait_any(&[&request])).contains("`barrier`"));
        node.barrier(PATIENCE).unwrap();
        copies[1 - world.rank().index()].barrier().unwrap();
        request.wait().unwrap();
    });
}

#[test]
fn a_wait_for_a_rank_that_has_yet_to_wake_from_its_deadlock_is_in_none() {
    const DOZE: HandlerId = HandlerId(0);
    run(2, Driver::Shm, |world, node| {
        let doze = |_: Message<'_>| {
            thread::sleep(5 * A_WHILE);
            Ok(())
        };
        let side = Endpoint::builder("side").handler(DOZE, doze).create(node).unwrap();
        if world.rank() == 1 {
            world.endpoint().set_stall_time(Duration::MAX).unwrap();
            deadlock(world.recv_vec::<u8>(0, Tag(0)));
            return world.send(0, Tag(1), b"awake").unwrap();
        }
        let ask = || world.endpoint().stall_report().unwrap();
        until_reported(ask, |it| matches!(it.peers[0].activity, Activity::Waiting { .. }));
        side.send(NodeId(1), DOZE, b"").unwrap();
        deadlock(world.recv_vec::<u8>(1, Tag(0)));
        assert_eq!(world.recv_vec::<u8>(1, Tag(1)).unwrap().0, b"awake");
    });
}

#[test]
fn a_rank_that_only_waits_for_one_in_a_deadlock_goes_on_waiting() {
    run(3, Driver::Shm, |world, _| match world.rank().0 {
        2 => assert_eq!(world.recv_vec::<u8>(0, Tag(0)).unwrap().0, b"after all"),
        rank => {
            deadlock(world.recv_vec::<u8>(1 - rank, Tag(0)));
            (rank == 0).then(|| world.send(2, Tag(0), b"after all").unwrap());
        }
    });
}

#[test]
fn a_rank_that_closes_with_a_send_that_nobody_takes_gives_it_up_and_says_so() {
    run(2, Driver::Shm, |world, _| {
        if world.rank() == 0 {
            drop(world.start_send(1, Tag(7), vec![0_u8; LONG]).unwrap());
            let report = deadlock(world.close(Deadline::NEVER));
            return assert!(
                report.contains("with tag 7") && report.contains("with tag 8"),
                "{report}"
            );
        }
        assert!(matches!(world.recv_vec::<u8>(0, Tag(8)), Err(Error::PeerLost(_))));
    });
}

#[test]
fn a_cycle_is_no_deadlock_while_another_thread_or_a_deadline_could_break_it() {
    run(2, Driver::Shm, |world, _| {
        if world.rank() == 1 {
            for _ in 0..2 {
                world.recv_vec::<u8>(0, Tag(0)).unwrap();
                world.send(0, Tag(0), b"").unwrap();
            }
            return;
        }
        let handle = world.handle().unwrap();
        let late = thread::spawn(move || {
            thread::sleep(A_WHILE);
            handle.send(1, Tag(0), Vec::<u8>::new()).wait(PATIENCE).unwrap();
        });
        world.recv_vec::<u8>(1, Tag(0)).unwrap();
        late.join().unwrap();

        stall(&world, || world.recv_vec::<u8>(1, Tag(0)));
        world.send(1, Tag(0), b"").unwrap();
        world.recv_vec::<u8>(1, Tag(0)).unwrap();
    });
}

/// Each wait is long enough to be looked into, and what ends it is sent while it is.
#[test]
fn ranks_that_take_turns_are_never_in_a_deadlock() {
    run(4, Driver::Tcp, |world, _| {
        world.endpoint().set_stall_time(Duration::from_millis(1)).unwrap();
        let (rank, mut random) = (world.rank().0, fastrand::Rng::with_seed(world.rank().0.into()));
        let (warnings, _kept) = std::sync::mpsc::channel();
        let _quiet = tracing::subscriber::set_default(crate::outlets::Warnings(warnings));
        for lap in 0..25 {
            if rank != 0 || lap > 0 {
                world.recv_vec::<u8>(Source::Any, Tag(0)).unwrap();
            }
            thread::sleep(Duration::from_micros(random.u64(..12_000)));
            if rank != 3 || lap < 24 {
                world.send((rank + 1) % 4, Tag(0), &vec![0_u8; random.usize(..2 * LONG)]).unwrap();
            }
        }
    });
}

#[test]
fn a_rank_that_waits_on_a_future_is_reported_as_waiting_for_that_until_it_is_over() {
    let computing = Barrier::new(2);
    run(2, Driver::Shm, |world, _| {
        world.endpoint().set_stall_time(Duration::MAX).unwrap();
        if world.rank() == 1 {
            world.handle().unwrap().recv_vec::<u8>(0, Tag(8)).wait(PATIENCE).unwrap();
            computing.wait();
            return;
        }
        let ask = || world.endpoint().stall_report().unwrap();
        let report =
            until_reported(ask, |it| matches!(it.peers[0].activity, Activity::Waiting { .. }));
        let report = report.to_string();
        assert!(
            report.contains(&format!("from rank 0 with tag 8, posted at {}", file!())),
            "{report}"
        );
        world.send(1, Tag(8), b"").unwrap();
        until_reported(ask, |it| !matches!(it.peers[0].activity, Activity::Waiting { .. }));
        computing.wait();
    });
}
