//! Messages of one value or of one length, and those to and from nobody.

use farside_msgpass::{Driver, Error, HandlerId, Rank, Source, Status, Tag};

use crate::{LONG, PATIENCE, expect, pattern, run};

#[test]
fn a_value_is_a_message_of_one_element_and_no_other_passes_for_it() {
    run(2, Driver::Shm, |world, _| {
        if world.rank() == 0 {
            world.send_one(1, Tag(4), 2.5_f64).unwrap();
            world.send_one(1, Tag(4), [1_u16, 2, 3]).unwrap();
            world.send(1, Tag(4), &[0_u32; 0]).unwrap();
            return world.send(1, Tag(4), &[1_u32, 2]).unwrap();
        }
        assert!(matches!(world.recv_one::<u64>(0, Tag(4)), Err(Error::Misfit { bytes: 8, .. })));
        let (value, status) = world.recv_one::<f64>(Source::Any, Tag::ANY).unwrap();
        assert_eq!((value, status.source(), status.tag()), (2.5, Rank(0), Tag(4)));
        assert_eq!(world.recv_one::<[u16; 3]>(0, Tag(4)).unwrap().0, [1, 2, 3]);
        for numbers in [&[][..], &[1, 2]] {
            assert!(matches!(world.recv_one::<u32>(0, Tag(4)), Err(Error::Misfit { .. })));
            assert_eq!(world.recv_vec::<u32>(0, Tag(4)).unwrap().0, numbers);
        }
    });
}

#[test]
fn a_value_may_have_no_size() {
    run(1, Driver::Shm, |world, _| {
        world.send_one(0, Tag(0), ()).unwrap();
        assert_eq!(world.recv_one::<()>(0, Tag(0)).unwrap().1.byte_len(), 0);
        assert_eq!(world.try_probe(0, Tag(0)).unwrap(), None);
    });
}

#[test]
fn a_message_that_does_not_fill_an_exact_receive_stays_in_its_place_with_its_type() {
    for driver in [Driver::Shm, Driver::Tcp] {
        run(2, driver, |world, _| {
            let lengths = [0, 5, 20_000, LONG];
            if world.rank() == 0 {
                lengths.iter().for_each(|&it| world.send(1, Tag(0), &pattern(it)).unwrap());
                return world.send_synchronous(1, Tag(0), &[1_f32]).unwrap();
            }
            let mut room = vec![0_u8; LONG + 1];
            for length in lengths {
                for _ in 0..2 {
                    let error = world.recv_exact(Source::Any, Tag::ANY, &mut room).unwrap_err();
                    assert!(matches!(error, Error::Misfit { bytes, .. } if bytes == length));
                    assert!(error.to_string().ends_with("does not fill a buffer of 270001 bytes"));
                }
                expect(&world, 0, length);
            }
            world.recv_exact(0, Tag(0), &mut [0_f32; 2]).unwrap_err();
            assert!(matches!(world.recv_one::<u32>(0, Tag(0)), Err(Error::Misfit { .. })));
            assert_eq!(world.recv_one::<f32>(0, Tag(0)).unwrap().0, 1.0);
        });
    }
}

#[test]
fn every_send_to_nobody_succeeds_at_once_and_reaches_no_rank() {
    run(1, Driver::Shm, |world, _| {
        let (to, tag, handle) = (Rank::NOBODY, Tag(3), world.handle().unwrap());
        world.send(to, tag, &pattern(LONG)).unwrap();
        world.send_one(to, tag, 1).unwrap();
        world.send_synchronous(to, tag, b"abc").unwrap();
        world.scope(|scope| scope.send_synchronous(to, tag, b"abc").map(drop)).unwrap();
        let mut persistent = world.persistent_send_synchronous(to, tag, pattern(3));
        let status = persistent.start().and_then(|()| persistent.wait()).unwrap();
        for (buffer, status) in [
            (persistent.into_buffer().unwrap(), status),
            world.start_send(to, tag, pattern(3)).unwrap().wait().unwrap(),
            world.start_send_synchronous(to, tag, pattern(3)).unwrap().wait().unwrap(),
            handle.send(to, tag, pattern(3)).wait(PATIENCE).unwrap(),
            handle.send_synchronous(to, tag, pattern(3)).wait(PATIENCE).unwrap(),
            handle.send_active(to, HandlerId(3), pattern(3)).wait(PATIENCE).unwrap(),
        ] {
            assert_eq!((buffer, status.tag(), status.byte_len()), (pattern(3), tag, 3));
        }
        drop(handle.send(to, tag, pattern(3)));
        assert_eq!(world.try_probe(Source::Any, Tag::ANY).unwrap(), None);
        assert!(matches!(world.peer(to), Err(Error::UnknownRank { .. })));
    });
}

#[test]
fn every_receive_from_nobody_gives_an_empty_message_at_once_and_takes_no_other() {
    run(1, Driver::Shm, |world, _| {
        let (from, tag, handle) = (Rank::NOBODY, Tag(3), world.handle().unwrap());
        world.send(0, tag, &pattern(2)).unwrap();
        let mut room = pattern(3);
        let leaves = |expected: Vec<u8>, (buffer, status): (Vec<u8>, Status)| {
            assert_eq!(buffer, expected);
            status
        };
        let mut persistent = world.persistent_recv(from, tag, pattern(3));
        let request = || world.start_recv(from, tag, pattern(3)).unwrap();
        for status in [
            world.recv(from, tag, &mut room).unwrap(),
            world.recv_exact(from, tag, &mut room).unwrap(),
            world.send_recv((from, tag, b"abc"), (from, tag, &mut room)).unwrap(),
            world.scope(|scope| Ok(scope.recv(from, tag, &mut room)?.wait()?.1)).unwrap(),
            world.probe(from, tag).unwrap(),
            world.try_probe(from, tag).unwrap().unwrap(),
            world.probe_matched(from, tag).unwrap().recv(&mut room).unwrap(),
            world.try_probe_matched(from, tag).unwrap().unwrap().status(),
            persistent.start().and_then(|()| persistent.wait()).unwrap(),
            request().cancel().unwrap().1.unwrap(),
            leaves(pattern(3), request().wait().unwrap()),
            leaves(pattern(3), world.wait_all([request()]).unwrap().remove(0)),
            leaves(pattern(3), handle.recv(from, tag, pattern(3)).wait(PATIENCE).unwrap()),
            leaves(vec![], world.recv_vec(from, tag).unwrap()),
            leaves(vec![], handle.recv_vec(from, tag).wait(PATIENCE).unwrap()),
        ] {
            assert_eq!((status.source(), status.tag(), status.byte_len()), (from, tag, 0));
        }
        assert_eq!(room, pattern(3));
        assert_eq!(world.recv_one::<u32>(from, Tag::ANY).unwrap().0, 0);
        assert!(world.probe_matched(from, tag).unwrap().recv_vec::<u8>().unwrap().is_empty());
        assert_eq!(
            world.wait_any(&[world.start_recv(0, Tag(9), room).unwrap(), request()]).unwrap(),
            1
        );
        drop(handle.recv(from, tag, pattern(3)));
        expect(&world, 0, 2);
    });
}
