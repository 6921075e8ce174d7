//! Allreduce of short data: partners swap all that they have, and both combine it.

use super::virtual_ranks::VirtualRanks;
use super::{Builder, Side, Span};

#[inline]
pub(super) fn allreduce(builder: &mut Builder, source: Span) {
    let (rank, data, vranks) = (builder.rank, builder.output, VirtualRanks::new(builder.size));
    // Of two that share a virtual rank, the first stands for both.
    let companion = vranks.companion(rank);
    if let Some(first) = companion.filter(|&companion| companion < rank) {
        builder.send_and_wait(first, source);
        return builder.receive_and_wait(first, data);
    }
    match companion {
        Some(second) => builder.receive_and_reduce(second, source, data, 0),
        None => builder.copy(source, data),
    }

    let theirs = builder.scratch(0, data.length);
    for partner in vranks.opposites(rank) {
        builder.send(partner, data);
        builder.receive(partner, theirs);
        if rank < partner {
            builder.reduce(data, theirs, Side::Left);
        } else if data.length == builder.unit {
            builder.reduce(data, theirs, Side::Right);
        } else {
            // The loops for the two sides may pick different NaNs, so both partners use the left.
            builder.reduce(theirs, data, Side::Left);
            builder.copy(theirs, data);
        }
    }
    if let Some(second) = companion {
        builder.send_and_wait(second, data);
    }
}
