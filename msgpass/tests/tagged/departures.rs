//! Ranks that leave or crash.

use std::thread;

use farside_fabric::on_every_driver;
use farside_msgpass::{Departure, Driver, Rank, Source, Tag};

use crate::{LONG, PATIENCE, PAUSE, crash, expect, lost, meet, meet_idly, pattern, run};

on_every_driver!(
    what_a_rank_sent_before_leaving_arrives_and_then_receives_from_it_fail,
    closing_waits_for_a_long_send_whose_request_was_dropped,
    a_crash_fails_the_calls_that_need_that_rank_and_no_others,
);

fn what_a_rank_sent_before_leaving_arrives_and_then_receives_from_it_fail(driver: Driver) {
    run(2, driver, |world, _| {
        if world.rank() == 0 {
            (0..100_u64).for_each(|n| world.send(1, Tag(0), &[n; 200]).unwrap());
            return world.close(PATIENCE).unwrap();
        }
        thread::sleep(PAUSE);
        (0..100).for_each(|n| assert_eq!(world.recv_vec::<u64>(0, Tag(0)).unwrap().0, [n; 200]));
        assert_eq!(lost(world.recv_vec::<u8>(0, Tag(0))), (0, Departure::Left));
        assert_eq!(lost(world.recv_vec::<u8>(Source::Any, Tag(0))), (0, Departure::Left));
        assert_eq!(lost(world.send(0, Tag(0), b"")), (0, Departure::Left));
    });
}

fn closing_waits_for_a_long_send_whose_request_was_dropped(driver: Driver) {
    run(2, driver, |world, _| {
        if world.rank() == 0 {
            drop(world.start_send(1, Tag(0), pattern(LONG)).unwrap());
            return world.close(PATIENCE).unwrap();
        }
        thread::sleep(PAUSE);
        expect(&world, 0, LONG);
    });
}

#[test]
fn two_ranks_that_want_nothing_of_each_other_can_both_close() {
    run(2, Driver::Shm, |world, node| {
        drop(world.start_send(1 - world.rank().0, Tag(0), pattern(LONG)).unwrap());
        meet(node);
        world.close(PATIENCE).unwrap();
    });
}

fn a_crash_fails_the_calls_that_need_that_rank_and_no_others(driver: Driver) {
    run(3, driver, |world, node| match world.rank() {
        Rank(0) => {
            let post = |from| world.start_recv(from, Tag(1), vec![0_u8; 10]).unwrap();
            let mut requests = vec![post(1), post(2)];
            meet(node);
            assert_eq!(lost(world.recv_vec::<u8>(Source::Any, Tag(0))), (2, Departure::Exited));
            assert_eq!(world.wait_any(&requests).unwrap(), 1);
            assert_eq!(lost(requests.remove(1).wait()), (2, Departure::Exited));
            world.send(1, Tag(0), b"").unwrap();
            assert_eq!(requests.remove(0).wait().unwrap().0, b"still here");
        }
        Rank(1) => {
            meet(node);
            assert_eq!(lost(world.send(2, Tag(0), &pattern(LONG))), (2, Departure::Exited));
            expect(&world, 0, 0);
            world.send(0, Tag(1), b"still here").unwrap();
        }
        _ => {
            meet(node);
            world.probe_matched(1, Tag(0)).map(std::mem::forget).unwrap();
            crash(world);
        }
    });
}

#[test]
fn what_arrives_from_a_rank_that_crashed_has_no_gap() {
    run(2, Driver::Shm, |world, node| {
        if world.rank() == 0 {
            world.send(1, Tag(0), &pattern(4)).unwrap();
            std::mem::forget(world.start_send(1, Tag(0), pattern(LONG)).unwrap());
            world.send(1, Tag(0), &pattern(8)).unwrap();
            meet(node);
            crash(world);
            return;
        }
        meet(node);
        assert_eq!(lost(world.recv_vec::<u8>(0, Tag(1))), (0, Departure::Exited));
        expect(&world, 0, 4);
        assert_eq!(lost(world.recv_vec::<u8>(0, Tag(0))), (0, Departure::Exited));
    });
}

#[test]
fn nor_has_it_when_a_later_receive_gives_its_message_back() {
    run(2, Driver::Shm, |world, node| {
        if world.rank() == 0 {
            std::mem::forget(world.start_send(1, Tag(0), pattern(LONG)).unwrap());
            world.send(1, Tag(0), &pattern(8)).unwrap();
            crash(world);
            return meet(node);
        }
        let [first, second] =
            [(); 2].map(|()| world.start_recv(0, Tag(0), vec![0_u8; LONG]).unwrap());
        meet_idly(node);
        assert_eq!(lost(first.wait()), (0, Departure::Exited));
        assert!(second.test().unwrap());
        drop(second);
        assert_eq!(lost(world.recv_vec::<u8>(0, Tag(0))), (0, Departure::Exited));
    });
}
