//! Window writes as plain stores.

use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::thread;
use std::time::Duration;

use super::barrier::heavy_barrier;
use super::cache::claim;
use super::link::{Link, LinkOpening};
use crate::link::{Opening, then};
use crate::progress::Poller;
use crate::window::{AnyPane, Pane};
use crate::{Attempt, Error, Node, Peer, Result, Sleep};

/// Ample for stores to leave a processor that the heavy barrier missed.
const DRAIN: Duration = Duration::from_micros(100);

pub(crate) fn open_pane(
    node: &Node,
    peer: Peer,
    words: usize,
) -> Result<Box<dyn Opening<AnyPane>>> {
    Ok(then(LinkOpening::new(node, peer, words)?, move |link| {
        let link = Link { incoming: link.incoming.split_at(words).0, ..link };
        Ok(AnyPane::Shm(ShmPane { link, frozen: None }))
    }))
}

pub(crate) struct ShmPane {
    link: Link,
    /// A mapping cannot be revoked, so after a fence we read this copy instead.
    frozen: Option<Box<[AtomicU64]>>,
}

impl ShmPane {
    #[inline(always)]
    pub(crate) fn claim(&self, at: usize) {
        if let Some(word) = self.link.outgoing.get(at) {
            claim(word);
        }
    }
}

#[cold]
fn fenced() -> Error {
    Error::Link("the peer has fenced this node".to_owned())
}

impl Pane for ShmPane {
    #[inline(always)]
    fn inbox(&self) -> &[AtomicU64] {
        self.frozen.as_deref().unwrap_or(&self.link.incoming)
    }

    #[inline(always)]
    fn push(&mut self, at: usize, words: &[u64]) -> Result<Attempt> {
        // Checking before every write means that the copy in `fence` can overlap with only one.
        if self.link.doorbell.is_fenced() {
            return Err(fenced());
        }
        // Pairs with the reader's acquire: whoever sees a word of this write sees all before it.
        fence(Ordering::Release);
        for (to, &word) in self.link.outgoing[at..at + words.len()].iter().zip(words) {
            to.store(word, Ordering::Relaxed);
        }
        Ok(Attempt::Taken)
    }

    #[inline(always)]
    fn commit(&mut self) -> Result<()> {
        self.link.doorbell.ring();
        Ok(())
    }

    fn poll_flush(&mut self) -> Result<bool> {
        if self.link.doorbell.is_fenced() { Err(fenced()) } else { Ok(true) }
    }

    fn fence(&mut self) {
        self.link.doorbell.fence();
        heavy_barrier();
        thread::sleep(DRAIN);
        let copy = |word: &AtomicU64| AtomicU64::new(word.load(Ordering::Acquire));
        self.frozen = Some(self.inbox().iter().map(copy).collect());
    }

    fn register(&self, poller: &Poller) -> Result<()> {
        self.link.doorbell.register(poller)
    }

    fn arm(&mut self) -> Result<Sleep> {
        Ok(self.link.doorbell.arm())
    }

    fn disarm(&mut self) {
        self.link.doorbell.disarm();
    }
}
