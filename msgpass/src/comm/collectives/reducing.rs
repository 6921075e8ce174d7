//! The blocking collectives that combine the ranks' elements.

use bytemuck::Pod;

use crate::{Blocks, Buffer, BufferMut, Comm, Rank, Reduction, Result, collective};

/// # Reductions
///
/// These are [collectives](#collectives). A call with one buffer works in place, and its `_into`
/// form leaves the input as it is. The two forms match each other.
impl Comm {
    /// As [`allreduce`](Self::allreduce), but only the root's `data` changes.
    #[track_caller]
    #[doc(alias = "MPI_Reduce")]
    pub fn reduce<T: Pod, R: Reduction<T>>(
        &self,
        root: impl Into<Rank>,
        data: &mut (impl BufferMut<Element = T> + ?Sized),
        reduction: R,
    ) -> Result<()> {
        self.run(collective::reduce(root, data, reduction))
    }

    /// As [`reduce`](Self::reduce), from `input` into the root's `output`. Elsewhere `output` is
    /// unused, and may be empty.
    #[track_caller]
    #[doc(alias = "MPI_Reduce")]
    pub fn reduce_into<T: Pod>(
        &self,
        root: impl Into<Rank>,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        reduction: impl Reduction<T>,
    ) -> Result<()> {
        self.run(collective::reduce_into(root, input, output, reduction))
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
        self.run(collective::allreduce(data, reduction))
    }

    /// As [`allreduce`](Self::allreduce), from `input` into `output`, which must be as long.
    #[inline]
    #[track_caller]
    #[doc(alias = "MPI_Allreduce")]
    pub fn allreduce_into<T: Pod>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        reduction: impl Reduction<T>,
    ) -> Result<()> {
        self.run(collective::allreduce_into(input, output, reduction))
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

    /// Replaces each element of `data` with the [`Reduction`] of that element over the ranks up to
    /// ours, and ours.
    ///
    /// The order of operations depends only on our rank. It is not that of an allreduce, so the
    /// last rank's floating-point result may be rounded differently from one.
    #[track_caller]
    #[doc(alias = "MPI_Scan")]
    pub fn scan<T: Pod>(
        &self,
        data: &mut (impl BufferMut<Element = T> + ?Sized),
        reduction: impl Reduction<T>,
    ) -> Result<()> {
        self.run(collective::scan(data, reduction))
    }

    /// As [`scan`](Self::scan), from `input` into `output`, which must be as long.
    #[track_caller]
    #[doc(alias = "MPI_Scan")]
    pub fn scan_into<T: Pod>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        reduction: impl Reduction<T>,
    ) -> Result<()> {
        self.run(collective::scan_into(input, output, reduction))
    }

    /// Replaces `data` with what a [`scan`](Self::scan) gives the rank before ours. Rank 0 keeps
    /// its `data`.
    ///
    /// ```
    /// # use farside_msgpass::{Comm, Result, Sum};
    /// /// Where our rows start among those of all ranks.
    /// fn first_row(world: &Comm, our_rows: usize) -> Result<usize> {
    ///     let mut first = [0];
    ///     world.exscan_into(&[our_rows], &mut first, Sum)?;
    ///     Ok(first[0])
    /// }
    /// ```
    #[track_caller]
    #[doc(alias = "MPI_Exscan")]
    pub fn exscan<T: Pod>(
        &self,
        data: &mut (impl BufferMut<Element = T> + ?Sized),
        reduction: impl Reduction<T>,
    ) -> Result<()> {
        self.run(collective::exscan(data, reduction))
    }

    /// As [`exscan`](Self::exscan), from `input` into `output`, which must be as long. At rank 0
    /// `output` is unused, and may be empty.
    #[track_caller]
    #[doc(alias = "MPI_Exscan")]
    pub fn exscan_into<T: Pod>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        reduction: impl Reduction<T>,
    ) -> Result<()> {
        self.run(collective::exscan_into(input, output, reduction))
    }

    /// Fills each rank's `ours` with its block of what an [`allreduce`](Self::allreduce) of `all`
    /// gives, bit for bit.
    #[track_caller]
    #[doc(alias = "MPI_Reduce_scatter_block")]
    pub fn reduce_scatter<T: Pod>(
        &self,
        all: &(impl Buffer<Element = T> + ?Sized),
        ours: &mut (impl BufferMut<Element = T> + ?Sized),
        reduction: impl Reduction<T>,
    ) -> Result<()> {
        self.run(collective::reduce_scatter(all, ours, reduction))
    }

    /// As [`reduce_scatter`](Self::reduce_scatter), with a count of elements for each rank. Ranks
    /// must agree on the counts.
    #[track_caller]
    #[doc(alias = "MPI_Reduce_scatter")]
    pub fn reduce_scatter_varying<'a, T: Pod>(
        &self,
        all: &(impl Buffer<Element = T> + ?Sized),
        blocks: impl Into<Blocks<'a>>,
        ours: &mut (impl BufferMut<Element = T> + ?Sized),
        reduction: impl Reduction<T>,
    ) -> Result<()> {
        self.run(collective::reduce_scatter_varying(all, blocks, ours, reduction))
    }
}
