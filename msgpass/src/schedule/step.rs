//! What a schedule is made of.

use std::ops::Range;

use crate::{Error, Rank, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Starts a send. Messages between two ranks match in order.
    Send {
        to: Rank,
        span: Span,
    },
    /// Starts a receive. A message that is not exactly as long as the span is an error.
    Receive {
        from: Rank,
        span: Span,
    },
    /// Waits until all that was started is complete.
    Wait,
    Copy {
        from: Span,
        to: Span,
    },
    /// Replaces each element of `target` with the reduction of it and that of `other`. The
    /// target's is the operand on `side`.
    Reduce {
        target: Span,
        other: Span,
        side: Side,
    },
    /// Writes the bytes of a word, in native order. The span may be unaligned.
    Store {
        word: usize,
        span: Span,
    },
    /// Reads such a word, and gives it to [`Check::verify`].
    Compare {
        span: Span,
        check: Check,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    /// Only read. A call that works in place has none.
    Input,
    Output,
    Scratch,
}

/// Some bytes of an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) operand: Operand,
    pub(crate) offset: usize,
    pub(crate) length: usize,
}

impl Span {
    /// For a message that only says that its sender has got this far.
    pub(super) const EMPTY: Self = Self { operand: Operand::Scratch, offset: 0, length: 0 };

    #[cfg(test)]
    pub(super) fn range(self) -> Range<usize> {
        self.offset..self.offset + self.length
    }

    /// The range counts from the start of this span.
    #[inline]
    pub(super) fn part(self, range: Range<usize>) -> Self {
        debug_assert!(range.start <= range.end && range.end <= self.length);
        Self { offset: self.offset + range.start, length: range.end - range.start, ..self }
    }

    #[inline]
    pub(super) fn split_at(self, middle: usize) -> [Self; 2] {
        [self.part(0..middle), self.part(middle..self.length)]
    }
}

/// An operand of a reduction. The left one stands for the lower ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Left,
    Right,
}

/// The length in bytes that a rank must have reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Check {
    /// The one that we passed ourselves.
    Length { theirs: Rank, ours: Rank, expected: usize },
    /// The one that our counts give it.
    Count { theirs: Rank, expected: usize },
}

impl Check {
    #[inline]
    pub(crate) fn verify(self, found: usize) -> Result<()> {
        let (Self::Length { expected, .. } | Self::Count { expected, .. }) = self;
        if found == expected { Ok(()) } else { Err(self.failure(found)) }
    }

    #[cold]
    fn failure(self, found: usize) -> Error {
        Error::Misuse(match self {
            Self::Length { theirs, ours, expected } => format!(
                "ranks disagree on lengths: rank {theirs} passed {found} bytes, and rank {ours} \
                 passed {expected}"
            ),
            Self::Count { theirs, expected } => format!(
                "ranks disagree on lengths: the counts give rank {theirs} a block of {expected} \
                 bytes, but its own has {found}"
            ),
        })
    }
}
