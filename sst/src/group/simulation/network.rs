//! Windows whose writes land late and a word at a time, and whose links may be cut.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;

use crate::PeerLost;
use crate::group::protocol::{Closing, Ring, Wire};

/// The writes from one end of a link to the other.
pub(super) struct Direction {
    /// The processes that write and read.
    pub(super) ends: (usize, usize),
    inbox: Rc<[AtomicU64]>,
    /// Each write's words that have not landed, with their places.
    writes: VecDeque<Vec<(usize, u64)>>,
    /// The writer has gone, or the link is cut, so no more writes will be made.
    is_ended: bool,
    /// The reader knows, and has fenced its inbox.
    is_noticed: bool,
    /// Nothing lands for now, as in a partition that has not been noticed.
    pub(super) is_held: bool,
    /// The reader notices the end at one look in so many.
    dullness: u8,
    random: Rng,
}

pub(super) type Shared = Rc<RefCell<Direction>>;

impl Direction {
    pub(super) fn is_active(&self) -> bool {
        !self.is_held && !self.is_noticed && (self.is_ended || !self.writes.is_empty())
    }

    /// Lands some words of the first write, in any order, or else lets the reader notice the end.
    pub(super) fn advance(&mut self) {
        let Some(words) = self.writes.front_mut() else {
            return self.is_noticed = self.is_ended && self.random.u8(..self.dullness) == 0;
        };
        for _ in 0..if self.random.u8(..4) == 0 { 1 } else { words.len() } {
            let (at, word) = words.swap_remove(self.random.usize(..words.len()));
            self.inbox[at].store(word, Ordering::Relaxed);
        }
        if words.is_empty() {
            self.writes.pop_front();
        }
    }

    /// Unless it was held, some of the writes still land, and the last of those only in part.
    pub(super) fn cut(&mut self) {
        let arriving = if std::mem::take(&mut self.is_held) { 0 } else { self.writes.len() };
        self.writes.truncate(self.random.usize(..=arriving));
        if let Some(last) = self.writes.back_mut() {
            self.random.shuffle(last);
            last.truncate(self.random.usize(1..=last.len()));
        }
        self.is_ended = true;
    }
}

pub(super) struct End {
    inbox: Rc<[AtomicU64]>,
    incoming: Shared,
    outgoing: Shared,
}

/// The two ends of a link between two processes, and its two directions.
pub(super) fn link(
    ends: (usize, usize),
    words: usize,
    random: &mut Rng,
) -> ([End; 2], [Shared; 2]) {
    let [there, back] = [ends, (ends.1, ends.0)].map(|ends| {
        Rc::new(RefCell::new(Direction {
            ends,
            inbox: (0..Ring::window_words(words)).map(|_| AtomicU64::new(0)).collect(),
            writes: VecDeque::new(),
            is_ended: false,
            is_noticed: false,
            is_held: false,
            dullness: *random.choice(&[1, 1, 10, 100]).unwrap(),
            random: random.fork(),
        }))
    });
    let end = |incoming: &Shared, outgoing: &Shared| End {
        inbox: incoming.borrow().inbox.clone(),
        incoming: incoming.clone(),
        outgoing: outgoing.clone(),
    };
    ([end(&back, &there), end(&there, &back)], [there, back])
}

impl Wire for End {
    fn is_lost(&mut self) -> bool {
        self.incoming.borrow().is_noticed
    }

    fn inbox(&self) -> &[AtomicU64] {
        &self.inbox
    }

    fn write(&mut self, at: usize, words: &[u64]) -> bool {
        let mut link = self.outgoing.borrow_mut();
        let is_busy = !link.writes.is_empty() && link.random.u8(..8) == 0;
        if !is_busy && !link.is_ended {
            link.writes.push_back((at..).zip(words.iter().copied()).collect());
        }
        !is_busy
    }

    fn close(self, how: Closing) -> Option<PeerLost> {
        self.incoming.borrow_mut().is_noticed = true;
        match how {
            Closing::Graceful => self.outgoing.borrow_mut().is_ended = true,
            Closing::Abrupt => self.outgoing.borrow_mut().cut(),
        }
        None
    }
}
