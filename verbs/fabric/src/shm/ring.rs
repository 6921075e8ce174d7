//! A ring of frames from one producer to one consumer.
//!
//! A frame starts on a cell, which is a cache line, with a header word that is also its "ready"
//! flag. So a small frame costs the consumer one cache miss, and the consumer never writes to a
//! cell. A frame that starts near the end runs on into slack, and is never split.
//!
//! ```text
//! | cells released (own block) | cell 0 | cell 1 | ... | cell CELLS-1 | slack |
//! ```

use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

use super::link::BLOCK_WORDS;
use super::span::Span;
use crate::Attempt;

const CELL_WORDS: usize = 8;
const CELLS: usize = 1024;
pub(super) const MAX_FRAME: usize = (8 << 10) + 56;
pub(super) const WORDS: usize = BLOCK_WORDS + (CELLS + cells_for(MAX_FRAME)) * CELL_WORDS;

/// The consumer tells the producer of free cells only this often, to keep that line quiet.
const RELEASE_EVERY: u64 = CELLS as u64 / 4;
// What the consumer holds back never keeps the producer from sending.
const _: () = assert!(RELEASE_EVERY as usize + 2 * cells_for(MAX_FRAME) < CELLS);

const fn cells_for(length: usize) -> usize {
    (8 + length).div_ceil(8 * CELL_WORDS)
}

/// The high half of the header of the frame at `position`. Never zero, nor that of the last lap.
#[inline]
fn stamp(position: u64) -> u64 {
    position << 32 | 1 << 63
}

#[derive(Debug)]
struct Cells(Span);

impl Cells {
    fn new(span: Span) -> Self {
        assert!(span.len() >= WORDS);
        Self(span)
    }

    #[inline]
    fn released(&self) -> &AtomicU64 {
        &self.0[0]
    }

    /// The header of the frame at `position`, and the room for `MAX_FRAME` bytes after it.
    #[inline]
    fn at(&self, position: u64) -> (&AtomicU64, *mut u8) {
        let start = BLOCK_WORDS + position as usize % CELLS * CELL_WORDS;
        let frame = &self.0[start..][..cells_for(MAX_FRAME) * CELL_WORDS];
        (&frame[0], frame[1..].as_ptr().cast_mut().cast())
    }
}

#[derive(Debug)]
pub(super) struct Producer {
    cells: Cells,
    /// Cells used since the ring was made.
    position: u64,
    /// The first position that the consumer had not released when we last looked.
    limit: u64,
    /// Cells that did not start with a header last lap, and could hold bytes that pass for one.
    suspect: Box<[bool; CELLS]>,
}

impl Producer {
    pub(super) fn new(span: Span) -> Self {
        let suspect = Box::new([false; CELLS]);
        Self { cells: Cells::new(span), position: 0, limit: CELLS as u64, suspect }
    }

    /// Pushes `parts`, which are `length <= MAX_FRAME` bytes in all.
    #[inline]
    pub(super) fn try_push(&mut self, parts: &[&[u8]], length: usize) -> Attempt {
        assert!(length <= MAX_FRAME);
        let next = self.position + cells_for(length) as u64;
        // The cell at `next` must be ours too, in case it needs clearing.
        if next >= self.limit {
            // Acquire pairs with the release in `Consumer::advance`: it has read those cells.
            self.limit = self.cells.released().load(Ordering::Acquire).wrapping_add(CELLS as u64);
            if next >= self.limit {
                return Attempt::Busy;
            }
        }
        for inner in self.position + 1..next {
            self.suspect[inner as usize % CELLS] = true;
        }
        if std::mem::take(&mut self.suspect[next as usize % CELLS]) {
            self.cells.at(next).0.store(0, Ordering::Relaxed);
        }

        let (header, payload) = self.cells.at(self.position);
        let mut filled = 0;
        for part in parts {
            assert!(part.len() <= length - filled);
            // SAFETY: the frame's cells hold `length` bytes, and the consumer stays out of them
            // until the header is stored.
            unsafe { copy(part, payload.add(filled)) };
            filled += part.len();
        }
        // Release pairs with the acquire in `Consumer::advance`: a visible header means a complete
        // payload, and no false header after it.
        header.store(stamp(self.position) | length as u64, Ordering::Release);
        self.position = next;
        Attempt::Taken
    }
}

