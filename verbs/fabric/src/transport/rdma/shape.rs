//! How large the queues are, and so how much memory they lock.

use farside_verbs::Limits;

use super::credits::REFUNDS;

pub(super) const MAX_FRAME: usize = (4 << 10) + 64;
pub(super) const STAGING_BUFFERS: usize = 64;
/// Pieces that are read from one peer at a time.
pub(super) const READ_DEPTH: usize = 4;

/// The credits that the peers divide among them, as far as the bounds on a window allow.
const CREDITS: usize = 512;
/// Room for peers that were not expected, and for the queue pairs of those that have gone.
const SPARE_LINKS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    /// The frames that each peer may have on their way to us, or waiting to be read.
    pub(super) window: u8,
    pub(super) most_links: usize,
}

impl Shape {
    pub(super) fn new(peers: usize, limits: &Limits) -> Self {
        let shape = Self { window: (CREDITS / peers.max(1)).clamp(8, 48) as u8, most_links: 0 };
        let most_links = (peers + SPARE_LINKS)
            .min(limits.shared_queue_depth / shape.receives_per_link())
            .min(limits.completion_queue_capacity / shape.completions_per_link());
        Self { most_links: most_links.max(1), ..shape }
    }

    pub(super) fn receives_per_link(self) -> usize {
        usize::from(self.window) + REFUNDS
    }

    /// A request keeps its place for up to half a queue after it has finished.
    pub(super) fn send_depth(self) -> usize {
        (2 * self.receives_per_link()).next_power_of_two()
    }

    /// A queue pair for reads has one unused receive, and overlaps with its successor.
    pub(super) fn completions_per_link(self) -> usize {
        self.receives_per_link() + self.send_depth() + 2 * (READ_DEPTH + 1)
    }
}
