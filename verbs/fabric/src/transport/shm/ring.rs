//! A ring of frames from one producer to one consumer.
//!
//! A frame starts on a cell, which is a cache line, with a header word that is also its "ready"
//! flag. So a small frame costs the consumer one cache miss, and the consumer never writes to a
//! cell. A frame that starts near the end runs on into slack, and is never split.
//!
//! ```text
//! | cells released (own block) | cell 0 | cell 1 | ... | last cell | slack |
//! ```

#![allow(unsafe_code)]

use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

use super::cache::{self, Copier, copy_short};
use super::segment::BLOCK_WORDS;
use super::span::Span;
use super::word::Word;
use crate::Attempt;

const CELL_WORDS: usize = 8;
const CELL_BYTES: usize = 8 * CELL_WORDS;
const FEWEST_CELLS: usize = 1 << 10;
const MOST_CELLS: usize = 1 << 12;
/// For all of an endpoint's incoming rings, as far as those bounds allow: 1 MiB.
const BUDGET: usize = 1 << 14;
pub(super) const MAX_FRAME: usize = (8 << 10) + 56;
/// For the largest ring. A smaller one never touches the rest, which then takes no memory.
pub(super) const WORDS: usize = BLOCK_WORDS + (MOST_CELLS + cells_for(MAX_FRAME)) * CELL_WORDS;

/// How many cells a ring should have on a host with so many peers.
///
/// Long messages go up to a quarter faster through the largest than through the smallest: by the
/// time that a cell is filled again, it has often left the consumer's own cache.
pub(super) fn size_among(peers: usize) -> usize {
    BUDGET / peers.max(1).next_power_of_two()
}

#[inline(always)]
pub(super) const fn cells_for(length: usize) -> usize {
    (length + 7) / CELL_BYTES + 1
}

/// The high half of the header of the frame at `position`. Never zero, nor that of the last lap.
#[inline]
pub(super) fn stamp(position: u64) -> u64 {
    position << 32 | 1 << 63
}

#[inline]
fn is_stamped(word: u64, position: u64) -> bool {
    (word ^ stamp(position)) >> 32 == 0
}

/// The memory of a ring.
pub(super) trait Cells {
    type Word: Word;
    type Cell<'a>: Cell<'a, Word = Self::Word>
    where
        Self: 'a;

    const MAX_FRAME: usize;
    /// The consumer tells the producer of free cells only this often, to keep that line quiet.
    const RELEASE_EVERY: u64;

    fn count(&self) -> u64;

    fn released(&self) -> &Self::Word;

    fn at(&self, position: u64) -> Self::Cell<'_>;
}

/// The cell on which a frame starts.
pub(super) trait Cell<'a>: Copy {
    type Word: Word + 'a;

    /// Its first word.
    fn header(self) -> &'a Self::Word;

    /// Fills the frame's payload, from `offset` on.
    ///
    /// # Safety
    ///
    /// `part` ends within `MAX_FRAME`, and the consumer stays out of the cells that it covers.
    unsafe fn write(self, offset: usize, part: &[u8]);

    /// The frame's payload.
    ///
    /// # Safety
    ///
    /// `length <= MAX_FRAME`, and the producer stays out of those cells while they are borrowed.
    unsafe fn read(self, length: usize) -> &'a [u8];

    /// Starts to bring in the cell that lies so many further on.
    fn prefetch_for_read(self, _ahead: usize) {}
}

#[derive(Debug)]
pub(super) struct Mapped {
    span: Span,
    /// One less than the number of cells.
    mask: usize,
    copier: Copier,
}

impl Mapped {
    /// With as near to `cells` as a ring can have.
    ///
    /// # Safety
    ///
    /// In all processes together, only one [`Producer`] and one [`Consumer`] use this memory, and
    /// both ask for the same number of cells.
    pub(super) unsafe fn new(span: Span, cells: usize) -> Self {
        assert!(span.len() >= WORDS);
        let mask = cells.clamp(FEWEST_CELLS, MOST_CELLS).next_power_of_two() - 1;
        Self { span, mask, copier: Copier::default() }
    }
}

impl Cells for Mapped {
    type Word = AtomicU64;
    type Cell<'a> = MappedCell<'a>;

