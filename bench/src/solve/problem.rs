//! Poisson's equation, −∇²u = f, in the unit cube, with u = 0 on its walls.
//!
//! We choose u and derive f, so the error can be measured. It is a product of t − tᵏ along each
//! axis. Sines would be an eigenvector of the stencil, and be found in one iteration.

use super::grid::{Grid, Point};

/// Each axis has its own k, so that a mix-up of axes or ends shows in the answer.
const POWERS: [i32; 3] = [4, 5, 6];

/// The true u.
pub(super) fn solution(grid: Grid, point: Point) -> f64 {
    let [(x, _), (y, _), (z, _)] = factors(grid, point);
    x * y * z
}

/// f, times the square of the spacing, which the stencil leaves out.
pub(super) fn source(grid: Grid, point: Point) -> f64 {
    let [(x, xx), (y, yy), (z, zz)] = factors(grid, point);
    -(xx * y * z + x * yy * z + x * y * zz) * grid.spacing().powi(2)
}

/// Each axis's factor of u, and its second derivative.
fn factors(grid: Grid, point: Point) -> [(f64, f64); 3] {
    [0, 1, 2].map(|axis| {
        let (t, k) = (point[axis] as f64 * grid.spacing(), POWERS[axis]);
        (t - t.powi(k), -f64::from(k * (k - 1)) * t.powi(k - 2))
    })
}
