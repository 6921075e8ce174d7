//! Looking at messages before receiving them.

use farside_fabric::on_every_driver;
use farside_msgpass::{Departure, Driver, Error, Source, Tag};

use crate::{LONG, crash, expect, lost, meet, meet_idly, pattern, run};

on_every_driver!(
    a_matched_probe_keeps_its_message_until_it_is_received_or_dropped,
    a_probed_message_outlives_its_sender_only_if_it_had_arrived,
);

#[test]
fn a_probe_describes_a_message_and_leaves_it_queued() {
    run(2, Driver::Shm, |world, node| {
        for length in [0, 20_000, LONG] {
            if world.rank() == 0 {
                meet(node);
                world.send(1, Tag(7), &pattern(length)).unwrap();
                continue;
            }
            assert_eq!(world.try_probe(0, Tag::ANY).unwrap(), None);
            meet(node);
            let status = world.probe(Source::Any, Tag::ANY).unwrap();
            assert_eq!((status.source().0, status.tag(), status.byte_len()), (0, Tag(7), length));
            assert_eq!(world.try_probe(0, Tag(7)).unwrap(), Some(status));
            assert_eq!(world.try_probe(0, Tag(8)).unwrap(), None);
            expect(&world, 0, length);
        }
        meet(node);
    });
}

fn a_matched_probe_keeps_its_message_until_it_is_received_or_dropped(driver: Driver) {
    run(2, driver, |world, node| {
        for length in [4, LONG] {
            if world.rank() == 0 {
                let send = |n| world.start_send(1, Tag(0), pattern(length + n)).unwrap();
                world.wait_all([0, 1, 2, 3].map(send)).unwrap();
                meet(node);
                continue;
            }
            let [first, second, third] = [(); 3].map(|()| world.probe_matched(0, Tag(0)).unwrap());
            assert_eq!(third.status().byte_len(), length + 2);
            assert_eq!(world.probe(0, Tag(0)).unwrap().byte_len(), length + 3);
            assert!(second.recv_vec::<u8>().unwrap() == pattern(length + 1));
            drop(first);
            assert!(matches!(third.recv(&mut [0_u8; 2]), Err(Error::Misfit { .. })));

            let (first, mut space) = (world.try_probe_matched(0, Tag(0)), vec![0_u16; length / 2]);
            assert_eq!(
                first.unwrap().unwrap().recv(&mut space).unwrap().count::<u16>(),
                length / 2
            );
            assert!(bytemuck::cast_slice::<_, u8>(&space) == pattern(length));
            expect(&world, 0, length + 2);
            expect(&world, 0, length + 3);
            assert!(world.try_probe_matched(0, Tag(0)).unwrap().is_none());
            meet(node);
        }
    });
}

#[test]
fn a_probed_message_that_its_sender_cancels_is_an_error_and_not_the_next() {
    run(2, Driver::Shm, |world, node| {
        for has_heard in [true, false] {
            if world.rank() == 0 {
                let request = world.start_send(1, Tag(0), pattern(LONG)).unwrap();
                meet(node);
                assert_eq!(request.cancel().unwrap().1, None);
                world.send(1, Tag(0), &pattern(1)).unwrap();
                meet_idly(node);
                continue;
            }
            let probed = world.probe_matched(0, Tag(0)).unwrap();
            (0..2).for_each(|_| meet_idly(node));
            if has_heard {
                world.probe(0, Tag(0)).unwrap();
            }
            let error = probed.recv_vec::<u8>().unwrap_err();
            assert_eq!(error.to_string(), "node 0 cancelled the message that was probed");
            expect(&world, 0, 1);
        }
        meet(node);
    });
}

fn a_probed_message_outlives_its_sender_only_if_it_had_arrived(driver: Driver) {
    run(2, driver, |world, node| {
        if world.rank() == 0 {
            world.send(1, Tag(0), &pattern(8)).unwrap();
            std::mem::forget(world.start_send(1, Tag(0), pattern(LONG)).unwrap());
            meet(node);
            return crash(world);
        }
        let [short, long] = [(); 2].map(|()| world.probe_matched(0, Tag(0)).unwrap());
        meet(node);
        assert_eq!(lost(world.probe(0, Tag(0))), (0, Departure::Exited));
        assert_eq!(lost(long.recv_vec::<u8>()), (0, Departure::Exited));
        assert_eq!(short.recv_vec::<u8>().unwrap(), pattern(8));
    });
}
