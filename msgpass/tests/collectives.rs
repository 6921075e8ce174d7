//! One suite for collectives, on every driver. The algorithms have tests of their own, for many
//! more sizes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::thread;
use std::time::Duration;

use farside_fabric::internal::run_job;
use farside_fabric::on_every_driver;
use farside_msgpass::{Comm, Driver, Error, Max, Node, Rank, Result, Source, Sum, Tag, TagFilter};

const PATIENCE: Duration = Duration::from_secs(60);
/// Long enough for a waiter to have gone to sleep.
const PAUSE: Duration = Duration::from_millis(100);
/// So many `u32`s are long data to every algorithm.
const LONG: usize = 4097;
/// So many are not sent before they are received.
const LARGE: usize = 34_000;

on_every_driver!(
    every_collective_gives_what_it_promises,
    a_rank_that_has_crashed_or_left_fails_every_collective_on_all_others,
    a_rank_may_leave_as_soon_as_it_has_finished,
    a_time_out_fails_that_collective_everywhere_and_not_the_next,
    bad_arguments_fail_that_collective_everywhere_and_no_other,
    lengths_that_differ_fail_that_collective_everywhere_and_no_other,
    collectives_and_wildcard_receives_never_take_each_others_messages,
    the_parts_of_a_split_communicator_are_independent,
);

/// A collective that checks its own result. It is given a root and a count of elements.
type Call = fn(&Comm, u32, usize) -> Result<()>;

const EVEN: [Call; 7] = [broadcast, reduce, allreduce, gather, scatter, allgather, alltoall];
const VARYING: [Call; 4] = [gather_varying, scatter_varying, allgather_varying, alltoall_varying];

fn every_call() -> impl Iterator<Item = Call> {
    EVEN.into_iter().chain(VARYING).chain([(|comm, _, _| comm.barrier()) as Call])
}

fn run<T: Send>(size: u32, driver: Driver, program: impl Fn(Comm, &Node) -> T + Sync) -> Vec<T> {
    run_job(size, driver, |node| {
        let world = Comm::world(&node).unwrap();
        world.set_deadline(PATIENCE);
        program(world, &node)
    })
}

/// What `from` has for `to`.
fn block(from: u32, to: u32, count: usize) -> Vec<u32> {
    (0..count as u32).map(|index| index << 8 | from << 4 | to).collect()
}

fn joined(comm: &Comm, block: impl Fn(u32) -> Vec<u32>) -> Vec<u32> {
    (0..comm.size()).map(block).collect::<Vec<_>>().concat()
}

/// `count`, 0 and 1 in turn, for the ranks from `first` on.
fn counts(comm: &Comm, first: u32, count: usize) -> Vec<usize> {
    (first..first + comm.size()).map(|rank| [count, 0, 1][rank as usize % 3]).collect()
}

fn broadcast(comm: &Comm, root: u32, count: usize) -> Result<()> {
    let mut data = block(comm.rank().0, 0, count);
    comm.broadcast(root, &mut data)?;
    assert!(data == block(root, 0, count));
    Ok(())
}

fn reduce(comm: &Comm, root: u32, count: usize) -> Result<()> {
    let mut data = block(comm.rank().0, 0, count);
    comm.reduce(root, &mut data, Max)?;
    let greatest = if comm.rank() == root { comm.size() - 1 } else { comm.rank().0 };
    assert!(data == block(greatest, 0, count));
    Ok(())
}

fn allreduce(comm: &Comm, _: u32, count: usize) -> Result<()> {
    let mut data = block(comm.rank().0, 0, count);
    comm.allreduce(&mut data, Sum)?;
    let sum = |index: u32| comm.size() * (index << 8) + comm.size() * (comm.size() - 1) * 8;
    assert!(data.into_iter().eq((0..count as u32).map(sum)));
    Ok(())
}

fn gather(comm: &Comm, root: u32, count: usize) -> Result<()> {
    let ours = block(comm.rank().0, 0, count);
    if comm.rank() != root {
        return comm.gather(root, &ours, &mut []);
    }
    let mut all = vec![0; comm.size() as usize * count];
    comm.gather(root, &ours, &mut all)?;
    assert!(all == joined(comm, |from| block(from, 0, count)));
    Ok(())
}

