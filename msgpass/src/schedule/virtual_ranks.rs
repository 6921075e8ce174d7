//! Any number of ranks, folded onto a number of virtual ranks that is a power of two.
//!
//! Every reduction combines the ranks that share a virtual rank first, then neighbouring virtual
//! ranks, then neighbouring pairs of those, and so on. So its result depends on nothing but the
//! number of ranks.

use std::ops::Range;

/// The first virtual ranks stand for two neighbouring ranks each, and the others one.
#[derive(Clone, Copy)]
pub(super) struct VirtualRanks {
    count: u32,
    shared: u32,
}

impl VirtualRanks {
    #[inline]
    pub(super) fn new(size: u32) -> Self {
        let count = 1 << size.ilog2();
        Self { count, shared: size - count }
    }

    pub(super) fn count(self) -> u32 {
        self.count
    }

    pub(super) fn ranks_in(self, vrank: u32) -> Range<u32> {
        self.first_in(vrank)..self.first_in(vrank + 1)
    }

    /// The other rank that has this one's virtual rank.
    #[inline]
    pub(super) fn companion(self, rank: u32) -> Option<u32> {
        (rank < 2 * self.shared).then_some(rank ^ 1)
    }

    /// The first rank of each virtual one that differs from this rank's in one bit, nearest first.
    #[inline]
    pub(super) fn opposites(self, rank: u32) -> impl Iterator<Item = u32> {
        (0..self.count.ilog2()).map(move |bit| self.first_in(self.vrank_of(rank) ^ (1 << bit)))
    }

    /// Halves all ranks, or a half that this gave before. There must be at least two.
    pub(super) fn halve(self, ranks: Range<u32>) -> [Range<u32>; 2] {
        let middle = match (self.vrank_of(ranks.start), self.vrank_of(ranks.end - 1)) {
            (first, last) if first == last => ranks.start + 1,
            (first, last) => self.first_in((first + last).div_ceil(2)),
        };
        [ranks.start..middle, middle..ranks.end]
    }

    #[inline]
    fn vrank_of(self, rank: u32) -> u32 {
        rank - rank.div_ceil(2).min(self.shared)
    }

    #[inline]
    fn first_in(self, vrank: u32) -> u32 {
        vrank + vrank.min(self.shared)
    }
}
