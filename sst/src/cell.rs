//! How one column of one row is laid out, so that it is never read torn.
//!
//! A window keeps only single words whole. So a wider value is a version followed by three slots:
//! the owner fills the next slot and only then writes the version that points to it. Unlike a
//! sequence lock, this leaves a whole value to read when the owner dies in mid-write.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering, fence};

/// With two, a reader would have to start again whenever the version moved at all.
const SLOTS: u64 = 3;

/// Where a column is kept.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cell {
    /// Its first word in the owner's own row, which holds each value once.
    own: usize,
    /// Its first word in a window.
    shared: usize,
    words: usize,
}

impl Cell {
    /// The cell for `bytes` bytes that follows `previous`.
    pub(crate) fn after(previous: Option<Self>, bytes: usize) -> Self {
        let (own, shared) = previous.map_or((0, 0), |cell| (cell.own().end, cell.shared_end()));
        Self { own, shared, words: bytes.div_ceil(8).max(1) }
    }

    #[inline]
    pub(crate) fn own(self) -> Range<usize> {
        self.own..self.own.saturating_add(self.words)
    }

    pub(crate) fn shared_end(self) -> usize {
        let words = if self.words == 1 { 1 } else { 1 + SLOTS as usize * self.words };
        self.shared.saturating_add(words)
    }

    #[inline]
    fn slot(self, version: u64) -> usize {
        self.shared + 1 + (version % SLOTS) as usize * self.words
    }

    /// Makes the writes that replace the value at one peer, which last got `version`.
    #[inline]
    pub(crate) fn write<E>(
        self,
        value: &[u64],
        version: &mut u64,
        mut write: impl FnMut(usize, &[u64]) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.words == 1 {
            return write(self.shared, value);
        }
        *version += 1;
        write(self.slot(*version), value)?;
        write(self.shared, &[*version])
    }

    /// Reads a value that the row's owner wrote whole. Never waits for the owner.
    #[inline]
    pub(crate) fn read(self, row: &[AtomicU64], value: &mut [u8]) {
        // Acquire pairs with the window's ordering of writes: all before this one are visible.
        let mut first = row[self.shared].load(Ordering::Acquire);
        if value.len() <= 8 {
            return value.copy_from_slice(&first.to_ne_bytes()[..value.len()]);
        }
        loop {
            for (bytes, word) in value.chunks_mut(8).zip(&row[self.slot(first)..]) {
                bytes.copy_from_slice(&word.load(Ordering::Relaxed).to_ne_bytes()[..bytes.len()]);
            }
            // If the slot was being reused, the version written just before that is visible now.
            fence(Ordering::Acquire);
            let latest = row[self.shared].load(Ordering::Acquire);
            if latest.wrapping_sub(first) < SLOTS - 1 {
                return;
            }
            first = latest;
        }
    }
}
