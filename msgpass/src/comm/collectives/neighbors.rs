//! The blocking collectives along the edges of a topology.

use bytemuck::Pod;

use crate::{Blocks, Buffer, BufferMut, Comm, Result, collective};

/// # Neighbourhood collectives
///
/// All ranks make these calls, in order with the other [collectives](#collectives), but a rank
/// waits only for its neighbours. So none is a barrier, and a mistake at one rank may not fail a
/// rank that has already finished. A block whose length differs at its two ends is an error where
/// it arrives.
///
/// Blocks are in the order of the [`Topology`](crate::topology::Topology). One for
/// [`Rank::NOBODY`](crate::Rank::NOBODY) takes its room in the buffer, and is neither sent nor
/// written. In a grid, what a rank sends to one side arrives from the other, also in a periodic
/// dimension of size 1 or 2. In a graph, repeated edges match in the order of the lists.
impl Comm {
    /// Sends `ours` to each of our destinations, and fills `all` with one block from each of our
    /// sources. Those are equally long. It waits only for neighbours.
    #[track_caller]
    #[doc(alias = "MPI_Neighbor_allgather")]
    pub fn neighbor_allgather<T: Pod>(
        &self,
        ours: &(impl Buffer<Element = T> + ?Sized),
        all: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        self.run(collective::neighbor_allgather(ours, all))
    }

    /// As [`neighbor_allgather`](Self::neighbor_allgather), with a count of elements for each
    /// source.
    #[track_caller]
    #[doc(alias = "MPI_Neighbor_allgatherv")]
    pub fn neighbor_allgather_varying<'a, T: Pod>(
        &self,
        ours: &(impl Buffer<Element = T> + ?Sized),
        all: &mut (impl BufferMut<Element = T> + ?Sized),
        blocks: impl Into<Blocks<'a>>,
    ) -> Result<()> {
        self.run(collective::neighbor_allgather_varying(ours, all, blocks))
    }

    /// Sends block `i` of `outgoing` to our destination `i`, and receives block `i` of `incoming`
    /// from our source `i`. The blocks of a buffer are equally long. It waits only for neighbours.
    #[track_caller]
    #[doc(alias = "MPI_Neighbor_alltoall")]
    pub fn neighbor_alltoall<T: Pod>(
        &self,
        outgoing: &(impl Buffer<Element = T> + ?Sized),
        incoming: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        self.run(collective::neighbor_alltoall(outgoing, incoming))
    }

    /// As [`neighbor_alltoall`](Self::neighbor_alltoall), with a count of elements for each
    /// destination, and for each source.
    #[track_caller]
    #[doc(alias = "MPI_Neighbor_alltoallv")]
    pub fn neighbor_alltoall_varying<'a, T: Pod>(
        &self,
        outgoing: &(impl Buffer<Element = T> + ?Sized),
        outgoing_blocks: impl Into<Blocks<'a>>,
        incoming: &mut (impl BufferMut<Element = T> + ?Sized),
        incoming_blocks: impl Into<Blocks<'a>>,
    ) -> Result<()> {
        self.run(collective::neighbor_alltoall_varying(
            outgoing,
            outgoing_blocks,
            incoming,
            incoming_blocks,
        ))
    }
}
