//! Waves along the binomial tree: broadcast and scatter run down it, gather and reduce up.

use super::chunks::{CHUNK, chunks};
use super::tree::Tree;
use super::{Builder, Span};

pub(super) fn broadcast(builder: &mut Builder, tree: &Tree, data: Span) {
    if let Some(parent) = tree.parent {
        builder.receive_and_wait(parent, data);
    }
    tree.children().rev().for_each(|child| builder.send_and_wait(child, data));
}

/// Room for a block from each rank of our subtree. The root has `all`, and a leaf just `ours`.
pub(super) fn subtree(builder: &mut Builder, tree: &Tree, ours: Span, all: Span) -> Span {
    if tree.is_root() {
        all
    } else if tree.is_leaf() {
        ours
    } else {
        builder.scratch(0, tree.ranks.len() * ours.length)
    }
}

pub(super) fn gather(builder: &mut Builder, tree: &Tree, ours: Span, subtree: Span) {
    builder.copy(ours, tree.block(subtree, builder.rank, ours.length));
    for ranks in tree.subtrees() {
        builder.receive_and_wait(ranks.start, tree.blocks(subtree, ranks, ours.length));
    }
    if let Some(parent) = tree.parent {
        builder.send_and_wait(parent, subtree);
    }
}

pub(super) fn scatter(builder: &mut Builder, tree: &Tree, subtree: Span, ours: Span) {
    if let Some(parent) = tree.parent {
        builder.receive_and_wait(parent, subtree);
    }
    for ranks in tree.subtrees().rev() {
        builder.send_and_wait(ranks.start, tree.blocks(subtree, ranks, ours.length));
    }
    builder.copy(tree.block(subtree, builder.rank, ours.length), ours);
}

/// Into the root's output. The chunks of long data follow each other up the tree.
pub(super) fn reduce(builder: &mut Builder, tree: &Tree, source: Span) {
    for chunk in chunks(builder, source.length, CHUNK) {
        let mut partial = source.part(chunk.clone());
        let (result, spare) = match tree.parent {
            None => (builder.output.part(chunk), 0),
            Some(_) if tree.is_leaf() => (partial, 0),
            Some(_) => (builder.scratch(0, chunk.len()), chunk.len()),
        };
        for child in tree.children() {
            builder.receive_and_reduce(child, partial, result, spare);
            partial = result;
        }
        match tree.parent {
            Some(parent) => builder.send_and_wait(parent, partial),
            None => builder.copy(partial, result),
        }
    }
}
