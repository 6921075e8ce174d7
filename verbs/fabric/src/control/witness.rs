//! Questions that the control thread answers for an endpoint, whatever its own thread is doing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crate::{Peer, lock};

/// Says what something on this node is doing. Its methods run on the control thread.
pub trait Witness: Send + Sync {
    /// Called four times a second, or less often while it answers that it is asleep.
    fn observe(&self) -> bool;

    /// The answer to a member's question.
    fn testify(&self, asker: Peer, question: &[u8]) -> Vec<u8>;
}

/// By the name that they answer for.
#[derive(Debug, Default)]
pub(crate) struct Witnesses(Mutex<HashMap<String, Weak<dyn Witness>>>);

impl Witnesses {
    const PERIOD: Duration = Duration::from_millis(250);
    const PERIOD_ASLEEP: Duration = Duration::from_secs(3);

    pub(super) fn insert(&self, name: &str, witness: &Arc<dyn Witness>) {
        lock(&self.0).insert(name.to_owned(), Arc::downgrade(witness));
    }

    /// Says when to call this again, if there are any.
    pub(super) fn observe(&self) -> Option<Duration> {
        let mut witnesses = lock(&self.0);
        witnesses.retain(|_, witness| witness.strong_count() > 0);
        let period = |is_asleep| if is_asleep { Self::PERIOD_ASLEEP } else { Self::PERIOD };
        witnesses.values().filter_map(Weak::upgrade).map(|witness| period(witness.observe())).min()
    }

    pub(super) fn testify(&self, name: &str, asker: Peer, question: &[u8]) -> Vec<u8> {
        let witness = lock(&self.0).get(name).and_then(Weak::upgrade);
        witness.map(|witness| witness.testify(asker, question)).unwrap_or_default()
    }
}