/// Copies a header or a small payload without a call to `memcpy`.
///
/// # Safety
///
/// `to` must be valid for writes of `from.len()` bytes, apart from `from`.
#[inline]
unsafe fn copy(from: &[u8], to: *mut u8) {
    // SAFETY: as the caller promises.
    unsafe {
        match from.len() {
            length @ 8..=16 => {
                to.copy_from_nonoverlapping(from.as_ptr(), 8);
                to.add(length - 8).copy_from_nonoverlapping(from[length - 8..].as_ptr(), 8);
            }
            length => to.copy_from_nonoverlapping(from.as_ptr(), length),
        }
    }
}

#[derive(Debug)]
pub(super) struct Consumer {
    cells: Cells,
    /// Of the frame that is lent out, or else of the next one.
    position: u64,
    /// The length of the frame that is lent out.
    lent: Option<usize>,
    released: u64,
}

/// A header gave an impossible length.
#[derive(Debug, PartialEq)]
pub(super) struct Corrupt;

impl Consumer {
    pub(super) fn new(span: Span) -> Self {
        Self { cells: Cells::new(span), position: 0, lent: None, released: 0 }
    }

    /// Lets go of the current frame, and says whether there is another.
    #[inline]
    pub(super) fn advance(&mut self, on_release: impl FnOnce()) -> Result<bool, Corrupt> {
        if let Some(length) = self.lent.take() {
            self.position += cells_for(length) as u64;
            if self.position - self.released >= RELEASE_EVERY {
                self.released = self.position;
                self.cells.released().store(self.position, Ordering::Release);
                on_release();
            }
        }
        let length = self.cells.at(self.position).0.load(Ordering::Acquire) ^ stamp(self.position);
        if length <= MAX_FRAME as u64 {
            self.lent = Some(length as usize);
            Ok(true)
        } else if length >> 32 == 0 {
            Err(Corrupt)
        } else {
            Ok(false)
        }
    }

    #[inline]
    pub(super) fn frame(&self) -> &[u8] {
        // SAFETY: `advance` saw the header and checked the length, and the producer stays out of
        // these cells until a later `advance`, which ends this borrow, releases them.
        unsafe { slice::from_raw_parts(self.cells.at(self.position).1, self.lent.unwrap_or(0)) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn ring() -> (Producer, Consumer) {
        let file = Span::create_file(WORDS).unwrap();
        let span = || Span::map(&file, WORDS).unwrap();
        (Producer::new(span()), Consumer::new(span()))
    }

    /// A payload in which every cell starts with the header that the next lap will have there.
    fn forgery(position: u64, length: usize) -> Vec<u8> {
        let word = |word: u64| stamp(position + word / CELL_WORDS as u64 + CELLS as u64) | 1;
        (1..).flat_map(|n| word(n).to_ne_bytes()).take(length).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 32,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn frames_arrive_whole_and_in_order_and_old_payload_is_never_taken_for_one(
            bursts in prop::collection::vec(
                prop::collection::vec(prop_oneof![0..130_usize, 0..=MAX_FRAME], 1..30), 20..40)
        ) {
            let (mut producer, mut consumer) = ring();
            let mut sent = VecDeque::new();
            for burst in bursts {
                for length in burst {
                    let frame = forgery(producer.position, length);
                    let (head, tail) = frame.split_at(length / 3);
                    if producer.try_push(&[head, tail], length).is_taken() {
                        sent.push_back(frame);
                    } else {
                        prop_assert!(!sent.is_empty(), "an empty ring is never busy");
                    }
                }
                while let Some(frame) = sent.pop_front() {
                    prop_assert_eq!(consumer.advance(|| ()), Ok(true));
                    prop_assert_eq!(consumer.frame(), frame);
                }
                prop_assert_eq!(consumer.advance(|| ()), Ok(false));
            }
        }
    }

    #[test]
    fn an_impossible_length_is_an_error() {
        let (producer, mut consumer) = ring();
        producer.cells.at(0).0.store(stamp(0) | (MAX_FRAME as u64 + 1), Ordering::Release);
        assert_eq!(consumer.advance(|| ()), Err(Corrupt));
    }
}