fn scatter(comm: &Comm, root: u32, count: usize) -> Result<()> {
    let all = if comm.rank() == root { joined(comm, |to| block(0, to, count)) } else { Vec::new() };
    let mut ours = vec![0; count];
    comm.scatter(root, &all, &mut ours)?;
    assert!(ours == block(0, comm.rank().0, count));
    Ok(())
}

fn allgather(comm: &Comm, _: u32, count: usize) -> Result<()> {
    let mut all = vec![0; comm.size() as usize * count];
    comm.allgather(&block(comm.rank().0, 0, count), &mut all)?;
    assert!(all == joined(comm, |from| block(from, 0, count)));
    Ok(())
}

fn alltoall(comm: &Comm, _: u32, count: usize) -> Result<()> {
    let (rank, mut incoming) = (comm.rank().0, vec![0; comm.size() as usize * count]);
    comm.alltoall(&joined(comm, |to| block(rank, to, count)), &mut incoming)?;
    assert!(incoming == joined(comm, |from| block(from, rank, count)));
    Ok(())
}

fn gather_varying(comm: &Comm, root: u32, count: usize) -> Result<()> {
    let counts = counts(comm, 0, count);
    let of = |rank| block(rank, 0, counts[rank as usize]);
    if comm.rank() != root {
        return comm.gather_varying(root, &of(comm.rank().0), &mut [], &[]);
    }
    let mut all = vec![0; counts.iter().sum()];
    comm.gather_varying(root, &of(root), &mut all, &counts)?;
    assert!(all == joined(comm, of));
    Ok(())
}

fn scatter_varying(comm: &Comm, root: u32, count: usize) -> Result<()> {
    let counts = counts(comm, 0, count);
    let of = |rank| block(0, rank, counts[rank as usize]);
    let mut ours = vec![0; counts[comm.rank().0 as usize]];
    if comm.rank() == root {
        comm.scatter_varying(root, &joined(comm, of), &counts, &mut ours)?;
    } else {
        comm.scatter_varying(root, &[], &[], &mut ours)?;
    }
    assert!(ours == of(comm.rank().0));
    Ok(())
}

fn allgather_varying(comm: &Comm, _: u32, count: usize) -> Result<()> {
    let counts = counts(comm, 0, count);
    let of = |rank| block(rank, 0, counts[rank as usize]);
    let mut all = vec![0; counts.iter().sum()];
    comm.allgather_varying(&of(comm.rank().0), &mut all, &counts)?;
    assert!(all == joined(comm, of));
    Ok(())
}

fn alltoall_varying(comm: &Comm, _: u32, count: usize) -> Result<()> {
    let rank = comm.rank().0;
    let counts = counts(comm, rank + 2, count);
    let outgoing = joined(comm, |to| block(rank, to, counts[to as usize]));
    let mut incoming = vec![0; outgoing.len()];
    comm.alltoall_varying(&outgoing, &counts, &mut incoming, &counts)?;
    assert!(incoming == joined(comm, |from| block(from, rank, counts[from as usize])));
    Ok(())
}

/// The text of an error that is not just the end of our patience.
#[track_caller]
fn prompt(outcome: Result<()>) -> String {
    let error = outcome.unwrap_err();
    assert!(!matches!(error, Error::TimedOut { .. }), "{error}");
    error.to_string()
}

fn every_collective_gives_what_it_promises(driver: Driver) {
    let most = if driver == Driver::Rdma { LONG } else { LARGE };
    run(3, driver, |world, _| {
        for (root, count) in [(0, 0), (1, 5), (2, most)] {
            every_call().for_each(|call| call(&world, root, count).unwrap());
        }
        assert_eq!(world.allreduce_one(1 << world.rank().0, Sum).unwrap(), 0b111);
    });
}

fn a_rank_that_has_crashed_or_left_fails_every_collective_on_all_others(driver: Driver) {
    for crash in [true, false] {
        run(4, driver, |world, _| {
            if world.rank() != 3 {
                for (root, call) in (0..4).cycle().zip(every_call()) {
                    let error = prompt(call(&world, root, 2));
                    assert!(error.contains("node 3"), "{error}");
                }
                // Nobody else leaves before the others have seen why the calls fail.
                let others = (0..3).filter(|&rank| world.rank() != rank);
                others.clone().for_each(|to| world.send(to, Tag(0), b"done").unwrap());
                others.for_each(|from| drop(world.recv_vec::<u8>(from, Tag(0)).unwrap()));
                return;
            }
            thread::sleep(PAUSE);
            let end = thread::spawn(move || match crash {
                true => panic::resume_unwind(Box::new("a crash")),
                false => world.close(PATIENCE).unwrap(),
            });
            assert_eq!(end.join().is_err(), crash);
        });
    }
}

