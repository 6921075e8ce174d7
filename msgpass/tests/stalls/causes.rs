//! Each cause of a hang that a report can name.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use farside_msgpass::stall::{Activity, Finding, StallReport};
use farside_msgpass::{Error, NodeId, Source, Tag};

use crate::{PATIENCE, run, stall, until_reported};

const GO_ON: Tag = Tag(99);
/// Too long to be sent before it is received.
const LONG: usize = 270_000;

fn activity(report: &StallReport, node: u32) -> &Activity {
    &report.peers.iter().find(|peer| peer.node == NodeId(node)).unwrap().activity
}

#[track_caller]
fn assert_says(report: &impl ToString, text: &str) {
    let report = report.to_string();
    assert!(report.contains(text), "`{text}` is not in:\n{report}");
}

#[test]
fn a_wrong_tag_is_shown_with_the_line_that_waits_and_what_the_sender_does() {
    run(2, |world, _| {
        if world.rank() == 0 {
            world.send(1, Tag(1), &[7_i32]).unwrap();
            world.recv_vec::<u8>(1, GO_ON).unwrap();
            return;
        }
        let (hang, line) = (|| stall(&world, || world.recv(0, Tag(0), &mut [0_i32])), line!());
        let report = until_reported(hang, |it| matches!(activity(it, 0), Activity::Waiting { .. }));
        assert_eq!(report.awaited[0].from, Some(NodeId(0)));
        assert_says(&report, &format!("from rank 0 with tag 0, posted at {}:{line}:", file!()));
        assert_says(&report, "a message from rank 0 with tag 1 is queued; you wait for tag 0");
        assert_says(&report, "for a message from rank 1 with tag 99, posted at");
        assert_says(&report, "frames on shm: 1 handed over there, 1 delivered here; 0 handed");
        world.send(0, GO_ON, b"").unwrap();
    });
}

