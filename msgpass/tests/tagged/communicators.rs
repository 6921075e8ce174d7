//! Communicators made from others, or from lists of peers.

use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use farside_fabric::on_every_driver;
use farside_msgpass::{Comm, Departure, Driver, Error, Node, NodeId, Rank, Source, Tag};

use crate::{LONG, PATIENCE, PAUSE, assert_timed_out, crash, expect, lost, meet, pattern, run};

on_every_driver!(a_communicator_can_move_from_thread_to_thread,);

/// Each rank sends a long message to each, and checks who sent what it gets.
fn exchange_with_all(comm: &Comm) {
    comm.set_deadline(PATIENCE);
    let length = |rank: u32| LONG / 2 + comm.peer(rank).unwrap().id().0 as usize;
    let send = |to| comm.start_send(to, Tag(0), pattern(length(comm.rank().0))).unwrap();
    let sends: Vec<_> = (0..comm.size()).map(send).collect();
    for from in 0..comm.size() {
        assert_eq!(comm.probe(from, Tag::ANY).unwrap().source(), from);
        expect(comm, from, length(from));
    }
    comm.wait_all(sends).unwrap();
}

fn ids(comm: &Comm) -> Vec<u32> {
    (0..comm.size()).map(|rank| comm.peer(rank).unwrap().id().0).collect()
}

/// Runs `program` on a thread for each of these nodes, which it first joins to each other.
fn run_on(nodes: &[Node], program: impl Fn(&Node) + Sync) {
    for (position, node) in nodes.iter().enumerate() {
        for lower in &nodes[..position] {
            node.add_node(lower.id(), lower.address(), PATIENCE).unwrap();
        }
    }
    thread::scope(|scope| nodes.iter().for_each(|node| drop(scope.spawn(|| program(node)))));
}

#[test]
fn a_message_is_seen_only_by_its_own_communicator() {
    run(2, Driver::Shm, |world, node| {
        let first = world.duplicate().unwrap();
        let all = [first.duplicate().unwrap(), first, world];
        if node.id() == NodeId(0) {
            all.iter().zip(0..).for_each(|(comm, n)| comm.send(1, Tag(0), &pattern(n)).unwrap());
        } else {
            for (length, comm) in all.iter().enumerate().rev() {
                expect(comm, 0, length);
                assert_eq!(comm.try_probe(Source::Any, Tag::ANY).unwrap(), None);
            }
        }
        meet(node);
    });
}

#[test]
fn transport_and_traffic_go_by_the_ranks_of_the_communicator_that_is_asked() {
    run(2, Driver::Shm, |world, _| {
        let reversed = world.split(0, -i64::from(world.rank().0)).unwrap();
        let (us, other) = (reversed.rank(), world.rank());
        assert_eq!([us, other].map(|rank| reversed.transport(rank).unwrap()), ["self", "shm"]);

        let sent = || [us, other].map(|rank| reversed.traffic(rank).unwrap().frames_sent);
        let before = sent();
        reversed.send(other, Tag(0), &pattern(1)).unwrap();
        assert!(sent()[0] == before[0] && sent()[1] > before[1]);
        expect(&reversed, other.0, 1);

        assert!(matches!(reversed.transport(2), Err(Error::UnknownRank { .. })));
        assert!(matches!(reversed.traffic(2), Err(Error::UnknownRank { .. })));
    });
}

#[test]
fn a_split_ranks_each_color_by_key_and_then_by_old_rank() {
    run(4, Driver::Shm, |world, _| {
        let us = world.rank().0 as usize;
        let part = world.split([7, 7, 0, 7][us], [5, -1, 0, 5][us]).unwrap();
        assert_eq!(ids(&part), if us == 2 { vec![2] } else { vec![1, 0, 3] });
        assert_eq!(part.rank(), [1, 0, 0, 2][us]);
        if us != 2 {
            // So that the ranks have made different numbers of communicators.
            let reversed = part.split(0, -i64::from(part.rank().0)).unwrap();
            assert_eq!(ids(&reversed), [3, 0, 1]);
            exchange_with_all(&reversed);
        }
        let again = world.duplicate().unwrap();
        drop(world);
        exchange_with_all(&again);
    });
}

#[test]
fn a_dropped_communicator_refuses_long_sends_and_its_relatives_go_on() {
    run(2, Driver::Shm, |world, node| {
        let doomed = world.duplicate().unwrap();
        if world.rank() == 0 {
            // The first is queued when the communicator goes, and the second comes later.
            for _ in 0..2 {
                let refused = doomed.send(1, Tag(0), &pattern(LONG));
                assert!(matches!(refused, Err(Error::Refused { .. })), "{refused:?}");
            }
        } else {
            doomed.probe(0, Tag(0)).unwrap();
            drop(doomed);
        }
        meet(node);
        exchange_with_all(&world);
    });
}

#[test]
fn survivors_go_on_in_a_part_or_in_a_new_communicator() {
    run(3, Driver::Shm, |world, node| {
        let part = world.split(world.rank().0 % 2, 0).unwrap();
        meet(node);
        if world.rank() == 1 {
            return crash((part, world));
        }
        assert_eq!(lost(world.recv_vec::<u8>(Source::Any, Tag(0))), (1, Departure::Exited));
        let other = 1 - part.rank().0;
        let status = part.send_recv((other, Tag(1), b"x"), (Source::Any, Tag(1), &mut [0_u8]));
        assert_eq!(status.unwrap().source(), other);

        let survivors = [0, 2].map(|rank| world.peer(rank).unwrap());
        let shrunk = Comm::from_peers(node, "survivors", survivors).unwrap();
        assert_eq!(ids(&shrunk), [0, 2]);
        exchange_with_all(&shrunk);
    });
}

