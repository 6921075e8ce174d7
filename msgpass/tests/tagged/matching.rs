//! Which receive gets which message, and when a send is complete.

use farside_fabric::internal::testing::run_job;
use farside_fabric::on_every_driver;
use farside_msgpass::{Comm, Driver, Error, Rank, Source, Tag};

use crate::{LONG, PATIENCE, PAUSE, assert_timed_out, expect, meet, meet_idly, pattern, run};

on_every_driver!(
    messages_are_matched_by_source_and_tag_and_never_overtake,
    short_and_long_messages_keep_their_order_however_they_are_sent,
    a_synchronous_send_is_complete_only_once_a_receive_has_matched_it,
    a_flood_loses_nothing_and_stops_at_the_receivers_bound,
);

fn messages_are_matched_by_source_and_tag_and_never_overtake(driver: Driver) {
    let message = |rank: Rank, n: u32| vec![rank.0 * 100 + n; 1 + (n as usize % 3) * 2500];
    run(3, driver, |world, _| {
        if world.rank() != 0 {
            (0..20).for_each(|n| world.send(0, Tag(n % 2), &message(world.rank(), n)).unwrap());
            return;
        }
        for (rank, n) in [Rank(2), Rank(1)].into_iter().flat_map(|r| (0..10).map(move |n| (r, n))) {
            assert_eq!(world.recv_vec::<u32>(rank, Tag(1)).unwrap().0, message(rank, 2 * n + 1));
        }
        let mut next = [0; 3];
        for _ in 0..20 {
            let (received, status) = world.recv_vec::<u32>(Source::Any, Tag(0)).unwrap();
            let next = &mut next[status.source().0 as usize];
            assert_eq!((received, status.tag()), (message(status.source(), *next), Tag(0)));
            *next += 2;
        }
    });
}

fn short_and_long_messages_keep_their_order_however_they_are_sent(driver: Driver) {
    const LENGTHS: [usize; 8] = [LONG, 0, 9000, LONG + 1, 1, 33_000, 2, 3];
    run(2, driver, |world, node| {
        for is_expected in [true, false] {
            if world.rank() == 0 {
                meet(node);
                let mut requests = Vec::new();
                for length in LENGTHS {
                    let (tag, message) = (Tag(length as u32), pattern(length));
                    match length {
                        2 => requests.push(world.start_send_synchronous(1, tag, message).unwrap()),
                        ..=9000 => world.send(1, tag, &message).unwrap(),
                        _ => requests.push(world.start_send(1, tag, message).unwrap()),
                    }
                }
                world.wait_all(requests).unwrap();
                continue;
            }
            if !is_expected {
                meet(node);
                world.probe(0, Tag(3)).unwrap();
            }
            let post = |(n, length): (usize, usize)| {
                let from = if n % 2 == 0 { Source::Any } else { 0.into() };
                let tag = if n % 3 == 0 { Tag(length as u32).into() } else { Tag::ANY };
                world.start_recv(from, tag, vec![0_u8; LONG + 1]).unwrap()
            };
            let requests: Vec<_> = LENGTHS.into_iter().enumerate().map(post).collect();
            if is_expected {
                meet(node);
            }
            for ((buffer, status), length) in world.wait_all(requests).unwrap().iter().zip(LENGTHS)
            {
                assert_eq!((status.byte_len(), status.tag()), (length, Tag(length as u32)));
                assert!(buffer[..length] == pattern(length));
            }
        }
    });
}

fn a_synchronous_send_is_complete_only_once_a_receive_has_matched_it(driver: Driver) {
    run(2, driver, |world, node| {
        for length in [0, 8, LONG] {
            if world.rank() == 0 {
                let request = world.start_send_synchronous(1, Tag(0), pattern(length)).unwrap();
                meet(node);
                assert!(!request.test().unwrap());
                meet(node);
                request.wait().unwrap();
                world.send_synchronous(1, Tag(0), &pattern(length)).unwrap();
            } else {
                world.probe(0, Tag(0)).unwrap();
                (0..2).for_each(|_| meet(node));
                (0..2).for_each(|_| expect(&world, 0, length));
            }
        }
    });
}

