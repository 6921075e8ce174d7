//! Frames that could not wait for a transport: control, what handlers send, and short messages to
//! a peer that takes none for now.

use std::ops::Range;

use super::frame::Header;
use crate::data::Data;

const PREFIX: usize = size_of::<usize>();
/// What an empty outbox keeps, so that small replies never allocate.
const CAPACITY: usize = 512;
/// What it keeps after a large one.
const MAX_IDLE_CAPACITY: usize = 64 << 10;

/// A queue of frames, each behind its length.
#[derive(Debug)]
pub(super) struct Outbox {
    bytes: Vec<u8>,
    front: usize,
}

impl Outbox {
    pub(super) fn new() -> Self {
        Self { bytes: Vec::with_capacity(CAPACITY), front: 0 }
    }

    /// In bytes.
    pub(super) fn len(&self) -> usize {
        self.bytes.len() - self.front
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(super) fn push(&mut self, header: Header, data: &Data<'_>, range: Range<usize>) {
        let header = header.encode();
        self.bytes.extend_from_slice(&(header.bytes().len() + range.len()).to_ne_bytes());
        self.bytes.extend_from_slice(header.bytes());
        match data.bytes(range.clone()) {
            Some(payload) => self.bytes.extend_from_slice(payload),
            None => {
                let start = self.bytes.len();
                self.bytes.resize(start + range.len(), 0);
                data.pack(range.start, &mut self.bytes[start..]);
            }
        }
    }

    #[inline]
    pub(super) fn front(&self) -> Option<&[u8]> {
        let (length, rest) = self.bytes[self.front..].split_first_chunk()?;
        Some(&rest[..usize::from_ne_bytes(*length)])
    }

    #[inline]
    pub(super) fn pop(&mut self) {
        self.front += self.front().map_or(0, |frame| PREFIX + frame.len());
        // Moving at most as many bytes as were popped keeps this constant time on average.
        if 2 * self.front >= self.bytes.len() {
            self.bytes.drain(..std::mem::take(&mut self.front));
            if self.bytes.is_empty() {
                self.bytes.shrink_to(MAX_IDLE_CAPACITY);
            }
        }
    }
}
