//! Poisson's equation, −∇²u = f, in the unit cube, with u = 0 on its walls.
//!
//! We choose u and derive f, so the error can be measured. It is a product of t − tᵏ along each
//! axis. Sines would be an eigenvector of the stencil, and be found in one iteration.

use super::grid::{Grid, Point};

/// Each axis has its own k, so that a mix-up of axes or ends shows in the answer.
const POWERS: [i32; 3] = [4, 5, 6];

/// The problem on one grid.
pub(super) struct Problem {
    /// For each axis and coordinate: the factor of u, and its second derivative times the square
    /// of the spacing, which the stencil leaves out.
    factors: [Vec<(f64, f64)>; 3],
}

impl Problem {
    pub(super) fn new(grid: &Grid) -> Self {
        let h = grid.spacing();
        let factor = |t: f64, k| (t - t.powi(k), -f64::from(k * (k - 1)) * t.powi(k - 2) * h * h);
        let along_axis = |k| (0..=grid.points).map(|at| factor(at as f64 * h, k)).collect();
        Self { factors: POWERS.map(along_axis) }
    }

    /// The true u.
    pub(super) fn solution(&self, point: Point) -> f64 {
        let [(x, _), (y, _), (z, _)] = self.factors(point);
        x * y * z
    }

    /// f, times the square of the spacing.
    pub(super) fn source(&self, point: Point) -> f64 {
        let [(x, xx), (y, yy), (z, zz)] = self.factors(point);
        -(xx * y * z + x * yy * z + x * y * zz)
    }

    fn factors(&self, [x, y, z]: Point) -> [(f64, f64); 3] {
        let [xs, ys, zs] = &self.factors;
        [xs[x], ys[y], zs[z]]
    }
}