    const MAX_FRAME: usize = MAX_FRAME;
    const RELEASE_EVERY: u64 = FEWEST_CELLS as u64 / 4;

    #[inline]
    fn count(&self) -> u64 {
        self.mask as u64 + 1
    }

    #[inline]
    fn released(&self) -> &AtomicU64 {
        &self.span[0]
    }

    #[inline(always)]
    fn at(&self, position: u64) -> MappedCell<'_> {
        let start = BLOCK_WORDS + (position as usize & self.mask) * CELL_WORDS;
        // SAFETY: `WORDS`, which `new` checked, has slack for a whole frame at the last cell.
        let words = unsafe { &*self.span.as_ptr().add(start).cast() };
        MappedCell { words, copier: &self.copier }
    }
}

/// A header, and room for the longest frame after it.
#[derive(Clone, Copy)]
pub(super) struct MappedCell<'a> {
    words: &'a [AtomicU64; cells_for(MAX_FRAME) * CELL_WORDS],
    copier: &'a Copier,
}

impl MappedCell<'_> {
    #[inline(always)]
    fn payload(self) -> *mut u8 {
        self.words[1..].as_ptr().cast_mut().cast()
    }

    /// Starts to take the cell that lies so many further on from the consumer's cache. Near the
    /// ring's end that is slack, which does no harm.
    #[inline(always)]
    pub(super) fn prefetch_for_write(self, ahead: usize) {
        cache::prefetch_for_write(&self.words[ahead * CELL_WORDS]);
    }
}

impl<'a> Cell<'a> for MappedCell<'a> {
    type Word = AtomicU64;

    #[inline(always)]
    fn header(self) -> &'a AtomicU64 {
        &self.words[0]
    }

    #[inline(always)]
    unsafe fn write(self, offset: usize, part: &[u8]) {
        // SAFETY: as the caller promises.
        unsafe {
            let to = self.payload().add(offset);
            match part.len() {
                ..=CELL_BYTES => copy_short(part, to),
                _ => self.copier.copy(part, to),
            }
        }
    }

    #[inline(always)]
    unsafe fn read(self, length: usize) -> &'a [u8] {
        // SAFETY: as the caller promises.
        unsafe { slice::from_raw_parts(self.payload(), length) }
    }

    #[inline(always)]
    fn prefetch_for_read(self, ahead: usize) {
        cache::prefetch_for_read(&self.words[ahead * CELL_WORDS]);
    }
}

#[derive(Debug)]
pub(super) struct Producer<C = Mapped> {
    cells: C,
    /// Cells used since the ring was made.
    position: u64,
    /// The first position that the consumer had not released when we last looked.
    limit: u64,
    /// Up to here, a cell may start with an earlier lap's payload, which could pass for a header.
    last_suspect: u64,
}

impl<C: Cells> Producer<C> {
    pub(super) fn new(cells: C) -> Self {
        // What the consumer holds back never keeps the producer from sending.
        assert!(C::RELEASE_EVERY + cells_for(C::MAX_FRAME) as u64 <= cells.count());
        Self { position: 0, limit: cells.count(), cells, last_suspect: 0 }
    }

    /// Pushes `parts`, which are `length <= MAX_FRAME` bytes in all.
    #[inline(always)]
    pub(super) fn try_push(&mut self, parts: &[&[u8]], length: usize) -> Attempt {
        // Before the first write, since a frame that is left half made could pass for a header.
        assert!(length <= C::MAX_FRAME && length == parts.iter().map(|part| part.len()).sum());
        let Some(next) = self.reserve(length) else { return Attempt::Busy };
        // SAFETY: the frame's cells hold `length` bytes, and are ours until the header is stored.
        unsafe { fill(self.cells.at(self.position), parts, length) };
        self.publish(self.position, next, length);
        Attempt::Taken
    }

