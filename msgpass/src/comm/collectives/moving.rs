//! The blocking collectives that move data and leave it as it is.

use bytemuck::Pod;

use crate::{Blocks, Buffer, BufferMut, Comm, Rank, Result, collective};

/// # Collectives
///
/// Every rank makes the same calls in the same order. No rank returns `Ok` before all have made
/// the call with arguments that fit together, unless the communicator is
/// [unchecked](Self::duplicate_unchecked). A rank's error fails the others that still wait for it.
/// After an error, the buffers that the call writes hold unspecified values.
///
/// A buffer called `all` has one block for each rank, in rank order and without gaps. A `_varying`
/// call takes a slice of counts for it, or [`Blocks`] with displacements too.
impl Comm {
    /// Returns once every rank has called this.
    #[inline]
    #[track_caller]
    #[doc(alias = "MPI_Barrier")]
    pub fn barrier(&self) -> Result<()> {
        self.run(collective::barrier())
    }

    /// Copies the root's `data` to that of every other rank, which must be as long.
    #[track_caller]
    #[doc(alias = "MPI_Bcast")]
    pub fn broadcast<T: Pod>(
        &self,
        root: impl Into<Rank>,
        data: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        self.run(collective::broadcast(root, data))
    }

    /// Fills the root's `all` with every rank's `ours`. Elsewhere `all` is unused, and may be
    /// empty.
    #[track_caller]
    #[doc(alias = "MPI_Gather")]
    pub fn gather<T: Pod>(
        &self,
        root: impl Into<Rank>,
        ours: &(impl Buffer<Element = T> + ?Sized),
        all: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        self.run(collective::gather(root, ours, all))
    }

    /// As [`gather`](Self::gather), with a count of elements for each rank. Only the root's
    /// `blocks` are used.
    #[track_caller]
    #[doc(alias = "MPI_Gatherv")]
    pub fn gather_varying<'a, T: Pod>(
        &self,
        root: impl Into<Rank>,
        ours: &(impl Buffer<Element = T> + ?Sized),
        all: &mut (impl BufferMut<Element = T> + ?Sized),
        blocks: impl Into<Blocks<'a>>,
    ) -> Result<()> {
        self.run(collective::gather_varying(root, ours, all, blocks))
    }

    /// Fills every rank's `ours` with its block of the root's `all`. Elsewhere `all` is unused, and
    /// may be empty.
    #[track_caller]
    #[doc(alias = "MPI_Scatter")]
    pub fn scatter<T: Pod>(
        &self,
        root: impl Into<Rank>,
        all: &(impl Buffer<Element = T> + ?Sized),
        ours: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        self.run(collective::scatter(root, all, ours))
    }

    /// As [`scatter`](Self::scatter), with a count of elements for each rank. Only the root's
    /// `blocks` are used.
    #[track_caller]
    #[doc(alias = "MPI_Scatterv")]
    pub fn scatter_varying<'a, T: Pod>(
        &self,
        root: impl Into<Rank>,
        all: &(impl Buffer<Element = T> + ?Sized),
        blocks: impl Into<Blocks<'a>>,
        ours: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        self.run(collective::scatter_varying(root, all, blocks, ours))
    }

    /// Fills every rank's `all` with every rank's `ours`.
    #[track_caller]
    #[doc(alias = "MPI_Allgather")]
    pub fn allgather<T: Pod>(
        &self,
        ours: &(impl Buffer<Element = T> + ?Sized),
        all: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        self.run(collective::allgather(ours, all))
    }

    /// As [`allgather`](Self::allgather), with a count of elements for each rank. Ranks must agree
    /// on the counts, but each may have its own displacements.
    ///
    /// ```
    /// # use farside_msgpass::{Comm, Node};
    /// # fn main() -> farside_msgpass::Result<()> {
    /// # let node = Node::from_env_or_spawn(3)?;
    /// let world = Comm::world(&node)?;
    /// let ours = vec![world.rank().0; world.rank().index()];
    ///
    /// let mut counts = vec![0; world.size() as usize];
    /// world.allgather(&[ours.len()], &mut counts)?;
    /// let mut all = vec![0; counts.iter().sum()];
    /// world.allgather_varying(&ours, &mut all, &counts)?;
    /// assert_eq!(all, [1, 2, 2]);
    /// # Ok(node.wait_for_copies(std::time::Duration::from_secs(60))?)
    /// # }
    /// ```
    #[track_caller]
    #[doc(alias = "MPI_Allgatherv")]
    pub fn allgather_varying<'a, T: Pod>(
        &self,
        ours: &(impl Buffer<Element = T> + ?Sized),
        all: &mut (impl BufferMut<Element = T> + ?Sized),
        blocks: impl Into<Blocks<'a>>,
    ) -> Result<()> {
        self.run(collective::allgather_varying(ours, all, blocks))
    }

    /// Sends block `r` of `outgoing` to rank `r`, and receives block `r` of `incoming` from it. All
    /// blocks are equally long.
    #[track_caller]
    #[doc(alias = "MPI_Alltoall")]
    pub fn alltoall<T: Pod>(
        &self,
        outgoing: &(impl Buffer<Element = T> + ?Sized),
        incoming: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        self.run(collective::alltoall(outgoing, incoming))
    }

    /// As [`alltoall`](Self::alltoall), with a count of elements to send to each rank, and one to
    /// receive from it.
    #[track_caller]
    #[doc(alias = "MPI_Alltoallv")]
    pub fn alltoall_varying<'a, T: Pod>(
        &self,
        outgoing: &(impl Buffer<Element = T> + ?Sized),
        outgoing_blocks: impl Into<Blocks<'a>>,
        incoming: &mut (impl BufferMut<Element = T> + ?Sized),
        incoming_blocks: impl Into<Blocks<'a>>,
    ) -> Result<()> {
        self.run(collective::alltoall_varying(outgoing, outgoing_blocks, incoming, incoming_blocks))
    }
}
