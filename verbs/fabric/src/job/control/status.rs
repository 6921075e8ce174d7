//! Status queries, which the control thread answers whatever an endpoint's own thread is doing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crate::{Peer, lock};

/// Says what something on this node is doing. Its methods run on the control thread.
pub trait StatusHandler: Send + Sync {
    /// Takes note of the present state. Called four times a second, or less often while it returns
    /// true to say that its owner is asleep.
    fn sample(&self) -> bool;

    /// The answer to a member's question.
    fn answer(&self, asker: Peer, question: &[u8]) -> Vec<u8>;
}

/// By the name that they answer for.
#[derive(Debug, Default)]
pub(crate) struct StatusHandlers(Mutex<HashMap<String, Weak<dyn StatusHandler>>>);

impl StatusHandlers {
    const PERIOD: Duration = Duration::from_millis(250);
    const PERIOD_ASLEEP: Duration = Duration::from_secs(3);

    pub(super) fn insert(&self, name: &str, handler: &Arc<dyn StatusHandler>) {
        lock(&self.0).insert(name.to_owned(), Arc::downgrade(handler));
    }

    /// Says when to call this again, if there are any.
    pub(super) fn sample(&self) -> Option<Duration> {
        let mut handlers = lock(&self.0);
        handlers.retain(|_, handler| handler.strong_count() > 0);
        let period = |is_asleep| if is_asleep { Self::PERIOD_ASLEEP } else { Self::PERIOD };
        handlers.values().filter_map(Weak::upgrade).map(|handler| period(handler.sample())).min()
    }

    pub(super) fn answer(&self, name: &str, asker: Peer, question: &[u8]) -> Vec<u8> {
        let handler = lock(&self.0).get(name).and_then(Weak::upgrade);
        handler.map(|handler| handler.answer(asker, question)).unwrap_or_default()
    }
}
