//! The collectives that move data and leave it as it is.

use bytemuck::Pod;

use super::operation::{in_place, separate, without_data};
use super::{Call, Collective};
use crate::schedule::plan;
use crate::{Blocks, Buffer, BufferMut, Rank};

/// Ends once every rank has started it.
#[inline]
#[doc(alias = "MPI_Barrier", alias = "MPI_Ibarrier", alias = "MPI_Barrier_init")]
pub fn barrier() -> impl Collective<Buffers = ()> {
    without_data(Call::of::<()>("barrier"), plan::barrier)
}

/// Copies the root's `data` to that of every other rank, which must be as long.
#[inline]
#[doc(alias = "MPI_Bcast", alias = "MPI_Ibcast", alias = "MPI_Bcast_init")]
pub fn broadcast<T: Pod, B: BufferMut<Element = T>>(
    root: impl Into<Rank>,
    data: B,
) -> impl Collective<Buffers = B> {
    let root = root.into();
    let call = Call::of::<T>("broadcast").with_root(root);
    in_place(call, data, move |builder| plan::broadcast(builder, root))
}

/// Fills the root's `all` with every rank's `ours`. Elsewhere `all` is unused, and may be empty.
#[inline]
#[doc(alias = "MPI_Gather", alias = "MPI_Igather", alias = "MPI_Gather_init")]
pub fn gather<T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    root: impl Into<Rank>,
    ours: I,
    all: O,
) -> impl Collective<Buffers = (I, O)> {
    let root = root.into();
    let call = Call::of::<T>("gather").with_root(root);
    separate(call, (ours, all), move |builder| plan::gather(builder, root))
}

/// As [`gather`], with a count of elements for each rank. Only the root's `blocks` are used.
#[inline]
#[doc(alias = "MPI_Gatherv", alias = "MPI_Igatherv", alias = "MPI_Gatherv_init")]
pub fn gather_varying<'a, T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    root: impl Into<Rank>,
    ours: I,
    all: O,
    blocks: impl Into<Blocks<'a>>,
) -> impl Collective<Buffers = (I, O)> {
    let (root, blocks) = (root.into(), blocks.into());
    let call = Call::of::<T>("gather_varying").with_root(root);
    separate(call, (ours, all), move |builder| plan::gather_varying(builder, root, &blocks))
}

/// Fills every rank's `ours` with its block of the root's `all`. Elsewhere `all` is unused, and may
/// be empty.
#[inline]
#[doc(alias = "MPI_Scatter", alias = "MPI_Iscatter", alias = "MPI_Scatter_init")]
pub fn scatter<T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    root: impl Into<Rank>,
    all: I,
    ours: O,
) -> impl Collective<Buffers = (I, O)> {
    let root = root.into();
    let call = Call::of::<T>("scatter").with_root(root);
    separate(call, (all, ours), move |builder| plan::scatter(builder, root))
}

/// As [`scatter`], with a count of elements for each rank. Only the root's `blocks` are used.
#[inline]
#[doc(alias = "MPI_Scatterv", alias = "MPI_Iscatterv", alias = "MPI_Scatterv_init")]
pub fn scatter_varying<'a, T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    root: impl Into<Rank>,
    all: I,
    blocks: impl Into<Blocks<'a>>,
    ours: O,
) -> impl Collective<Buffers = (I, O)> {
    let (root, blocks) = (root.into(), blocks.into());
    let call = Call::of::<T>("scatter_varying").with_root(root);
    separate(call, (all, ours), move |builder| plan::scatter_varying(builder, root, &blocks))
}

/// Fills every rank's `all` with every rank's `ours`.
#[inline]
#[doc(alias = "MPI_Allgather", alias = "MPI_Iallgather", alias = "MPI_Allgather_init")]
pub fn allgather<T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    ours: I,
    all: O,
) -> impl Collective<Buffers = (I, O)> {
    let call = Call::of::<T>("allgather");
    separate(call, (ours, all), plan::allgather)
}

/// As [`allgather`], with a count of elements for each rank. Ranks must agree on the counts, but
/// each may have its own displacements.
#[inline]
#[doc(alias = "MPI_Allgatherv", alias = "MPI_Iallgatherv", alias = "MPI_Allgatherv_init")]
pub fn allgather_varying<'a, T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    ours: I,
    all: O,
    blocks: impl Into<Blocks<'a>>,
) -> impl Collective<Buffers = (I, O)> {
    let blocks = blocks.into();
    let call = Call::of::<T>("allgather_varying");
    separate(call, (ours, all), move |builder| plan::allgather_varying(builder, &blocks))
}

/// Sends block `r` of `outgoing` to rank `r`, and receives block `r` of `incoming` from it. All
/// blocks are equally long.
#[inline]
#[doc(alias = "MPI_Alltoall", alias = "MPI_Ialltoall", alias = "MPI_Alltoall_init")]
pub fn alltoall<T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    outgoing: I,
    incoming: O,
) -> impl Collective<Buffers = (I, O)> {
    let call = Call::of::<T>("alltoall");
    separate(call, (outgoing, incoming), plan::alltoall)
}

/// As [`alltoall`], with a count of elements to send to each rank, and one to receive from it.
#[inline]
#[doc(alias = "MPI_Alltoallv", alias = "MPI_Ialltoallv", alias = "MPI_Alltoallv_init")]
pub fn alltoall_varying<'a, T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    outgoing: I,
    outgoing_blocks: impl Into<Blocks<'a>>,
    incoming: O,
    incoming_blocks: impl Into<Blocks<'a>>,
) -> impl Collective<Buffers = (I, O)> {
    let (outgoing_blocks, incoming_blocks) = (outgoing_blocks.into(), incoming_blocks.into());
    let call = Call::of::<T>("alltoall_varying");
    separate(call, (outgoing, incoming), move |builder| {
        plan::alltoall_varying(builder, &outgoing_blocks, &incoming_blocks)
    })
}
