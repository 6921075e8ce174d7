//! From a range of a message's bytes to the places in the buffer that hold them.

use std::ops::Range;

use super::tree::{Form, Tree};

/// `count` runs of `len` bytes. The first is at `start` in the buffer, and each is `stride` bytes
/// after the one before it. Neither `count` nor `len` is zero.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    pub(super) start: usize,
    pub(super) len: usize,
    pub(super) count: usize,
    pub(super) stride: isize,
}

/// Calls `visit` with the runs that hold `bytes` of the message and no others, in the message's
/// order. An element has `unit` bytes, and the tree's end in bytes must fit an `isize`.
///
/// # Panics
///
/// If `bytes` is not inside the message.
pub(super) fn runs(tree: &Tree, unit: usize, bytes: Range<usize>, visit: impl FnMut(Runs)) {
    let size = tree.len().checked_mul(unit).expect("a message's size fits a usize");
    assert!(
        bytes.start <= bytes.end && bytes.end <= size,
        "bytes {bytes:?} are outside a message of {size}"
    );
    if !bytes.is_empty() {
        Walk { unit, visit }.some(tree, 0, bytes);
    }
}

struct Walk<F> {
    unit: usize,
    visit: F,
}

/// Each method takes an `origin`: the byte of the buffer from which its tree's start counts.
impl<F: FnMut(Runs)> Walk<F> {
    /// Visits `bytes` of the tree, which are not empty. Only the parts at the two ends of the range
    /// are cut, so at most two calls on each level divide or search.
    fn some(&mut self, tree: &Tree, origin: isize, bytes: Range<usize>) {
        let origin = origin + self.distance(tree.start());
        match tree.form() {
            None => self.run(origin.cast_unsigned() + bytes.start, bytes.len()),
            Some(Form::Repeat { part, stride, .. }) => {
                let size = part.len() * self.unit;
                let stride = stride * self.unit.cast_signed();
                let copy = |index: usize| origin + index.cast_signed() * stride;
                let (mut next, head) = (bytes.start / size, bytes.start % size);
                let (last, tail) = (bytes.end / size, bytes.end % size);
                if next == last {
                    return self.some(part, copy(next), head..tail);
                }
                if head != 0 {
                    self.some(part, copy(next), head..size);
                    next += 1;
                }
                if next < last {
                    self.copies(part, copy(next), last - next, stride);
                }
                if tail != 0 {
                    self.some(part, copy(last), 0..tail);
                }
            }
            Some(Form::Concat { parts, before }) => {
                let first = before.partition_point(|&len| len * self.unit <= bytes.start) - 1;
                let mut skip = bytes.start - before[first] * self.unit;
                let mut left = bytes.len();
                for part in &parts[first..] {
                    let size = part.len() * self.unit;
                    let len = left.min(size - skip);
                    if len == size {
                        self.all(part, origin);
                    } else {
                        self.some(part, origin, skip..skip + len);
                    }
                    (skip, left) = (0, left - len);
                    if left == 0 {
                        break;
                    }
                }
            }
        }
    }

    /// Visits the whole tree. It is inlined so that a list of runs costs no recursion.
    #[inline(always)]
    fn all(&mut self, tree: &Tree, origin: isize) {
        let origin = origin + self.distance(tree.start());
        match tree.form() {
            None => self.run(origin.cast_unsigned(), tree.len() * self.unit),
            Some(Form::Repeat { part, count, stride }) => {
                self.copies(part, origin, *count, stride * self.unit.cast_signed());
            }
            Some(Form::Concat { parts, .. }) => self.each(parts, origin),
        }
    }

    fn each(&mut self, parts: &[Tree], origin: isize) {
        for part in parts {
            self.all(part, origin);
        }
    }

    /// Visits `count` whole copies of `part`, `stride` bytes apart.
    fn copies(&mut self, part: &Tree, origin: isize, count: usize, stride: isize) {
        if part.form().is_none() {
            let start = (origin + self.distance(part.start())).cast_unsigned();
            return (self.visit)(Runs { start, len: part.len() * self.unit, count, stride });
        }
        for index in 0..count {
            self.all(part, origin + index.cast_signed() * stride);
        }
    }

    #[inline(always)]
    fn run(&mut self, start: usize, len: usize) {
        (self.visit)(Runs { start, len, count: 1, stride: 0 });
    }

    fn distance(&self, elements: usize) -> isize {
        (elements * self.unit).cast_signed()
    }
}
