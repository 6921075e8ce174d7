//! Many threads on one communicator.

use std::os::fd::AsFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use farside_fabric::on_every_driver;
use farside_msgpass::{Comm, Driver, Error, Result, Sleep, Source, Sum, Tag, collective};
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::{LONG, PATIENCE, PAUSE, crash, expect, lost, meet, pattern, run};

on_every_driver!(
    no_message_is_lost_doubled_or_overtaken_among_threads,
    each_thread_has_collectives_of_its_own_on_a_duplicate,
    a_sleeper_is_woken_by_a_message_that_another_thread_polls,
);

const THREADS: u32 = 4;

fn on_threads<T: Send>(count: u32, body: impl Fn(u32) -> Result<T> + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let body = &body;
        let threads: Vec<_> = (0..count).map(|n| scope.spawn(move || body(n).unwrap())).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// A message says where it is in its thread's sequence, in every element.
fn send_numbered(world: &Comm, thread: u32, count: u32) -> Result<()> {
    let handle = (thread == 0).then(|| world.handle()).transpose()?;
    for (number, to) in (0..count).flat_map(|number| [(number, 0), (number, 1)]) {
        let message = vec![number; [1, 2, 3000, 1, 9, 1, LONG / 4][number as usize % 7]];
        match (&handle, number % 3) {
            (Some(handle), 0) => drop(handle.send(to, Tag(thread), message)),
            (_, 1) => drop(world.start_send(to, Tag(thread), message)?),
            _ if number % 10 == 2 => world.send_synchronous(to, Tag(thread), &message)?,
            _ => world.send(to, Tag(thread), &message)?,
        }
    }
    Ok(())
}

/// Gives each message's rank, thread and number.
fn receive_numbered(world: &Comm, first_turn: u32, count: u32) -> Result<Vec<(u32, u32, u32)>> {
    let mut room = vec![0_u32; LONG / 4];
    let mut receive = |turn| {
        let status = match turn % 4 {
            0 => world.recv(Source::Any, Tag::ANY, &mut room)?,
            1 => world.probe_matched(Source::Any, Tag::ANY)?.recv(&mut room)?,
            2 => {
                world.scope(|scope| Ok(scope.recv(Source::Any, Tag::ANY, &mut room)?.wait()?.1))?
            }
            _ => {
                let (message, status) = world.recv_vec(Source::Any, Tag::ANY)?;
                room[..message.len()].copy_from_slice(&message);
                status
            }
        };
        let message = &room[..status.count::<u32>()];
        assert!(message[1..] == message[..message.len() - 1], "a message is damaged");
        Ok((status.source().0, status.tag().0, message[0]))
    };
    (first_turn..first_turn + count).map(&mut receive).collect()
}

fn no_message_is_lost_doubled_or_overtaken_among_threads(driver: Driver) {
    let count = if driver == Driver::Rdma { 7 } else { 70 };
    run(2, driver, |world, node| {
        let seen = on_threads(2 * THREADS, |n| match n.checked_sub(THREADS) {
            Some(thread) => send_numbered(&world, thread, count).map(|()| Vec::new()),
            None => receive_numbered(&world, n, 2 * count),
        });
        let senders = || (0..2).flat_map(|rank| (0..THREADS).map(move |thread| (rank, thread)));
        for (by_one, sender) in seen.iter().flat_map(|it| senders().map(move |from| (it, from))) {
            assert!(by_one.iter().filter(|it| (it.0, it.1) == sender).is_sorted(), "{by_one:?}");
        }
        let mut all = seen.concat();
        all.sort_unstable();
        assert!(
            all.into_iter().eq(senders().flat_map(|it| (0..count).map(move |n| (it.0, it.1, n))))
        );
        world.barrier().unwrap();
        assert_eq!(world.try_probe(Source::Any, Tag::ANY).unwrap(), None);
        meet(node);
    });
}

/// Takes a message only to give it back, in one of several ways, or finds none.
fn dither(world: &Comm, way: u8) -> Result<()> {
    let (hasty, mut room) = (world.with_deadline(Duration::ZERO), vec![0_u32; LONG / 4 + 1]);
    match way {
        0 => drop(world.try_probe_matched(Source::Any, Tag::ANY)?),
        1 => drop(hasty.recv_exact(Source::Any, Tag::ANY, &mut room).unwrap_err()),
        2 => drop(world.handle()?.recv(Source::Any, Tag::ANY, room)),
        _ => _ = world.start_recv(Source::Any, Tag::ANY, room)?.test()?,
    }
    Ok(())
}

#[test]
fn no_message_is_lost_or_doubled_by_threads_that_give_messages_back() {
    const COUNT: u32 = 60;
    for driver in [Driver::Shm, Driver::Tcp] {
        run(2, driver, |world, node| {
            let seen = on_threads(THREADS + 1, |thread| {
                if thread == THREADS {
                    return send_numbered(&world, 1, COUNT).map(|()| Vec::new());
                }
                let mut random = fastrand::Rng::with_seed(thread.into());
                let mut seen = Vec::new();
                for turn in 0..2 * COUNT / THREADS {
                    dither(&world, random.u8(..4))?;
                    seen.extend(receive_numbered(&world, turn, 1)?);
                }
                Ok(seen)
            });
            let mut all = seen.concat();
            all.sort_unstable();
            assert!(all.into_iter().eq((0..2 * COUNT).map(|n| (n / COUNT, 1, n % COUNT))));
            world.barrier().unwrap();
            assert_eq!(world.try_probe(Source::Any, Tag::ANY).unwrap(), None);
            meet(node);
        });
    }
}

fn each_thread_has_collectives_of_its_own_on_a_duplicate(driver: Driver) {
    let rounds = if driver == Driver::Rdma { 3 } else { 24 };
    run(3, driver, |world, _| {
        let copies = Vec::from_iter((0..THREADS).map(|_| world.duplicate().unwrap()));
        on_threads(THREADS, |thread| {
            let handle = (thread == 0).then(|| copies[0].handle()).transpose()?;
            for round in 0..rounds {
                let (comm, value) = (copies[thread as usize].duplicate()?, 100 * thread + round);
                let mut data = vec![value; if round % 8 == 1 { 9000 } else { 1 }];
                let future = handle.as_ref().map(|it| it.start(collective::barrier()));
                let request = comm.start(collective::allreduce(data.clone(), Sum))?;
                comm.allreduce(&mut data, Sum)?;
                assert!(data == vec![3 * value; data.len()] && request.wait()?.0 == data);
                future.map(|it| it.wait(PATIENCE)).transpose()?;
            }
            Ok(())
        });
    });
}

#[test]
fn threads_take_turns_at_the_collectives_of_one_communicator() {
    run(3, Driver::Shm, |world, _| {
        let next = Mutex::new(0_u32);
        on_threads(THREADS, |_| {
            for _ in 0..25 {
                let mut next = next.lock().unwrap();
                let turn = *next;
                *next += 1;
                assert_eq!(world.allreduce_one(turn, Sum)?, 3 * turn);
                let request = world.start(collective::allreduce([turn], Sum))?;
                drop(next);
                assert_eq!(request.wait()?.0, [3 * turn]);
            }
            Ok(())
        });
    });
}

#[test]
fn blocking_collectives_of_several_threads_are_matched_in_the_order_in_which_they_begin() {
    run(2, Driver::Shm, |world, _| {
        on_threads(THREADS, |thread| {
            for _ in 0..25 {
                let mut all = [0; 2];
                world.allgather(&[world.rank().0 << 8 | thread], &mut all)?;
                assert_eq!(all.map(|it| it >> 8), [0, 1]);
                assert_eq!(all[world.rank().index()] & 0xff, thread);
            }
            Ok(())
        });
    });
}

/// Has `sleeper` go to sleep on another thread, and checks that `waker` is enough to end its call.
///
/// A wait looks again at its stall time and at its deadline, so both come later than we wait.
#[track_caller]
fn assert_wakes(world: &Comm, sleeper: impl FnOnce() + Send, waker: impl FnOnce()) {
    world.endpoint().set_stall_time(Duration::MAX).unwrap();
    let (done, is_done) = channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            sleeper();
            done.send(())
        });
        thread::sleep(PAUSE / 2);
        waker();
        is_done.recv_timeout(PATIENCE / 2).expect("the sleeper wakes");
    });
}