#[test]
fn a_ring_of_long_exchanges_does_not_deadlock() {
    run(3, Driver::Shm, |world, _| {
        let (us, mut space) = (world.rank().0, vec![0_u8; LONG + 2]);
        for distance in 0..3 {
            let (to, from) = ((us + distance) % 3, (us + 3 - distance) % 3);
            let outgoing = pattern(LONG + us as usize);
            let status = world.send_recv((to, Tag(us), &outgoing), (from, Tag::ANY, &mut space));
            let (status, length) = (status.unwrap(), LONG + from as usize);
            assert_eq!((status.source(), status.tag()), (Rank(from), Tag(from)));
            assert!(space[..status.byte_len()] == pattern(length));
        }
    });
}

fn a_flood_loses_nothing_and_stops_at_the_receivers_bound(driver: Driver) {
    const COUNT: u64 = 400;
    run_job(2, driver, |node| {
        let world = Comm::world(&node).unwrap();
        let send = |n| world.send(1, Tag(0), &[n; 500]);
        if world.rank() == 0 {
            // The receiver takes frames in during its barrier, but receives none of them.
            world.set_deadline(4 * PAUSE);
            let sent = (0..COUNT).take_while(|&n| send(n).is_ok()).count() as u64;
            assert!(sent * 4000 <= 5 << 18, "{sent} were sent");
            node.barrier(PATIENCE).unwrap();
            world.set_deadline(PATIENCE);
            (sent..COUNT).for_each(|n| send(n).unwrap());
        } else {
            node.barrier(PATIENCE).unwrap();
            (0..COUNT)
                .for_each(|n| assert_eq!(world.recv_vec::<u64>(0, Tag(0)).unwrap().0, [n; 500]));
        }
    });
}

#[test]
fn a_hundred_thousand_messages_or_receives_may_wait() {
    const COUNT: u32 = 100_000;
    run(2, Driver::Shm, |world, node| {
        // Each is matched with the far end of the queue, so a search would never finish.
        if world.rank() == 0 {
            (0..COUNT).for_each(|n| world.send(1, Tag(n), &[n]).unwrap());
            meet(node);
            return (0..COUNT).rev().for_each(|n| world.send(1, Tag(n), &[n]).unwrap());
        }
        world.probe(0, Tag(COUNT - 1)).unwrap();
        (0..COUNT).rev().for_each(|n| assert_eq!(world.recv_vec::<u32>(0, Tag(n)).unwrap().0, [n]));
        let post = |n| world.start_recv(0, Tag(n), vec![0_u32]).unwrap();
        let requests: Vec<_> = (0..COUNT).map(post).collect();
        meet(node);
        assert!(world.wait_all(requests).unwrap().into_iter().map(|(n, _)| n[0]).eq(0..COUNT));
    });
}

#[test]
fn a_synchronous_send_to_oneself_needs_its_receive_first() {
    run(1, Driver::Shm, |world, _| {
        for length in [0, LONG] {
            let request = world.start_recv(0, Tag(0), vec![0_u8; length]).unwrap();
            world.send_synchronous(0, Tag(0), &pattern(length)).unwrap();
            assert!(request.wait().unwrap().0 == pattern(length));

            let request = world.start_send_synchronous(0, Tag(0), pattern(length)).unwrap();
            assert!(!request.test().unwrap());
            expect(&world, 0, length);
            request.wait().unwrap();
        }
        world.set_deadline(PAUSE);
        assert_timed_out(world.send_synchronous(0, Tag(0), b"unheard"));
        assert_eq!(world.try_probe(0, Tag(0)).unwrap(), None);
    });
}

