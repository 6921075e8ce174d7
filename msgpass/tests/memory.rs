//! What calls allocate, and what an endpoint keeps. Each rank counts on its own thread.

use std::alloc::{self, GlobalAlloc, System};
use std::cell::Cell;
use std::time::Duration;

use farside_fabric::internal::testing::run_job;
use farside_msgpass::{
    Comm, Driver, Endpoint, HandlerId, Layout, Result, Source, Sum, Tag, collective,
};

const PATIENCE: Duration = Duration::from_secs(60);
const IGNORE: HandlerId = HandlerId(0);
/// The most bytes that an endpoint may keep for the next flood.
const KEPT: isize = 1 << 20;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    /// What this thread has allocated, less what it has freed.
    static BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static COUNTING: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: alloc::Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        BYTES.set(BYTES.get() + layout.size().cast_signed());
        // SAFETY: as our caller promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: alloc::Layout) {
        BYTES.set(BYTES.get() - layout.size().cast_signed());
        // SAFETY: as our caller promises.
        unsafe { System.dealloc(block, layout) }
    }
}

fn run<T: Send>(size: u32, driver: Driver, program: impl Fn(&Comm) -> Result<T> + Sync) -> Vec<T> {
    run_job(size, driver, |node| {
        let endpoint = Endpoint::builder("memory").handler(IGNORE, |_| Ok(())).create(&node);
        let world = Comm::new(endpoint.unwrap());
        world.set_deadline(PATIENCE);
        let result = program(&world).unwrap();
        node.barrier(PATIENCE).unwrap();
        result
    })
}

/// Going to sleep allocates, and the scheduler decides which calls do that. So this asks only that
/// some call allocates nothing.
fn fewest_allocations(mut call: impl FnMut() -> Result<()>) -> Result<u64> {
    assert_ne!(ALLOCATIONS.get(), 0);
    (0..100).try_fold(u64::MAX, |fewest, _| {
        let before = ALLOCATIONS.get();
        call().map(|()| fewest.min(ALLOCATIONS.get() - before))
    })
}

#[test]
fn a_short_message_needs_no_allocation() {
    for driver in [Driver::Shm, Driver::Tcp] {
        run(2, driver, |world| {
            let (other, column) = (1 - world.rank().0, Layout::strided(2, 1, 2)?);
            let mut send = world.persistent_send(other, Tag(0), vec![1_u64]);
            let mut receive = world.persistent_recv(other, Tag(0), vec![0_u64]);
            let (mut matrix, peer) = ([0_u64; 4], world.peer(other)?.id());
            let fewest = fewest_allocations(|| {
                world.endpoint().send(peer, IGNORE, b"hello")?;
                world.send_one(other, Tag(0), 1_u64)?;
                world.recv_one::<u64>(Source::Any, Tag::ANY)?;
                world.send_recv((other, Tag(0), &[1_u64]), (other, Tag(0), &mut [0_u64]))?;
                receive.start().and(send.start())?;
                receive.wait().and(send.wait())?;
                world.send(other, Tag(0), &column.of(&matrix)?)?;
                world.recv(other, Tag(0), &mut column.of_mut(&mut matrix)?).map(drop)
            })?;
            assert_eq!(fewest, 0, "on {driver:?}");
            Ok(())
        });
    }
}

#[test]
fn a_short_collective_with_even_blocks_needs_no_allocation() {
    run(3, Driver::Shm, |world| {
        let (mut one, mut all) = ([1_u64], [1_u64; 3]);
        let mut persistent = world.persistent(collective::allreduce([1_u64], Sum));
        let fewest = [
            fewest_allocations(|| world.barrier())?,
            fewest_allocations(|| world.broadcast(1, &mut one))?,
            fewest_allocations(|| world.gather(1, &one, &mut all))?,
            fewest_allocations(|| world.scatter(1, &all, &mut one))?,
            fewest_allocations(|| world.allgather(&one, &mut all))?,
            fewest_allocations(|| world.alltoall(&[1; 3], &mut all))?,
            fewest_allocations(|| world.reduce(1, &mut one, Sum))?,
            fewest_allocations(|| world.allreduce(&mut one, Sum))?,
            fewest_allocations(|| world.scan(&mut one, Sum))?,
            fewest_allocations(|| world.exscan(&mut one, Sum))?,
            fewest_allocations(|| world.reduce_scatter(&all, &mut one, Sum))?,
            fewest_allocations(|| persistent.start().and_then(|()| persistent.wait()).map(drop))?,
        ];
        assert_eq!(fewest, [0; 12]);
        Ok(())
    });
}

