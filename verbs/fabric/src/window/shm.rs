//! Window writes as plain stores.

use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::thread;
use std::time::Duration;

use crate::progress::Poller;
use crate::transport::connecting::{BoxConnecting, then};
use crate::transport::shm::{ConnectingSegment, SharedSegment, heavy_barrier, prefetch_for_write};
use crate::window::link::{AnyWindowLink, WindowLink};
use crate::{Attempt, Error, Node, Peer, Result, Sleep};

/// Ample for stores to leave a processor that the heavy barrier missed.
const DRAIN: Duration = Duration::from_micros(100);

pub(super) fn open(node: &Node, peer: Peer, words: usize) -> Result<BoxConnecting<AnyWindowLink>> {
    Ok(then(ConnectingSegment::new(node, peer, words)?, move |segment| {
        let segment = SharedSegment { incoming: segment.incoming.split_at(words).0, ..segment };
        Ok(AnyWindowLink::Shm(ShmWindowLink { segment, frozen: None }))
    }))
}

pub(super) struct ShmWindowLink {
    segment: SharedSegment,
    /// A mapping cannot be revoked, so after a fence we read this copy instead.
    frozen: Option<Box<[AtomicU64]>>,
}

impl ShmWindowLink {
    #[inline(always)]
    pub(super) fn prefetch(&self, at: usize) {
        if let Some(word) = self.segment.outgoing.get(at) {
            prefetch_for_write(word);
        }
    }
}

#[cold]
fn fenced() -> Error {
    Error::Link("the peer has fenced this node".to_owned())
}

impl WindowLink for ShmWindowLink {
    #[inline(always)]
    fn inbox(&self) -> &[AtomicU64] {
        self.frozen.as_deref().unwrap_or(&self.segment.incoming)
    }

    #[inline(always)]
    fn push(&mut self, at: usize, words: &[u64]) -> Result<Attempt> {
        // Checking before every write means that the copy in `fence` can overlap with only one.
        if self.segment.doorbell.is_fenced() {
            return Err(fenced());
        }
        // Pairs with the reader's acquire: whoever sees a word of this write sees all before it.
        fence(Ordering::Release);
        for (to, &word) in self.segment.outgoing[at..at + words.len()].iter().zip(words) {
            to.store(word, Ordering::Relaxed);
        }
        Ok(Attempt::Taken)
    }

    #[inline(always)]
    fn commit(&mut self) -> Result<()> {
        self.segment.doorbell.ring();
        Ok(())
    }

    fn poll_flush(&mut self) -> Result<bool> {
        if self.segment.doorbell.is_fenced() { Err(fenced()) } else { Ok(true) }
    }

    fn fence(&mut self) {
        self.segment.doorbell.fence();
        heavy_barrier();
        thread::sleep(DRAIN);
        let copy = |word: &AtomicU64| AtomicU64::new(word.load(Ordering::Acquire));
        self.frozen = Some(self.inbox().iter().map(copy).collect());
    }

    fn register(&self, poller: &Poller) -> Result<()> {
        self.segment.doorbell.register(poller)
    }

    fn arm(&mut self) -> Result<Sleep> {
        Ok(self.segment.doorbell.arm())
    }

    fn barrier(&self) -> Option<fn()> {
        Some(crate::transport::shm::heavy_barrier)
    }

    fn disarm(&mut self) {
        self.segment.doorbell.disarm();
    }
}
