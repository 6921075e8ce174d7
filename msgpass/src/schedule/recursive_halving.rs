//! Reduce-scatter: partners each take half of the blocks, until a virtual rank has only its own.
//!
//! The nearest partner comes first, so that the result has the bits of an allreduce. That partner
//! takes the blocks of every other virtual rank. So blocks are first copied into *slots*, which are the
//! virtual ranks in bit-reversed order, and there each half is one span.

use std::ops::Range;

use super::blocks::Places;
use super::chunks::{CHUNK, chunks};
use super::virtual_ranks::VirtualRanks;
use super::{Builder, Span};

/// Among many ranks, a shorter piece would cost more in steps than it saves in scratch memory.
const LEAST_PIECE: usize = 16 << 10;

/// The most bytes of each block that one pass reduces.
pub(super) fn piece(size: u32) -> usize {
    (CHUNK >> size.ilog2()).max(LEAST_PIECE)
}

pub(super) fn reduce_scatter(builder: &mut Builder, places: &Places) {
    let Builder { size, input, output, .. } = *builder;
    let longest = (0..size).map(|rank| places.length(rank)).max().unwrap_or(0);
    for range in chunks(builder, longest, piece(size)) {
        let piece_of =
            |block: Span| block.part(range.start.min(block.length)..range.end.min(block.length));
        pass(builder, |rank| piece_of(places.block(input, rank)), piece_of(output));
    }
}

fn pass(builder: &mut Builder, piece_for: impl Fn(u32) -> Span, result: Span) {
    let (rank, vranks) = (builder.rank, VirtualRanks::new(builder.size));
    let vrank_in = |slot: u32| slot.reverse_bits().rotate_left(vranks.count().ilog2());
    let pieces_in =
        |slots: Range<u32>| slots.flat_map(|slot| vranks.ranks_in(vrank_in(slot))).map(&piece_for);

    let (mut slots, mut total) = (0..vranks.count(), 0);
    for piece in pieces_in(slots.clone()) {
        let copy = builder.scratch(total, piece.length);
        builder.copy(piece, copy);
        total += piece.length;
    }
    let mut kept = builder.scratch(0, total);

    // Of two that share a virtual rank, the first stands for both.
    let companion = vranks.companion(rank);
    match companion {
        Some(first) if first < rank => {
            builder.send_and_wait(first, kept);
            return builder.receive_and_wait(first, result);
        }
        Some(second) => builder.receive_and_reduce(second, kept, kept, total),
        None => {}
    }
    for partner in vranks.opposites(rank) {
        let middle = slots.start.midpoint(slots.end);
        let [low, high] = kept.split_at(pieces_in(slots.start..middle).map(|it| it.length).sum());
        let given;
        (slots, kept, given) = match rank < partner {
            true => (slots.start..middle, low, high),
            false => (middle..slots.end, high, low),
        };
        builder.send(partner, given);
        builder.receive_and_reduce(partner, kept, kept, total);
    }

    let [ours, theirs] = kept.split_at(result.length);
    if let Some(second) = companion {
        builder.send(second, theirs);
    }
    builder.copy(ours, result);
}
