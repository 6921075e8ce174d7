//! The grid, and which rank has which block of it.

use std::ops::Range;

use anyhow::{Context, Result};
use farside_msgpass::Rank;

/// Along each axis the unknowns count from 1. The walls are at 0, and one past the last.
pub(super) type Point = [usize; 3];

/// A cube of unknowns, cut along each axis so that every rank has one block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grid {
    /// Unknowns along an edge.
    pub(super) points: usize,
    /// Blocks along each axis.
    pub(super) blocks: [usize; 3],
}

/// A box of points.
#[derive(Clone, Debug)]
pub(super) struct Block(pub(super) [Range<usize>; 3]);

impl Grid {
    /// Finds the cuts that leave the least to send.
    pub(super) fn new(points: usize, ranks: u32) -> Result<Self> {
        let ranks = ranks as usize;
        let divisors = |n: usize| (1..=n).filter(move |&divisor| n.is_multiple_of(divisor));
        let blocks = divisors(ranks)
            .flat_map(|z| divisors(ranks / z).map(move |y| [ranks / z / y, y, z]))
            .filter(|blocks| blocks.iter().all(|&count| count <= points))
            .min_by_key(|blocks| blocks.iter().sum::<usize>());
        let blocks = blocks.with_context(|| {
            format!(
                "a grid of {points} points an edge cannot be cut into {ranks} blocks; \
                 raise --points, or use another number of ranks"
            )
        })?;
        Ok(Self { points, blocks })
    }

    pub(super) fn spacing(self) -> f64 {
        1.0 / (self.points + 1) as f64
    }

    /// A rank's points. Along an axis, the lengths of blocks differ by at most one.
    pub(super) fn block(self, rank: Rank) -> Block {
        Block([0, 1, 2].map(|axis| {
            let cut = |place| 1 + place * self.points / self.blocks[axis];
            let place = self.place(rank, axis);
            cut(place)..cut(place + 1)
        }))
    }

    /// The ranks whose blocks touch this one's, each with the layer of our points that it touches.
    pub(super) fn neighbours(self, rank: Rank) -> Vec<(Rank, Block)> {
        let (block, mut neighbours) = (self.block(rank), Vec::new());
        for (axis, range) in block.0.iter().enumerate() {
            let (place, stride) = (self.place(rank, axis), self.stride(axis) as u32);
            if place > 0 {
                neighbours.push((Rank(rank.0 - stride), block.layer(axis, range.start)));
            }
            if place + 1 < self.blocks[axis] {
                neighbours.push((Rank(rank.0 + stride), block.layer(axis, range.end - 1)));
            }
        }
        neighbours.sort_by_key(|&(rank, _)| rank);
        neighbours
    }

    /// How many blocks come before a rank's along an axis.
    fn place(self, rank: Rank, axis: usize) -> usize {
        rank.0 as usize / self.stride(axis) % self.blocks[axis]
    }

    /// How far apart the ranks of neighbours along an axis are.
    fn stride(self, axis: usize) -> usize {
        self.blocks[axis + 1..].iter().product()
    }
}

impl Block {
    pub(super) fn len(&self) -> usize {
        self.0.iter().map(Range::len).product()
    }

    pub(super) fn points(&self) -> impl Iterator<Item = Point> {
        self.rows().flat_map(|[x, y, _]| self.0[2].clone().map(move |z| [x, y, z]))
    }

    /// The first point of each line along the last axis.
    pub(super) fn rows(&self) -> impl Iterator<Item = Point> {
        let [xs, ys, zs] = &self.0;
        xs.clone().flat_map(move |x| ys.clone().map(move |y| [x, y, zs.start]))
    }

    /// With one more layer on every side.
    pub(super) fn padded(&self) -> Self {
        Self(self.0.clone().map(|range| range.start - 1..range.end + 1))
    }

    fn layer(&self, axis: usize, at: usize) -> Self {
        let mut layer = self.clone();
        layer.0[axis] = at..at + 1;
        layer
    }
}
