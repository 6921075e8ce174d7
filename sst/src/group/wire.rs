//! The protocol's wire, on the fabric.

use std::sync::atomic::AtomicU64;

use farside_fabric::internal::window::RawWindow;

use super::failures::Failures;
use super::protocol::{Closing, Wire};
use crate::PeerLost;

/// A window with one peer, and where to list that peer if it fails.
pub(super) struct WindowWire(pub(super) RawWindow, pub(super) Failures);

impl Wire for WindowWire {
    #[inline(always)]
    fn is_lost(&mut self) -> bool {
        self.0.refresh();
        self.0.lost(0).is_some()
    }

    #[inline(always)]
    fn inbox(&self) -> &[AtomicU64] {
        self.0.inbox_at(0)
    }

    #[inline(always)]
    fn prefetch(&self, at: usize) {
        self.0.prefetch(0, at);
    }

    #[inline(always)]
    fn write(&mut self, at: usize, words: &[u64]) -> bool {
        // The next step finds a loss.
        self.0.push(0, at, words).map_or(true, |attempt| attempt.is_taken())
    }

    #[inline(always)]
    fn commit(&mut self) -> bool {
        self.0.commit(0).is_ok()
    }

    fn close(mut self, how: Closing) -> Option<PeerLost> {
        let lost = self.0.lost(0).cloned();
        let failure = match &lost {
            None if how == Closing::Abrupt => {
                self.cut();
                self.0.lost(0)
            }
            lost => lost.as_ref().filter(|lost| lost.departure().is_failure()),
        };
        failure.inspect(|&lost| self.1.push(lost.clone()));
        lost
    }
}

impl WindowWire {
    /// Gives up on what has not landed.
    pub(super) fn cut(&mut self) {
        // It fails only for a node that is not the window's.
        let _ = self.0.fence(self.0.peer_at(0).id());
    }
}