/// Runs `program` alone, beside a handle's thread, and beside an event loop.
fn in_any_company(world: &Comm, program: impl Fn()) {
    program();
    world.handle().map(|_handle| program()).unwrap();

    let is_over = AtomicBool::new(false);
    let event_loop = || {
        while let sleep = world.endpoint().arm().unwrap()
            && !is_over.load(Ordering::Acquire)
        {
            let timeout = if let Sleep::AtMost(nap) = sleep { nap } else { PATIENCE };
            let mut descriptor = [PollFd::new(world.endpoint().as_fd(), PollFlags::POLLIN)];
            ppoll(&mut descriptor, Some(timeout.into()), None).unwrap();
        }
    };
    assert_wakes(world, event_loop, || {
        program();
        is_over.store(true, Ordering::Release);
        world.send(world.rank(), Tag(99), b"").unwrap();
    });
}

fn a_sleeper_is_woken_by_a_message_that_another_thread_polls(driver: Driver) {
    run(2, driver, |world, node| {
        if world.rank() == 1 {
            for _ in 0..3 {
                for length in [5, LONG] {
                    world.recv(0, Tag(0), &mut [0_u8; 0]).unwrap();
                    world.send(0, Tag(1), &pattern(length)).unwrap();
                    world.send(0, Tag(2), b"").unwrap();
                }
            }
            return meet(node);
        }
        in_any_company(&world, || {
            for length in [5, LONG] {
                let sleeper =
                    || assert!(world.recv_vec::<u8>(1, Tag(1)).unwrap().0 == pattern(length));
                assert_wakes(&world, sleeper, || {
                    world.send(1, Tag(0), b"").unwrap();
                    world.recv(1, Tag(2), &mut [0_u8; 0]).unwrap();
                });
            }
        });
        meet(node);
    });
}

