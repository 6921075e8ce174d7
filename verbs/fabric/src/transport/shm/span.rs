//! Words of a shared mapping.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::limits::check_file_size;
use crate::error::During;
use crate::{Error, Result};

/// Some words of a mapping, which it keeps alive.
#[derive(Debug)]
pub(crate) struct Span {
    words: NonNull<[AtomicU64]>,
    mapping: Arc<MmapRaw>,
}

// SAFETY: a span is a shared reference to atomics, and the mapping that they live in.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

impl Span {
    /// A zeroed file that nobody can shrink under a mapping.
    pub(super) fn create_file(words: usize) -> Result<File> {
        check_file_size(8 * words as u64).during("size shared memory")?;
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let file = File::from(memfd_create("farside", flags).during("create shared memory")?);
        file.set_len(8 * words as u64).during("size shared memory")?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))
            .during("seal shared memory")?;
        Ok(file)
    }

    /// Maps a file that `create_file` has made, here or at a peer.
    pub(super) fn map(file: &File, words: usize) -> Result<Self> {
        let seals = fcntl(file, FcntlArg::F_GET_SEALS).during("map shared memory")?;
        if !SealFlag::from_bits_retain(seals).contains(SealFlag::F_SEAL_SHRINK) {
            return Err(Error::Link("the peer's shared memory could shrink".to_owned()));
        }
        let mapping = MmapOptions::new().map_raw(file).during("map shared memory")?;
        if mapping.len() != 8 * words {
            return Err(Error::Link("the peer's shared memory has the wrong size".to_owned()));
        }
        let start = NonNull::new(mapping.as_mut_ptr().cast()).expect("a mapping is never at zero");
        Ok(Self { words: NonNull::slice_from_raw_parts(start, words), mapping: Arc::new(mapping) })
    }

    /// The words, without a borrow of them.
    #[inline]
    pub(super) fn as_non_null(&self) -> NonNull<[AtomicU64]> {
        self.words
    }

    /// The last word, without a borrow of the others, which their owner may hold as `&mut`.
    pub(super) fn last_word(&self) -> &AtomicU64 {
        let last = self.words.len().checked_sub(1).expect("the span is not empty");
        // SAFETY: the word is aligned and inside `mapping`.
        unsafe { self.words.cast::<AtomicU64>().add(last).as_ref() }
    }

    /// Splits off the first word.
    pub(super) fn split_flag(self) -> (Flag, Self) {
        let (first, rest) = self.split_at(1);
        (Flag(first), rest)
    }

    pub(crate) fn split_at(self, middle: usize) -> (Self, Self) {
        let (front, back) = (*self).split_at(middle);
        let part = |words| Self { words: NonNull::from(words), mapping: self.mapping.clone() };
        (part(front), part(back))
    }
}

impl Deref for Span {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the words are aligned and inside `mapping`, and atomics may change at any time.
        unsafe { self.words.as_ref() }
    }
}

/// One word of a mapping, which is reached with no check of an index.
#[derive(Debug)]
pub(super) struct Flag(Span);

impl Deref for Flag {
    type Target = AtomicU64;

    #[inline(always)]
    fn deref(&self) -> &AtomicU64 {
        // SAFETY: `split_flag` made it one word long.
        unsafe { self.0.get_unchecked(0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_could_shrink_is_not_mapped() {
        let file = File::from(memfd_create("unsealed", MFdFlags::MFD_CLOEXEC).unwrap());
        file.set_len(8).unwrap();
        assert!(Span::map(&file, 1).unwrap_err().to_string().contains("could shrink"));
    }
}
