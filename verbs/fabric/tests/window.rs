//! One suite for windows, on every driver.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Acquire;
use std::thread;
use std::time::Duration;

use farside_fabric::internal::testing::{local_job, run_job};
use farside_fabric::{Departure, Driver, Error, Node, NodeId, Sleep, Window, on_every_driver};
use nix::poll::{PollFd, PollFlags, ppoll};

const PATIENCE: Duration = Duration::from_secs(60);
/// Long enough for a waiter to have gone to sleep.
const PAUSE: Duration = Duration::from_millis(100);
const FIRST: NodeId = NodeId(0);
const SECOND: NodeId = NodeId(1);

on_every_driver!(
    each_peer_writes_its_own_inbox,
    writes_land_in_order_while_the_target_calls_nothing,
    a_write_as_large_as_the_window_lands,
    a_write_wakes_a_sleeping_reader,
    a_write_wakes_an_event_loop,
    after_a_fence_nothing_lands_and_flush_fails,
    what_a_peer_wrote_before_leaving_is_seen_and_then_waits_end,
    a_name_can_be_opened_again,
);

fn write(window: &mut Window, peer: NodeId, at: usize, words: &[u64]) {
    window.wait_until(PATIENCE, |w| w.write(peer, at, words).unwrap().is_taken()).unwrap();
}

fn word(window: &Window, peer: NodeId, at: usize) -> u64 {
    window.inbox(peer).unwrap()[at].load(Acquire)
}

fn departure<T: std::fmt::Debug>(outcome: Result<T, Error>) -> Departure {
    match outcome {
        Err(Error::PeerLost(lost)) => lost.departure(),
        other => panic!("expected a lost peer, not {other:?}"),
    }
}

fn each_peer_writes_its_own_inbox(driver: Driver) {
    run_job(3, driver, |node| {
        let mut window = Window::create(&node, "all", 2).unwrap();
        let token = |from: NodeId, to: NodeId| u64::from(10 * from.0 + to.0);
        for peer in node.peers().iter().map(|peer| peer.id()) {
            assert_eq!(window.transport(peer).unwrap(), driver);
            write(&mut window, peer, 1, &[token(node.id(), peer)]);
            window.flush(peer, PATIENCE).unwrap();
        }
        node.barrier(PATIENCE).unwrap();
        for peer in node.peers().iter().map(|peer| peer.id()) {
            assert_eq!([0, 1].map(|at| word(&window, peer, at)), [0, token(peer, node.id())]);
        }
    });
}

fn writes_land_in_order_while_the_target_calls_nothing(driver: Driver) {
    const WORDS: usize = 100;
    let rounds = if driver == Driver::Rdma { 500 } else { 20_000 };
    run_job(2, driver, |node| {
        let mut window = Window::create(&node, "order", WORDS + 1).unwrap();
        if node.id() == FIRST {
            for round in 1..=rounds {
                write(&mut window, SECOND, 1, &[round; WORDS]);
                write(&mut window, SECOND, 0, &[round]);
            }
        } else {
            let mut guard = 0;
            while guard < rounds {
                guard = word(&window, FIRST, 0);
                assert!((1..=WORDS).all(|at| word(&window, FIRST, at) >= guard));
                node.peer(FIRST).unwrap();
                thread::yield_now();
            }
        }
        node.barrier(PATIENCE).unwrap();
    });
}

fn a_write_as_large_as_the_window_lands(driver: Driver) {
    let words: Vec<u64> = (1..=if driver == Driver::Rdma { 30_000 } else { 2_000_000 }).collect();
    run_job(2, driver, |node| {
        let mut window = Window::create(&node, "large", words.len()).unwrap();
        if node.id() == FIRST {
            write(&mut window, SECOND, 0, &vec![7; words.len()]);
            write(&mut window, SECOND, 0, &words);
        } else {
            let landed = |w: &mut Window| {
                let inbox = w.inbox(FIRST).unwrap().iter().rev();
                inbox.map(|word| word.load(Acquire)).eq(words.iter().rev().copied())
            };
            window.wait_until(PATIENCE, landed).unwrap();
        }
        node.barrier(PATIENCE).unwrap();
    });
}

