//! Conjugate gradients in Gropp's asynchronous form, in which no sum is waited for at once.
//!
//! The textbook applies the stencil A to the direction p, which it can form only once the sum r·r
//! has arrived. This form applies A to the residual r while that sum travels, and then finds
//! Ap = Ar + β Ap. The other sum, p·Ap, travels while the solution takes the previous step, which
//! nothing else depends on. In exact arithmetic the iterates are the textbook's.

use std::mem;

use anyhow::Result;
use farside_msgpass::{Comm, Persistent, Sum, collective};

use super::Goal;
use super::field::Field;
use super::grid::Grid;
use super::halo::Halo;
use super::problem::Problem;

/// How many fields a rank holds.
pub(super) const FIELDS: usize = 5;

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
    grid: &Grid,
    halo: &mut Halo<'_>,
    goal: Goal,
    mut watch: impl FnMut(Step) -> Result<()>,
) -> Result<(Field, Step)> {
    let (block, problem) = (&grid.block, Problem::new(grid));
    // Only the residual's faces are sent, so only it needs memory that a NIC can read.
    let mut memory = halo.alloc_field()?;
    let mut residual = Field::new(block, memory.message_mut()?);
    residual.fill(|point| problem.source(point));
    let mut solution = Field::zero(block)?;
    let mut direction = Field::zero(block)?;
    // The stencil of the direction.
    let mut image = Field::zero(block)?;
    let mut scratch = Field::zero(block)?;

    let mut sum = GlobalSum::new(&grid.comm);
    // With no earlier square, the first β is zero.
    let (mut first_square, mut last_square) = (None, f64::INFINITY);
    let (mut alpha, mut iteration) = (0.0, 0);
    loop {
        let our_square = residual.dot(&residual);
        sum.start(our_square)?;
        halo.apply(&residual, &mut scratch)?;
        let square = sum.wait()?;

        let first_square = *first_square.get_or_insert(square);
        let relative = |square: f64| (square / first_square).sqrt();
        let step =
            Step { iteration, residual: relative(square), our_residual: relative(our_square) };
        watch(step)?;
        if step.residual <= goal.tolerance || iteration == goal.max_iterations {
            solution.add(alpha, &direction);
            return Ok((solution, step));
        }

        let beta = square / last_square;
        image.scale_and_add(beta, &scratch);
        scratch.set_to_sum(&residual, beta, &direction);
        mem::swap(&mut direction, &mut scratch);
        let last_direction = &scratch;

        sum.start(direction.dot(&image))?;
        for plane in block.planes() {
            solution.add_in_plane(plane, alpha, last_direction);
            sum.progress()?;
        }
        alpha = square / sum.wait()?;

        residual.add(-alpha, &image);
        (last_square, iteration) = (square, iteration + 1);
    }
}

/// The sum of one number from each rank, as a persistent allreduce.
struct GlobalSum<'a>(Persistent<'a, [f64; 1]>);

impl<'a> GlobalSum<'a> {
    fn new(comm: &'a Comm) -> Self {
        Self(comm.persistent(collective::allreduce([0.0], Sum)))
    }

    fn start(&mut self, ours: f64) -> Result<()> {
        *self.0.buffer_mut()? = [ours];
        Ok(self.0.start()?)
    }

    /// A collective takes its next step only while its rank calls the library.
    fn progress(&self) -> Result<()> {
        Ok(self.0.test().map(drop)?)
    }

    fn wait(&mut self) -> Result<f64> {
        self.0.wait()?;
        Ok(self.0.buffer_mut()?[0])
    }
}
