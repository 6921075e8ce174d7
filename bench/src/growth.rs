//! What a job costs as it grows.

use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use farside_fabric::Node;
use farside_msgpass::{Comm, Error, Sum};
use nix::time::{ClockId, clock_gettime};
use serde::Serialize;

use crate::cases::{Buffers, Case};
use crate::pair::{PATIENCE, Pair};
use crate::report::{Report, quantile};
use crate::sampling::{self, Method};

/// What each rank sends to each other, as `u32`s: a kibibyte.
const BLOCK: usize = 256;
/// Long enough for every rank to have stopped spinning and yielding.
const SETTLING: Duration = Duration::from_millis(100);

#[derive(Debug, Serialize)]
pub(crate) struct Growth {
    /// `tag-latency` between the first two ranks, while the others sleep.
    #[serde(flatten)]
    busy_pair: Report,
    processes: u32,
    start_ns: f64,
    memory_bytes: f64,
    memory_after_alltoall_bytes: f64,
    empty_poll_ns: f64,
    /// Of one core, for the whole job.
    idle_share: f64,
}

/// Gives the result on rank 0, whose process began to form the job at `launched`.
pub(crate) fn run(
    node: &Node,
    launched: Instant,
    idle: Duration,
    method: Method,
) -> Result<Option<Growth>> {
    let world = Comm::world(node)?;
    node.barrier(PATIENCE)?;
    let start_ns = launched.elapsed().as_nanos() as f64;

    let fresh = memory()?;
    node.barrier(PATIENCE)?;
    alltoall(&world)?;
    node.barrier(PATIENCE)?;
    let mut sums = [fresh, memory()?, idle_share(&world, idle)?];
    world.allreduce(&mut sums, Sum)?;

    let processes = world.size();
    let mut pair = Pair::of_the_first_two(node, world)?;
    let mut growth = None;
    if let Some(pair) = &mut pair {
        let case = Case::TagLatency { buffers: Buffers::Owned, queued: 0 };
        if let Some(busy_pair) = sampling::run(pair, case, 8, method)? {
            growth = Some(Growth {
                busy_pair: busy_pair.named("growth"),
                processes,
                start_ns,
                memory_bytes: sums[0] / f64::from(processes),
                memory_after_alltoall_bytes: sums[1] / f64::from(processes),
                empty_poll_ns: empty_poll(&*pair.world()?)?,
                idle_share: sums[2],
            });
        }
        node.barrier(PATIENCE)?;
    }
    Ok(growth)
}

/// Resident private memory, and this process's share of what it shares. Files are left out.
fn memory() -> Result<f64> {
    let path = "/proc/self/smaps_rollup";
    let rollup = fs::read_to_string(path).context(path)?;
    let kibibytes = |name| -> Option<f64> {
        let line = rollup.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().next()?.parse().ok()
    };
    let parts = kibibytes("Pss_Anon:").zip(kibibytes("Pss_Shmem:"));
    let (private, shared) = parts.context("measuring memory needs Linux 5.3 or later")?;
    Ok((private + shared) * 1024.0)
}

fn alltoall(world: &Comm) -> Result<()> {
    let (us, ranks) = (world.rank().0, world.size());
    let block = |from: u32, to: u32| [from * ranks + to; BLOCK];
    let outgoing: Vec<_> = (0..ranks).flat_map(|to| block(us, to)).collect();
    let mut incoming = vec![0; outgoing.len()];
    world.alltoall(&outgoing, &mut incoming)?;
    let expected = (0..ranks).flat_map(|from| block(from, us));
    ensure!(incoming.into_iter().eq(expected), "the all-to-all is damaged");
    Ok(())
}

/// The share of a core that this process takes while it waits in the library for nothing.
fn idle_share(world: &Comm, idle: Duration) -> Result<f64> {
    let by_other_threads = || -> Result<f64> {
        let ours = Duration::from(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)?);
        let all = Duration::from(clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID)?);
        Ok(all.as_secs_f64() - ours.as_secs_f64())
    };
    thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            thread::sleep(SETTLING);
            let (start, before) = (Instant::now(), by_other_threads()?);
            thread::sleep(idle);
            Ok((by_other_threads()? - before).max(0.0) / start.elapsed().as_secs_f64())
        });
        match world.endpoint().wait_until(idle + 2 * SETTLING, || false) {
            Ok(()) | Err(Error::TimedOut { .. }) => {}
            Err(error) => return Err(error.into()),
        }
        watcher.join().map_err(|_| anyhow!("the idle watcher panicked"))?
    })
}

/// The median over batches of a call to `progress` that finds nothing, in nanoseconds.
fn empty_poll(world: &Comm) -> Result<f64> {
    const POLLS: u32 = 1000;
    let mut batches = Vec::new();
    for _ in 0..21 {
        let start = Instant::now();
        for _ in 0..POLLS {
            world.endpoint().progress()?;
        }
        batches.push(start.elapsed().as_nanos() as f64 / f64::from(POLLS));
    }
    Ok(quantile(batches, 0.5).unwrap_or(f64::NAN))
}

impl fmt::Display for Growth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [fresh, used] =
            [self.memory_bytes, self.memory_after_alltoall_bytes].map(|bytes| bytes / 1024.0);
        writeln!(f, "{} processes started in {:.1} ms", self.processes, self.start_ns / 1e6)?;
        writeln!(f, "memory for each: {fresh:.0} KiB, and {used:.0} KiB after an all-to-all")?;
        writeln!(f, "an empty poll: {:.1} ns", self.empty_poll_ns)?;
        writeln!(f, "the idle job: {:.3}% of a core", 100.0 * self.idle_share)?;
        write!(f, "a busy pair in {}", self.busy_pair)
    }
}
