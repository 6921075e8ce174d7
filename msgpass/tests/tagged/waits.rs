//! Waiting for requests of several types, and under a deadline of the call's own.

use std::time::Duration;

use farside_msgpass::{Driver, Error, Source, Tag, Waitable, collective};

use crate::{PATIENCE, PAUSE, assert_timed_out, expect, meet, pattern, run};

#[test]
fn a_wait_for_any_takes_requests_of_every_type_and_of_any_communicator_of_the_endpoint() {
    run(2, Driver::Shm, |world, node| {
        let copy = world.duplicate().unwrap();
        if world.rank() == 1 {
            let go = || world.recv(0, Tag(9), &mut [0_u8; 0]).map(drop);
            go().and_then(|()| world.barrier()).unwrap();
            go().and_then(|()| copy.barrier()).unwrap();
            go().and_then(|()| world.recv_one::<u8>(0, Tag(2))).unwrap();
            go().and_then(|()| copy.send_one(0, Tag(1), 1.5_f32)).unwrap();
            go().and_then(|()| world.send_one(0, Tag(0), 7_u64)).unwrap();
            return meet(node);
        }
        let mut number = [0_u64];
        let mut again = copy.persistent(collective::barrier());
        let mut float = copy.persistent_recv(1, Tag(1), vec![0_f32]);
        float.start().and(again.start()).unwrap();
        let waits = world.scope(|scope| {
            let borrowing = scope.recv(1, Tag(0), &mut number)?;
            let send = world.start_send_synchronous(1, Tag(2), pattern(1))?;
            let barrier = world.start(collective::barrier())?;
            let all: [&dyn Waitable; 5] = [&borrowing, &float, &send, &again, &barrier];
            assert_timed_out(world.with_deadline(PAUSE / 5).wait_any(&all));
            for last in (0..all.len()).rev() {
                world.send(1, Tag(9), b"")?;
                assert_eq!(world.wait_any(&all[..=last])?, last);
            }
            send.wait().and(barrier.wait())
        });
        waits.and(again.wait()).and(float.wait()).unwrap();
        assert_eq!((number, float.into_buffer().unwrap()), ([7], vec![1.5]));
        meet(node);
    });
}

#[test]
fn a_deadline_for_one_call_leaves_that_of_the_communicator_alone() {
    run(1, Driver::Shm, |world, _| {
        let hasty = world.with_deadline(Duration::ZERO);
        assert_timed_out(hasty.recv_one::<u8>(0, Tag(0)));
        assert_timed_out(hasty.duplicate().unwrap().probe(Source::Any, Tag::ANY));
        let receive = || world.start_recv(0, Tag(0), pattern(5)).unwrap();
        let failed = receive().wait_with_deadline(PAUSE / 5).unwrap_err();
        assert!(matches!(failed.error, Error::TimedOut { .. }));
        assert_eq!(failed.buffer, Some(pattern(5)));

        // Both are the same communicator, and a longer deadline holds as a shorter one does.
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..3 {
                    std::thread::sleep(PAUSE / 2);
                    hasty.send(0, Tag(0), &pattern(5)).unwrap();
                }
            });
            expect(&world, 0, 5);
            expect(&hasty.with_deadline(PATIENCE), 0, 5);
            hasty.start_recv(0, Tag(0), pattern(5)).unwrap().wait_with_deadline(PATIENCE).unwrap();
        });

        world.send(0, Tag(0), &pattern(5)).unwrap();
        hasty.close(PATIENCE).unwrap();
        expect(&world, 0, 5);
    });
}

#[test]
fn a_call_with_no_time_at_all_still_takes_a_message_that_has_come() {
    run(2, Driver::Shm, |world, node| {
        let other = 1 - world.rank().0;
        (0..1000).for_each(|_| world.send(other, Tag(1), b"").unwrap());
        world.send_one(other, Tag(0), 7_u8).unwrap();
        world.barrier().unwrap();
        assert_eq!(world.with_deadline(Duration::ZERO).recv_one::<u8>(other, Tag(0)).unwrap().0, 7);
        meet(node);
    });
}