/// Rank 0 receives a flood only once it is all queued, and must then hold little more than before.
/// A straggler is a message from its middle that is received last.
fn assert_flood_is_freed(senders: u32, (count, bytes): (usize, usize), has_straggler: bool) {
    run(senders + 1, Driver::Shm, |world| {
        let mut buffer = vec![0_u8; bytes];
        let before = BYTES.get();
        world.barrier()?;
        if world.rank() != 0 {
            let tag = |n| Tag((has_straggler && n == count / 2).into());
            return world.scope(|scope| {
                (0..count).try_for_each(|n| scope.send(0, tag(n), &buffer).map(drop))?;
                world.send(0, Tag(2), b"")
            });
        }
        for sender in 1..=senders {
            world.recv(sender, Tag(2), &mut buffer)?;
        }
        let full = BYTES.get() - before;
        for _ in 0..senders as usize * (count - usize::from(has_straggler)) {
            world.recv(Source::Any, Tag(0), &mut buffer)?;
        }
        let kept = BYTES.get() - before;
        assert!(full > 2 * KEPT && kept < KEPT, "{kept} bytes of {full} are kept");
        for _ in 0..senders * u32::from(has_straggler) {
            world.recv(Source::Any, Tag(1), &mut buffer)?;
        }
        Ok(())
    });
}

#[test]
fn the_memory_of_a_flood_is_given_back() {
    assert_flood_is_freed(2, (30_000, 8), false);
}

#[test]
fn the_memory_of_a_flood_is_given_back_while_a_straggler_stays() {
    assert_flood_is_freed(2, (30_000, 8), true);
}

#[test]
fn the_memory_of_a_flood_of_kilobytes_is_given_back() {
    assert_flood_is_freed(3, (1000, 1000), true);
    assert_flood_is_freed(3, (30, 32 << 10), false);
}

/// Most of these are past the credit, so that only their envelopes are queued.
#[test]
fn the_memory_of_a_flood_that_waits_for_its_receives_is_given_back() {
    assert_flood_is_freed(1, (20_000, 1000), true);
}

#[test]
fn one_wait_for_very_many_requests_completes() {
    const MANY: u32 = 100_000;
    run(2, Driver::Shm, |world| {
        let mut numbers: Vec<_> = (0..MANY).map(|n| n * (1 - world.rank().0)).collect();
        world.scope(|scope| {
            numbers.chunks_mut(1).try_for_each(|one| match world.rank().0 {
                0 => scope.send_synchronous(1, Tag(0), &*one).map(drop),
                _ => scope.recv(0, Tag(0), one).map(drop),
            })
        })?;
        assert!(numbers.iter().copied().eq(0..MANY));
        Ok(())
    });
}

#[test]
fn collectives_that_fail_and_communicators_that_are_dropped_leave_nothing_behind() {
    run(2, Driver::Shm, |world| {
        let held_after = |rounds| -> Result<isize> {
            for _ in 0..rounds {
                let copy = world.duplicate()?;
                copy.send(1 - world.rank().0, Tag(0), &[0_u8; 100])?;
                world.broadcast(world.rank().0 + 1, &mut [0]).unwrap_err();
                if world.rank() == 0 {
                    drop(world.start(collective::allreduce([1], Sum))?);
                } else {
                    drop(world.start(collective::allreduce([1], Sum))?.wait());
                }
            }
            world.barrier().map(|()| BYTES.get())
        };
        let (warm, later) = (held_after(100)?, held_after(1000)?);
        assert!(later - warm < 8000, "rank {} grows from {warm} to {later} bytes", world.rank());
        Ok(())
    });
}

#[test]
fn the_memory_of_messages_to_our_own_rank_is_given_back() {
    run(1, Driver::Shm, |world| {
        for (count, bytes) in [(40_000, 8), (1, 4 << 20)] {
            let mut buffer = vec![0_u8; bytes];
            let before = BYTES.get();
            (0..count).try_for_each(|_| world.send(0, Tag(0), &buffer))?;
            (0..count).try_for_each(|_| world.recv(0, Tag(0), &mut buffer).map(drop))?;
            world.endpoint().progress()?;
            let kept = BYTES.get() - before;
            assert!(kept < KEPT, "{kept} bytes are kept of {count} messages");
        }
        Ok(())
    });
}

#[test]
fn the_memory_of_very_many_requests_is_given_back_though_a_wait_slept_before_their_release() {
    run(1, Driver::Shm, |world| {
        // That memory goes back when a wait sleeps, which on a busy machine a short one may not.
        let naps = world.with_deadline(Duration::from_millis(5));
        let (nap, before) = (|| drop(naps.probe(0, Tag(1)).unwrap_err()), BYTES.get());
        let mut bytes = vec![0_u8; 40_000];
        world.scope(|scope| {
            for one in bytes.chunks_mut(1) {
                _ = scope.recv(0, Tag(0), one)?;
                world.send_one(0, Tag(0), 1_u8)?;
            }
            (0..3).for_each(|_| nap());
            Ok(())
        })?;
        let kept = || BYTES.get() - before;
        let is_freed = (0..200).inspect(|_| nap()).any(|_| kept() < 2 * KEPT);
        assert!(is_freed, "{} bytes are kept", kept());
        Ok(())
    });
}
