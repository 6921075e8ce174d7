//! How collectives that do not block move on, and how they fail.

use std::sync::Arc;
use std::{panic, thread};

use farside_fabric::on_every_driver;
use farside_msgpass::collective::{self, Collective};
use farside_msgpass::{Comm, Departure, Driver, Error, Failed, Rank, Result, Sum, Tag};

use crate::{LARGE, PATIENCE, PAUSE, prompt, run};

on_every_driver!(
    they_move_on_during_any_other_call,
    one_that_is_given_up_fails_at_the_other_ranks_and_the_next_does_not,
    a_crash_fails_all_that_are_under_way_and_gives_their_buffers_back,
);

fn sum(count: usize) -> impl Collective<Buffers = Vec<u32>> + Send + 'static {
    collective::allreduce(vec![1_u32; count], Sum)
}

#[track_caller]
fn assert_usable(comm: &Comm) {
    let (sums, _) = comm.start(sum(2)).unwrap().wait().unwrap();
    assert_eq!(sums, [comm.size(); 2]);
    assert_eq!(comm.allreduce_one(1, Sum).unwrap(), comm.size());
}

/// Runs a collective that fails as a request, in a scope, as a persistent one and as a future.
/// Gives each error, with the buffers.
fn failures<C>(comm: &Comm, collective: impl Fn() -> C) -> [(Error, C::Buffers); 4]
where
    C: Collective<Buffers: Send> + Send + 'static,
{
    fn parts<T, B>(outcome: Result<T, Failed<B>>) -> (Error, B) {
        let failed = outcome.err().expect("it fails");
        (failed.error, failed.buffer.expect("it gives its buffers back"))
    }

    let mut persistent = comm.persistent(collective());
    [
        parts(comm.start(collective()).unwrap().wait_or_reclaim()),
        parts(comm.scope(|scope| Ok(scope.start(collective())?.wait_or_reclaim())).unwrap()),
        (
            persistent.start().map(|()| persistent.wait().unwrap_err()).unwrap(),
            persistent.into_buffer().unwrap(),
        ),
        parts(comm.handle().unwrap().start(collective()).wait_or_reclaim(PATIENCE)),
    ]
}

fn they_move_on_during_any_other_call(driver: Driver) {
    type Other = fn(&Comm) -> Result<()>;
    let others: [Other; 4] = [
        |comm| comm.recv(1, Tag(0), &mut [0_u8; 0]).map(drop),
        |comm| comm.probe(1, Tag(0)).and_then(|_| comm.recv(1, Tag(0), &mut [0_u8; 0])).map(drop),
        |comm| comm.start_recv(1, Tag(0), vec![0_u8])?.wait().map(drop),
        |comm| comm.barrier(),
    ];
    run(2, driver, |world, node| {
        let copy = world.duplicate().unwrap();
        for (n, other) in others.into_iter().enumerate() {
            let request = world.start(sum(LARGE)).unwrap();
            // Rank 0's other call ends only after the collective has at rank 1.
            (world.rank() == 0).then(|| other(&copy).unwrap());
            assert!(request.wait().unwrap().0 == [2; LARGE]);
            if world.rank() == 1 {
                if n < 3 { copy.send(0, Tag(0), b"") } else { copy.barrier() }.unwrap();
            }
        }
        let request = world.start(sum(LARGE)).unwrap();
        (world.rank() == 0).then(|| node.barrier(PATIENCE).unwrap());
        assert!(request.wait().unwrap().0 == [2; LARGE]);
        (world.rank() == 1).then(|| node.barrier(PATIENCE).unwrap());
    });
}