fn a_write_wakes_a_sleeping_reader(driver: Driver) {
    run_job(2, driver, |node| {
        let mut window = Window::create(&node, "wake", 1).unwrap();
        // The pauses straddle the moment at which the reader falls asleep.
        for round in 1..=60 {
            if node.id() == FIRST {
                thread::sleep(if round < 60 { Duration::from_micros(15 * round) } else { PAUSE });
                write(&mut window, SECOND, 0, &[round]);
                window.wait_until(PATIENCE, |w| word(w, SECOND, 0) == round).unwrap();
            } else {
                window.wait_until(PATIENCE, |w| word(w, FIRST, 0) == round).unwrap();
                write(&mut window, FIRST, 0, &[round]);
            }
        }
    });
}

fn a_write_wakes_an_event_loop(driver: Driver) {
    run_job(2, driver, |node| {
        let mut window = Window::create(&node, "loop", 1).unwrap();
        if node.id() == FIRST {
            thread::sleep(PAUSE);
            write(&mut window, SECOND, 0, &[1]);
        } else {
            while let sleep = window.arm().unwrap()
                && word(&window, FIRST, 0) == 0
            {
                let timeout = if let Sleep::AtMost(nap) = sleep { nap } else { PATIENCE };
                let mut descriptor = [PollFd::new(window.as_fd(), PollFlags::POLLIN)];
                let ready = ppoll(&mut descriptor, Some(timeout.into()), None).unwrap();
                assert!(ready == 1 || sleep != Sleep::UntilWoken);
            }
        }
        node.barrier(2 * PATIENCE).unwrap();
    });
}

fn after_a_fence_nothing_lands_and_flush_fails(driver: Driver) {
    run_job(2, driver, |node| {
        let mut window = Window::create(&node, "fence", 2).unwrap();
        if node.id() == FIRST {
            let flushed = (1..).try_for_each(|round| {
                for at in [1, 0] {
                    while !window.write(SECOND, at, &[round])?.is_taken() {}
                }
                window.flush(SECOND, PATIENCE)
            });
            assert_eq!(departure(flushed), Departure::Removed);
            node.barrier(PATIENCE).unwrap();
        } else {
            window.wait_until(PATIENCE, |w| word(w, FIRST, 0) > 10).unwrap();
            window.fence(FIRST).unwrap();
            let [guard, data] = [0, 1].map(|at| word(&window, FIRST, at));
            assert!(guard > 10 && data >= guard);
            node.barrier(PATIENCE).unwrap();
            assert_eq!([0, 1].map(|at| word(&window, FIRST, at)), [guard, data]);
        }
    });
}

fn what_a_peer_wrote_before_leaving_is_seen_and_then_waits_end(driver: Driver) {
    run_job(2, driver, |node| {
        let mut window = Window::create(&node, "last words", 1).unwrap();
        if node.id() == FIRST {
            write(&mut window, SECOND, 0, &[9]);
        } else {
            assert_eq!(departure(window.wait_until(PATIENCE, |_| false)), Departure::Left);
            assert_eq!(word(&window, FIRST, 0), 9);
            assert_eq!(departure(window.arm()), Departure::Left);
            assert_eq!(departure(window.write(FIRST, 0, &[1])), Departure::Left);
        }
    });
}

fn a_name_can_be_opened_again(driver: Driver) {
    run_job(2, driver, |node| {
        let other = node.peers()[0].id();
        for round in 1..=3 {
            let mut window = Window::create(&node, "again", 1).unwrap();
            assert!(matches!(Window::create(&node, "again", 1), Err(Error::NameInUse(_))));
            write(&mut window, other, 0, &[round]);
            window.wait_until(PATIENCE, |w| word(w, other, 0) == round).unwrap();
        }
    });
}

