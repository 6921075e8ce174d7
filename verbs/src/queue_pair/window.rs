//! A queue pair's memory windows.

use super::{QueuePair, Reliable};
use crate::{Error, MemoryWindow, Result};

impl<S> QueuePair<Reliable, S> {
    /// Creates an unbound window, through which only this queue pair's peer can ever reach.
    #[doc(alias = "ibv_alloc_mw")]
    pub fn memory_window(&mut self) -> Result<MemoryWindow> {
        let info = self.domain().device().info();
        if !info.limits.has_memory_windows {
            return Err(Error::Unsupported {
                feature: "a type 2 memory window",
                device: info.name.clone(),
                reason: "expose a region for each grant, and drop it to revoke".into(),
            });
        }
        // SAFETY: the queue pair keeps its domain live until it has freed its windows.
        unsafe { self.handle.held.windows.create(self.domain()) }
    }
}
