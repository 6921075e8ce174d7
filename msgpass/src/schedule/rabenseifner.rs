//! Allreduce of long data: a reduce-scatter on the way in, and an allgather on the way out.

use super::chunks::{CHUNK, chunks};
use super::virtual_ranks::VirtualRanks;
use super::{Builder, Span};

pub(super) fn allreduce(builder: &mut Builder, source: Span) {
    let (rank, vranks) = (builder.rank, VirtualRanks::new(builder.size));
    for chunk in chunks(builder, source.length, CHUNK) {
        let (ours, result) = (source.part(chunk.clone()), builder.output.part(chunk));
        // Of two that share a virtual rank, the first stands for both.
        match vranks.companion(rank) {
            Some(first) if first < rank => {
                builder.send_and_wait(first, ours);
                builder.receive_and_wait(first, result);
            }
            Some(second) => {
                builder.receive_and_reduce(second, ours, result, 0);
                halve(builder, vranks.opposites(rank), result, result);
                builder.send_and_wait(second, result);
            }
            None => halve(builder, vranks.opposites(rank), ours, result),
        }
    }
}

/// Partners each take half, finish it with their further partners, and swap the results.
fn halve(builder: &mut Builder, mut partners: impl Iterator<Item = u32>, ours: Span, result: Span) {
    let Some(partner) = partners.next() else { return builder.copy(ours, result) };
    let middle = ours.length / builder.unit / 2 * builder.unit;
    let (ours, result) = (ours.split_at(middle), result.split_at(middle));
    let (kept, given) = if builder.rank < partner { (0, 1) } else { (1, 0) };

    builder.send(partner, ours[given]);
    builder.receive_and_reduce(partner, ours[kept], result[kept], 0);
    halve(builder, partners, result[kept], result[kept]);
    builder.send(partner, result[kept]);
    builder.receive_and_wait(partner, result[given]);
}
