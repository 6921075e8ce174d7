//! The shape of the binomial tree that the collectives with a root run along.

use std::ops::Range;

use super::virtual_ranks::VirtualRanks;
use super::{Builder, Span};
use crate::{Error, Rank, Result};

/// One rank's place. Whatever the root, a subtree is a range of ranks: so its blocks are adjacent,
/// and it can be reduced in rank order.
pub(super) struct Tree {
    pub(super) root: u32,
    pub(super) parent: Option<u32>,
    /// Our subtree.
    pub(super) ranks: Range<u32>,
    /// Largest first. A child is the first rank of its subtree.
    children: [Range<u32>; u32::BITS as usize],
    degree: usize,
}

impl Tree {
    pub(super) fn new(builder: &Builder, root: Rank) -> Result<Self> {
        let Builder { rank, size, .. } = *builder;
        if root.0 >= size {
            return Err(Error::UnknownRank { rank: root, size });
        }
        let children = Default::default();
        let mut tree = Self { root: root.0, parent: None, ranks: 0..size, children, degree: 0 };

        // Whoever leads a range keeps its own half, and hands the other to that half's first rank.
        let (mut leader, mut ranks) = (root.0, 0..size);
        while ranks.len() > 1 {
            let [low, high] = VirtualRanks::new(size).halve(ranks);
            let (kept, handed) = if low.contains(&leader) { (low, high) } else { (high, low) };
            if rank == leader {
                tree.children[tree.degree] = handed.clone();
                tree.degree += 1;
            } else if rank == handed.start {
                (tree.parent, tree.ranks) = (Some(leader), handed.clone());
            }
            (leader, ranks) =
                if kept.contains(&rank) { (leader, kept) } else { (handed.start, handed) };
        }
        Ok(tree)
    }

    pub(super) fn is_root(&self) -> bool {
        self.parent.is_none()
    }

    pub(super) fn is_leaf(&self) -> bool {
        self.degree == 0
    }

    /// Our children, in the order in which they are ready to send.
    pub(super) fn children(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.subtrees().map(|ranks| ranks.start)
    }

    pub(super) fn subtrees(&self) -> impl DoubleEndedIterator<Item = Range<u32>> {
        self.children[..self.degree].iter().rev().cloned()
    }

    /// Some ranks' part of a span that has `each` bytes for every rank of our subtree.
    pub(super) fn blocks(&self, subtree: Span, ranks: Range<u32>, each: usize) -> Span {
        let offset = |rank: u32| (rank - self.ranks.start) as usize * each;
        subtree.part(offset(ranks.start)..offset(ranks.end))
    }

    pub(super) fn block(&self, subtree: Span, rank: u32, each: usize) -> Span {
        self.blocks(subtree, rank..rank + 1, each)
    }
}
