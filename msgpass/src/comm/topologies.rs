//! Communicators whose ranks have neighbours.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use super::split::Part;
use super::{Comm, Rank};
use crate::collective::{Call, separate};
use crate::schedule::plan;
use crate::topology::{Dimension, Grid, Topology};
use crate::{Error, Result};

/// # Topologies
///
/// The calls that make a communicator are [collectives](#collectives), and keep the order of the
/// ranks. See [`topology`](crate::topology) for an example.
impl Comm {
    /// The same ranks, as the points of a grid. All must pass the same dimensions.
    ///
    /// The grid must have one point for each rank. To leave some out, [`split`](Self::split) first.
    #[track_caller]
    #[doc(alias = "MPI_Cart_create")]
    pub fn cartesian(&self, dimensions: &[Dimension]) -> Result<Self> {
        let grid = Grid::new(dimensions, self.rank(), self.size());
        self.divide("cartesian", grid.map(|grid| self.grid_part(grid, None, dimensions)))
    }

    /// The ranks whose coordinates differ from ours only in the dimensions that `keep` marks, as a
    /// grid of those dimensions. With `[false, true]`, that is our row.
    #[track_caller]
    #[doc(alias = "MPI_Cart_sub")]
    pub fn subgrid(&self, keep: &[bool]) -> Result<Self> {
        let subgrid = self.grid().and_then(|grid| grid.subgrid(keep));
        self.divide("subgrid", subgrid.map(|(grid, color)| self.grid_part(grid, Some(color), keep)))
    }

    /// The same ranks, as a directed graph. Each lists those that it receives from, and those that
    /// it sends to. A list may repeat a rank, and may have our own or [`Rank::NOBODY`].
    ///
    /// It fails on every rank unless the two ends of each edge list it equally often.
    ///
    /// ```
    /// # use farside_msgpass::{Comm, Node, Rank};
    /// # fn main() -> farside_msgpass::Result<()> {
    /// # let node = Node::from_env_or_spawn(3)?;
    /// # let world = Comm::world(&node)?;
    /// let (rank, size) = (world.rank().0, world.size());
    /// let (previous, next) = ((rank + size - 1) % size, (rank + 1) % size);
    /// let ring = world.graph(&[Rank(previous)], &[Rank(next)])?;
    ///
    /// let mut heard = [0];
    /// ring.neighbor_allgather(&[rank], &mut heard)?;
    /// assert_eq!(heard, [previous]);
    /// # Ok(node.wait_for_copies(std::time::Duration::from_secs(60))?)
    /// # }
    /// ```
    #[track_caller]
    #[doc(alias = "MPI_Dist_graph_create_adjacent")]
    pub fn graph(&self, sources: &[Rank], destinations: &[Rank]) -> Result<Self> {
        let graph = Topology::graph(sources.into(), destinations.into());
        self.divide("graph", self.check_edges(&graph).map(|()| self.whole(Some(graph))))
    }

    /// Our neighbours, if this communicator is a grid or a graph.
    #[doc(alias = "MPI_Topo_test")]
    pub fn topology(&self) -> Option<&Topology> {
        self.communicator.topology.as_ref()
    }

    /// The grid of a communicator that [`cartesian`](Self::cartesian) or
    /// [`subgrid`](Self::subgrid) has made.
    pub fn grid(&self) -> Result<&Grid> {
        self.topology().and_then(Topology::grid).ok_or_else(|| {
            Error::Misuse("this communicator is not a grid; make one with `cartesian`".into())
        })
    }

    fn grid_part(&self, grid: Grid, color: Option<u32>, arguments: impl Hash) -> Part {
        let digest = FxBuildHasher.hash_one(arguments);
        Part { color, digest, ..self.whole(Some(Topology::cartesian(grid))) }
    }

    /// Tells each rank how many edges we have to it, and compares its own number with our sources.
    #[track_caller]
    fn check_edges(&self, graph: &Topology) -> Result<()> {
        let counts = [graph.sources(), graph.destinations()].map(|list| self.count_edges(list));
        let (incoming, outgoing) = match counts {
            [Ok(incoming), Ok(outgoing)] => (incoming, outgoing),
            [Err(error), _] | [_, Err(error)] => return Err(self.fail("graph", error)),
        };
        let mut claimed = vec![0_usize; incoming.len()];
        self.run(separate(Call::of::<()>("graph"), (outgoing, &mut claimed), plan::alltoall))?;

        let Some(from) = (0..incoming.len()).find(|&from| claimed[from] != incoming[from]) else {
            return Ok(());
        };
        Err(Error::Misuse(format!(
            "ranks disagree on the edges from rank {from} to rank {}: the first lists {} among its \
             destinations, and the second {} among its sources",
            self.rank(),
            claimed[from],
            incoming[from],
        )))
    }

    /// How often each rank is listed.
    fn count_edges(&self, neighbors: &[Rank]) -> Result<Vec<usize>> {
        let size = self.size();
        let mut counts = vec![0; size as usize];
        for &rank in neighbors.iter().filter(|&&rank| rank != Rank::NOBODY) {
            *counts.get_mut(rank.index()).ok_or(Error::UnknownRank { rank, size })? += 1;
        }
        Ok(counts)
    }
}
