//! Which ranks are neighbours: a Cartesian grid, or any directed graph.
//!
//! [`Comm::cartesian`](crate::Comm::cartesian) and [`Comm::graph`](crate::Comm::graph) make a
//! communicator that has a topology. Its neighbourhood collectives, such as
//! [`neighbor_alltoall`](crate::Comm::neighbor_alltoall), send one block along each edge.
//!
//! ```
//! use farside_msgpass::topology::{Dimension, balance};
//! use farside_msgpass::{Comm, Node};
//!
//! # fn main() -> farside_msgpass::Result<()> {
//! let node = Node::from_env_or_spawn(4)?;
//! let world = Comm::world(&node)?;
//! let mut sizes = [0, 0];
//! balance(world.size(), &mut sizes)?;
//! let torus = world.cartesian(&sizes.map(Dimension::periodic))?;
//!
//! // One block from each side of each dimension.
//! let mut around = [0; 4];
//! torus.neighbor_allgather(&[torus.rank().0], &mut around)?;
//! assert_eq!(torus.grid()?.shift(1, 1)?.destination, around[3]);
//! # Ok(node.wait_for_copies(std::time::Duration::from_secs(60))?)
//! # }
//! ```

mod balance;
mod grid;

pub use balance::balance;
pub use grid::{Dimension, Grid, Shift};

use crate::Rank;

/// One rank's neighbours, in the order of the blocks of a neighbourhood collective.
///
/// A grid has two for each dimension: first the one at the lower coordinate, and then the one at
/// the higher. Beyond an open edge that is [`Rank::NOBODY`]. A graph has those that it was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    sources: Box<[Rank]>,
    destinations: Box<[Rank]>,
    grid: Option<Grid>,
}

impl Topology {
    pub(crate) fn cartesian(grid: Grid) -> Self {
        let neighbors: Box<[Rank]> = grid.neighbors().collect();
        Self { sources: neighbors.clone(), destinations: neighbors, grid: Some(grid) }
    }

    pub(crate) fn graph(sources: Box<[Rank]>, destinations: Box<[Rank]>) -> Self {
        Self { sources, destinations, grid: None }
    }

    /// The ranks that we receive from.
    #[doc(alias = "MPI_Dist_graph_neighbors", alias = "MPI_Dist_graph_neighbors_count")]
    pub fn sources(&self) -> &[Rank] {
        &self.sources
    }

    /// The ranks that we send to.
    #[doc(alias = "MPI_Dist_graph_neighbors", alias = "MPI_Dist_graph_neighbors_count")]
    pub fn destinations(&self) -> &[Rank] {
        &self.destinations
    }

    /// The grid, unless this is a graph.
    pub fn grid(&self) -> Option<&Grid> {
        self.grid.as_ref()
    }

    /// The places in [`sources`](Self::sources), in the order in which a rank that is there more
    /// than once sends to them. In a grid, what goes to the lower side arrives from the higher.
    pub(crate) fn arrival_order(&self) -> impl Iterator<Item = usize> + Clone {
        let flip = usize::from(self.grid.is_some());
        (0..self.sources.len()).map(move |place| place ^ flip)
    }
}