#[test]
fn a_bad_write_is_refused_and_a_quiet_wait_times_out() {
    run_job(2, Driver::Shm, |node| {
        let (mut window, other) = (Window::create(&node, "w", 2).unwrap(), node.peers()[0].id());
        for (at, count) in [(0, 3), (2, 1), (usize::MAX, 1)] {
            let refusal = window.write(other, at, &vec![1; count]);
            assert!(matches!(refusal, Err(Error::OutOfBounds { .. })));
        }
        assert!(matches!(window.write(NodeId(7), 0, &[1]), Err(Error::UnknownNode(NodeId(7)))));
        assert!(matches!(window.wait_until(PAUSE, |_| false), Err(Error::TimedOut { .. })));
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
fn sizes_that_differ_or_pass_the_limit_fail_on_every_node() {
    for (odd_size, message) in [(5, "5 words"), (usize::MAX, "at most 134217728 words")] {
        run_job(3, Driver::Shm, |node| {
            let words = if node.id() == SECOND { odd_size } else { 4 };
            let error = Window::create(&node, "w", words).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        });
    }
}

#[test]
fn a_window_that_a_peer_never_opens_times_out_naming_it() {
    let nodes = local_job(2, &Node::builder());
    let error = Window::builder("lonely", 1).deadline(PAUSE).create(&nodes[0]).unwrap_err();
    assert_eq!(error.to_string(), "timed out waiting for node 1 to open window `lonely`");
}

#[test]
fn a_window_can_leave_members_out() {
    run_job(3, Driver::Shm, |node| {
        if node.id() != NodeId(2) {
            let other = node.peers()[0];
            let window = Window::builder("two", 1).peers([other]).create(&node).unwrap();
            assert!(window.peers().eq([other]));
        }
    });
}

/// What each of two nodes gets when they allow these transports.
fn negotiate(allowed: [&[&str]; 2]) -> [Result<Driver, String>; 2] {
    let start = |id: usize| Node::builder().transports(allowed[id]).alone(NodeId(id as u32));
    let nodes = [0, 1].map(|id| start(id).unwrap());
    nodes[1].add_node(FIRST, nodes[0].address(), PATIENCE).unwrap();
    let open = |node: &Node| Window::create(node, "w", 1)?.transport(node.peers()[0].id());
    thread::scope(|scope| {
        let threads = nodes.each_ref().map(|node| scope.spawn(move || open(node)));
        threads.map(|thread| thread.join().unwrap().map_err(|error| error.to_string()))
    })
}

#[test]
fn a_pair_takes_the_first_transport_that_both_allow_and_never_a_substitute() {
    assert_eq!(negotiate([&["shm", "tcp"], &["tcp", "shm"]]), [const { Ok(Driver::Shm) }; 2]);
    assert_eq!(negotiate([&["shm", "tcp"], &["TCP"]]), [const { Ok(Driver::Tcp) }; 2]);
    for outcome in negotiate([&["shm"], &["tcp"]]) {
        assert!(outcome.unwrap_err().contains("no transport reaches"));
    }
    for outcome in negotiate([&["smh"], &["shm"]]) {
        assert!(outcome.unwrap_err().contains("\"smh\": expected one or more of shm, rdma, tcp"));
    }
}

#[test]
fn a_member_that_names_a_forgotten_peer_fails_the_opening_for_the_others_too() {
    let nodes = local_job(3, &Node::builder());
    let open =
        |node| Window::builder("late", 1).peers(nodes.iter().map(Node::as_peer)).create(node);
    nodes[0].remove_node(nodes[2].id()).unwrap();
    assert!(matches!(open(&nodes[0]), Err(Error::UnknownNode(_))));
    assert_eq!(departure(open(&nodes[1])), Departure::Left);
}