fn one_that_is_given_up_fails_at_the_other_ranks_and_the_next_does_not(driver: Driver) {
    fn timed_out<T>(outcome: Result<T, Failed<Vec<u32>>>, count: usize) {
        let failed = outcome.err().unwrap();
        assert!(matches!(failed.error, Error::TimedOut { .. }), "{failed}");
        assert_eq!(failed.buffer.unwrap().len(), count);
    }

    let ways: [fn(&Comm, usize); 9] = [
        |comm, count| drop(comm.start(sum(count)).unwrap()),
        |comm, count| {
            let (buffer, status) = comm.start(sum(count)).unwrap().cancel().unwrap();
            assert_eq!((buffer.len(), status), (count, None));
        },
        |comm, count| {
            timed_out(comm.start(sum(count)).unwrap().wait_with_deadline(PAUSE / 9), count);
        },
        |comm, count| {
            let mut data = vec![1_u32; count];
            let outcome = comm.scope(|scope| {
                _ = scope.start(collective::allreduce(&mut data, Sum))?;
                Err::<(), _>(Error::other("the body fails"))
            });
            assert_eq!(outcome.unwrap_err().to_string(), "the body fails");
        },
        |comm, count| {
            let body = || {
                comm.scope::<()>(|scope| {
                    _ = scope.start(sum(count))?;
                    panic::resume_unwind(Box::new("a bug"))
                })
            };
            panic::catch_unwind(panic::AssertUnwindSafe(body)).unwrap_err();
        },
        |comm, count| comm.persistent(sum(count)).start().unwrap(),
        |comm, count| {
            let mut persistent = comm.persistent(sum(count));
            persistent.start().unwrap();
            assert_eq!(persistent.cancel().unwrap(), None);
            assert_eq!(persistent.buffer_mut().unwrap().len(), count);
        },
        |comm, count| drop(comm.handle().unwrap().start(sum(count))),
        |comm, count| {
            timed_out(comm.handle().unwrap().start(sum(count)).wait_or_reclaim(PAUSE / 9), count);
        },
    ];
    let counts = if driver == Driver::Rdma { &[1][..] } else { &[1, LARGE] };
    run(3, driver, |world, _| {
        for (give_up, &count) in ways.iter().flat_map(|it| counts.iter().map(move |n| (it, n))) {
            // Rank 1 is in it from the start, and rank 2 comes when it is over.
            if world.rank() == 0 {
                give_up(&world, count);
                world.send(2, Tag(0), b"").unwrap();
            } else {
                (world.rank() == 2).then(|| world.recv_vec::<u8>(0, Tag(0)).unwrap());
                let failed = world.start(sum(count)).unwrap().wait_or_reclaim().unwrap_err();
                assert!(matches!(failed.error, Error::Collective { at: Rank(0), .. }), "{failed}");
                assert_eq!(failed.buffer.unwrap().len(), count);
            }
            assert_usable(&world);
        }
    });
}

fn a_crash_fails_all_that_are_under_way_and_gives_their_buffers_back(driver: Driver) {
    run(3, driver, |world, node| {
        let part = world.split(world.rank().0 / 2, 0).unwrap();
        if world.rank() == 2 {
            node.barrier(PATIENCE).unwrap();
            let crash = move || {
                let _victims = (part, world);
                panic::resume_unwind(Box::new("a crash"))
            };
            return drop(thread::spawn(crash).join());
        }
        let requests = [1, LARGE].map(|count| world.start(sum(count)).unwrap());
        let future = world.handle().unwrap().start(sum(LARGE));
        let mut persistent = world.persistent(sum(1));
        persistent.start().unwrap();
        node.barrier(PATIENCE).unwrap();

        let [short, long] = requests.map(|it| it.wait_or_reclaim().unwrap_err());
        let under_way = [short, long, future.wait_or_reclaim(PATIENCE).unwrap_err()];
        let under_way = under_way.into_iter().map(|it| (it.error, it.buffer.unwrap()));
        let again = (persistent.wait().unwrap_err(), persistent.into_buffer().unwrap());
        for (error, buffer) in under_way.chain([again]).chain(failures(&world, || sum(1))) {
            let Error::PeerLost(lost) = error else { panic!("{error}") };
            assert_eq!((lost.peer().id().0, lost.departure()), (2, Departure::Exited));
            assert!([1, LARGE].contains(&buffer.len()));
        }
        assert_usable(&part);
    });
}