#[test]
fn a_wrong_source_or_communicator_is_a_near_miss_too_and_the_error_says_so() {
    run(3, |world, node| {
        let copy = world.duplicate().unwrap();
        match world.rank().0 {
            1 => copy.send(0, Tag(5), b"").unwrap(),
            2 => world.send(0, Tag(5), b"").unwrap(),
            _ => {
                world.probe(2, Tag(5)).and(copy.probe(1, Tag(5))).unwrap();
                world.set_deadline(Duration::ZERO);
                let error = world.recv_vec::<u8>(1, Tag(5)).unwrap_err();
                assert_says(
                    &error,
                    "timed out waiting for a message from rank 1 with tag 5, posted",
                );
                assert_says(&error, "from rank 2 with tag 5 is queued; you wait for rank 1");
                assert_says(&error, "is queued on another communicator, `world/duplicate 0`");
                world.set_deadline(PATIENCE);
            }
        }
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
fn a_peer_that_computes_is_told_from_one_that_listens_and_one_that_has_finished() {
    let computing = Barrier::new(2);
    run(4, |world, node| {
        match world.rank().0 {
            0 => {
                let hang = || stall(&world, || world.recv_vec::<u8>(Source::Any, Tag(0)));
                let report = until_reported(hang, |report| {
                    matches!(activity(report, 1), Activity::Elsewhere(time) if time.as_millis() >= 300)
                        && matches!(activity(report, 2), Activity::Listening)
                        && matches!(activity(report, 3), Activity::Finished(_))
                });
                assert_says(&report, "rank 1 has not called progress for at least");
                assert_says(&report, "rank 3 has finished: node 3");
                assert_eq!(report.findings, []);
                computing.wait();
            }
            1 => drop(computing.wait()),
            2 => {}
            _ => return drop((world.close(PATIENCE), node.barrier(PATIENCE))),
        }
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
fn a_report_on_demand_covers_pending_requests_and_names_the_dead() {
    run(2, |world, _| {
        if world.rank() == 1 {
            world.recv_vec::<u8>(0, GO_ON).unwrap();
            let crash = move || {
                let _world = world;
                std::panic::resume_unwind(Box::new("a crash"));
            };
            return assert!(thread::spawn(crash).join().is_err());
        }
        let _pending = world.start_recv(1, Tag(4), vec![0_u8]).unwrap();
        let ask = || world.endpoint().stall_report().unwrap();
        let report = until_reported(ask, |it| matches!(activity(it, 1), Activity::Waiting { .. }));
        assert_eq!(report.awaited[0].what, "a message from rank 1 with tag 4");
        // This thread is free to go on, so it is in no deadlock.
        assert_eq!(report.findings, []);
        world.send(1, GO_ON, b"").unwrap();
        let report = until_reported(ask, |it| matches!(activity(it, 1), Activity::Dead(_)));
        assert_says(&report, "rank 1 is dead: node 1");
    });
}

#[test]
fn a_ring_of_long_sends_is_a_deadlock() {
    run(3, |world, _| {
        let (rank, long) = (world.rank().0, vec![0_u8; LONG]);
        if rank == 0 {
            let hang = || stall(&world, || world.send(1, Tag(0), &long));
            let report = until_reported(hang, |report| !report.findings.is_empty());
            let cycle = "rank 0 waits for rank 1, which waits for rank 2, which waits for rank 0";
            assert_says(&report, &format!("deadlock: {cycle}"));
            assert_says(&report, &format!("for rank 1 to receive {LONG} bytes with tag 0"));
            world.recv_vec::<u8>(2, Tag(0)).unwrap();
            return;
        }
        world.send((rank + 1) % 3, Tag(0), &long).unwrap();
        if rank == 2 {
            world.recv_vec::<u8>(1, Tag(0)).unwrap();
        }
    });
}

#[test]
fn a_chain_that_ends_at_a_rank_which_is_computing_is_no_deadlock() {
    let computing = Barrier::new(2);
    run(3, |world, _| match world.rank().0 {
        0 => {
            let hang = || stall(&world, || world.recv_vec::<u8>(1, Tag(0)));
            let report = until_reported(hang, |report| report.peers.len() == 2);
            assert!(!matches!(activity(&report, 2), Activity::Waiting { .. }), "{report}");
            assert_eq!(report.findings, []);
            computing.wait();
        }
        1 => drop(world.recv_vec::<u8>(2, Tag(0)).unwrap()),
        _ => {
            computing.wait();
            world.send(1, Tag(0), b"").unwrap();
        }
    });
}

#[test]
fn ranks_in_different_collectives_are_told_so_on_both_sides() {
    run(2, |world, _| {
        let is_mismatch = |it: &Finding| matches!(it, Finding::DifferentCollective { .. });
        let text = "rank 1 called `barrier`, and rank 0 called `broadcast` of 1-byte elements";
        if world.rank() == 0 {
            let hang = || stall(&world, || world.broadcast(0, &mut [0_u8]));
            assert_says(&until_reported(hang, |it| it.findings.iter().any(is_mismatch)), text);
            return;
        }
        loop {
            match world.barrier().unwrap_err() {
                Error::Collective { reason, .. } if reason.contains(text) => break,
                error => assert!(matches!(error, Error::Collective { .. }), "{error}"),
            }
        }
    });
}

#[test]
fn a_sender_that_has_used_up_its_envelopes_is_told_the_limit_and_nothing_is_lost() {
    const LIMIT: u32 = 250_000;
    run(2, |world, node| {
        if world.rank() == 0 {
            (0..LIMIT).for_each(|n| world.send(1, Tag(n), b"").unwrap());
            let mut sent = LIMIT;
            let hang = || {
                stall(&world, || {
                    (sent..2 * LIMIT)
                        .try_for_each(|n| world.send(1, Tag(n), b"").map(|()| sent += 1))
                })
            };
            let report = until_reported(hang, |report| !report.findings.is_empty());
            assert_says(&report, "rank 1 has reached the limit of 250000 of our messages");
            assert!(sent < LIMIT + LIMIT / 10);
            node.barrier(PATIENCE).unwrap();
            world.send(1, Tag(sent), b"last").unwrap();
        } else {
            node.barrier(PATIENCE).unwrap();
            for n in 0.. {
                if world.recv(0, Tag(n), &mut [0_u8; 4]).unwrap().byte_len() > 0 {
                    return assert!(n >= LIMIT);
                }
            }
        }
    });
}

#[test]
fn a_handle_explains_the_call_that_its_owner_is_stuck_in_and_its_own_time_outs() {
    run(1, |world, _| {
        let handle = world.handle().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                let report =
                    until_reported(|| handle.stall_report().unwrap(), |it| !it.awaited.is_empty());
                assert_eq!(report.awaited[0].what, "a message from rank 0 with tag 99");
                let error = handle.recv_vec::<u8>(0, Tag(3)).wait(Duration::ZERO).unwrap_err();
                assert_says(&error, &format!("with tag 3, posted at {}", file!()));
                handle.send(0, GO_ON, Vec::<u8>::new()).wait(PATIENCE).unwrap();
            });
            world.recv_vec::<u8>(0, GO_ON).unwrap();
        });
    });
}
