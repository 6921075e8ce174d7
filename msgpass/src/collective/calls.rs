//! The collectives, as methods of a communicator.
//!
//! Arguments are checked inside the collective, so that a mistake fails it on the other ranks too.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::blocks::Blocks;
use super::tree::Tree;
use super::{Call, Exchange, Reduction, alltoall, gather, reduce, ring};
use crate::buffer::{Element, Seal};
use crate::{Buffer, BufferMut, Comm, Rank, Result};

/// # Collectives
///
/// Every rank makes the same calls in the same order. No rank returns `Ok` before all have made
/// the call with arguments that fit together, and a rank's error fails the others that still wait
/// for it. After an error, the buffers that the call writes hold unspecified values.
///
/// A buffer called `all` has one block for each rank, in rank order and without gaps.
impl Comm {
    /// Returns once every rank has called this.
    #[track_caller]
    #[doc(alias = "MPI_Barrier")]
    pub fn barrier(&self) -> Result<()> {
        self.collective(call::<()>("barrier"), ring::barrier)
    }

    /// Copies the root's `data` to that of every other rank, which must be as long.
    #[track_caller]
    #[doc(alias = "MPI_Bcast")]
    pub fn broadcast<T: Pod>(
        &self,
        root: impl Into<Rank>,
        data: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        self.rooted(call::<T>("broadcast"), root.into(), |exchange, tree| {
            tree.broadcast(exchange, cast_slice_mut(data.elements_mut(Seal)))
        })
    }

    /// As [`allreduce`](Self::allreduce), but only the root's `data` changes.
    #[track_caller]
    #[doc(alias = "MPI_Reduce")]
    pub fn reduce<T: Pod, R: Reduction<T>>(
        &self,
        root: impl Into<Rank>,
        data: &mut (impl BufferMut<Element = T> + ?Sized),
        reduction: R,
    ) -> Result<()> {
        let call = Call { reduction: R::NAME, ..call::<T>("reduce") };
        self.rooted(call, root.into(), |exchange, tree| {
            reduce::reduce(exchange, tree, data.elements_mut(Seal), &reduction)
        })
    }

    /// Replaces each element of `data` with the [`Reduction`] of that element over all ranks.
    ///
    /// The order of operations depends only on the number of ranks, so a floating-point result has
    /// the same bits on every rank and in every run.
    ///
    /// ```
    /// use farside_msgpass::{Comm, Node, Sum};
    ///
    /// # fn main() -> farside_msgpass::Result<()> {
    /// # let node = Node::from_env_or_spawn(3)?;
    /// let world = Comm::world(&node)?;
    /// let mut totals = [1.0, f64::from(world.rank().0)];
    /// world.allreduce(&mut totals, Sum)?;
    /// assert_eq!(totals, [3.0, 3.0]);
    ///
    /// // The least cost, and the first rank that has it.
    /// let mut best = [[[7, 4, 4][world.rank().0 as usize], world.rank().0]];
    /// world.allreduce(&mut best, |left: [u32; 2], right: [u32; 2]| left.min(right))?;
    /// assert_eq!(best, [[4, 1]]);
    /// # Ok(node.wait_for_copies(std::time::Duration::from_secs(60))?)
    /// # }
    /// ```
    #[inline]
    #[track_caller]
    #[doc(alias = "MPI_Allreduce")]
    pub fn allreduce<T: Pod, R: Reduction<T>>(
        &self,
        data: &mut (impl BufferMut<Element = T> + ?Sized),
        reduction: R,
    ) -> Result<()> {
        let call = Call { reduction: R::NAME, ..call::<T>("allreduce") };
        self.collective(call, |exchange| {
            reduce::allreduce(exchange, data.elements_mut(Seal), &reduction)
        })
    }

    /// Gives the [`Reduction`] of every rank's `value`. It is an [`allreduce`](Self::allreduce) of
    /// one element.
    ///
    /// ```
    /// # use farside_msgpass::{Comm, Max, Result};
    /// fn has_converged(world: &Comm, our_residual: f64) -> Result<bool> {
    ///     Ok(world.allreduce_one(our_residual, Max)? < 1e-8)
    /// }
    /// ```
    #[inline]
    #[track_caller]
    pub fn allreduce_one<T: Pod>(&self, value: T, reduction: impl Reduction<T>) -> Result<T> {
        let mut data = [value];
        self.allreduce(&mut data, reduction).map(|()| data[0])
    }

    /// Fills the root's `all` with every rank's `ours`. Elsewhere `all` is unused, and may be empty.
    #[track_caller]
    #[doc(alias = "MPI_Gather")]
    pub fn gather<T: Pod>(
        &self,
        root: impl Into<Rank>,
        ours: &(impl Buffer<Element = T> + ?Sized),
        all: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        let (ours, all) = (cast_slice(ours.elements(Seal)), cast_slice_mut(all.elements_mut(Seal)));
        self.rooted(call::<T>("gather"), root.into(), |exchange, tree| {
            gather::gather(exchange, tree, ours, all)
        })
    }

    /// As [`gather`](Self::gather), where rank `r` has `counts[r]` elements. Only the root's
    /// `counts` are used.
    #[track_caller]
    #[doc(alias = "MPI_Gatherv")]
    pub fn gather_varying<T: Pod>(
        &self,
        root: impl Into<Rank>,
        ours: &(impl Buffer<Element = T> + ?Sized),
        all: &mut (impl BufferMut<Element = T> + ?Sized),
        counts: &[usize],
    ) -> Result<()> {
        let (ours, all) = (cast_slice(ours.elements(Seal)), all.elements_mut(Seal));
        self.rooted(call::<T>("gather_varying"), root.into(), |exchange, tree| {
            let counted = tree.is_root().then(|| Blocks::counted(exchange.size(), counts, all));
            let counted = counted.transpose()?;
            gather::gather_varying(exchange, tree, ours, cast_slice_mut(all), counted.as_ref())
        })
    }

