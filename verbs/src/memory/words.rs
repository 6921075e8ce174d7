//! Copying bytes to and from memory that may be seen only as atomic words.

#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const WORD: usize = size_of::<u64>();

pub(super) fn copy_out(words: &[AtomicU64], offset: usize, into: &mut [u8]) {
    for (index, in_word, in_bytes) in pieces(offset, into.len()) {
        into[in_bytes].copy_from_slice(&words[index].load(Relaxed).to_ne_bytes()[in_word]);
    }
}

pub(super) fn copy_in(words: &[AtomicU64], offset: usize, from: &[u8]) {
    for (index, in_word, in_bytes) in pieces(offset, from.len()) {
        let piece = &from[in_bytes];
        if let Ok(whole) = piece.try_into() {
            words[index].store(u64::from_ne_bytes(whole), Relaxed);
            continue;
        }
        // A load and a store would undo what a peer wrote meanwhile to the word's other bytes.
        let _always_ok = words[index].fetch_update(Relaxed, Relaxed, |word| {
            let mut bytes = word.to_ne_bytes();
            bytes[in_word.clone()].copy_from_slice(piece);
            Some(u64::from_ne_bytes(bytes))
        });
    }
}

/// For each word that `len` bytes from `offset` touch: its index, its part, and the bytes' part.
fn pieces(offset: usize, len: usize) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> {
    (offset / WORD..(offset + len).div_ceil(WORD)).map(move |index| {
        let word = index * WORD;
        let (start, end) = (word.max(offset), (word + WORD).min(offset + len));
        (index, start - word..end - word, start - offset..end - offset)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_range_is_copied_as_in_a_slice_and_spares_its_neighbours() {
        for (start, end) in (0..=32).flat_map(|end| (0..=end).map(move |start| (start, end))) {
            let words = [const { AtomicU64::new(u64::MAX) }; 4];
            let mut expected = [0xff; 32];
            expected[start..end].iter_mut().zip(1..).for_each(|(byte, value)| *byte = value);

            copy_in(&words, start, &expected[start..end]);
            let all = words.each_ref().map(|word| word.load(Relaxed).to_ne_bytes());
            assert_eq!(all.as_flattened(), expected);

            let mut copy = vec![0; end - start];
            copy_out(&words, start, &mut copy);
            assert_eq!(copy, expected[start..end]);
        }
    }
}
