//! Ranks in a ring, each talking to those 1, 2, 4, … places away.
//!
//! After the last hop, every rank has heard from every other, directly or not.

use super::Builder;

/// The two ranks at some distance from ours.
#[derive(Clone, Copy)]
pub(super) struct Hop {
    pub(super) distance: u32,
    pub(super) behind: u32,
    pub(super) ahead: u32,
}

impl Hop {
    /// The distance is at most the number of ranks.
    #[inline]
    pub(super) fn new(rank: u32, size: u32, distance: u32) -> Self {
        let back = |by| if by <= rank { rank - by } else { rank + (size - by) };
        Self { distance, behind: back(distance), ahead: back(size - distance) }
    }
}

#[inline]
pub(super) fn hops(builder: &Builder) -> impl Iterator<Item = Hop> + use<> {
    let Builder { rank, size, .. } = *builder;
    (0..size.next_power_of_two().ilog2()).map(move |hop| Hop::new(rank, size, 1 << hop))
}
