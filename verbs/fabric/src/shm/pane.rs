//! Window writes as plain stores.

use std::sync::atomic::{AtomicU64, Ordering, fence};

use super::barrier::heavy_barrier;
use super::link::{Link, LinkOpening};
use crate::link::{Opening, then};
use crate::wait::Poller;
use crate::window::Pane;
use crate::{Attempt, Error, Node, Peer, Result, Sleep};

pub(crate) fn open_pane(
    node: &Node,
    peer: Peer,
    words: usize,
) -> Result<Box<dyn Opening<Box<dyn Pane>>>> {
    Ok(then(LinkOpening::new(node, peer, words)?, move |link| {
        Ok(Box::new(ShmPane { link, words, frozen: None }) as Box<dyn Pane>)
    }))
}

struct ShmPane {
    link: Link,
    words: usize,
    /// A mapping cannot be revoked, so after a fence we read this copy instead.
    frozen: Option<Box<[AtomicU64]>>,
}

#[cold]
fn fenced() -> Error {
    Error::Link("the peer has fenced this node".to_owned())
}

impl Pane for ShmPane {
    fn inbox(&self) -> &[AtomicU64] {
        self.frozen.as_deref().unwrap_or(&self.link.incoming[..self.words])
    }

    fn push(&mut self, at: usize, words: &[u64]) -> Result<Attempt> {
        // Checking before every write means that the copy in `fence` can overlap with only one.
        if self.link.doorbell.is_fenced() {
            return Err(fenced());
        }
        // Pairs with the reader's acquire: whoever sees a word of this write sees all before it.
        fence(Ordering::Release);
        for (to, &word) in self.link.outgoing[at..].iter().zip(words) {
            to.store(word, Ordering::Relaxed);
        }
        Ok(Attempt::Taken)
    }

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
        let copy = |word: &AtomicU64| AtomicU64::new(word.load(Ordering::Acquire));
        self.frozen = Some(self.inbox().iter().map(copy).collect());
    }

    fn register(&self, poller: &Poller) -> Result<()> {
        self.link.doorbell.register(poller)
    }

    fn arm(&mut self) -> Result<Sleep> {
        self.link.doorbell.arm();
        Ok(Sleep::UntilWoken)
    }

    fn disarm(&mut self) {
        self.link.doorbell.disarm();
    }
}
