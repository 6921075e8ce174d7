//! The members that have failed, until the program has been told.
//!
//! The group's own thread finds them. That alone must not keep a crash from failing the job.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use farside_fabric::internal::job::PeerLostExt;

use crate::{Peer, PeerLost};

/// Clones share the list.
#[derive(Clone, Debug, Default)]
pub(super) struct Failures(Arc<Mutex<Vec<PeerLost>>>);

impl Failures {
    pub(super) fn push(&self, lost: PeerLost) {
        self.all().push(lost);
    }

    /// For when the program has been told of some.
    pub(super) fn excuse(&self, is_told: impl Fn(Peer) -> bool) {
        self.all().extract_if(.., |lost| is_told(lost.peer())).for_each(|lost| lost.excuse());
    }

    fn all(&self) -> MutexGuard<'_, Vec<PeerLost>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
