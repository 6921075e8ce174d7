//! One rank's part of a vector, and the arithmetic that needs no other rank.

use std::iter::zip;
use std::ops::{Index, IndexMut, Range};

use anyhow::{Context, Result};

use super::grid::{Block, Point};

/// A number for each point of a block.
///
/// Around them lies a layer of zeros, so that the stencil needs no special case at the edges.
#[derive(Debug)]
pub(super) struct Field {
    block: Block,
    padded: Block,
    values: Vec<f64>,
}

impl Field {
    pub(super) fn zero(block: &Block) -> Result<Self> {
        let (padded, mut values) = (block.padded(), Vec::new());
        values.try_reserve_exact(padded.len()).context("lower --points, or use more hosts")?;
        values.resize(padded.len(), 0.0);
        Ok(Self { block: block.clone(), padded, values })
    }

    pub(super) fn from_fn(block: &Block, value: impl Fn(Point) -> f64) -> Result<Self> {
        let mut field = Self::zero(block)?;
        for first @ [x, y, z] in block.rows() {
            let row = field.row(first);
            for (along, ours) in field.values[row].iter_mut().enumerate() {
                *ours = value([x, y, z + along]);
            }
        }
        Ok(field)
    }

    pub(super) fn dot(&self, other: &Self) -> f64 {
        zip(&self.values, &other.values).map(|(ours, theirs)| ours * theirs).sum()
    }

    /// Becomes `a * self + b * other`.
    pub(super) fn combine(&mut self, a: f64, b: f64, other: &Self) {
        for (ours, theirs) in zip(&mut self.values, &other.values) {
            *ours = a * *ours + b * theirs;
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

    /// The first coordinates of its points.
    pub(super) fn planes(&self) -> Range<usize> {
        self.block.0[0].clone()
    }

    /// Applies the seven-point stencil to plane `x`, as if all beyond the block were zero.
    pub(super) fn stencil(&self, x: usize, result: &mut Self) {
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
