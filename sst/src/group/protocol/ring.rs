//! A stream of words between two members, over a window in each direction.
//!
//! ```text
//! | words of the other stream that we have read (own block) | cell 0 | cell 1 | ...
//! ```
//!
//! The stream is cut into frames, each of which starts on a cell with a header: a stamp of its
//! position, and its length. The header is written after the rest, so a reader that sees it sees
//! the whole frame. All that is queued when the link has room goes as one frame.

use std::ops::Range;
use std::sync::atomic::Ordering;

use super::records::Records;
use super::{Bug, Wire, planted};

/// A cache line.
const CELL: usize = 8;
/// Two, because processors fetch lines in pairs.
const BLOCK: usize = 16;
/// A longer frame would keep its reader waiting while it is written.
const LONGEST_FRAME: usize = 1024;
/// The most words to prefetch for an answer: a status, and a message of two cells.
const LONGEST_ANSWER: u64 = 3 * CELL as u64;
/// Writing more words than this without hearing from the peer makes a stream.
const STREAM: u64 = 4 * CELL as u64;
/// How many words ahead of a stream to prefetch: a round trip's worth.
const AHEAD: u64 = 10 * CELL as u64;

/// Positions count words since the stream began.
#[derive(Debug)]
pub(in crate::group) struct Ring {
    /// A power of two.
    words: usize,
    written: u64,
    /// The length of a frame that lacks only its header.
    unannounced: Option<usize>,
    /// How far the peer had read when we last looked.
    freed: u64,
    read: u64,
    /// How far the peer has been told that we have read.
    told: u64,
    pattern: WritePattern,
}

/// What we have been writing, which tells which cells to [prefetch](Wire::prefetch).
#[derive(Debug, Default)]
struct WritePattern {
    /// How far we had written when a frame last came.
    heard_at: u64,
    /// The words of our last answer.
    answer: u64,
    /// How far cells have been prefetched for a stream.
    prefetched: u64,
}

/// A header gave an impossible length.
#[derive(Debug)]
pub(super) struct Corrupt;

/// The high half of the header of the frame at `position`. Never zero, nor that of the last lap.
#[inline]
fn stamp(position: u64) -> u64 {
    (position / CELL as u64) << 32 | 1 << 63
}

/// The words that a frame of `length` takes up, with its header and padding.
#[inline]
fn footprint(length: usize) -> u64 {
    ((length / CELL + 1) * CELL) as u64
}

impl Ring {
    /// The size of a window for a ring of `words`.
    pub(in crate::group) fn window_words(words: usize) -> usize {
        BLOCK + words
    }

    pub(super) fn new(words: usize) -> Self {
        assert!(words.is_power_of_two() && words >= 4 * CELL);
        let pattern = WritePattern::default();
        Self { words, written: 0, unannounced: None, freed: 0, read: 0, told: 0, pattern }
    }

    #[inline]
    fn offset(&self, position: u64) -> usize {
        position as usize & (self.words - 1)
    }

    /// Appends what has landed: at most a ring, since the peer hears of room only in `send`.
    #[inline(always)]
    pub(super) fn receive(&mut self, wire: &impl Wire, to: &mut Records) -> Result<(), Corrupt> {
        let (inbox, start) = (wire.inbox(), self.read);
        loop {
            let frame = &inbox[BLOCK + self.offset(self.read)..];
            // Acquire pairs with the window's ordering of writes.
            let length = frame[0].load(Ordering::Acquire) ^ stamp(self.read);
            if length >> 32 != 0 {
                break;
            }
            let words = frame.get(1..1 + length as usize).ok_or(Corrupt)?;
            for (to, word) in to.append(words.len()).iter_mut().zip(words) {
                *to = word.load(Ordering::Relaxed);
            }
            self.read += footprint(words.len());
        }
        // No sooner, or the peer's polling would take the cells back before we write them.
        if self.read != start {
            self.prefetch_answer(wire);
        }
        self.freed = inbox[0].load(Ordering::Acquire);
        Ok(())
    }

    /// A frame has come. Most are answered, and the answer is likely to be as long as the last.
    #[inline(always)]
    fn prefetch_answer(&mut self, wire: &impl Wire) {
        let since = self.written - std::mem::replace(&mut self.pattern.heard_at, self.written);
        if since > 0 {
            self.pattern.answer = since.min(LONGEST_ANSWER);
        }
        self.prefetch(self.written..self.written + self.pattern.answer, wire);
    }

    /// In a stream, prefetches the cells that come next, so that no write waits for its own.
    #[inline(always)]
    pub(super) fn prefetch_ahead(&mut self, wire: &impl Wire) {
        if self.written - self.pattern.heard_at > STREAM {
            let prefetched = std::mem::replace(&mut self.pattern.prefetched, self.written + AHEAD);
            self.prefetch(prefetched.max(self.written)..self.pattern.prefetched, wire);
        }
    }

    #[inline(always)]
    fn prefetch(&self, Range { mut start, end }: Range<u64>, wire: &impl Wire) {
        while start < end {
            wire.prefetch(BLOCK + self.offset(start));
            start += CELL as u64;
        }
    }