#[test]
fn a_sleeper_is_woken_by_a_send_to_our_own_rank() {
    run(2, Driver::Shm, |world, node| {
        let us = world.rank().0;
        let send = |length| world.send(us, Tag(0), &pattern(length)).unwrap();
        in_any_company(&world, || {
            assert_wakes(&world, || expect(&world, us, 5), || send(5));
            assert_wakes(&world, || expect(&world, us, LONG), || send(LONG));
            assert_wakes(&world, || _ = world.probe(us, Tag(0)).unwrap(), || send(5));
            expect(&world, us, 5);
            let synchronous = || world.send_synchronous(us, Tag(0), &pattern(5)).unwrap();
            assert_wakes(&world, synchronous, || expect(&world, us, 5));
            let mut receive = None;
            let post = || receive = Some(world.start_recv(us, Tag(0), pattern(5)).unwrap());
            assert_wakes(&world, synchronous, post);
            receive.unwrap().wait().unwrap();
        });
        meet(node);
    });
}

#[test]
fn a_sleeper_is_woken_by_a_message_that_is_given_back() {
    run(2, Driver::Shm, |world, node| {
        let us = world.rank().0;
        let send = || world.send(us, Tag(0), &pattern(5)).unwrap();
        in_any_company(&world, || {
            send();
            let probed = world.probe_matched(us, Tag(0)).unwrap();
            assert_wakes(&world, || expect(&world, us, 5), || drop(probed));

            send();
            let probed = world.probe_matched(us, Tag(0)).unwrap();
            let misfit = || drop(probed.recv(&mut [0_u8; 4]).unwrap_err());
            assert_wakes(&world, || expect(&world, us, 5), misfit);

            let receive = world.start_recv(us, Tag(0), pattern(5)).unwrap();
            send();
            world.wait_any(&[&receive]).unwrap();
            assert_wakes(&world, || _ = world.probe(us, Tag(0)).unwrap(), || drop(receive));
            expect(&world, us, 5);

            // The first of two sleepers takes it, and finds it too short.
            let misfit = || drop(world.recv_exact(us, Tag(0), &mut [0_u8; 6]).unwrap_err());
            let probe = || _ = world.probe(us, Tag(0)).unwrap();
            assert_wakes(&world, misfit, || assert_wakes(&world, probe, send));
            expect(&world, us, 5);
        });
        meet(node);
    });
}

#[test]
fn a_sleeper_is_woken_by_a_collective_that_another_thread_finishes_or_another_rank_fails() {
    run(2, Driver::Shm, |world, node| {
        let sum = || collective::allreduce(vec![1_u32; 9000], Sum);
        let start = || {
            world.send(1, Tag(0), b"").unwrap();
            world.recv(1, Tag(1), &mut [0_u8; 0]).unwrap();
        };
        if world.rank() == 1 {
            for root in [0, 0, 2].repeat(3) {
                world.recv(0, Tag(0), &mut [0_u8; 0]).unwrap();
                match root {
                    0 => drop(world.start(sum()).unwrap().wait().unwrap()),
                    _ => drop(world.broadcast(root, &mut [0]).unwrap_err()),
                }
                world.send(0, Tag(1), b"").unwrap();
            }
            return meet(node);
        }
        in_any_company(&world, || {
            let request = world.start(sum()).unwrap();
            assert_wakes(&world, || assert!(request.wait().unwrap().0 == [2; 9000]), start);
            assert_wakes(&world, || world.allreduce(&mut [1_u32; 9000], Sum).unwrap(), start);
            let fails = || assert!(matches!(world.barrier(), Err(Error::Collective { .. })));
            assert_wakes(&world, fails, start);
        });
        meet(node);
    });
}

#[test]
fn a_crash_wakes_every_sleeper() {
    run(2, Driver::Shm, |world, node| {
        if world.rank() == 1 {
            meet(node);
            return crash(world);
        }
        let sleepers = || {
            on_threads(THREADS, |thread| {
                let outcome = match thread {
                    0 => world.recv_vec::<u8>(1, Tag(0)).map(drop),
                    1 => world.probe(Source::Any, Tag(0)).map(drop),
                    2 => world.send(1, Tag(0), &pattern(LONG)),
                    _ => world.barrier(),
                };
                assert_eq!(lost(outcome).0, 1);
                Ok(())
            });
        };
        assert_wakes(&world, sleepers, || meet(node));
    });
}