#[test]
fn a_rank_that_leaves_fails_those_that_it_has_not_started_however_many_there_are() {
    run(3, Driver::Shm, |world, node| {
        let part = world.split(world.rank().0 / 2, 0).unwrap();
        if world.rank() == 2 {
            return node.barrier(PATIENCE).unwrap();
        }
        let requests: Vec<_> = (0..500).map(|_| world.start(sum(1)).unwrap()).collect();
        let future = world.handle().unwrap().start(sum(1));
        node.barrier(PATIENCE).unwrap();
        let outcomes = requests.into_iter().rev().map(|request| request.wait());
        for outcome in [future.wait(PATIENCE)].into_iter().chain(outcomes) {
            let error = prompt(outcome.map(drop));
            assert!(error.contains("node 2"), "{error}");
        }
        assert_usable(&part);
    });
}

#[test]
fn whichever_ranks_give_up_at_whatever_moment_a_result_that_is_given_is_right() {
    for (driver, is_checked) in [(Driver::Shm, true), (Driver::Shm, false), (Driver::Tcp, true)] {
        run(4, driver, |world, _| {
            let comm = if is_checked { world.duplicate() } else { world.duplicate_unchecked() };
            let (comm, mut random) =
                (comm.unwrap(), fastrand::Rng::with_seed(world.rank().0.into()));
            for _ in 0..8 {
                let start = |n: u32| {
                    let data = vec![n; [1, 5000, 1, 3 * LARGE][n as usize % 4]];
                    (n, comm.start(collective::allreduce(data, Sum)).unwrap())
                };
                let mut requests: Vec<_> = (0..6).map(start).collect();
                requests.retain(|(_, it)| it.test().unwrap() || random.u8(..12) > 0);
                random.shuffle(&mut requests);
                for (n, request) in requests {
                    let outcome = match random.u8(..12) {
                        0 => request.cancel().map(|(sums, status)| status.map(|_| sums)),
                        _ => request.wait().map(|(sums, _)| Some(sums)),
                    };
                    match outcome {
                        Ok(sums) => assert!(sums.is_none_or(|it| it == vec![4 * n; it.len()])),
                        Err(error) => assert!(matches!(error, Error::Collective { .. }), "{error}"),
                    }
                }
            }
            assert_usable(&comm);
        });
    }
}

#[test]
fn a_wait_for_all_gives_their_results_in_order_or_the_first_failure() {
    run(3, Driver::Shm, |world, _| {
        let all =
            |counts: [usize; 3]| world.wait_all(counts.map(|it| world.start(sum(it)).unwrap()));
        let sums = all([LARGE, 1, 2]).unwrap().into_iter().map(|(sums, _)| sums);
        assert!(sums.eq([LARGE, 1, 2].map(|count| vec![3; count])));
        prompt(all([LARGE, world.rank().index(), 2]).map(drop));
        assert_usable(&world);
    });
}

