//! Repeating any pattern with a driver that repeats only aligned words of 1, 2 or 4 bytes.

#![forbid(unsafe_code)]

use std::ops::Range;

use crate::driver::Address;

/// A longer pattern would take too many calls to write word by word.
const LONGEST_SPELT: usize = 64;

/// One call to the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step<'a> {
    /// Repeats a word of 1, 2 or 4 bytes, to whose size `at` is aligned.
    Set { at: Address, word: &'a [u8], count: usize },
    /// Copies from the host, and waits, since the pattern is only borrowed.
    Upload { at: Address, bytes: &'a [u8] },
    /// Copies what has been written to just beyond it.
    Copy { to: Address, from: Address, bytes: usize },
}

/// Writes the pattern once and then doubles it, unless one call can do it all.
pub(super) fn plan(memory: Range<Address>, pattern: &[u8]) -> Vec<Step<'_>> {
    let (start, length) = (memory.start, memory.len());
    let words_at = |at: Address| [4, 2, 1].into_iter().filter(move |size| at.is_multiple_of(*size));
    let repeats = |&size: &usize| {
        pattern.len().is_multiple_of(size) && pattern[size..] == pattern[..pattern.len() - size]
    };
    if let Some(size) = words_at(start).find(repeats) {
        return vec![Step::Set { at: start, word: &pattern[..size], count: length / size }];
    }

    let (mut steps, mut done) = (Vec::new(), 0);
    if pattern.len() > LONGEST_SPELT {
        steps.push(Step::Upload { at: start, bytes: pattern });
        done = pattern.len();
    }
    while let Some(word) = words_at(start + done).find_map(|size| pattern.get(done..done + size)) {
        steps.push(Step::Set { at: start + done, word, count: 1 });
        done += word.len();
    }
    while done < length {
        let bytes = done.min(length - done);
        steps.push(Step::Copy { to: start + done, from: start, bytes });
        done += bytes;
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Refuses what the driver would.
    fn perform(step: Step<'_>, memory: &mut [u8]) {
        match step {
            Step::Set { at, word, count } => {
                assert!([1, 2, 4].contains(&word.len()) && at % word.len() == 0 && count > 0);
                memory[at..][..count * word.len()].copy_from_slice(&word.repeat(count));
            }
            Step::Upload { at, bytes } => memory[at..][..bytes.len()].copy_from_slice(bytes),
            Step::Copy { to, from, bytes } => {
                assert!(bytes > 0 && from + bytes <= to);
                memory.copy_within(from..from + bytes, to);
            }
        }
    }

    #[test]
    fn any_pattern_at_any_address_fills_its_memory_and_no_more() {
        for (size, period) in (1..=70).flat_map(|size| [1, 2, 3, 4, 255].map(|it| (size, it))) {
            let pattern: Vec<u8> = (0..size).map(|index| 1 + index % period).collect();
            for (start, count) in (8..12).flat_map(|start| [1, 2, 7, 16].map(|it| (start, it))) {
                let expected = [vec![0; start], pattern.repeat(count), vec![0; 8]].concat();
                let mut memory = vec![0; expected.len()];
                for step in plan(start..expected.len() - 8, &pattern) {
                    perform(step, &mut memory);
                }
                assert_eq!(memory, expected, "{count} of {pattern:?} at {start}");
            }
        }
    }

    #[test]
    fn a_gibibyte_takes_one_call_for_words_and_few_for_anything_else() {
        let calls = |pattern: &[u8]| plan(256..256 + (1 << 30), pattern).len();
        assert_eq!(calls(&1.5_f32.to_ne_bytes()), 1);
        assert_eq!(calls(bytemuck::bytes_of(&[1.5_f32; 4])), 1);
        assert_eq!(calls(&1.5_f64.to_ne_bytes()), 2 + 27);
    }
}
