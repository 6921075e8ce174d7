//! What a request that fails gives back, and what its error says.

use farside_fabric::on_every_driver;
use farside_msgpass::{Departure, Driver, Error, Failed, SharedBuffer, Tag};

use crate::{
    LONG, PATIENCE, PAUSE, assert_timed_out, crash, expect, lost, meet, meet_idly, pattern, run,
};

on_every_driver!(
    a_receive_that_both_ends_cancel_returns_and_takes_no_later_message,
    a_failed_request_gives_its_buffer_back,
);

fn a_receive_that_both_ends_cancel_returns_and_takes_no_later_message(driver: Driver) {
    run(2, driver, |world, node| {
        for follows in [false, true] {
            if world.rank() == 0 {
                let send = world.start_send(1, Tag(0), pattern(LONG)).unwrap();
                meet_idly(node);
                assert_eq!(send.cancel().unwrap().1, None);
                follows.then(|| world.send(1, Tag(0), &pattern(5)).unwrap());
                meet_idly(node);
                meet(node);
                continue;
            }
            // Its envelope is here, and its cancellation has not been looked at.
            world.probe(0, Tag(0)).unwrap();
            (0..2).for_each(|_| meet_idly(node));
            let receive = world.start_recv(0, Tag(0), vec![0_u8; LONG]).unwrap();
            let (buffer, status) = receive.cancel().unwrap();
            assert_eq!((buffer.len(), status), (LONG, None));
            follows.then(|| expect(&world, 0, 5));
            meet(node);
        }
    });
}

#[track_caller]
fn reclaimed<T>(outcome: Result<T, Failed<Vec<u8>>>, length: usize) -> Result<(), Error> {
    let Err(failed) = outcome else { panic!("it succeeded") };
    assert!(failed.buffer == Some(pattern(length)), "the buffer is gone or changed");
    Err(failed.error)
}

fn a_failed_request_gives_its_buffer_back(driver: Driver) {
    run(2, driver, |world, node| {
        if world.rank() == 1 {
            world.send(0, Tag(1), &pattern(9)).unwrap();
            meet(node);
            return crash(world);
        }
        let send = |tag| world.start_send_or_reclaim(1, Tag(tag), pattern(LONG));
        let receive = |tag| world.start_recv(1, Tag(tag), pattern(8)).unwrap();
        let handle = world.handle().unwrap();
        let misfit = reclaimed(receive(1).wait_or_reclaim(), 8);
        assert!(matches!(misfit, Err(Error::Misfit { .. })));
        let nobody = reclaimed(world.start_send_or_reclaim(2, Tag(0), pattern(3)), 3);
        assert!(matches!(nobody, Err(Error::UnknownRank { .. })));

        world.set_deadline(PAUSE);
        assert_timed_out(reclaimed(send(0).unwrap().wait_or_reclaim(), LONG));
        assert_timed_out(reclaimed(receive(0).wait_or_reclaim(), 8));
        let late = handle.send(1, Tag(0), pattern(LONG)).wait_or_reclaim(PAUSE);
        assert_timed_out(reclaimed(late, LONG));
        world.set_deadline(PATIENCE);

        let (sending, receiving) = (send(0).unwrap(), receive(0));
        let unwanted = [send(2).unwrap(), receive(2)];
        let future = handle.recv(1, Tag(0), pattern(8));
        meet(node);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        for outcome in [
            reclaimed(sending.wait_or_reclaim(), LONG),
            reclaimed(receiving.wait_or_reclaim(), 8),
            reclaimed(runtime.block_on(future.or_reclaim()), 8),
            reclaimed(send(0), LONG),
            reclaimed(world.start_send_synchronous_or_reclaim(1, Tag(0), pattern(3)), 3),
            reclaimed(handle.send(1, Tag(0), pattern(3)).wait_or_reclaim(PATIENCE), 3),
        ] {
            assert_eq!(lost(outcome), (1, Departure::Exited));
        }
        for (request, length) in unwanted.into_iter().zip([LONG, 8]) {
            assert!(request.test().unwrap());
            assert!(request.cancel().unwrap() == (pattern(length), None));
        }
    });
}

#[test]
fn a_buffer_that_the_sender_was_asked_to_write_is_not_given_back_and_its_message_is_whole() {
    run(2, Driver::Shm, |world, node| {
        if world.rank() == 0 {
            let mut shared = SharedBuffer::<u8>::zeroed(LONG).unwrap();
            shared.copy_from_slice(&pattern(LONG));
            let send = world.start_send(1, Tag(0), shared).unwrap();
            meet_idly(node);
            return drop(send.wait().unwrap());
        }
        world.probe(0, Tag(0)).unwrap();
        let room = SharedBuffer::<u8>::zeroed(LONG).unwrap();
        let receive = world.start_recv(0, Tag(0), room).unwrap();
        world.set_deadline(PAUSE);
        assert!(receive.wait_or_reclaim().unwrap_err().buffer.is_none());
        world.set_deadline(PATIENCE);
        meet(node);
        expect(&world, 0, LONG);
    });
}

#[test]
fn an_error_prints_as_its_message_and_names_what_a_rank_that_left_had_sent_instead() {
    run(2, Driver::Shm, |world, _| {
        if world.rank() == 0 {
            return world.send(1, Tag(7), &[1.0]).unwrap();
        }
        let future = world.handle().unwrap().recv_vec::<f64>(0, Tag(8));
        for error in [
            world.recv(0, Tag(8), &mut [0.0]).unwrap_err(),
            world.probe(0, Tag(8)).unwrap_err(),
            future.wait(PATIENCE).unwrap_err(),
        ] {
            let message = format!("{error:?}");
            assert_eq!(message, error.to_string());
            assert!(message.ends_with("with tag 7 is queued; you wait for tag 8"), "{message}");
        }
    });
}
