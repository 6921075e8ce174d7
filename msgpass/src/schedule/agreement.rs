//! How ranks learn that their lengths differ, before they act on them.
//!
//! Short data needs no help: it travels whole, and a message must fit its span exactly. Where data
//! is long or empty, ranks first compare lengths with the partners that short data would go to.
//! They lead with an empty message, which short data never is, so two ranks that have chosen
//! different algorithms see it in their first step together.
//!
//! An unchecked group compares nothing, and there empty data is short.

use super::blocks::Places;
use super::tree::Tree;
use super::virtual_ranks::VirtualRanks;
use super::{Builder, Check, Span, binomial, bruck_allgather, ring};
use crate::Rank;

const WORD: usize = size_of::<usize>();

/// Whether data of this length can do without a comparison, if it travels whole up to `limit`.
#[inline]
pub(super) fn is_short(builder: &Builder, length: usize, limit: usize) -> bool {
    (usize::from(builder.is_checked)..=limit).contains(&length)
}

/// The root gets past this only if all ranks have this length.
pub(super) fn up_the_tree(builder: &mut Builder, tree: &Tree, length: usize) {
    tree.children().for_each(|child| compare(builder, None, Some(child), length));
    compare(builder, tree.parent, None, length);
}

/// Compares with the ranks that recursive doubling meets, in its order.
pub(super) fn across_partners(builder: &mut Builder, length: usize) {
    let (rank, vranks) = (builder.rank, VirtualRanks::new(builder.size));
    let companion = vranks.companion(rank);
    if companion.is_some_and(|companion| companion < rank) {
        return compare(builder, companion, companion, length);
    }
    compare(builder, None, companion, length);
    for partner in vranks.opposites(rank) {
        compare(builder, Some(partner), Some(partner), length);
    }
    compare(builder, companion, None, length);
}

/// Compares along the ring, where data goes to the ranks behind.
pub(super) fn backwards(builder: &mut Builder, length: usize) {
    for hop in ring::hops(builder) {
        compare(builder, Some(hop.behind), Some(hop.ahead), length);
    }
}

/// Compares along the ring, where data goes to the ranks ahead.
pub(super) fn forwards(builder: &mut Builder, length: usize) {
    for hop in ring::hops(builder) {
        compare(builder, Some(hop.ahead), Some(hop.behind), length);
    }
}

/// The root, which alone has `counted` blocks, checks them against each rank's own length.
pub(super) fn counts_at_root(
    builder: &mut Builder,
    tree: &Tree,
    counted: Option<&Places>,
    length: usize,
) {
    if builder.is_checked {
        let lengths = builder.scratch(0, tree.ranks.len() * WORD);
        let ours = tree.block(lengths, builder.rank, WORD);
        builder.store(length, ours);
        binomial::gather(builder, tree, ours, lengths);
        if let Some(counted) = counted {
            compare_counts(builder, lengths, counted);
        }
    }
}

/// Every rank checks its counts against each rank's own length. Where blocks travel in runs, two
/// wrong counts could otherwise cancel out.
pub(super) fn counts_everywhere(builder: &mut Builder, counted: &Places, length: usize) {
    if builder.is_checked {
        let (words, lengths) =
            (Places::Even(WORD), builder.scratch(0, builder.size as usize * WORD));
        let ours = words.block(lengths, builder.rank);
        builder.store(length, ours);
        bruck_allgather::allgather(builder, ours, lengths, &words);
        compare_counts(builder, lengths, counted);
    }
}

/// Tells the ranks that the root has finished, and so that all have agreed.
pub(super) fn release(builder: &mut Builder, tree: &Tree) {
    if builder.is_checked {
        binomial::broadcast(builder, tree, Span::EMPTY);
    }
}

fn compare_counts(builder: &mut Builder, lengths: Span, counted: &Places) {
    for rank in 0..builder.size {
        builder.compare(Places::Even(WORD).block(lengths, rank), counted.check(rank));
    }
}

/// Tells our length to one rank, and checks it against that of another.
fn compare(builder: &mut Builder, to: Option<u32>, from: Option<u32>, length: usize) {
    if !builder.is_checked {
        return;
    }
    if let Some(to) = to {
        let ours = builder.scratch(0, WORD);
        builder.store(length, ours);
        builder.send(to, Span::EMPTY);
        builder.send(to, ours);
    }
    if let Some(from) = from {
        let theirs = builder.scratch(WORD, WORD);
        builder.receive(from, Span::EMPTY);
        builder.receive(from, theirs);
        let check =
            Check::Length { theirs: Rank(from), ours: Rank(builder.rank), expected: length };
        builder.compare(theirs, check);
    }
    builder.wait();
}
