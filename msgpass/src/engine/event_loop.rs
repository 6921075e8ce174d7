//! What a user's event loop waits on.

use farside_fabric::internal::progress::{Interest, Poller, Signal};

use crate::Result;

/// Other waits and threads may serve the endpoint while its loop is parked, and clear the engine's
/// own poller afterwards. So the loop has one more round it, which remembers that they did.
pub(crate) struct EventLoop {
    pub(crate) poller: Poller,
    served: Signal,
    is_in_use: bool,
    is_parked: bool,
}

impl EventLoop {
    pub(super) fn new(inner: &Poller) -> Result<Self> {
        let (poller, served) = (Poller::new()?, Signal::new()?);
        poller.watch(inner, Interest::Read)?;
        poller.watch(&served, Interest::Read)?;
        Ok(Self { poller, served, is_in_use: false, is_parked: false })
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.is_in_use
    }

    /// Before the engine is armed.
    pub(crate) fn park(&mut self) {
        (self.is_in_use, self.is_parked) = (true, true);
        self.poller.clear();
    }

    pub(super) fn wake(&mut self) {
        if std::mem::take(&mut self.is_parked) {
            self.served.raise();
        }
    }
}