fn a_communicator_can_move_from_thread_to_thread(driver: Driver) {
    run(2, driver, |mut world, _| {
        for _ in 0..2 {
            exchange_with_all(&world);
            let elsewhere = move || {
                exchange_with_all(&world);
                world
            };
            world = thread::spawn(elsewhere).join().unwrap();
        }
    });
}

#[test]
fn a_call_waits_while_another_thread_runs_a_condition_on_a_related_communicator() {
    run(1, Driver::Shm, |world, _| {
        let related = world.duplicate().unwrap();
        let request = world.start_recv(0, Tag(0), vec![0_u8; 8]).unwrap();
        let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel());
        let intruder = thread::spawn(move || {
            let hold = || enter.send(()).is_ok() && released.recv().is_ok();
            related.endpoint().wait_until(PATIENCE, hold).unwrap();
        });
        entered.recv().unwrap();
        thread::scope(|scope| {
            let sender = scope.spawn(|| world.send(0, Tag(0), b"late"));
            thread::sleep(PAUSE);
            assert!(!sender.is_finished());
            release.send(()).unwrap();
            sender.join().unwrap().unwrap();
        });
        assert_eq!(request.wait().unwrap().1.byte_len(), 4);
        intruder.join().unwrap();
        exchange_with_all(&world);
    });
}

#[test]
fn a_newcomer_joins_a_new_communicator_and_the_old_one_goes_on() {
    let start = |id| Node::builder().alone(NodeId(id)).unwrap();
    let (founders, newcomer) = ([0, 7].map(start), start(3));
    let grow = |node: &Node, peers| {
        let grown = Comm::from_peers(node, "grown", peers).unwrap();
        assert_eq!(ids(&grown), [0, 3, 7]);
        exchange_with_all(&grown);
    };
    let (founded, is_founded) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(|| {
            run_on(&founders, |node| {
                let old = Comm::world(node).unwrap();
                founded.send(()).unwrap();
                node.add_node(newcomer.id(), newcomer.address(), PATIENCE).unwrap();
                grow(node, node.peers());
                assert_eq!(ids(&old), [0, 7]);
                exchange_with_all(&old);
            });
        });
        (0..2).for_each(|_| is_founded.recv_timeout(PATIENCE).unwrap());
        let join = |old: &Node| newcomer.add_node(old.id(), old.address(), PATIENCE).unwrap();
        grow(&newcomer, founders.iter().map(join).collect());
    });
}

#[test]
fn each_pair_of_ranks_uses_the_best_transport_that_both_allow() {
    let allowed: [&[Driver]; 3] =
        [&[Driver::Shm, Driver::Tcp], &[Driver::Shm, Driver::Tcp], &[Driver::Tcp]];
    let start = |id: u32| Node::builder().transports(allowed[id as usize]).alone(NodeId(id));
    run_on(&[0, 1, 2].map(|id| start(id).unwrap()), |node| {
        let world = Comm::world(node).unwrap();
        let used = [0, 1, 2].map(|id| world.endpoint().transport(NodeId(id)).unwrap());
        let expected = [["self", "shm", "tcp"], ["shm", "self", "tcp"], ["tcp", "tcp", "self"]];
        assert_eq!(used, expected[node.id().0 as usize]);
        exchange_with_all(&world);
    });
}

#[test]
fn a_deadline_on_one_communicator_changes_no_other() {
    run(2, Driver::Shm, |world, node| {
        let hasty = world.duplicate().unwrap();
        hasty.set_deadline(Instant::now());
        let later = world.duplicate().unwrap();
        if world.rank() == 0 {
            assert_timed_out(hasty.recv_vec::<u8>(1, Tag(0)));
            meet(node);
            expect(&later, 1, 1);
            expect(&world, 1, 2);
        } else {
            meet(node);
            for (comm, length) in [(&later, 1), (&world, 2)] {
                thread::sleep(PAUSE);
                comm.send(0, Tag(0), &pattern(length)).unwrap();
            }
        }
        meet(node);
    });
}

#[test]
fn a_node_has_a_rank_only_in_the_communicators_that_it_is_in() {
    run(3, Driver::Shm, |world, node| {
        let backwards =
            world.split(u32::from(world.rank() == 1), -i64::from(world.rank().0)).unwrap();
        if node.id() == NodeId(0) {
            let ranks = [0, 1, 2, 3].map(|id| backwards.rank_of(NodeId(id)));
            assert_eq!(ranks, [Some(Rank(1)), None, Some(Rank(0)), None]);
        }
    });
}

#[test]
fn dropping_a_communicator_leaves_the_messages_and_receives_of_the_others_alone() {
    run(2, Driver::Shm, |world, node| {
        let [before, dropped, after] = [(); 3].map(|()| world.duplicate().unwrap());
        let lengths = [1, 20_000, LONG, 2];
        if world.rank() == 0 {
            for length in lengths {
                for comm in [&before, &dropped, &after] {
                    drop(comm.start_send(1, Tag(0), pattern(length)).unwrap());
                }
            }
            world.barrier().and_then(|()| world.barrier()).unwrap();
            world.send(1, Tag(0), &pattern(3)).unwrap();
            return meet(node);
        }
        let pending = world.start_recv(0, Tag::ANY, vec![0_u8; 3]).unwrap();
        world.barrier().unwrap();
        drop(dropped);
        world.barrier().unwrap();
        assert_eq!(pending.wait().unwrap().0, pattern(3));
        for comm in [before, after] {
            lengths.iter().for_each(|&length| expect(&comm, 0, length));
        }
        meet(node);
    });
}
