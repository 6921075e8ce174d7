//! Timing a case in batches, with the floor taken between them. `peers/mpi.c` does the same.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use farside_fabric::Driver;

use crate::cases::{Case, Workload};
use crate::floor::Floor;
use crate::pair::{Pair, Role};
use crate::payload::Touch;
use crate::report::{Report, Sample, Timings, quantile};

/// A batch of the floor is this many times shorter than one of the case.
const FLOOR_SHARE: u32 = 5;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Method {
    pub(crate) samples: u32,
    pub(crate) batch: Duration,
    pub(crate) touch: Touch,
    /// Whether a latency gets its 99th percentile.
    pub(crate) times_singles: bool,
}

/// Gives the report on the leader.
pub(crate) fn run(
    pair: &mut Pair,
    case: Case,
    size: usize,
    method: Method,
) -> Result<Option<Report>> {
    let has_floor = pair.has_a_core_each()?
        && match (case, pair.driver()?) {
            (Case::WriteLatency, _) | (_, Driver::Rdma) => false,
            (_, Driver::Shm) => true,
            (Case::Floor, _) => false,
            _ => pair.is_on_one_host()?,
        };
    ensure!(has_floor || case != Case::Floor, "the floor needs shared memory and two cores");

    // Before pinning, so that the library's threads may still run on any core.
    let workload = &mut *case.set_up(pair, size)?;
    let _pinned = pair.pin()?;
    workload.set_touch(method.touch);
    let rounds = calibrate(pair, workload, method.batch)?;

    let mut floor = None;
    if has_floor && case != Case::Floor {
        let mut lines = Floor::new(pair)?;
        floor = Some((calibrate(pair, &mut lines, method.batch / FLOOR_SHARE)?, lines));
    }
    let mut take_floor = |pair: &mut Pair| {
        floor.as_mut().map(|(rounds, lines)| time(pair, lines, *rounds)).transpose()
    };
    let mut before = take_floor(pair)?;
    let mut between_floors = |pair: &mut Pair, round| -> Result<Sample> {
        let after = take_floor(pair)?;
        Ok(Sample { round, floors: std::mem::replace(&mut before, after).zip(after) })
    };

    let mut timings = Timings { messages: workload.messages_per_round(), ..Timings::default() };
    for _ in 0..method.samples {
        let round = time(pair, workload, rounds)?;
        timings.batches.push(between_floors(pair, round)?);
    }
    if method.times_singles && case.figure().is_latency() {
        let round = time_singles(pair, workload, (2 * rounds).clamp(100, 10_000))?;
        timings.p99 = Some(between_floors(pair, round)?);
    }

    // Every byte is checked here, off the clock, whether or not the timed rounds did so.
    workload.set_touch(Touch::Whole);
    time(pair, workload, 2)?;
    pair.swap(0)?;
    let report = || Report::new(case, workload.transport(), size, &timings);
    Ok((pair.role == Role::Leader).then(report))
}

/// Warms up, and finds how many rounds take about `goal`.
pub(crate) fn calibrate(
    pair: &mut Pair,
    workload: &mut dyn Workload,
    goal: Duration,
) -> Result<u64> {
    let (mut rounds, mut long_enough) = (1, 0);
    // Twice in a row, since one batch may have been interrupted.
    while long_enough < 2 {
        let nanoseconds = time(pair, workload, rounds)? * rounds as f64;
        if pair.agree((nanoseconds > 0.7 * goal.as_nanos() as f64).into())? == 1 {
            long_enough += 1;
        } else {
            (rounds, long_enough) = (2 * rounds, 0);
        }
    }
    Ok(rounds)
}

/// The mean time of a round, in nanoseconds.
pub(crate) fn time(pair: &mut Pair, workload: &mut dyn Workload, rounds: u64) -> Result<f64> {
    let start = start(pair, workload)?;
    workload.run(rounds)?;
    Ok(start.elapsed().as_nanos() as f64 / rounds as f64)
}

/// The 99th percentile of single rounds, each with one reading of the clock, in nanoseconds.
fn time_singles(pair: &mut Pair, workload: &mut dyn Workload, rounds: u64) -> Result<f64> {
    let mut times = vec![Instant::now(); rounds as usize + 1];
    times[0] = start(pair, workload)?;
    for time in &mut times[1..] {
        workload.run(1)?;
        *time = Instant::now();
    }
    let singles = times.windows(2).map(|ends| (ends[1] - ends[0]).as_nanos() as f64);
    Ok(quantile(singles, 0.99).unwrap_or(f64::NAN))
}

/// So that the clock starts with all the processes awake, and in the loop.
fn start(pair: &mut Pair, workload: &mut dyn Workload) -> Result<Instant> {
    pair.swap(0)?;
    workload.run(1)?;
    Ok(Instant::now())
}
