//! Collectives as lists of steps, made from lengths alone and run by an executor.
//!
//! [`plan`] checks a call's arguments and picks its algorithms, each of which has a file. In a
//! checked group all but the neighbourhood collectives keep one rule: a rank finishes only once it
//! has heard, directly or not, that every rank has made the call with arguments that fit its own.
//!
//! # What an executor may rely on
//!
//! - A local step (copy, reduce, store or compare) comes only while no send or receive is
//!   outstanding. The two spans of a copy or a reduction are equally long, not empty, and disjoint.
//! - Between two waits, the span of a receive overlaps no other span that was started, and the
//!   sends come before the receives. There are at most [`IN_FLIGHT`] of each, except in a
//!   neighbourhood collective.
//! - Every span lies inside its operand. No step writes the input, or names our own rank.
//! - No step reads scratch memory that an earlier one has not written, so a schedule can run again.

mod agreement;
mod binomial;
mod blocks;
mod bruck_allgather;
mod bruck_alltoall;
mod builder;
mod chunks;
mod dissemination;
mod hillis_steele;
mod linear;
mod neighborhood;
mod pairwise;
pub(crate) mod plan;
mod rabenseifner;
mod recursive_doubling;
mod recursive_halving;
mod ring;
mod step;
#[cfg(test)]
mod tests;
mod tree;
mod virtual_ranks;

use std::alloc::Layout;

pub use blocks::Blocks;
pub(crate) use builder::{Builder, Form, Group, Shape};
pub(crate) use step::{Check, Operand, Side, Span, Step};

/// The most sends, and the most receives, that a rank starts together.
const IN_FLIGHT: usize = 8;

/// One rank's part in one collective. Building another in its place reuses its memory.
#[derive(Debug)]
pub(crate) struct Schedule {
    steps: Vec<Step>,
    scratch_length: usize,
    element: Layout,
}

impl Schedule {
    pub(crate) const fn new() -> Self {
        Self { steps: Vec::new(), scratch_length: 0, element: Layout::new::<u8>() }
    }

    /// The end of the list counts as a [`Step::Wait`].
    #[inline]
    pub(crate) fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The bytes of scratch memory that the steps use.
    #[inline]
    pub(crate) fn scratch_length(&self) -> usize {
        self.scratch_length
    }

    /// What the scratch memory's address must be a multiple of.
    #[inline]
    pub(crate) fn scratch_alignment(&self) -> usize {
        self.element.align()
    }
}
