//! One rank's part of a vector, and the arithmetic that needs no other rank.

use std::iter::zip;
use std::ops::{DerefMut, Index, IndexMut, Range};

use anyhow::{Context, Result};

use super::grid::{Block, Point};

/// A number for each point of a block.
///
/// Around them lies a layer of zeros, so that the stencil needs no special case at the edges.
#[derive(Debug)]
pub(super) struct Field<V = Vec<f64>> {
    block: Block,
    padded: Block,
    values: V,
}

/// Where a field keeps its numbers: a vector, or memory from a pool.
pub(super) trait Values: DerefMut<Target = [f64]> {}

impl<V: DerefMut<Target = [f64]>> Values for V {}

impl Field {
    pub(super) fn zero(block: &Block) -> Result<Self> {
        let (len, mut values) = (block.padded().len(), Vec::new());
        values.try_reserve_exact(len).context("lower --points, or use more hosts")?;
        values.resize(len, 0.0);
        Ok(Self::new(block, values))
    }
}

impl<V: Values> Field<V> {
    /// `zeros` has one for each point of the padded block.
    pub(super) fn new(block: &Block, zeros: V) -> Self {
        Self { block: block.clone(), padded: block.padded(), values: zeros }
    }

    /// Those of the padded block, in row-major order.
    pub(super) fn values(&self) -> &V {
        &self.values
    }

    pub(super) fn fill(&mut self, value: impl Fn(Point) -> f64) {
        for first @ [x, y, z] in self.block.rows() {
            let row = self.row(first);
            for (along, ours) in self.values[row].iter_mut().enumerate() {
                *ours = value([x, y, z + along]);
            }
        }
    }

    pub(super) fn dot(&self, other: &Self) -> f64 {
        zip(&*self.values, &*other.values).map(|(ours, theirs)| ours * theirs).sum()
    }

    /// Becomes `self + a * other`.
    pub(super) fn add(&mut self, a: f64, other: &Field) {
        self.block.planes().for_each(|x| self.add_in_plane(x, a, other));
    }

    /// The same in plane `x` alone.
    pub(super) fn add_in_plane(&mut self, x: usize, a: f64, other: &Field) {
        let [_, ys, zs] = &self.padded.0;
        let plane = self.offset([x, ys.start, zs.start])..self.offset([x + 1, ys.start, zs.start]);
        for (ours, theirs) in zip(&mut self.values[plane.clone()], &other.values[plane]) {
            *ours += a * theirs;
        }
    }

    /// Becomes `a * self + other`.
    pub(super) fn scale_and_add(&mut self, a: f64, other: &Field) {
        for (ours, theirs) in zip(&mut *self.values, &other.values) {
            *ours = a * *ours + theirs;
        }
    }

    /// Becomes `first + a * second`.
    pub(super) fn set_to_sum(&mut self, first: &Field<impl Values>, a: f64, second: &Field) {
        for (ours, (first, second)) in zip(&mut *self.values, zip(&*first.values, &second.values)) {
            *ours = first + a * second;
        }
    }

    /// The furthest that any point is from what is `expected` there.
    pub(super) fn distance(&self, expected: impl Fn(Point) -> f64) -> f64 {
        let in_row = |first @ [x, y, z]: Point| {
            let row = self.values[self.row(first)].iter().enumerate();
            let distances = row.map(|(along, ours)| (ours - expected([x, y, z + along])).abs());
            distances.max_by(f64::total_cmp)
        };
        self.block.rows().filter_map(in_row).max_by(f64::total_cmp).unwrap_or(0.0)
    }

    /// Applies the seven-point stencil to plane `x`, as if all beyond the block were zero.
    pub(super) fn stencil(&self, x: usize, result: &mut Field) {
        let [_, ys, zs] = &self.block.0;
        let (u, row) = (&self.values[..], self.padded.0[2].len());
        let plane = row * self.padded.0[1].len();
        for y in ys.clone() {
            let start = self.offset([x, y, zs.start]);
            for (sum, i) in zip(&mut result.values[start..][..zs.len()], start..) {
                let around = u[i - 1] + u[i + 1] + u[i - row] + u[i + row];
                *sum = 6.0 * u[i] - (around + u[i - plane] + u[i + plane]);
            }
        }
    }

    /// Where the values of a row lie.
    fn row(&self, first: Point) -> Range<usize> {
        let start = self.offset(first);
        start..start + self.block.0[2].len()
    }

    fn offset(&self, [x, y, z]: Point) -> usize {
        let [xs, ys, zs] = &self.padded.0;
        ((x - xs.start) * ys.len() + (y - ys.start)) * zs.len() + (z - zs.start)
    }
}

impl Index<Point> for Field {
    type Output = f64;

    fn index(&self, point: Point) -> &f64 {
        &self.values[self.offset(point)]
    }
}

impl IndexMut<Point> for Field {
    fn index_mut(&mut self, point: Point) -> &mut f64 {
        let offset = self.offset(point);
        &mut self.values[offset]
    }
}
