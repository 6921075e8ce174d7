//! The collectives that combine the ranks' elements.

use bytemuck::Pod;

use super::operation::{in_place, separate};
use super::{Call, Collective, Reduction};
use crate::schedule::{Form, plan};
use crate::{Blocks, Buffer, BufferMut, Rank};

/// As [`allreduce`], but only the root's `data` changes.
#[inline]
#[doc(alias = "MPI_Reduce", alias = "MPI_Ireduce", alias = "MPI_Reduce_init")]
pub fn reduce<T: Pod, B: BufferMut<Element = T>>(
    root: impl Into<Rank>,
    data: B,
    reduction: impl Reduction<T>,
) -> impl Collective<Buffers = B> {
    let root = root.into();
    let call = Call::of::<T>("reduce").with_root(root);
    in_place(call, data, move |builder| plan::reduce(builder, root, Form::InPlace)).by(reduction)
}

/// As [`reduce`], from `input` into the root's `output`. Elsewhere `output` is unused, and may be
/// empty.
#[inline]
#[doc(alias = "MPI_Reduce", alias = "MPI_Ireduce", alias = "MPI_Reduce_init")]
pub fn reduce_into<T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    root: impl Into<Rank>,
    input: I,
    output: O,
    reduction: impl Reduction<T>,
) -> impl Collective<Buffers = (I, O)> {
    let root = root.into();
    let call = Call::of::<T>("reduce").with_root(root);
    separate(call, (input, output), move |builder| plan::reduce(builder, root, Form::Separate))
        .by(reduction)
}

/// Replaces each element of `data` with the [`Reduction`] of that element over all ranks.
#[inline]
#[doc(alias = "MPI_Allreduce", alias = "MPI_Iallreduce", alias = "MPI_Allreduce_init")]
pub fn allreduce<T: Pod, B: BufferMut<Element = T>>(
    data: B,
    reduction: impl Reduction<T>,
) -> impl Collective<Buffers = B> {
    let call = Call::of::<T>("allreduce");
    in_place(call, data, |builder| plan::allreduce(builder, Form::InPlace)).by(reduction)
}

/// As [`allreduce`], from `input` into `output`, which must be as long.
#[inline]
#[doc(alias = "MPI_Allreduce", alias = "MPI_Iallreduce", alias = "MPI_Allreduce_init")]
pub fn allreduce_into<T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    input: I,
    output: O,
    reduction: impl Reduction<T>,
) -> impl Collective<Buffers = (I, O)> {
    let call = Call::of::<T>("allreduce");
    separate(call, (input, output), |builder| plan::allreduce(builder, Form::Separate))
        .by(reduction)
}

/// Replaces each element of `data` with the [`Reduction`] of that element over the ranks up to
/// ours, and ours.
#[inline]
#[doc(alias = "MPI_Scan", alias = "MPI_Iscan", alias = "MPI_Scan_init")]
pub fn scan<T: Pod, B: BufferMut<Element = T>>(
    data: B,
    reduction: impl Reduction<T>,
) -> impl Collective<Buffers = B> {
    let call = Call::of::<T>("scan");
    in_place(call, data, |builder| plan::scan(builder, Form::InPlace)).by(reduction)
}

/// As [`scan`], from `input` into `output`, which must be as long.
#[inline]
#[doc(alias = "MPI_Scan", alias = "MPI_Iscan", alias = "MPI_Scan_init")]
pub fn scan_into<T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    input: I,
    output: O,
    reduction: impl Reduction<T>,
) -> impl Collective<Buffers = (I, O)> {
    let call = Call::of::<T>("scan");
    separate(call, (input, output), |builder| plan::scan(builder, Form::Separate)).by(reduction)
}

/// Replaces `data` with what a [`scan`] gives the rank before ours. Rank 0 keeps its `data`.
#[inline]
#[doc(alias = "MPI_Exscan", alias = "MPI_Iexscan", alias = "MPI_Exscan_init")]
pub fn exscan<T: Pod, B: BufferMut<Element = T>>(
    data: B,
    reduction: impl Reduction<T>,
) -> impl Collective<Buffers = B> {
    let call = Call::of::<T>("exscan");
    in_place(call, data, |builder| plan::exscan(builder, Form::InPlace)).by(reduction)
}

/// As [`exscan`], from `input` into `output`, which must be as long. At rank 0 `output` is unused,
/// and may be empty.
#[inline]
#[doc(alias = "MPI_Exscan", alias = "MPI_Iexscan", alias = "MPI_Exscan_init")]
pub fn exscan_into<T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    input: I,
    output: O,
    reduction: impl Reduction<T>,
) -> impl Collective<Buffers = (I, O)> {
    let call = Call::of::<T>("exscan");
    separate(call, (input, output), |builder| plan::exscan(builder, Form::Separate)).by(reduction)
}

/// Fills each rank's `ours` with its block of what an [`allreduce`] of `all` gives, bit for bit.
#[inline]
#[doc(
    alias = "MPI_Reduce_scatter_block",
    alias = "MPI_Ireduce_scatter_block",
    alias = "MPI_Reduce_scatter_block_init"
)]
pub fn reduce_scatter<T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    all: I,
    ours: O,
    reduction: impl Reduction<T>,
) -> impl Collective<Buffers = (I, O)> {
    let call = Call::of::<T>("reduce_scatter");
    separate(call, (all, ours), plan::reduce_scatter).by(reduction)
}

/// As [`reduce_scatter`], with a count of elements for each rank. Ranks must agree on the counts.
#[inline]
#[doc(
    alias = "MPI_Reduce_scatter",
    alias = "MPI_Ireduce_scatter",
    alias = "MPI_Reduce_scatter_init"
)]
pub fn reduce_scatter_varying<'a, T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    all: I,
    blocks: impl Into<Blocks<'a>>,
    ours: O,
    reduction: impl Reduction<T>,
) -> impl Collective<Buffers = (I, O)> {
    let blocks = blocks.into();
    let call = Call::of::<T>("reduce_scatter_varying");
    separate(call, (all, ours), move |builder| plan::reduce_scatter_varying(builder, &blocks))
        .by(reduction)
}