    /// The same for a frame of one cell, unless that takes a look at what the consumer has released
    /// or at an earlier lap's payload. Gives the cell.
    #[inline(always)]
    pub(super) fn try_push_cell(&mut self, parts: &[&[u8]]) -> Option<C::Cell<'_>> {
        let (position, next) = (self.position, self.position + 1);
        let length = parts.iter().map(|part| part.len()).sum();
        if length > CELL_BYTES - 8 || next >= self.limit || next <= self.last_suspect {
            return None;
        }
        let cell = self.cells.at(position);
        self.position = next;
        // SAFETY: as in `try_push`.
        unsafe { fill(cell, parts, length) };
        // Release is as in `publish`.
        cell.header().store(stamp(position) + length as u64, Ordering::Release);
        Some(cell)
    }

    /// The position after a frame of `length` bytes, if there is room for it.
    #[inline(always)]
    fn reserve(&mut self, length: usize) -> Option<u64> {
        let next = self.position + cells_for(length) as u64;
        // The cell at `next` must be ours too, in case it needs clearing.
        if next >= self.limit {
            // Acquire pairs with the release in `Consumer::advance`: it has read those cells.
            self.limit =
                self.cells.released().load(Ordering::Acquire).wrapping_add(self.cells.count());
            if next >= self.limit {
                return None;
            }
        }
        Some(next)
    }

    /// Hands the consumer the frame that fills the cells from `position` to `next`.
    #[inline(always)]
    fn publish(&mut self, position: u64, next: u64, length: usize) {
        if next <= self.last_suspect {
            // A look leaves the line with the consumer, and its miss overlaps those of the stores.
            let after = self.cells.at(next).header();
            if is_stamped(after.load(Ordering::Relaxed), next) {
                after.store(0, Ordering::Relaxed);
            }
        }
        self.note_payload(next, length);
        // Release pairs with the acquire in `Consumer::advance`: a visible header means a complete
        // payload, and no false header after it.
        self.cells.at(position).header().store(stamp(position) | length as u64, Ordering::Release);
        self.position = next;
    }

    /// Takes in that the cells before `next` hold `length` bytes of payload.
    #[inline(always)]
    fn note_payload(&mut self, next: u64, length: usize) {
        if cells_for(length) > 1 {
            // Never lower: a frame that was left half made may have reached further.
            self.last_suspect = self.last_suspect.max(next - 1 + self.cells.count());
        }
    }
}

/// # Safety
///
/// As for [`Cell::write`], of parts that are `length` bytes in all.
#[inline(always)]
unsafe fn fill<'a>(cell: impl Cell<'a>, parts: &[&[u8]], length: usize) {
    // Backwards, so that the line which the consumer polls is taken from it only once.
    let mut offset = length;
    for part in parts.iter().rev() {
        offset -= part.len();
        // SAFETY: as the caller promises.
        unsafe { cell.write(offset, part) };
    }
}

impl Producer {
    /// Pushes the `length <= MAX_FRAME` bytes that `fill` writes, if there is room for them.
    #[inline]
    pub(super) fn try_push_with(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> Attempt {
        assert!(length <= MAX_FRAME);
        let Some(next) = self.reserve(length) else { return Attempt::Busy };
        // First, since what a panic leaves half made could pass for a header.
        self.note_payload(next, length);
        // SAFETY: the frame's cells hold `length` bytes, and the consumer stays out of them until
        // the header is stored.
        fill(unsafe { slice::from_raw_parts_mut(self.cells.at(self.position).payload(), length) });
        self.publish(self.position, next, length);
        Attempt::Taken
    }

    /// Starts to take a cell from the consumer's cache, so many after the next to be filled.
    #[inline(always)]
    pub(super) fn prefetch(&self, ahead: usize) {
        cache::prefetch_for_write(self.cells.at(self.position + ahead as u64).header());
    }
}

#[derive(Debug)]
pub(super) struct Consumer<C = Mapped> {
    cells: C,
    /// Of the next frame.
    next: u64,
    /// How many the last frame took.
    last_cells: usize,
    next_release: u64,
}

/// A header gave an impossible length.
#[derive(Debug, PartialEq)]
pub(super) struct Corrupt;

impl<C: Cells> Consumer<C> {
    pub(super) fn new(cells: C) -> Self {
        Self { cells, next: 0, last_cells: 1, next_release: C::RELEASE_EVERY }
    }

