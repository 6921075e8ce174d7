//! The grid, and which rank has which block of it.

use std::iter::zip;
use std::ops::Range;

use anyhow::{Result, ensure};
use farside_msgpass::topology::{Dimension, Shift, balance};
use farside_msgpass::{Comm, Layout, Rank};

/// Along each axis the unknowns count from 1. The walls are at 0, and one past the last.
pub(super) type Point = [usize; 3];

/// A cube of unknowns, cut along each axis so that every rank has one block.
#[derive(Debug)]
pub(super) struct Grid {
    /// The ranks, in a Cartesian topology.
    pub(super) comm: Comm,
    /// Unknowns along an edge.
    pub(super) points: usize,
    /// Blocks along each axis.
    pub(super) blocks: [u32; 3],
    /// Our points. Along an axis, the lengths of blocks differ by at most one.
    pub(super) block: Block,
}

/// A box of points.
#[derive(Clone, Debug)]
pub(super) struct Block(pub(super) [Range<usize>; 3]);

impl Grid {
    /// All ranks call it together.
    pub(super) fn new(world: &Comm, points: usize) -> Result<Self> {
        let (ranks, mut blocks) = (world.size(), [0; 3]);
        balance(ranks, &mut blocks)?;
        ensure!(
            blocks.iter().all(|&count| count as usize <= points),
            "a grid of {points} points an edge cannot be cut into {ranks} blocks, as {blocks:?}; \
             raise --points, or use another number of ranks"
        );
        let comm = world.cartesian(&blocks.map(Dimension::open))?;
        let coordinates = comm.grid()?.coordinates();
        let block = Block([0, 1, 2].map(|axis| {
            let cut = |place: u32| 1 + place as usize * points / blocks[axis] as usize;
            cut(coordinates[axis])..cut(coordinates[axis] + 1)
        }));
        Ok(Self { comm, points, blocks, block })
    }

    pub(super) fn spacing(&self) -> f64 {
        1.0 / (self.points + 1) as f64
    }

    /// The ranks whose blocks touch ours, each with the layer of our points that it touches.
    ///
    /// A layer includes the padding around it, so that one across the first axis is contiguous.
    pub(super) fn neighbours(&self) -> Result<Vec<(Rank, Block)>> {
        let (padded, mut neighbours) = (self.block.padded(), Vec::new());
        for (axis, range) in self.block.0.iter().enumerate() {
            let Shift { source: below, destination: above } = self.comm.grid()?.shift(axis, 1)?;
            neighbours.push((below, padded.layer(axis, range.start)));
            neighbours.push((above, padded.layer(axis, range.end - 1)));
        }
        neighbours.retain(|&(rank, _)| rank != Rank::NOBODY);
        neighbours.sort_by_key(|&(rank, _)| rank);
        Ok(neighbours)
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

    /// The first coordinates of its points.
    pub(super) fn planes(&self) -> Range<usize> {
        self.0[0].clone()
    }

    /// With one more layer on every side.
    pub(super) fn padded(&self) -> Self {
        Self(self.0.clone().map(|range| range.start - 1..range.end + 1))
    }

    /// Where its points lie in an array of all the points of `whole`.
    pub(super) fn layout_in(&self, whole: &Self) -> Result<Layout> {
        let shape = whole.0.each_ref().map(Range::len);
        let ranges =
            zip(&self.0, &whole.0).map(|(it, all)| it.start - all.start..it.end - all.start);
        Ok(Layout::subarray(&shape, &ranges.collect::<Vec<_>>())?)
    }

    fn layer(&self, axis: usize, at: usize) -> Self {
        let mut layer = self.clone();
        layer.0[axis] = at..at + 1;
        layer
    }
}
