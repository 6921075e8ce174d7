//! The collectives along the edges of a topology.

use bytemuck::Pod;

use super::operation::separate;
use super::{Call, Collective};
use crate::schedule::plan;
use crate::{Blocks, Buffer, BufferMut};

/// Sends `ours` to each of our destinations, and fills `all` with one block from each of our
/// sources. Those are equally long. It waits only for neighbours.
#[inline]
#[doc(
    alias = "MPI_Neighbor_allgather",
    alias = "MPI_Ineighbor_allgather",
    alias = "MPI_Neighbor_allgather_init"
)]
pub fn neighbor_allgather<T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    ours: I,
    all: O,
) -> impl Collective<Buffers = (I, O)> {
    let call = Call::of::<T>("neighbor_allgather");
    separate(call, (ours, all), |builder| plan::neighbor_allgather(builder, None))
}

/// As [`neighbor_allgather`], with a count of elements for each source.
#[inline]
#[doc(
    alias = "MPI_Neighbor_allgatherv",
    alias = "MPI_Ineighbor_allgatherv",
    alias = "MPI_Neighbor_allgatherv_init"
)]
pub fn neighbor_allgather_varying<'a, T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    ours: I,
    all: O,
    blocks: impl Into<Blocks<'a>>,
) -> impl Collective<Buffers = (I, O)> {
    let blocks = blocks.into();
    let call = Call::of::<T>("neighbor_allgather_varying");
    separate(call, (ours, all), move |builder| plan::neighbor_allgather(builder, Some(&blocks)))
}

/// Sends block `i` of `outgoing` to our destination `i`, and receives block `i` of `incoming` from
/// our source `i`. The blocks of a buffer are equally long. It waits only for neighbours.
#[inline]
#[doc(
    alias = "MPI_Neighbor_alltoall",
    alias = "MPI_Ineighbor_alltoall",
    alias = "MPI_Neighbor_alltoall_init"
)]
pub fn neighbor_alltoall<T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    outgoing: I,
    incoming: O,
) -> impl Collective<Buffers = (I, O)> {
    let call = Call::of::<T>("neighbor_alltoall");
    separate(call, (outgoing, incoming), |builder| plan::neighbor_alltoall(builder, None, None))
}

/// As [`neighbor_alltoall`], with a count of elements for each destination, and for each source.
#[inline]
#[doc(
    alias = "MPI_Neighbor_alltoallv",
    alias = "MPI_Ineighbor_alltoallv",
    alias = "MPI_Neighbor_alltoallv_init"
)]
pub fn neighbor_alltoall_varying<'a, T: Pod, I: Buffer<Element = T>, O: BufferMut<Element = T>>(
    outgoing: I,
    outgoing_blocks: impl Into<Blocks<'a>>,
    incoming: O,
    incoming_blocks: impl Into<Blocks<'a>>,
) -> impl Collective<Buffers = (I, O)> {
    let (outgoing_blocks, incoming_blocks) = (outgoing_blocks.into(), incoming_blocks.into());
    let call = Call::of::<T>("neighbor_alltoall_varying");
    separate(call, (outgoing, incoming), move |builder| {
        plan::neighbor_alltoall(builder, Some(&outgoing_blocks), Some(&incoming_blocks))
    })
}
