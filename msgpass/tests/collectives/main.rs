//! One suite for collectives, on every driver. The algorithms have tests of their own, for many
//! more sizes.

mod forms;
mod nonblocking;

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::thread;
use std::time::Duration;

use farside_fabric::internal::testing::run_job;
use farside_fabric::on_every_driver;
use farside_msgpass::collective::{self, Collective};
use farside_msgpass::{
    Blocks, Comm, Driver, Error, Located, Max, MaxLoc, MinLoc, Node, Rank, Result, Source, Sum,
    Tag, TagFilter,
};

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

const EVEN: [Call; 14] = [
    broadcast,
    reduce,
    reduce_into,
    allreduce,
    allreduce_into,
    scan,
    scan_into,
    exscan,
    exscan_into,
    reduce_scatter,
    gather,
    scatter,
    allgather,
    alltoall,
];
const VARYING: [Call; 5] =
    [gather_varying, scatter_varying, allgather_varying, alltoall_varying, reduce_scatter_varying];

fn every_call() -> impl Iterator<Item = Call> {
    let others: [Call; 3] = [broadcast_vec, alltoall_vec, |comm, _, _| comm.barrier()];
    EVEN.into_iter().chain(VARYING).chain(others)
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

/// The sum of the first ranks' blocks for rank 0.
fn sums(ranks: u32, count: usize) -> Vec<u32> {
    (0..count as u32).map(|index| ranks * (index << 8) + (ranks * ranks - ranks) * 8).collect()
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
    assert!(data == sums(comm.size(), count));
    Ok(())
}

fn reduce_into(comm: &Comm, root: u32, count: usize) -> Result<()> {
    let mut output = vec![0; if comm.rank() == root { count } else { 0 }];
    comm.reduce_into(root, &block(comm.rank().0, 0, count), &mut output, Sum)?;
    assert!(output == sums(comm.size(), output.len()));
    Ok(())
}

fn allreduce_into(comm: &Comm, _: u32, count: usize) -> Result<()> {
    let mut output = vec![0; count];
    comm.allreduce_into(&block(comm.rank().0, 0, count), &mut output, Sum)?;
    assert!(output == sums(comm.size(), count));
    Ok(())
}

fn scan(comm: &Comm, _: u32, count: usize) -> Result<()> {
    let mut data = block(comm.rank().0, 0, count);
    comm.scan(&mut data, Sum)?;
    assert!(data == sums(comm.rank().0 + 1, count));
    Ok(())
}

fn scan_into(comm: &Comm, _: u32, count: usize) -> Result<()> {
    let mut output = vec![0; count];
    comm.scan_into(&block(comm.rank().0, 0, count), &mut output, |lower: u32, _: u32| lower)?;
    assert!(output == block(0, 0, count));
    Ok(())
}

fn exscan(comm: &Comm, _: u32, count: usize) -> Result<()> {
    let mut data = block(comm.rank().0, 0, count);
    comm.exscan(&mut data, Sum)?;
    assert!(data == sums(comm.rank().0.max(1), count));
    Ok(())
}

fn exscan_into(comm: &Comm, _: u32, count: usize) -> Result<()> {
    let mut output = vec![0; count];
    comm.exscan_into(&block(comm.rank().0, 0, count), &mut output, Sum)?;
    assert!(output == sums(comm.rank().0, count));
    Ok(())
}

fn reduce_scatter(comm: &Comm, _: u32, count: usize) -> Result<()> {
    let mut ours = vec![0; count];
    comm.reduce_scatter(&joined(comm, |to| block(comm.rank().0, to, count)), &mut ours, Max)?;
    assert!(ours == block(comm.size() - 1, comm.rank().0, count));
    Ok(())
}

fn reduce_scatter_varying(comm: &Comm, _: u32, count: usize) -> Result<()> {
    let (rank, counts) = (comm.rank(), counts(comm, 0, count));
    let all = joined(comm, |to| block(rank.0, to, counts[to as usize]));
    let mut ours = vec![0; counts[rank.index()]];
    comm.reduce_scatter_varying(&all, &counts, &mut ours, Max)?;
    assert!(ours == block(comm.size() - 1, rank.0, ours.len()));
    Ok(())
}

fn broadcast_vec(comm: &Comm, root: u32, count: usize) -> Result<()> {
    let mut data = block(comm.rank().0, 0, if comm.rank() == root { count } else { 3 });
    comm.broadcast_vec(root, &mut data)?;
    assert!(data == block(root, 0, count));
    Ok(())
}

fn alltoall_vec(comm: &Comm, _: u32, count: usize) -> Result<()> {
    let between = |from, to| block(from, to, counts(comm, 2 * from, count)[to as usize]);
    let outgoing: Vec<_> = (0..comm.size()).map(|to| between(comm.rank().0, to)).collect();
    let incoming = comm.alltoall_vec(&outgoing)?;
    assert!(incoming.into_iter().eq((0..comm.size()).map(|from| between(from, comm.rank().0))));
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
    let mistakes: [(Call, Mistake, &str); 13] = [
        (allreduce, |comm| comm.allreduce_into(&[0_u32], &mut [], Sum), "must be equally long"),
        (reduce_scatter, |comm| comm.reduce_scatter(&[0_u32], &mut [0], Max), "3 times 4"),
        (broadcast_vec, |comm| comm.broadcast_vec(3, &mut vec![0_u32]), "there is no rank 3"),
        (alltoall_vec, |comm| comm.alltoall_vec(&[[0_u32]]).map(drop), "1 vectors for 3 ranks"),
        (
            gather_varying,
            |comm| {
                comm.gather_varying(1, &[], &mut [0_u32; 3], Blocks::new(&[2, 0, 1], &[0, 0, 1]))
            },
            "blocks 0 and 2 overlap",
        ),
        (
            gather_varying,
            |comm| {
                let blocks = Blocks::new(&[1, 0, 1], &[0, 0, usize::MAX]);
                comm.gather_varying(1, &[], &mut [0_u32; 3], blocks)
            },
            "block 2 has 1 elements from element 18446744073709551615 on",
        ),
        (
            allgather_varying,
            |comm| comm.allgather_varying(&[], &mut [0_u32; 2], Blocks::new(&[1, 0, 1], &[0])),
            "1 displacements for 3 ranks",
        ),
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
fn displaced_blocks_go_to_their_places_and_gaps_stay() {
    run(3, Driver::Shm, |world, _| {
        let rank = world.rank().0;
        let blocks = Blocks::new(vec![1, 2, 1], vec![5, 0, 3]);
        let ours = vec![rank; [1, 2, 1][rank as usize]];
        let (mut all, mut at_root, mut back) = ([9; 6], [9; 6], vec![9; ours.len()]);
        world.allgather_varying(&ours, &mut all, &blocks).unwrap();
        assert_eq!(all, [1, 1, 9, 2, 9, 0]);
        world.gather_varying(2, &ours, &mut at_root, &blocks).unwrap();
        assert_eq!(at_root, if rank == 2 { all } else { [9; 6] });
        world.scatter_varying(2, &at_root, blocks, &mut back).unwrap();
        assert_eq!(back, ours);

        let (same, spaced) = (Blocks::new(&[1; 3], &[0; 3]), Blocks::new(&[1; 3], &[4, 2, 0]));
        let mut incoming = [9; 5];
        world.alltoall_varying(&[rank], same, &mut incoming, spaced).unwrap();
        assert_eq!(incoming, [2, 9, 1, 9, 0]);
    });
}

#[test]
fn the_least_and_greatest_values_come_with_their_lowest_place() {
    run(3, Driver::Shm, |world, _| {
        let rank = world.rank().index();
        let ours =
            [[4.0, 1.0, 1.0], [2.0, f32::NAN, 3.0]].map(|it| Located::new(it[rank], 9 - rank));
        let (mut least, mut greatest) = (ours, ours);
        world.allreduce(&mut least, MinLoc).unwrap();
        world.allreduce(&mut greatest, MaxLoc).unwrap();
        assert_eq!([least[0], greatest[0]], [Located::new(1.0, 7), Located::new(4.0, 9)]);
        assert!([least[1], greatest[1]].iter().all(|it| it.value().is_nan() && it.place() == 8));
    });
}

#[test]
fn every_rank_gets_the_same_nan() {
    let bits = run(2, Driver::Shm, |world, _| {
        let nan = f64::from_bits(f64::NAN.to_bits() + 1 + u64::from(world.rank().0));
        [1, 2, 37].map(|count| {
            let mut data = vec![nan; count];
            world.allreduce(&mut data, Sum).unwrap();
            Vec::from_iter(data.into_iter().map(f64::to_bits))
        })
    });
    assert!(bits.iter().all(|ours| *ours == bits[0]));
}

#[test]
fn a_blocking_reduction_takes_a_function_that_cannot_leave_its_thread() {
    run(2, Driver::Shm, |world, _| {
        let calls = Cell::new(0);
        let add = |left: u128, right: u128| {
            calls.set(calls.get() + 1);
            left + right
        };
        assert_eq!((world.allreduce_one(3, add).unwrap(), calls.get()), (6, 1));
    });
}

#[test]
fn an_operation_that_owns_its_arguments_can_go_to_another_thread() {
    let mut gather = collective::gather_varying(0, vec![1_u8], vec![0; 2], vec![1, 1]);
    gather.buffers_mut().0[0] = 7;
    let buffers = thread::spawn(|| gather.into_buffers()).join().unwrap();
    assert_eq!(buffers, (vec![7], vec![0, 0]));
}

#[test]
fn an_unchecked_communicator_and_those_made_from_it_give_the_same_results() {
    run(3, Driver::Shm, |world, _| {
        let unchecked = world.duplicate_unchecked().unwrap();
        let part = unchecked.split(world.rank().0 / 2, 0).unwrap();
        assert!(world.is_checked() && !unchecked.is_checked() && !part.is_checked());
        for (root, count) in [(0, 0), (1, 5), (2, LARGE)] {
            every_call().for_each(|call| call(&unchecked, root, count).unwrap());
        }
        every_call().for_each(|call| call(&part, 0, 2).unwrap());
    });
}

#[test]
fn an_unchecked_call_ends_at_a_rank_that_only_sends_before_the_others_have_called() {
    run(2, Driver::Shm, |world, _| {
        let unchecked = world.duplicate_unchecked().unwrap();
        if world.rank() == 1 {
            world.barrier().unwrap();
        }
        for (call, root) in [(broadcast as Call, 0), (scatter, 0), (gather, 1), (reduce, 1)] {
            call(&unchecked, root, 2).unwrap();
        }
        if world.rank() == 0 {
            world.barrier().unwrap();
        }
    });
}

#[test]
fn an_unchecked_message_of_the_wrong_length_is_an_error_and_stays_inside_its_buffer() {
    run(2, Driver::Shm, |world, _| {
        let unchecked = world.duplicate_unchecked().unwrap();
        let mut data = [world.rank().0; 4];
        if world.rank() == 0 {
            // This may or may not hear of the other's failure.
            let _ = unchecked.broadcast(0, &mut data);
        } else {
            assert!(prompt(unchecked.broadcast(0, &mut data[..2])).contains("length"));
            assert_eq!(data[2..], [1, 1]);
        }
        allreduce(&unchecked, 0, 1).unwrap();
    });
}

#[test]
fn ranks_stay_in_step_when_the_lengths_of_a_broadcast_vec_fail_at_only_one() {
    run(2, Driver::Shm, |world, _| {
        let unchecked = world.duplicate_unchecked().unwrap();
        if world.rank() == 0 {
            broadcast_vec(&unchecked, 0, 2).unwrap();
        }
        world.barrier().unwrap();
        if world.rank() == 1 {
            assert!(prompt(broadcast_vec(&unchecked, 7, 2)).contains("there is no rank 7"));
        }
        allreduce(&unchecked, 0, 1).unwrap();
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