fn a_rank_may_leave_as_soon_as_it_has_finished(driver: Driver) {
    run(4, driver, |world, _| {
        broadcast(&world, 0, LARGE).unwrap();
        world.close(PATIENCE).unwrap();
    });
}

fn a_time_out_fails_that_collective_everywhere_and_not_the_next(driver: Driver) {
    run(3, driver, |world, _| {
        for (call, count) in [(allreduce as Call, 1), (gather, 1), (allgather, LARGE)] {
            // Rank 0 gives up, and rank 2 comes only after that.
            if world.rank() == 0 {
                world.set_deadline(PAUSE);
                assert!(matches!(call(&world, 2, count), Err(Error::TimedOut { .. })));
                world.set_deadline(PATIENCE);
                world.send(2, Tag(0), b"late").unwrap();
            } else {
                if world.rank() == 2 {
                    world.recv_vec::<u8>(0, Tag(0)).unwrap();
                }
                let error = prompt(call(&world, 2, count));
                assert!(error.contains("failed at rank 0: timed out"), "{error}");
            }
            call(&world, 2, count).unwrap();
        }
    });
}

#[test]
fn a_rank_that_comes_after_the_other_gave_up_fails_though_it_finds_all_its_messages() {
    let gave_up = std::sync::Barrier::new(2);
    run(2, Driver::Shm, |world, _| {
        if world.rank() == 0 {
            world.set_deadline(PAUSE);
            assert!(matches!(world.barrier(), Err(Error::TimedOut { .. })));
            world.set_deadline(PATIENCE);
        }
        gave_up.wait();
        if world.rank() == 1 {
            assert!(matches!(world.barrier(), Err(Error::Collective { .. })));
        }
        world.barrier().unwrap();
    });
}

fn bad_arguments_fail_that_collective_everywhere_and_no_other(driver: Driver) {
    type Mistake = fn(&Comm) -> Result<()>;
    let mistakes: [(Call, Mistake, &str); 6] = [
        (broadcast, |comm| comm.broadcast(9, &mut [0_u32]), "there is no rank 9"),
        (gather, |comm| comm.gather(1, &[0_u32], &mut [0; 2]), "must have 3 times 4"),
        (scatter, |comm| comm.scatter(1, &[0_u32; 4], &mut [0]), "must have 3 times 4"),
        (alltoall, |comm| comm.alltoall(&[0_u32; 4], &mut [0; 4]), "multiple of 3"),
        (
            allgather_varying,
            |comm| comm.allgather_varying(&[], &mut [0_u32; 2], &[1, 1]),
            "2 counts for 3 ranks",
        ),
        (
            scatter_varying,
            |comm| comm.scatter_varying(1, &[0_u32; 2], &[usize::MAX, 2, 1], &mut []),
            "but their buffer has 2",
        ),
    ];
    run(3, driver, |world, _| {
        for (call, mistake, cause) in mistakes {
            let error =
                prompt(if world.rank() == 1 { mistake(&world) } else { call(&world, 1, 1) });
            assert!(error.contains(cause), "{error}");
            call(&world, 1, 1).unwrap();
        }
    });
}

fn lengths_that_differ_fail_that_collective_everywhere_and_no_other(driver: Driver) {
    run(3, driver, |world, _| {
        for call in EVEN.into_iter().chain(VARYING) {
            for odd in [3, LONG] {
                let error = prompt(call(&world, 1, if world.rank() == 0 { odd } else { 2 }));
                assert!(error.contains("length"), "{error}");
            }
            call(&world, 1, 2).unwrap();
        }
    });
}