    /// Lets go of the last frame, and gives the next if it has come.
    #[inline(always)]
    pub(super) fn advance(&mut self, on_release: impl FnOnce()) -> Result<Option<&[u8]>, Corrupt> {
        /// A frame of three to so many cells comes sooner if we poll them all, and not only the
        /// first. With more, we would keep taking them from the producer while it fills them.
        const WATCHED_CELLS: usize = 5;
        let position = self.next;
        if position >= self.next_release {
            self.next_release = position + C::RELEASE_EVERY;
            self.cells.released().store(position, Ordering::Release);
            on_release();
        }
        let cell = self.cells.at(position);
        let length = cell.header().load(Ordering::Acquire) ^ stamp(position);
        if length <= C::MAX_FRAME as u64 {
            self.last_cells = cells_for(length as usize);
            self.next = position + self.last_cells as u64;
            // SAFETY: the length is checked, and the producer stays out of these cells until a
            // later call, which ends this borrow, releases them.
            return Ok(Some(unsafe { cell.read(length as usize) }));
        }
        // The next frame is likely to be as long as the last.
        if let cells @ 3..=WATCHED_CELLS = self.last_cells {
            (1..cells).for_each(|ahead| cell.prefetch_for_read(ahead));
        }
        if length >> 32 == 0 { Err(Corrupt) } else { Ok(None) }
    }

    /// Whether `advance` would find something.
    pub(super) fn has_frame(&self) -> bool {
        is_stamped(self.cells.at(self.next).header().load(Ordering::Relaxed), self.next)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn ring() -> (Producer, Consumer) {
        let file = Span::create_file(WORDS).unwrap();
        // SAFETY: the file is new, and gets one end of each kind.
        let cells = || unsafe { Mapped::new(Span::map(&file, WORDS).unwrap(), FEWEST_CELLS) };
        (Producer::new(cells()), Consumer::new(cells()))
    }

    /// A payload in which every cell starts with the header that the next lap will have there.
    fn forgery(position: u64, length: usize) -> Vec<u8> {
        let word = |word: u64| stamp(position + word / CELL_WORDS as u64 + FEWEST_CELLS as u64) | 1;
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
                    if producer.try_push_cell(&[head, tail]).is_some()
                        || producer.try_push(&[head, tail], length).is_taken()
                    {
                        sent.push_back(frame);
                    } else {
                        prop_assert!(!sent.is_empty(), "an empty ring is never busy");
                    }
                }
                while let Some(frame) = sent.pop_front() {
                    prop_assert_eq!(consumer.advance(|| ()), Ok(Some(&frame[..])));
                }
                prop_assert_eq!(consumer.advance(|| ()), Ok(None));
            }
        }
    }

    #[test]
    fn a_ring_holds_more_the_fewer_peers_there_are_whatever_size_is_asked_for() {
        let holds = |cells| {
            let span = Span::map(&Span::create_file(WORDS).unwrap(), WORDS).unwrap();
            // SAFETY: nothing else has the file.
            let mut producer = Producer::new(unsafe { Mapped::new(span, cells) });
            (0..).take_while(|_| producer.try_push(&[b"x"], 1).is_taken()).count() + 1
        };
        assert_eq!([0, 4, 7, 15, 5000].map(size_among).map(holds), [4096, 4096, 2048, 1024, 1024]);
        assert_eq!([0, 1500, usize::MAX].map(holds), [1024, 2048, 4096]);
    }

    #[test]
    fn a_frame_that_a_panic_left_half_made_is_never_seen() {
        let (mut producer, mut consumer) = ring();
        let push = AssertUnwindSafe(|| {
            producer.try_push_with(200, |frame| {
                frame[CELL_BYTES - 8..][..8].copy_from_slice(&(stamp(1) | 1).to_ne_bytes());
                resume_unwind(Box::new(()));
            })
        });
        assert!(catch_unwind(push).is_err());
        assert!(producer.try_push_with(2, |frame| frame.copy_from_slice(b"ok")).is_taken());
        assert_eq!(consumer.advance(|| ()), Ok(Some(&b"ok"[..])));
        assert_eq!(consumer.advance(|| ()), Ok(None));
    }

    #[test]
    fn an_impossible_length_is_an_error() {
        let (producer, mut consumer) = ring();
        producer.cells.at(0).header().store(stamp(0) | (MAX_FRAME as u64 + 1), Ordering::Release);
        assert_eq!(consumer.advance(|| ()), Err(Corrupt));
    }
}
