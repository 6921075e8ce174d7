//! Window writes as RDMA writes.
//!
//! A plain write lands without the target's help, and wakes nobody. So a reader that is about to
//! sleep posts a receive, and writes the count of its requests to be woken into the writer's
//! control word. A writer that sees a new count ends its next commit with a notice, which completes
//! that receive. Writes that were on their way by then bring no notice, so the reader naps for as
//! long as they can take.

mod staged;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use farside_verbs::ExposedRegion;

use self::staged::{
    MOST_REQUESTS, Mark, RETRY_BUDGET, SPARE_BUFFERS, StagedQueuePair, StagingShape,
};
use crate::progress::{Interest, Poller};
use crate::transport::connecting::BoxConnecting;
use crate::transport::rdma::broken;
use crate::window::link::{AnyWindowLink, WindowLink};
use crate::{Attempt, Node, Peer, Result, Sleep};

const WORD: usize = size_of::<u64>();
/// The control word comes first, and keeps two cache lines to itself.
const INBOX: usize = 16;

const FIRST_NAP: Duration = Duration::from_micros(50);
/// Bounds how late a write is noticed that lands without a notice.
const LONGEST_NAP: Duration = Duration::from_secs(1);
/// The pace of the slowest link that we allow for: a megabyte a second.
const TIME_PER_BYTE: Duration = Duration::from_micros(1);

pub(super) fn open(node: &Node, _: Peer, words: usize) -> Result<BoxConnecting<AnyWindowLink>> {
    let shape = shape(words);
    // A request to be woken can wait behind a full staging ring, and so can the last write that
    // the peer makes before the request lands.
    let backlog = (shape.staging_buffers * shape.buffer_len).try_into().unwrap_or(u32::MAX);
    let uncertain_for = 2 * (RETRY_BUDGET + TIME_PER_BYTE * backlog);
    staged::open(node, shape, move |link, exposed| {
        AnyWindowLink::Remote(Box::new(RdmaWindowLink {
            link: Some(link),
            exposed,
            committed: Mark::FIRST_CONTACT,
            has_pushed: false,
            requests_answered: 0,
            requests_made: 0,
            open_request: None,
            uncertain_for,
        }))
    })
}

/// Staging that takes the whole window in one write, and many small writes at once.
fn shape(words: usize) -> StagingShape {
    const LEAST_BUFFERS: usize = 32;
    const USUAL_BUFFER_WORDS: usize = 512;
    // One request is kept for the notice. Whole words in each buffer keep words from being split.
    let buffer_words = words.div_ceil(MOST_REQUESTS - 1).max(words.clamp(1, USUAL_BUFFER_WORDS));
    StagingShape {
        exposed_len: (INBOX + words) * WORD,
        buffer_len: buffer_words * WORD,
        staging_buffers: (words.div_ceil(buffer_words) + SPARE_BUFFERS).max(LEAST_BUFFERS),
    }
}

struct RdmaWindowLink {
    /// Gone after a fence.
    link: Option<StagedQueuePair>,
    exposed: ExposedRegion,
    /// Just after the last write to the peer's inbox.
    committed: Mark,
    has_pushed: bool,
    /// How many of the peer's requests to be woken have had their notice.
    requests_answered: u64,
    requests_made: u64,
    /// When we made the request that has had no notice yet. It stands even while we are awake.
    open_request: Option<Instant>,
    /// How long after a request a write can still land without a notice.
    uncertain_for: Duration,
}

impl RdmaWindowLink {
    #[inline]
    fn link(&mut self) -> Result<&mut StagedQueuePair> {
        self.link.as_mut().ok_or_else(|| broken("the peer is fenced"))
    }

    fn catch_up(&mut self) -> Result<()> {
        while self.link()?.poll()? {
            self.open_request = None;
        }
        Ok(())
    }

    fn ask_to_be_woken(&mut self) -> Result<()> {
        self.requests_made += 1;
        let count = self.requests_made.to_ne_bytes();
        let link = self.link()?;
        link.expect_notice()?;
        link.write(0, &count)?;
        self.open_request = Some(Instant::now());
        Ok(())
    }
}

impl WindowLink for RdmaWindowLink {
    fn inbox(&self) -> &[AtomicU64] {
        &self.exposed.words()[INBOX..]
    }

    fn push(&mut self, at: usize, words: &[u64]) -> Result<Attempt> {
        let bytes: &[u8] = bytemuck::cast_slice(words);
        // The extra request is for `commit`.
        if !self.link()?.has_room(bytes.len(), 1) {
            self.catch_up()?;
            if !self.link()?.has_room(bytes.len(), 1) {
                return Ok(Attempt::Busy);
            }
        }
        self.link()?.write((INBOX + at) * WORD, bytes)?;
        self.has_pushed = true;
        Ok(Attempt::Taken)
    }

    fn commit(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.has_pushed) {
            return Ok(());
        }
        // Relaxed: the count guards no memory, and a stale one is covered by the reader's naps.
        let requests = self.exposed.words()[0].load(Ordering::Relaxed);
        self.committed = self.link()?.mark();
        // The peer has at most one request open, so a new one is always the next.
        if requests == self.requests_answered + 1 {
            self.requests_answered = requests;
            self.link()?.notify()?;
        }
        Ok(())
    }

    fn poll_flush(&mut self) -> Result<bool> {
        self.catch_up()?;
        let committed = self.committed;
        self.link()?.confirm(committed)
    }

    fn fence(&mut self) {
        self.link = None;
    }

    fn register(&self, poller: &Poller) -> Result<()> {
        self.link.iter().try_for_each(|link| poller.watch(link, Interest::Read))
    }

    fn arm(&mut self) -> Result<Sleep> {
        self.link()?.arm()?;
        self.catch_up()?;
        if self.open_request.is_none() && self.link()?.has_room(WORD, 0) {
            self.ask_to_be_woken()?;
        }
        // Napping for as long as the request has stood doubles each nap.
        Ok(match self.open_request.map(|made| made.elapsed()) {
            None => Sleep::NAP,
            Some(stood) if stood < self.uncertain_for => {
                Sleep::AtMost(stood.clamp(FIRST_NAP, LONGEST_NAP))
            }
            Some(_) => Sleep::UntilWoken,
        })
    }

    fn disarm(&mut self) {
        // Taking the request back would cost as much as the one notice that it leads to.
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Window;

    #[test]
    fn an_idle_link_has_room_for_a_whole_window_and_a_notice() {
        for words in [0, 1, 511, 512, 513, 63 * 512, 63 * 512 + 1, 1_000_003, Window::MAX_WORDS] {
            let StagingShape { buffer_len, staging_buffers, .. } = shape(words);
            let pieces = (words * WORD).div_ceil(buffer_len);
            assert!(pieces < MOST_REQUESTS && pieces + SPARE_BUFFERS <= staging_buffers, "{words}");
            assert_eq!(buffer_len % WORD, 0);
        }
    }
}