fn collectives_and_wildcard_receives_never_take_each_others_messages(driver: Driver) {
    run(3, driver, |world, _| {
        let (next, previous) = ((world.rank().0 + 1) % 3, (world.rank().0 + 2) % 3);
        let pending = world.start_recv(Source::Any, TagFilter::Any, vec![0_u32; 4]).unwrap();
        every_call().for_each(|call| call(&world, 0, 1).unwrap());
        assert!(!pending.test().unwrap());
        world.barrier().unwrap();

        // The first is for the pending receive, and the second stays queued.
        (0..2).for_each(|n| world.send(next, Tag(n), &[n + 7]).unwrap());
        every_call().for_each(|call| call(&world, 0, 1).unwrap());
        let (first, status) = pending.wait().unwrap();
        assert_eq!((first[0], status.source(), status.tag()), (7, Rank(previous), Tag(0)));
        assert_eq!(world.recv_vec::<u32>(Source::Any, TagFilter::Any).unwrap().0, [8]);
    });
}

fn the_parts_of_a_split_communicator_are_independent(driver: Driver) {
    run(4, driver, |world, _| {
        let rank = world.rank().0;
        let part = world.split(rank % 2, -i64::from(rank)).unwrap();
        let mut members = [0; 2];
        part.allgather(&[rank], &mut members).unwrap();
        assert_eq!(members, [rank % 2 + 2, rank % 2]);

        // One part fails a collective, while the other makes many more.
        if rank % 2 == 0 {
            prompt(allreduce(&part, 0, rank as usize));
        } else {
            every_call().for_each(|call| call(&part, 1, 3).unwrap());
        }
        for comm in [&part, &world, &world.duplicate().unwrap()] {
            allreduce(comm, 0, 3).unwrap();
        }
    });
}

#[test]
fn a_function_that_panics_fails_that_collective_everywhere_and_no_other() {
    run(3, Driver::Shm, |world, _| {
        let function = |left: u32, right: u32| match world.rank() {
            Rank(0) => panic::resume_unwind(Box::new("a bug")),
            _ => left + right,
        };
        match panic::catch_unwind(AssertUnwindSafe(|| world.reduce(0, &mut [1], function))) {
            Ok(outcome) => assert!(prompt(outcome).ends_with("at rank 0: it panicked")),
            Err(_) => assert_eq!(world.rank(), 0),
        }
        allreduce(&world, 0, 1).unwrap();
    });
}

#[test]
fn different_calls_never_pass_for_each_other() {
    run(2, Driver::Shm, |world, node| {
        type Attempt = fn(&Comm) -> Result<()>;
        let others: [Attempt; 3] = [
            |comm| comm.allreduce(&mut [1_u32], Max),
            |comm| comm.allreduce(&mut [1_f32], Sum),
            |comm| comm.allgather(&[1_u32], &mut [0; 2]),
        ];
        world.set_deadline(PAUSE);
        for other in others {
            let call = if world.rank() == 0 { other } else { |comm: &Comm| allreduce(comm, 0, 1) };
            call(&world).unwrap_err();
        }
        node.barrier(PATIENCE).unwrap();
        world.set_deadline(PATIENCE);
        allreduce(&world, 0, 1).unwrap();
    });
}

#[test]
fn one_rank_and_many_more_than_there_are_cores_both_work() {
    for size in [1, 11] {
        run(size, Driver::Shm, |world, _| {
            for count in [0, 5, 1000] {
                every_call().for_each(|call| call(&world, size / 2, count).unwrap());
            }
        });
    }
}

#[test]
fn reductions_of_several_chunks_are_whole() {
    run(2, Driver::Shm, |world, _| {
        allreduce(&world, 0, 150_001).unwrap();
        reduce(&world, 0, 150_001).unwrap();
    });
}

#[test]
fn an_allreduce_of_8_bytes_needs_no_allocation() {
    let fewest = run(2, Driver::Shm, |world, _| {
        let allocations = |_| {
            let before = ALLOCATIONS.get();
            assert_eq!(world.allreduce_one(1.5, Sum).unwrap(), 3.0);
            ALLOCATIONS.get() - before
        };
        // Going to sleep allocates, and the scheduler decides which calls do that.
        assert_ne!(ALLOCATIONS.get(), 0);
        (0..200).map(allocations).min().unwrap()
    });
    assert!(fewest.contains(&0), "{fewest:?}");
}

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static COUNTING: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as our caller promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as our caller promises.
        unsafe { System.dealloc(block, layout) }
    }
}
