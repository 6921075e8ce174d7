//! Bruck's allgather, in place: each hop doubles the run of blocks that starts with our own.
//!
//! Every block is received just once, so this suits long data too.

use super::blocks::Places;
use super::{Builder, Span, ring};

pub(super) fn allgather(builder: &mut Builder, ours: Span, all: Span, places: &Places) {
    let Builder { rank, size, .. } = *builder;
    if !places.are_adjacent() {
        return through_scratch(builder, ours, all, places);
    }
    // A run that wraps around the end of the buffer is two messages. Even an empty run is one,
    // since it says that its sender has got this far.
    let run = |first: u32, count: u32| {
        let before_the_end = count.min(size - first);
        let head = places.run(all, first..first + before_the_end);
        let tail = places.run(all, 0..count - before_the_end);
        let has_head = head.length > 0 || tail.length == 0;
        has_head.then_some(head).into_iter().chain((tail.length > 0).then_some(tail))
    };

    builder.copy(ours, places.block(all, rank));
    for hop in ring::hops(builder) {
        let count = hop.distance.min(size - hop.distance);
        run(rank, count).for_each(|span| builder.send(hop.behind, span));
        run(hop.ahead, count).for_each(|span| builder.receive(hop.ahead, span));
        builder.wait();
    }
}

/// The messages stay the same, so each rank may have displacements of its own.
fn through_scratch(builder: &mut Builder, ours: Span, all: Span, places: &Places) {
    let lengths = (0..builder.size).map(|rank| places.length(rank));
    let (packed, room) = (Places::adjacent(lengths.clone()), builder.scratch(0, lengths.sum()));
    allgather(builder, ours, room, &packed);
    for rank in 0..builder.size {
        builder.copy(packed.block(room, rank), places.block(all, rank));
    }
}