    /// Whether `send` could write anything.
    #[inline(always)]
    pub(super) fn is_due(&self, from: &Records) -> bool {
        self.unannounced.is_some() || self.owes_news() || !from.is_empty() && self.room() > 0
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.unannounced.is_none()
    }

    /// Room is reported only every quarter ring, to keep that line quiet.
    #[inline]
    fn owes_news(&self) -> bool {
        self.read - self.told >= self.words as u64 / 4
    }

    /// The most words that the next frame can have, with its header. None is split by the end.
    #[inline]
    fn room(&self) -> usize {
        let free = self.words.saturating_sub(self.written.wrapping_sub(self.freed) as usize);
        free.min(self.words - self.offset(self.written)).min(LONGEST_FRAME) / CELL * CELL
    }

    /// Writes what there is room for, until the wire is busy. True if it took anything.
    pub(super) fn send(&mut self, from: &mut Records, wire: &mut impl Wire) -> bool {
        let mut moved = self.owes_news() && wire.write(0, &[self.read]);
        if moved {
            self.told = self.read;
        }
        moved |= self.unannounced.is_some_and(|length| self.announce(length, wire));
        while self.is_idle()
            && let words @ [_, ..] = self.next_frame(from.words())
            && self.write_frame(words, wire)
        {
            from.consume(words.len());
            moved = true;
        }
        moved
    }

    /// Writes all of `words` as one frame, or else nothing.
    #[inline(always)]
    pub(super) fn send_whole(&mut self, words: &[u64], wire: &mut impl Wire) -> bool {
        self.is_idle()
            && self.next_frame(words).len() == words.len()
            && self.write_frame(words, wire)
    }

    /// True if the words were taken, though their header may have to wait.
    #[inline(always)]
    fn write_frame(&mut self, words: &[u64], wire: &mut impl Wire) -> bool {
        let at = BLOCK + self.offset(self.written);
        if planted(Bug::HeaderFirst) {
            wire.write(at, &[stamp(self.written) | words.len() as u64]);
        }
        let is_taken = wire.write(at + 1, words);
        if is_taken {
            self.announce(words.len(), wire);
        }
        is_taken
    }

    /// Writes the header of the frame that lacks it. True if the wire took it.
    #[inline(always)]
    fn announce(&mut self, length: usize, wire: &mut impl Wire) -> bool {
        let header = stamp(self.written) | length as u64;
        let is_taken = wire.write(BLOCK + self.offset(self.written), &[header]);
        self.unannounced = (!is_taken).then_some(length);
        if is_taken {
            self.written += footprint(length);
        }
        is_taken
    }

    /// Stops before a word that would start a cell and pass for its header on the next lap. In the
    /// next frame that word comes second in its cell, so the ring never needs clearing.
    #[inline(always)]
    fn next_frame<'a>(&self, queued: &'a [u64]) -> &'a [u64] {
        let words = &queued[..queued.len().min(self.room().saturating_sub(1))];
        let next_lap = self.written + self.words as u64 + 1;
        let mut n = CELL - 1;
        while n < words.len() && (words[n] ^ stamp(next_lap + n as u64)) >> 32 != 0 {
            n += CELL;
        }
        &words[..n.min(words.len())]
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::super::Closing;
    use super::*;

    /// An inbox and the peer's, in which writes land at once.
    struct Direct<'a>(&'a [AtomicU64], &'a [AtomicU64]);

    impl Wire for Direct<'_> {
        fn is_lost(&mut self) -> bool {
            false
        }

        fn inbox(&self) -> &[AtomicU64] {
            self.0
        }

        fn write(&mut self, at: usize, words: &[u64]) -> bool {
            self.1[at..].iter().zip(words).for_each(|(to, &it)| to.store(it, Ordering::Relaxed));
            true
        }

        fn close(self, _: Closing) -> Option<crate::PeerLost> {
            None
        }
    }

    #[test]
    fn old_payload_is_never_taken_for_a_header() {
        const WORDS: usize = 64;
        let window = || Vec::from_iter((0..Ring::window_words(WORDS)).map(|_| AtomicU64::new(0)));
        let (there, here, mut random) = (window(), window(), fastrand::Rng::with_seed(1));
        let (mut out, mut back) = (Direct(&here, &there), Direct(&there, &here));
        let (mut writer, mut reader) = (Ring::new(WORDS), Ring::new(WORDS));
        for _ in 0..500 {
            let start = writer.written + WORDS as u64 + 1;
            let forgeries: Vec<_> = (0..random.u64(1..30)).map(|n| stamp(start + n) | 1).collect();
            let [mut queued, mut arrived, mut nothing] = [(); 3].map(|()| Records::default());
            if !(random.bool() && writer.send_whole(&forgeries, &mut out)) {
                queued.push_words(&forgeries);
            }
            while arrived.words().len() < forgeries.len() {
                assert!(queued.is_empty() || writer.send(&mut queued, &mut out));
                reader.receive(&back, &mut arrived).unwrap();
                reader.send(&mut nothing, &mut back);
                writer.receive(&out, &mut nothing).unwrap();
            }
            assert_eq!(arrived.words(), forgeries);
        }
    }
}
