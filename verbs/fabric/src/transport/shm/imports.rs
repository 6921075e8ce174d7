//! The shared memory that two peers have exported to each other.
//!
//! A file goes down the socket before the first key that names it, and is mapped when a key misses.
//! Its owner marks it when it is dropped, and raises one flag for the link. So however many go at
//! once, no notice can be lost to a full socket.

use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use nix::errno::Errno;

use super::memory::{Mapping, MemoryId, SharedMemory};
use super::span::Span;
use crate::Result;
use crate::error::During;
use crate::progress::{Interest, Poller};
use crate::socket::FdMessage;

#[derive(Debug)]
pub(super) struct Imports {
    exporter: Arc<Exporter>,
    /// One word, which the peer's [`Exporter::recall`] sets.
    recalled: Span,
    mappings: BTreeMap<MemoryId, Mapping>,
}

impl Imports {
    pub(super) fn new(socket: OwnedFd, told: Span, heard: Span) -> Self {
        let exporter = Arc::new(Exporter { socket, recalled: told });
        Self { exporter, recalled: heard, mappings: BTreeMap::new() }
    }

    pub(super) fn export(&self, memory: &SharedMemory) -> Result<MemoryId> {
        memory.export(&self.exporter).during("pass shared memory to the peer")
    }

    /// The peer's memory of that name, unless we could not map it or have let go of it.
    pub(super) fn find(&mut self, id: MemoryId) -> Option<&Mapping> {
        if !self.mappings.contains_key(&id) {
            self.collect();
        }
        self.mappings.get(&id)
    }

    /// Unmaps what the peer has dropped. One load if that is nothing.
    #[inline]
    pub(super) fn tidy(&mut self) {
        if self.recalled[0].load(Ordering::Relaxed) != 0 {
            self.sweep();
        }
    }

    #[cold]
    fn sweep(&mut self) {
        // Acquire pairs with the release in `Exporter::recall`: the marks are visible.
        self.recalled[0].swap(0, Ordering::Acquire);
        self.collect();
        self.mappings.retain(|_, mapping| !mapping.is_dropped());
    }

    /// Maps the files that wait in the socket.
    #[cold]
    fn collect(&mut self) {
        loop {
            let mapped = match FdMessage::receive(&self.exporter.socket) {
                Ok(Some(message)) => self.map(message),
                Err(Errno::EMFILE) => Err(Errno::EMFILE).during("take shared memory from the peer"),
                Ok(None) | Err(_) => return,
            };
            if let Err(error) = mapped {
                tracing::warn!("a peer's shared buffer will travel as ordinary memory: {error}");
            }
        }
    }

    fn map(&mut self, FdMessage { label, descriptor }: FdMessage) -> Result<()> {
        if let Some((id, file)) = MemoryId::from_label(label).zip(descriptor) {
            self.mappings.insert(id, Mapping::new(file.into())?);
        }
        Ok(())
    }

    /// Makes a recall wake `poller`.
    pub(super) fn register(&self, poller: &Poller) -> Result<()> {
        poller.watch(&self.exporter.socket, Interest::Read)
    }
}

/// The way to the peer for exported memory, which any thread may drop.
#[derive(Debug)]
pub(super) struct Exporter {
    socket: OwnedFd,
    recalled: Span,
}

impl Exporter {
    pub(super) fn send(&self, id: MemoryId, file: BorrowedFd<'_>) -> nix::Result<()> {
        FdMessage::send(&self.socket, id.0.get(), Some(file))
    }

    /// Asks the peer to unmap what is marked as dropped.
    pub(super) fn recall(&self) {
        if self.recalled[0].swap(1, Ordering::Release) == 0 {
            // Only to wake it. If this fails it is gone, or has messages enough to be woken by.
            let _ = FdMessage::send(&self.socket, 0, None);
        }
    }
}
