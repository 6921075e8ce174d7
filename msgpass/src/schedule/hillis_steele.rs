//! Scans: at each hop, a rank doubles the run of lower ranks that its partial result covers.

use super::chunks::{CHUNK, chunks};
use super::{Builder, Span, ring};

/// What becomes of the hops that pass the last rank.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ends {
    /// They are left out.
    Open,
    /// They go round, and their data is dropped. So every rank hears from every other.
    Joined,
}

pub(super) fn scan(builder: &mut Builder, source: Span, ends: Ends) {
    for chunk in chunks(builder, source.length, CHUNK) {
        let result = builder.output.part(chunk.clone());
        let prefix = prefix(builder, source.part(chunk), result, 0, ends);
        builder.copy(prefix, result);
    }
}

/// Each rank passes its scan on to the next, so the two give the same bits.
pub(super) fn exscan(builder: &mut Builder, source: Span, ends: Ends) {
    let Builder { rank, size, output, .. } = *builder;
    for chunk in chunks(builder, source.length, CHUNK) {
        let room = builder.scratch(0, chunk.len());
        let prefix = prefix(builder, source.part(chunk.clone()), room, chunk.len(), ends);
        if rank + 1 < size {
            builder.send(rank + 1, prefix);
        }
        if rank > 0 {
            builder.receive(rank - 1, output.part(chunk));
        }
        builder.wait();
    }
}

/// Reduces the ranks up to ours, and gives the result's span: `ours` at rank 0, and else `room`.
fn prefix(builder: &mut Builder, ours: Span, room: Span, spare: usize, ends: Ends) -> Span {
    let (rank, mut partial) = (builder.rank, ours);
    for hop in ring::hops(builder) {
        if hop.ahead > rank || ends == Ends::Joined {
            builder.send(hop.ahead, partial);
        }
        if hop.behind < rank {
            builder.receive_and_reduce(hop.behind, partial, room, spare);
            partial = room;
        } else if ends == Ends::Joined {
            let dropped = builder.scratch(spare, ours.length);
            builder.receive(hop.behind, dropped);
        }
        builder.wait();
    }
    partial
}
