//! Conjugate gradients, after Hestenes and Stiefel.

use anyhow::Result;
use farside_msgpass::{Comm, Sum};

use super::Goal;
use super::field::Field;
use super::grid::Grid;
use super::halo::Halo;
use super::problem::Problem;

/// How many fields a rank holds.
pub(super) const FIELDS: usize = 4;

/// Where the iteration stands. Residuals are 2-norms, relative to that of the whole source.
#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub(super) iteration: u32,
    /// It has the same bits on every rank, so all stop together.
    pub(super) residual: f64,
    /// That of our block alone.
    pub(super) our_residual: f64,
}

/// Gives our block of the solution, and the last step. `watch` sees every step.
pub(super) fn solve(
    world: &Comm,
    grid: Grid,
    halo: &mut Halo<'_>,
    goal: Goal,
    mut watch: impl FnMut(Step) -> Result<()>,
) -> Result<(Field, Step)> {
    let (block, problem) = (grid.block(world.rank()), Problem::new(grid));
    let mut solution = Field::zero(&block)?;
    let mut residual = Field::from_fn(&block, |point| problem.source(point))?;
    let mut direction = Field::zero(&block)?;
    let mut image = Field::zero(&block)?;

    let first_square = world.allreduce_one(residual.dot(&residual), Sum)?;
    let (mut square, mut beta, mut iteration) = (first_square, 0.0, 0);
    loop {
        direction.combine(beta, 1.0, &residual);
        halo.apply(&direction, &mut image)?;
        let alpha = square / world.allreduce_one(direction.dot(&image), Sum)?;
        solution.combine(1.0, alpha, &direction);
        residual.combine(1.0, -alpha, &image);

        let our_square = residual.dot(&residual);
        let next_square = world.allreduce_one(our_square, Sum)?;
        (square, beta, iteration) = (next_square, next_square / square, iteration + 1);

        let relative = |square: f64| (square / first_square).sqrt();
        let step =
            Step { iteration, residual: relative(square), our_residual: relative(our_square) };
        watch(step)?;
        if step.residual <= goal.tolerance || iteration == goal.max_iterations {
            return Ok((solution, step));
        }
    }
}
