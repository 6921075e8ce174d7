//! `farside-bench solve`: conjugate gradients for a Poisson problem, on any number of ranks.
//!
//! Farside is in [`grid`] (a Cartesian topology), [`halo`] (a pool, and faces that are sent by
//! layout), [`cg`] (a persistent allreduce) and [`progress`] (a table). The rest is arithmetic.

mod cg;
mod field;
mod grid;
mod halo;
mod problem;
mod progress;
mod report;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use farside_msgpass::topology::balance;
use farside_msgpass::{Comm, Max, Node, NodeBuilder, Sum};
use nix::sys::sysinfo::sysinfo;

use self::field::Field;
use self::grid::Grid;
use self::halo::Halo;
use self::problem::Problem;
use self::progress::Progress;
use self::report::Report;
use crate::pair::PATIENCE;

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// How many to start, when no launcher has
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(1..=64))]
    processes: u32,

    /// Unknowns along each edge of the cube; the spacing is 1 / (POINTS + 1)
    #[arg(long, default_value_t = 127, value_parser = value_parser!(u16).range(1..))]
    points: u16,

    #[command(flatten)]
    goal: Goal,

    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, Args)]
struct Goal {
    /// Stop when the residual has fallen to this part of the first
    #[arg(long, default_value = "1e-8", allow_negative_numbers = true, value_parser = tolerance)]
    tolerance: f64,

    /// Fail if it has not after this many
    #[arg(long, value_name = "COUNT", default_value_t = 100_000,
          value_parser = value_parser!(u32).range(1..))]
    max_iterations: u32,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    let tolerance = text.parse().ok().filter(|number| (1e-15..1.0).contains(number));
    tolerance.ok_or("expected a number that is at least 1e-15, and less than 1")
}

pub(crate) fn run(builder: NodeBuilder, options: &Options) -> Result<()> {
    let &Options { processes, points, goal, json } = options;
    crate::in_job(builder, processes, |node| {
        let world = Comm::world(node)?;
        let (_, report) = solve(node, &Grid::new(&world, points.into())?, goal)?;
        world.close(PATIENCE)?;

        let Some(report) = report else { return Ok(()) };
        println!("{}", if json { serde_json::to_string(&report)? } else { report.to_string() });
        ensure!(
            report.converged,
            "the residual is still {:.2e} after {} iterations; raise --max-iterations or --tolerance",
            report.residual,
            report.iterations,
        );
        Ok(())
    })
}

/// Solves a small problem together, and then on each rank alone. The answers must be the same.
pub(crate) fn demonstrate(node: &Node, world: &Comm) -> Result<Option<Report>> {
    const GOAL: Goal = Goal { tolerance: 1e-8, max_iterations: 100_000 };
    // Every block needs a point, and the first axis has the most blocks.
    let mut blocks = [0; 3];
    balance(world.size(), &mut blocks)?;
    let points = blocks[0].max(9) as usize;
    let (together, report) = solve(node, &Grid::new(world, points)?, GOAL)?;

    let whole = Grid::new(&Comm::from_peers(node, "alone", [])?, points)?;
    let (alone, _) = cg::solve(&whole, &mut Halo::new(node, &whole)?, GOAL, |_| Ok(()))?;

    let distance = world.allreduce_one(together.distance(|point| alone[point]), Max)?;
    ensure!(distance < 1e-7, "the answer is {distance:e} away from that of one rank");
    Ok(report)
}

/// Gives each rank its block of the solution, and rank 0 the report.
fn solve(node: &Node, grid: &Grid, goal: Goal) -> Result<(Field, Option<Report>)> {
    let world = &grid.comm;
    check_memory(node, grid)?;
    let mut halo = Halo::new(node, grid)?;
    let mut progress = Progress::new(node, world, goal.tolerance)?;

    let start = Instant::now();
    let (solution, last) = cg::solve(grid, &mut halo, goal, |step| progress.publish(step))?;
    let seconds = start.elapsed().as_secs_f64();
    progress.finish()?;

    let problem = Problem::new(grid);
    let report = Report {
        points: grid.points,
        blocks: grid.blocks,
        converged: last.residual <= goal.tolerance,
        iterations: last.iteration,
        residual: last.residual,
        max_error: world.allreduce_one(solution.distance(|point| problem.solution(point)), Max)?,
        norm: world.allreduce_one(solution.dot(&solution), Sum)?.sqrt(),
        seconds,
        links: report::gather(world, &halo.links()?)?,
    };
    Ok((solution, (world.rank() == 0).then_some(report)))
}

/// Linux grants more memory than it has, and then kills a process without a word.
fn check_memory(node: &Node, grid: &Grid) -> Result<()> {
    let each = cg::FIELDS * grid.block.padded().len() * size_of::<f64>();
    let (needed, present) = (each as u64 * u64::from(node.local_size()), sysinfo()?.ram_total());
    ensure!(
        needed <= present,
        "the ranks on this host need {} MiB, and it has {} MiB; lower --points, or use more hosts",
        needed >> 20,
        present >> 20,
    );
    Ok(())
}