#[test]
fn a_call_that_can_never_work_says_so_and_leaves_the_communicator_usable() {
    run(1, Driver::Shm, |world, _| {
        world.endpoint().set_thread_level(farside_msgpass::ThreadLevel::Serialized).unwrap();
        assert!(matches!(world.recv_vec::<u8>(0, Tag(0)), Err(Error::Misuse(_))));
        assert!(matches!(world.probe(Source::Any, Tag(0)), Err(Error::Misuse(_))));
        for unknown in [
            world.send(1, Tag(0), b""),
            world.start_recv(1, Tag(0), vec![0_u8]).map(drop),
            world.send_recv((1, Tag(0), b""), (0, Tag(0), &mut [0_u8])).map(drop),
            world.handle().unwrap().send(1, Tag(0), vec![0_u8]).wait(PATIENCE).map(drop),
        ] {
            assert_eq!(
                unknown.unwrap_err().to_string(),
                "there is no rank 1 in a communicator of 1"
            );
        }
        world.send(0, Tag(0), &pattern(1)).unwrap();
        expect(&world, 0, 1);
    });
}

#[test]
fn eight_ranks_pass_a_token_round_and_round() {
    run(8, Driver::Shm, |world, _| {
        let (rank, mut token) = (world.rank().0, [0_u32]);
        for lap in 0..200 {
            if (lap, rank) != (0, 0) {
                world.recv((rank + 7) % 8, Tag(0), &mut token).unwrap();
            }
            assert_eq!(token, [8 * lap + rank]);
            if (lap, rank) != (199, 7) {
                world.send((rank + 1) % 8, Tag(0), &[token[0] + 1]).unwrap();
            }
        }
    });
}

#[test]
fn a_stream_fills_its_receives_in_order_whatever_else_is_among_its_messages() {
    // Enough for the credit to come back more than once.
    const WINDOWS: usize = 30;
    let length = |n: usize| if n % 50 == 49 { 20_000 } else { n % 70 * 9 };
    run(2, Driver::Shm, |world, _| {
        for window in (0..WINDOWS).map(|window| 200 * window..200 * (window + 1)) {
            if world.rank() == 0 {
                expect(&world, 1, 0);
                for n in window {
                    world.send(1, Tag(0), &pattern(length(n))).unwrap();
                    (n % 37 == 0).then(|| world.send(1, Tag(1), &[n]).unwrap());
                }
                continue;
            }
            let post = |n| match n % 3 {
                0 => world.start_recv(Source::Any, Tag(0), vec![0_u8; length(n) + n % 2]),
                _ => world.start_recv(0, Tag(0), vec![0_u8; length(n) + n % 2]),
            };
            let requests: Vec<_> = window.clone().map(|n| post(n).unwrap()).collect();
            world.send(0, Tag(0), b"").unwrap();
            for (n, request) in window.zip(requests) {
                let (buffer, status) = request.wait().unwrap();
                assert!(buffer[..status.byte_len()] == pattern(length(n)), "message {n}");
                if n % 37 == 0 {
                    assert_eq!(world.recv_vec::<usize>(0, Tag(1)).unwrap().0, [n]);
                }
            }
        }
    });
}

#[test]
fn a_receive_whose_message_is_cancelled_gets_the_next_before_any_later_receive() {
    run(2, Driver::Shm, |world, node| {
        if world.rank() == 0 {
            world.start_send(1, Tag(0), pattern(LONG)).unwrap().cancel().unwrap();
            [b"1", b"2"].into_iter().for_each(|short| world.send(1, Tag(0), short).unwrap());
            return meet(node);
        }
        let requests = [(); 2].map(|()| world.start_recv(0, Tag(0), vec![0_u8; LONG]).unwrap());
        // So that all the frames are found together.
        meet_idly(node);
        assert_eq!(requests.map(|request| request.wait().unwrap().0[0]), *b"12");
    });
}
