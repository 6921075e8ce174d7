//! Timing a case in batches, with the floor taken between them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use farside_fabric::Node;

use crate::cases::{Case, Workload};
use crate::floor::Floor;
use crate::pair::{Pair, Role};
use crate::report::{Report, Sample};

const BATCH: Duration = Duration::from_millis(10);
const FLOOR_BATCH: Duration = Duration::from_millis(2);

/// Gives the report on the leader.
pub(crate) fn run(node: &Node, case: Case, size: usize, samples: u32) -> Result<Option<Report>> {
    let mut pair = Pair::new(node)?;
    // Before pinning, so that the library's threads may still run on any core.
    let workload = case.set_up(&mut pair, size)?;
    let has_floor = pair.pin()? && pair.shares_memory() && case != Case::WriteLatency;
    let mut floor = has_floor.then(|| Floor::new(&mut pair)).transpose()?;
    let mut workload = match workload {
        Some(workload) => workload,
        None => Box::new(floor.take().context("the floor needs shared memory and two cores")?),
    };

    let rounds = calibrate(&mut pair, &mut *workload, BATCH)?;
    let floor_rounds = floor.as_mut().map(|f| calibrate(&mut pair, f, FLOOR_BATCH)).transpose()?;
    let mut take_floor = |pair: &mut Pair| {
        let floor = floor.as_mut().zip(floor_rounds);
        floor.map(|(floor, rounds)| time(pair, floor, rounds)).transpose()
    };

    let mut taken = Vec::new();
    let mut before = take_floor(&mut pair)?;
    for _ in 0..samples {
        let round = time(&mut pair, &mut *workload, rounds)?;
        let after = take_floor(&mut pair)?;
        taken.push(Sample { round, floors: before.zip(after) });
        before = after;
    }
    node.barrier(crate::pair::PATIENCE)?;
    let report = || Report::new(case, workload.transport(), size, &taken);
    Ok((pair.role == Role::Leader).then(report))
}

/// Warms up, and finds how many rounds take about `goal`.
fn calibrate(pair: &mut Pair, workload: &mut dyn Workload, goal: Duration) -> Result<u64> {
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
fn time(pair: &mut Pair, workload: &mut dyn Workload, rounds: u64) -> Result<f64> {
    pair.swap(0)?;
    // So that the clock starts with both processes awake, and in the loop.
    workload.run(1)?;
    let start = Instant::now();
    workload.run(rounds)?;
    Ok(start.elapsed().as_nanos() as f64 / rounds as f64)
}
