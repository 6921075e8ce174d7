//! Ranks that disagree on what the elements are.

use std::any::type_name;

use farside_fabric::on_every_driver;
use farside_msgpass::{Comm, Driver, Error, Pod, Sum, Tag};

use crate::{LONG, PATIENCE, meet, run};

on_every_driver!(a_message_of_another_type_is_an_error_on_every_path_and_stays_queued);

#[track_caller]
fn assert_misfit<T>(outcome: Result<T, Error>) {
    let Err(error @ Error::Misfit { .. }) = outcome else { panic!("it was no misfit") };
    assert!(error.to_string().contains("holds i32, not f32"), "{error}");
}

fn a_message_of_another_type_is_an_error_on_every_path_and_stays_queued(driver: Driver) {
    run(2, driver, |world, node| {
        // In one frame, in several, and long.
        for length in [1, 7000, LONG / 4] {
            if world.rank() == 0 {
                meet(node);
                world.send(1, Tag(0), &vec![7_i32; length]).unwrap();
                continue;
            }
            let room = || vec![0_f32; length];
            let early = world.start_recv(0, Tag(0), room()).unwrap();
            meet(node);
            assert_misfit(early.wait());
            assert_misfit(world.recv(0, Tag::ANY, &mut room()));
            assert_misfit(world.recv_vec::<f32>(0, Tag(0)));
            assert_misfit(world.probe_matched(0, Tag(0)).unwrap().recv(&mut room()));
            assert_misfit(world.handle().unwrap().recv(0, Tag(0), room()).wait(PATIENCE));
            assert!(world.recv_vec::<i32>(0, Tag(0)).unwrap().0 == vec![7; length]);
        }
    });
}

#[test]
fn so_is_one_that_comes_while_its_receive_spins_or_in_a_run_of_others() {
    run(2, Driver::Shm, |world, node| {
        if world.rank() == 0 {
            for _ in 0..100 {
                world.recv_vec::<u8>(1, Tag(0)).unwrap();
                world.send(1, Tag(0), &[7_i32]).unwrap();
            }
            meet(node);
            (0..3).for_each(|_| world.send(1, Tag(0), &[1_f32]).unwrap());
            world.send(1, Tag(0), &[7_i32]).unwrap();
            return meet(node);
        }
        for _ in 0..100 {
            world.send(0, Tag(0), b"").unwrap();
            assert_misfit(world.recv(0, Tag(0), &mut [0_f32]));
            world.recv(0, Tag(0), &mut [0_i32]).unwrap();
        }
        let [good @ .., bad] = [(); 4].map(|()| world.start_recv(0, Tag(0), vec![0_f32]).unwrap());
        (0..2).for_each(|_| crate::meet_idly(node));
        world.wait_all(good).unwrap();
        assert_misfit(bad.wait());
    });
}

/// Whether a message of 16 bytes of `S` can be received as `R`.
fn passes<S: Pod, R: Pod + Send>(world: &Comm) -> bool {
    world.send(0, Tag(0), &vec![S::zeroed(); 16 / size_of::<S>()]).unwrap();
    let refusal = world.recv_vec::<R>(0, Tag(0)).err();
    refusal.inspect(|_| drop(world.recv_vec::<u8>(0, Tag(0)).unwrap())).is_none()
}

#[test]
fn every_two_primitives_differ_and_bytes_and_opaque_types_match_all() {
    macro_rules! every_pair {
        ($world:expr; $($all:ty),*) => { every_pair!(@ $world; [$($all),*]; $($all),*) };
        (@ $world:expr; $all:tt; $($sent:ty),*) => { $(every_pair!(@@ $world; $sent; $all);)* };
        (@@ $world:expr; $sent:ty; [$($received:ty),*]) => {$(
            let (sent, received) = (type_name::<$sent>(), type_name::<$received>());
            assert_eq!(passes::<$sent, $received>($world), sent == received, "{sent} as {received}");
            assert!(passes::<$sent, u8>($world) && passes::<u8, $received>($world));
            assert!(passes::<$sent, [u32; 2]>($world) && passes::<[f32; 4], $received>($world));
        )*};
    }
    run(1, Driver::Shm, |world, _| {
        every_pair!(&world; i8, i16, i32, i64, i128, u16, u32, u64, u128, f32, f64);
        assert!(passes::<usize, u64>(&world) && passes::<i64, isize>(&world));
        assert!(!passes::<usize, isize>(&world));
        world.send(0, Tag(0), &[0_i32; 0]).unwrap();
        assert!(world.recv_vec::<f64>(0, Tag(0)).unwrap().0.is_empty());
    });
}

fn each_collective<T: Pod>(world: &Comm, length: usize) -> Vec<Result<(), Error>> {
    let (one, all) = (|| vec![T::zeroed(); length], || vec![T::zeroed(); 3 * length]);
    let (counts, first) = ([length; 3], |left: T, _: T| left);
    vec![
        world.broadcast(0, &mut one()),
        world.reduce(0, &mut one(), first),
        world.allreduce(&mut one(), first),
        world.gather(0, &one(), &mut all()),
        world.gather_varying(0, &one(), &mut all(), &counts),
        world.scatter(0, &all(), &mut one()),
        world.scatter_varying(0, &all(), &counts, &mut one()),
        world.allgather(&one(), &mut all()),
        world.allgather_varying(&one(), &mut all(), &counts),
        world.alltoall(&all(), &mut all()),
        world.alltoall_varying(&all(), &counts, &mut all(), &counts),
    ]
}

#[test]
fn every_collective_fails_on_every_rank_when_one_has_another_type_and_the_next_works() {
    run(3, Driver::Shm, |world, _| {
        for (odd, length) in [(0, 1), (1, 0), (2, 1), (2, 20_000)] {
            let outcomes = match world.rank() == odd {
                true => each_collective::<i32>(&world, length),
                false => each_collective::<f32>(&world, length),
            };
            // These would not even match.
            let unlike = match world.rank() == odd {
                true => [
                    world.allreduce(&mut vec![0_i32; length], Sum),
                    world.broadcast(0, &mut vec![0_f64; length]),
                ],
                false => [
                    world.allreduce(&mut vec![0_f32; length], Sum),
                    world.broadcast(0, &mut vec![0_f32; length]),
                ],
            };
            for outcome in outcomes.into_iter().chain(unlike) {
                let error = outcome.unwrap_err().to_string();
                assert!(error.contains("disagree on the elements' type"), "{error}");
            }
            let opaque = match world.rank() == odd {
                true => each_collective::<[u8; 4]>(&world, length),
                false => each_collective::<f32>(&world, length),
            };
            opaque.into_iter().for_each(Result::unwrap);
        }
        assert_eq!(world.allreduce_one(1, Sum).unwrap(), 3);
    });
}

#[test]
fn two_types_are_found_to_differ_even_through_ranks_that_use_bytes() {
    run(5, Driver::Shm, |world, _| {
        // Each of them only ever hears from an opaque rank, or is heard by one.
        let outcomes = match world.rank().0 {
            1 => [world.broadcast(1, &mut [0_f32]), world.gather(0, &[0_f32], &mut [])],
            4 => [world.broadcast(1, &mut [0_i32]), world.gather(0, &[0_i32], &mut [])],
            _ => [
                world.broadcast(1, &mut [[0_u8; 4]]),
                world.gather(0, &[[0_u8; 4]], &mut [[0; 4]; 5]),
            ],
        };
        for outcome in outcomes {
            let error = outcome.unwrap_err().to_string();
            assert!(error.contains("disagree on the elements' type"), "{error}");
        }
    });
}