    /// Fills every rank's `ours` with its block of the root's `all`. Elsewhere `all` is unused,
    /// and may be empty.
    #[track_caller]
    #[doc(alias = "MPI_Scatter")]
    pub fn scatter<T: Pod>(
        &self,
        root: impl Into<Rank>,
        all: &(impl Buffer<Element = T> + ?Sized),
        ours: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        let (all, ours) = (cast_slice(all.elements(Seal)), cast_slice_mut(ours.elements_mut(Seal)));
        self.rooted(call::<T>("scatter"), root.into(), |exchange, tree| {
            gather::scatter(exchange, tree, all, ours)
        })
    }

    /// As [`scatter`](Self::scatter), where rank `r` gets `counts[r]` elements. Only the root's
    /// `counts` are used.
    #[track_caller]
    #[doc(alias = "MPI_Scatterv")]
    pub fn scatter_varying<T: Pod>(
        &self,
        root: impl Into<Rank>,
        all: &(impl Buffer<Element = T> + ?Sized),
        counts: &[usize],
        ours: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        let (all, ours) = (all.elements(Seal), cast_slice_mut(ours.elements_mut(Seal)));
        self.rooted(call::<T>("scatter_varying"), root.into(), |exchange, tree| {
            let counted = tree.is_root().then(|| Blocks::counted(exchange.size(), counts, all));
            let counted = counted.transpose()?;
            gather::scatter_varying(exchange, tree, cast_slice(all), ours, counted.as_ref())
        })
    }

    /// Fills every rank's `all` with every rank's `ours`.
    #[track_caller]
    #[doc(alias = "MPI_Allgather")]
    pub fn allgather<T: Pod>(
        &self,
        ours: &(impl Buffer<Element = T> + ?Sized),
        all: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        let (ours, all) = (cast_slice(ours.elements(Seal)), cast_slice_mut(all.elements_mut(Seal)));
        self.collective(call::<T>("allgather"), |exchange| ring::allgather(exchange, ours, all))
    }

    /// As [`allgather`](Self::allgather), where rank `r` has `counts[r]` elements.
    ///
    /// ```
    /// # use farside_msgpass::{Comm, Node};
    /// # fn main() -> farside_msgpass::Result<()> {
    /// # let node = Node::from_env_or_spawn(3)?;
    /// let world = Comm::world(&node)?;
    /// let ours = vec![world.rank().0; world.rank().0 as usize];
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
    pub fn allgather_varying<T: Pod>(
        &self,
        ours: &(impl Buffer<Element = T> + ?Sized),
        all: &mut (impl BufferMut<Element = T> + ?Sized),
        counts: &[usize],
    ) -> Result<()> {
        let (ours, all) = (cast_slice(ours.elements(Seal)), all.elements_mut(Seal));
        self.collective(call::<T>("allgather_varying"), |exchange| {
            let blocks = Blocks::counted(exchange.size(), counts, all)?;
            ring::allgather_varying(exchange, ours, cast_slice_mut(all), &blocks)
        })
    }

    /// Sends block `r` of `outgoing` to rank `r`, and receives block `r` of `incoming` from it.
    /// All blocks are equally long.
    #[track_caller]
    #[doc(alias = "MPI_Alltoall")]
    pub fn alltoall<T: Pod>(
        &self,
        outgoing: &(impl Buffer<Element = T> + ?Sized),
        incoming: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        let (outgoing, incoming) = (outgoing.elements(Seal), incoming.elements_mut(Seal));
        self.collective(call::<T>("alltoall"), |exchange| {
            alltoall::check_lengths(exchange.size(), outgoing.len(), incoming.len())?;
            alltoall::alltoall(exchange, cast_slice(outgoing), cast_slice_mut(incoming))
        })
    }

    /// As [`alltoall`](Self::alltoall), where rank `r` is sent `outgoing_counts[r]` elements,
    /// and sends us `incoming_counts[r]`.
    #[track_caller]
    #[doc(alias = "MPI_Alltoallv")]
    pub fn alltoall_varying<T: Pod>(
        &self,
        outgoing: &(impl Buffer<Element = T> + ?Sized),
        outgoing_counts: &[usize],
        incoming: &mut (impl BufferMut<Element = T> + ?Sized),
        incoming_counts: &[usize],
    ) -> Result<()> {
        let (outgoing, incoming) = (outgoing.elements(Seal), incoming.elements_mut(Seal));
        self.collective(call::<T>("alltoall_varying"), |exchange| {
            let sent = Blocks::counted(exchange.size(), outgoing_counts, outgoing)?;
            let received = Blocks::counted(exchange.size(), incoming_counts, incoming)?;
            let (outgoing, incoming) = (cast_slice(outgoing), cast_slice_mut(incoming));
            alltoall::alltoall_varying(exchange, outgoing, &sent, incoming, &received)
        })
    }

    #[track_caller]
    fn rooted(
        &self,
        call: Call,
        root: Rank,
        run: impl FnOnce(&mut dyn Exchange, &Tree) -> Result<()>,
    ) -> Result<()> {
        self.collective(Call { root: Some(root), ..call }, |exchange| {
            let tree = Tree::new(exchange, root)?;
            run(exchange, &tree)
        })
    }
}

fn call<T: Pod>(name: &'static str) -> Call {
    Call { name, root: None, reduction: "", unit: size_of::<T>(), element: Element::of::<T>() }
}