#[test]
fn one_that_is_forgotten_harms_nothing_when_its_communicator_is_dropped() {
    run(2, Driver::Shm, |world, node| {
        for count in [1, LARGE] {
            let copy = world.duplicate().unwrap();
            if world.rank() == 0 {
                std::mem::forget(copy.start(sum(count)).unwrap());
                drop(copy);
                world.barrier().unwrap();
            } else {
                world.barrier().unwrap();
                // It may have had all that it needs.
                let outcome = copy.start(sum(count)).unwrap().wait_with_deadline(PAUSE);
                assert!(outcome.ok().is_none_or(|(sums, _)| sums == vec![2; count]));
            }
            assert_usable(&world);
        }
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
fn a_reduction_that_calls_its_own_communicator_gets_an_error() {
    run(2, Driver::Shm, |world, _| {
        let refused = |_: u32, _: u32| matches!(world.barrier(), Err(Error::Misuse(_))).into();
        assert_eq!(world.allreduce_one(0, refused).unwrap(), 1);
        let sums = world.scope(|scope| scope.start(collective::allreduce([0], refused))?.wait());
        assert_eq!(sums.unwrap().0, [1]);
    });
}

#[test]
fn wrong_arguments_at_one_rank_show_in_the_wait_at_every_rank() {
    run(3, Driver::Shm, |world, _| {
        let room = if world.rank() == 1 { 2 } else { 3 };
        for (error, buffers) in failures(&world, || collective::allgather(vec![7], vec![0; room])) {
            match error {
                Error::Misuse(_) => assert_eq!(world.rank(), 1),
                Error::Collective { at, .. } => assert!(at == 1 && world.rank() != 1),
                other => panic!("{other}"),
            }
            assert_eq!((buffers.0, buffers.1.len()), (vec![7], room));
        }
        for root in [Rank(3), Rank::NOBODY] {
            for (error, data) in failures(&world, || collective::broadcast(root, vec![7])) {
                assert!(prompt(Err(error)).contains("there is no rank"));
                assert_eq!(data, [7]);
            }
        }
        let other_type = || collective::broadcast(0, vec![1_f32]);
        let errors = match world.rank().0 {
            1 => failures(&world, other_type).map(|(error, _)| error),
            _ => failures(&world, || collective::broadcast(0, vec![1_u32])).map(|(error, _)| error),
        };
        errors.into_iter().for_each(|error| assert!(prompt(Err(error)).contains("type")));
        for (error, _) in failures(&world, || sum(room)) {
            assert!(prompt(Err(error)).contains("length"));
        }
        assert_usable(&world);
    });
}

#[test]
fn a_function_that_panics_fails_its_collective_and_not_the_call_that_ran_it() {
    run(3, Driver::Shm, |world, _| {
        let rank = world.rank();
        let reduce = || {
            collective::reduce(0, vec![1_u32], move |left: u32, right: u32| match rank {
                Rank(0) => panic::resume_unwind(Box::new("a bug")),
                _ => left + right,
            })
        };
        let request = world.start(reduce()).unwrap();
        assert_usable(&world);
        let errors = failures(&world, reduce).map(|(error, _)| error);
        for error in errors.into_iter().chain(request.wait().err()) {
            assert!(prompt(Err(error)).ends_with("it panicked: a bug"));
        }
        assert_usable(&world);
    });
}

#[test]
fn one_that_fails_leaves_those_around_it_alone() {
    run(3, Driver::Shm, |world, _| {
        let odd = world.rank().index();
        let [before, wrong, after] = [LARGE, LARGE + odd, LARGE].map(|it| world.start(sum(it)));
        assert!(after.unwrap().wait().unwrap().0 == [3; LARGE]);
        assert!(prompt(wrong.unwrap().wait().map(drop)).contains("length"));
        assert!(before.unwrap().wait().unwrap().0 == [3; LARGE]);
    });
}

#[test]
fn one_that_is_complete_can_be_dropped_or_cancelled_and_fails_nowhere() {
    run(3, Driver::Shm, |world, _| {
        let requests = [1, LARGE].map(|count| world.start(sum(count)).unwrap());
        for n in 0..2 {
            world.wait_any(&requests[n..=n]).unwrap();
            assert!(requests[n].test().unwrap());
        }
        let [dropped, cancelled] = requests;
        drop(dropped);
        let (sums, status) = cancelled.cancel().unwrap();
        assert!(sums == [3; LARGE]);
        assert_eq!(status.map(|it| (it.source(), it.byte_len())), Some((world.rank(), 0)));
        assert_usable(&world);
    });
}

#[test]
fn what_a_collective_owns_is_freed_however_it_ends() {
    run(2, Driver::Shm, |world, node| {
        let input: Arc<[u32]> = Arc::new([1]);
        let sum = || collective::allreduce_into(input.clone(), vec![0], Sum);
        world.start(sum()).unwrap().wait().unwrap();
        world.scope(|scope| scope.start(sum()).map(drop)).unwrap();
        world.handle().unwrap().start(sum()).wait(PATIENCE).unwrap();
        drop(world.persistent(sum()));
        if world.rank() == 0 {
            drop(world.start(sum()).unwrap());
            world.persistent(sum()).start().unwrap();
            drop(world.handle().unwrap().start(sum()));
            world.endpoint().progress().unwrap();
        }
        node.barrier(PATIENCE).unwrap();
        assert_eq!(Arc::strong_count(&input), 1);
    });
}

#[test]
fn a_scope_waits_for_its_collectives_and_reports_one_that_fails() {
    run(2, Driver::Shm, |world, _| {
        let (mut short, mut long) = ([1_u32; 2], vec![1_u32; LARGE]);
        let both = |short: &mut [u32], long: &mut [u32]| {
            world.scope(|scope| {
                _ = scope.start(collective::allreduce(long, Sum))?;
                scope.start(collective::allreduce(short, Sum)).map(drop)
            })
        };
        both(&mut short, &mut long).unwrap();
        assert!(short == [2; 2] && long == [2; LARGE]);
        let error = prompt(both(&mut short[world.rank().index()..], &mut long));
        assert!(error.contains("length") || error.contains("cancelled"), "{error}");
        assert_usable(&world);
    });
}

#[test]
fn a_persistent_one_follows_its_vector_to_any_length_and_outlives_a_failure() {
    run(3, Driver::Shm, |world, _| {
        let mut total = world.persistent(sum(0));
        let mut run = |count| {
            *total.buffer_mut()? = vec![1; count];
            total.start()?;
            assert!(matches!(total.start(), Err(Error::Misuse(_))));
            assert!(matches!(total.buffer_mut(), Err(Error::Misuse(_))));
            total.wait()?;
            assert!(*total.buffer_mut()? == vec![3; count]);
            Ok(())
        };
        for count in [2, LARGE, LARGE, 0, 2, 5000] {
            run(count).unwrap();
        }
        assert!(prompt(run(5000 + world.rank().index())).contains("length"));
        run(5000).unwrap();

        let mut gather = world.persistent(collective::allgather(vec![world.rank().0], vec![]));
        for room in [3, 2, 2, 3] {
            gather.buffer_mut().unwrap().1 = vec![0; room];
            assert_eq!(gather.start().and_then(|()| gather.wait()).is_ok(), room == 3);
        }
        assert_eq!(gather.into_buffer().unwrap().1, [0, 1, 2]);
    });
}

#[test]
fn an_unchecked_one_ends_at_a_rank_that_only_sends_before_the_others_have_started() {
    const AHEAD: u32 = 300;
    run(2, Driver::Shm, |world, _| {
        let unchecked = world.duplicate_unchecked().unwrap();
        let handle = unchecked.handle().unwrap();
        let mut persistent = unchecked.persistent(collective::broadcast(0, [0]));
        (world.rank() == 1).then(|| world.barrier().unwrap());
        for n in 0..AHEAD {
            let data = [if world.rank() == 0 { n } else { AHEAD }];
            let broadcast = || collective::broadcast(0, data);
            assert_eq!(unchecked.start(broadcast()).unwrap().wait().unwrap().0, [n]);
            assert_eq!(handle.start(broadcast()).wait(PATIENCE).unwrap().0, [n]);
            *persistent.buffer_mut().unwrap() = data;
            persistent.start().and_then(|()| persistent.wait()).unwrap();
            assert_eq!(persistent.buffer_mut().unwrap(), &[n]);
        }
        (world.rank() == 0).then(|| world.barrier().unwrap());
    });
}

#[test]
fn a_future_outlives_its_communicator() {
    run(3, Driver::Shm, |world, _| {
        let future = world.duplicate().unwrap().handle().unwrap().start(sum(LARGE));
        drop(world);
        assert!(future.wait(PATIENCE).unwrap().0 == [3; LARGE]);
    });
}

#[test]
fn a_stall_report_names_the_collective_and_where_it_was_started() {
    run(2, Driver::Shm, |world, node| {
        if world.rank() == 0 {
            let (hasty, handle) = (world.with_deadline(PAUSE / 4), world.handle().unwrap());
            let request = hasty.start(sum(1)).unwrap();
            let mut reports =
                vec![world.endpoint().stall_report().unwrap(), handle.stall_report().unwrap()];
            let mut persistent = hasty.persistent(sum(1));
            let errors = [
                hasty.wait_any(&[&request]).unwrap_err(),
                request.wait().unwrap_err(),
                hasty.scope(|scope| scope.start(sum(1)).map(drop)).unwrap_err(),
                persistent.start().and_then(|()| persistent.wait()).unwrap_err(),
                handle.start(sum(1)).wait(PAUSE / 4).unwrap_err(),
            ];
            reports.extend(errors.iter().map(|error| error.stall_report().unwrap().clone()));
            for (n, report) in reports.iter().enumerate() {
                let [awaited] = &report.awaited[..] else { panic!("{n}: {report}") };
                assert!(report.to_string().contains("`allreduce`"), "{n}: {report}");
                assert_eq!(awaited.from, Some(world.peer(1).unwrap().id()), "{n}: {report}");
                assert!(awaited.site.as_ref().unwrap().contains(file!()), "{n}: {report}");
            }
        }
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
fn a_loss_fails_thousands_of_futures_without_one_running_inside_another() {
    const COUNT: usize = 3000;
    run(2, Driver::Shm, |world, _| {
        if world.rank() == 1 {
            world.recv_one::<u8>(0, Tag(1)).unwrap();
            return;
        }
        let handle = world.handle().unwrap();
        let receives: Vec<_> = (0..COUNT).map(|_| handle.recv(1, Tag(0), vec![0_u8])).collect();
        let barriers: Vec<_> = (0..COUNT).map(|_| handle.start(collective::barrier())).collect();
        handle.send(1, Tag(1), vec![0_u8]).wait(PATIENCE).unwrap();
        // These take the places of requests that are failing meanwhile.
        let replace = |barrier| (drop(barrier), handle.recv(0, Tag(2), vec![0_usize])).1;
        let own: Vec<_> = barriers.into_iter().map(replace).collect();
        for (n, receive) in own.into_iter().enumerate() {
            world.send_one(0, Tag(2), n).unwrap();
            assert_eq!(receive.wait(PATIENCE).unwrap().0, [n]);
        }
        for receive in receives {
            assert!(matches!(receive.wait(PATIENCE), Err(Error::PeerLost(_))));
        }
    });
}

#[test]
fn a_scope_drops_every_reduction_even_if_the_drop_of_one_panics() {
    struct Bomb;

    impl Drop for Bomb {
        fn drop(&mut self) {
            panic::resume_unwind(Box::new(()));
        }
    }

    run(1, Driver::Shm, |world, _| {
        let (share, mut data) = (Arc::new(()), [[1_u32]; 2]);
        let [first, second] = &mut data;
        let scope = panic::AssertUnwindSafe(|| {
            world.scope(|scope| {
                let (bomb, share) = (Bomb, share.clone());
                _ = scope.start(collective::allreduce(first, move |a: u32, _| (&bomb, a).1))?;
                _ = scope.start(collective::allreduce(second, move |a: u32, _| (&share, a).1))?;
                Ok(())
            })
        });
        assert!(panic::catch_unwind(scope).is_err());
        assert_eq!(Arc::strong_count(&share), 1);
    });
}

#[test]
fn a_schedule_is_used_again_only_for_the_same_call_on_the_same_communicator() {
    run(3, Driver::Shm, |world, _| {
        let (rank, pair) = (world.rank().0, world.split(u32::from(world.rank() == 0), 0).unwrap());
        for _ in 0..2 {
            assert_eq!(world.allreduce_one(1_u32, Sum).unwrap(), 3);
            assert_eq!(pair.allreduce_one(1_u32, Sum).unwrap(), pair.size());
            let mut data = [1_u32];
            world.allreduce(&mut data, Sum).unwrap();
            world.scan(&mut data, Sum).unwrap();
            assert_eq!(data, [3 * (rank + 1)]);
            for root in 0..3 {
                let mut data = [rank];
                world.broadcast(root, &mut data).unwrap();
                assert_eq!(data, [root]);
            }
            for length in [1, 2] {
                let mut data = vec![1_u32; length];
                world.allreduce(&mut data, Sum).unwrap();
                assert_eq!(data, vec![3; length]);
            }
        }
    });
}
