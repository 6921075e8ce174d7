//! Any number of ranks, in a number of seats that is a power of two.
//!
//! Every reduction combines the ranks of a seat first, then neighbouring seats, then neighbouring
//! pairs of seats, and so on. So its result depends on nothing but the number of ranks.

use std::ops::Range;

/// The first seats hold two neighbouring ranks each, and the others one.
#[derive(Clone, Copy)]
pub(super) struct Seats {
    count: u32,
    shared: u32,
}

impl Seats {
    #[inline]
    pub(super) fn new(size: u32) -> Self {
        let count = 1 << size.ilog2();
        Self { count, shared: size - count }
    }

    pub(super) fn count(self) -> u32 {
        self.count
    }

    pub(super) fn ranks_in(self, seat: u32) -> Range<u32> {
        self.first_in(seat)..self.first_in(seat + 1)
    }

    /// The other rank in this one's seat.
    #[inline]
    pub(super) fn companion(self, rank: u32) -> Option<u32> {
        (rank < 2 * self.shared).then_some(rank ^ 1)
    }

    /// The first rank of each seat whose number differs from this rank's in one bit, nearest first.
    #[inline]
    pub(super) fn opposites(self, rank: u32) -> impl Iterator<Item = u32> {
        (0..self.count.ilog2()).map(move |bit| self.first_in(self.seat_of(rank) ^ (1 << bit)))
    }

    /// Halves all ranks, or a half that this gave before. There must be at least two.
    pub(super) fn halve(self, ranks: Range<u32>) -> [Range<u32>; 2] {
        let middle = match (self.seat_of(ranks.start), self.seat_of(ranks.end - 1)) {
            (first, last) if first == last => ranks.start + 1,
            (first, last) => self.first_in((first + last).div_ceil(2)),
        };
        [ranks.start..middle, middle..ranks.end]
    }

    #[inline]
    fn seat_of(self, rank: u32) -> u32 {
        rank - rank.div_ceil(2).min(self.shared)
    }

    #[inline]
    fn first_in(self, seat: u32) -> u32 {
        seat + seat.min(self.shared)
    }
}
