//! Sends and receives that are set up once.

use std::fmt::Debug;

use farside_fabric::on_every_driver;
use farside_msgpass::{Departure, Driver, Error, Result, SharedBuffer, Source, Tag};

use crate::{
    LONG, PATIENCE, PAUSE, assert_timed_out, crash, expect, lost, meet, meet_idly, pattern, run,
};

on_every_driver!(each_run_carries_what_the_buffer_holds_then);

#[track_caller]
fn assert_misuse<T: Debug>(outcome: Result<T>, text: &str) {
    assert!(matches!(&outcome, Err(Error::Misuse(why)) if why.contains(text)), "{outcome:?}");
}

fn each_run_carries_what_the_buffer_holds_then(driver: Driver) {
    run(2, driver, |world, _| {
        let other = 1 - world.rank().0;
        let mut send = world.persistent_send(other, Tag(3), Vec::new());
        let mut receive = world.persistent_recv(Source::Any, Tag::ANY, vec![0_u8; LONG]);
        for length in [8, LONG, 0, 40_000, 8] {
            *send.buffer_mut().unwrap() = pattern(length);
            receive.start().and(send.start()).unwrap();
            assert_eq!(send.wait().unwrap().byte_len(), length);
            let status = receive.wait().unwrap();
            assert_eq!(
                (status.source().0, status.tag(), status.byte_len()),
                (other, Tag(3), length)
            );
            assert!(receive.buffer_mut().unwrap()[..length] == pattern(length));
        }
        assert_eq!(send.into_buffer().unwrap(), pattern(8));
    });
}

#[test]
fn a_call_in_the_wrong_phase_is_an_error_and_changes_nothing() {
    run(1, Driver::Shm, |world, _| {
        let mut receive = world.persistent_recv(0, Tag(0), vec![0_u8; 3]);
        let mut send = world.persistent_send_synchronous(0, Tag(0), pattern(3));
        for _ in 0..2 {
            for idle in [&mut send, &mut receive] {
                assert!(!idle.is_active() && idle.test().unwrap());
                assert_misuse(idle.wait(), "start it first");
                assert_misuse(idle.cancel(), "start it first");
            }
            send.start().unwrap();
            assert!(!send.test().unwrap());
            receive.start().unwrap();
            for active in [&mut send, &mut receive] {
                assert_misuse(active.start(), "is active");
                assert_misuse(active.buffer_mut(), "is active");
                assert!(active.is_active());
                active.wait().unwrap();
            }
            assert_eq!(*receive.buffer_mut().unwrap(), pattern(3));
            assert_eq!(world.try_probe(0, Tag::ANY).unwrap(), None);
        }

        receive.start().unwrap();
        assert_misuse(receive.into_buffer(), "is active");
        world.send(0, Tag(0), &pattern(2)).unwrap();
        expect(&world, 0, 2);
    });
}

#[test]
fn a_run_that_fails_or_is_cancelled_keeps_the_buffer_for_the_next() {
    run(1, Driver::Shm, |world, _| {
        let mut astray = world.persistent_send(1, Tag(0), pattern(3));
        assert!(matches!(astray.start(), Err(Error::UnknownRank { .. })));
        assert_eq!(astray.into_buffer().unwrap(), pattern(3));

        let hasty = world.with_deadline(PAUSE / 5);
        let mut send = hasty.persistent_send_synchronous(0, Tag(0), pattern(3));
        let mut receive = hasty.persistent_recv(0, Tag(0), vec![0_u8; 2]);
        for lonely in [&mut receive, &mut send] {
            lonely.start().unwrap();
            assert_timed_out(lonely.wait());
            lonely.start().unwrap();
            assert_eq!(lonely.cancel().unwrap(), None);
        }
        assert_eq!(world.try_probe(0, Tag::ANY).unwrap(), None);

        hasty.set_deadline(PATIENCE);
        receive.start().and(send.start()).unwrap();
        assert!(matches!(receive.wait(), Err(Error::Misfit { bytes: 3, .. })));
        receive.buffer_mut().unwrap().push(0);
        receive.start().unwrap();
        send.wait().unwrap();
        assert_eq!(receive.cancel().unwrap().map(|it| it.byte_len()), Some(3));
        assert_eq!(receive.into_buffer().unwrap(), pattern(3));
        assert_eq!(world.try_probe(0, Tag::ANY).unwrap(), None);
    });
}

#[test]
fn one_that_is_dropped_while_active_loses_no_message() {
    run(2, Driver::Shm, |world, _| {
        if world.rank() == 0 {
            for length in [5, LONG] {
                world.persistent_send(1, Tag(0), pattern(length)).start().unwrap();
            }
            return;
        }
        for length in [5, LONG] {
            let mut receive = world.persistent_recv(0, Tag(0), vec![0_u8; LONG]);
            receive.start().unwrap();
            world.wait_any(&[&receive]).unwrap();
            drop(receive);
            expect(&world, 0, length);
        }
    });
}

#[test]
fn every_run_fails_once_the_other_rank_has_crashed() {
    run(2, Driver::Shm, |world, node| {
        if world.rank() == 1 {
            meet(node);
            return crash(world);
        }
        let mut both = [
            world.persistent_send(1, Tag(0), pattern(LONG)),
            world.persistent_recv(1, Tag(0), pattern(LONG)),
        ];
        both.iter_mut().for_each(|it| it.start().unwrap());
        meet(node);
        for mut persistent in both {
            assert_eq!(lost(persistent.wait()), (1, Departure::Exited));
            let again = persistent.start().and_then(|()| persistent.wait());
            assert_eq!(lost(again), (1, Departure::Exited));
            assert!(persistent.into_buffer().unwrap() == pattern(LONG));
        }
    });
}

#[test]
fn one_whose_buffer_the_sender_may_still_write_says_that_it_has_lost_it() {
    run(2, Driver::Shm, |world, node| {
        let mut shared = SharedBuffer::<u8>::zeroed(LONG).unwrap();
        if world.rank() == 0 {
            shared.copy_from_slice(&pattern(LONG));
            let send = world.start_send(1, Tag(0), shared).unwrap();
            meet_idly(node);
            return drop(send.wait().unwrap());
        }
        world.probe(0, Tag(0)).unwrap();
        let hasty = world.with_deadline(PAUSE);
        let mut receive = hasty.persistent_recv(0, Tag(0), shared);
        receive.start().unwrap();
        assert_timed_out(receive.wait());
        assert_misuse(receive.start(), "lost its buffer");
        assert_misuse(receive.wait(), "lost its buffer");
        assert_misuse(receive.into_buffer(), "lost its buffer");
        meet(node);
        expect(&world, 0, LONG);
    });
}
