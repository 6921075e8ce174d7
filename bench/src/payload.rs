//! What is written into a message, and checked when it arrives. `peers/mpi.c` does the same.

/// Odd, so that no two words of a payload are equal.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// How much of each payload the sender writes and the receiver reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Touch {
    /// The first word, which holds the message's number.
    Stamp,
    /// Every byte.
    Whole,
}

impl Touch {
    #[inline]
    pub(crate) fn write(self, payload: &mut [u8], number: u64) {
        match (self, payload.first_chunk_mut()) {
            (Self::Stamp, Some(stamp)) => *stamp = number.to_le_bytes(),
            _ => write_whole(payload, number),
        }
    }

    /// True if `payload` has `size` bytes, and is what `write` made of this number.
    #[inline]
    pub(crate) fn finds(self, payload: &[u8], size: usize, number: u64) -> bool {
        payload.len() == size
            && match (self, payload.first_chunk()) {
                (Self::Stamp, Some(stamp)) => *stamp == number.to_le_bytes(),
                _ => is_whole(payload, number),
            }
    }
}

/// Not zeros, which the kernel would back with one page that is always in the cache.
pub(crate) fn blank(size: usize) -> Vec<u8> {
    vec![0xa5; size]
}

/// Out of line, so that a timed loop holds only the branch.
#[cold]
pub(crate) fn damaged(number: u64) -> anyhow::Error {
    anyhow::anyhow!("message {number} is damaged")
}

#[inline(never)]
fn write_whole(payload: &mut [u8], number: u64) {
    let (words, rest) = payload.as_chunks_mut();
    let mut next = number;
    for word in words {
        *word = next.to_le_bytes();
        next = next.wrapping_add(STEP);
    }
    rest.fill(next as u8);
}

/// It never stops early, so that the loop vectorises.
#[inline(never)]
fn is_whole(payload: &[u8], number: u64) -> bool {
    let (words, rest) = payload.as_chunks();
    let (mut next, mut wrong) = (number, 0);
    for &word in words {
        wrong |= u64::from_le_bytes(word) ^ next;
        next = next.wrapping_add(STEP);
    }
    wrong == 0 && rest.iter().all(|&byte| byte == next as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_check_finds_any_wrong_byte_and_a_stale_or_short_message() {
        for size in [1, 8, 21, 200] {
            let mut payload = blank(size);
            Touch::Whole.write(&mut payload, 7);
            assert!(Touch::Whole.finds(&payload, size, 7) && Touch::Stamp.finds(&payload, size, 7));
            assert!(!Touch::Stamp.finds(&payload, size, 8));
            assert!(!Touch::Whole.finds(&payload[..size - 1], size, 7));
            for at in 0..size {
                payload[at] ^= 1;
                assert!(!Touch::Whole.finds(&payload, size, 7), "byte {at} of {size}");
                payload[at] ^= 1;
            }
        }
    }
}
