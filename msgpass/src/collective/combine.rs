//! A reduction over bytes, as a schedule's reduce steps need it.

use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::Reduction;
use crate::schedule::Side;

pub(crate) trait Combine {
    /// Runs a [`Step::Reduce`](crate::schedule::Step::Reduce). It panics if the bytes are not
    /// aligned, whole elements, or if the user's function does.
    fn combine(&self, target: &mut [u8], other: &[u8], side: Side);
}

/// For a collective that only moves data.
impl Combine for () {
    fn combine(&self, _: &mut [u8], _: &[u8], _: Side) {
        unreachable!("only the schedule of a reduction has reduce steps");
    }
}

pub(crate) struct Elementwise<T, R>(R, PhantomData<fn(T) -> T>);

impl<T, R> Elementwise<T, R> {
    #[inline]
    pub(super) fn new(reduction: R) -> Self {
        Self(reduction, PhantomData)
    }
}

impl<T: Pod, R: Reduction<T>> Combine for Elementwise<T, R> {
    fn combine(&self, target: &mut [u8], other: &[u8], side: Side) {
        match (side, cast_slice_mut(target), cast_slice(other)) {
            (Side::Left, left, right) => combine_into_left(&self.0, left, right),
            // Recursive doubling counts on one element having the same bits from either side.
            (Side::Right, right @ [_], &[left]) => {
                let mut result = [left];
                combine_into_left(&self.0, &mut result, right);
                right[0] = result[0];
            }
            (Side::Right, right, left) => {
                let pairs = left.iter().zip(right);
                pairs.for_each(|(left, right)| *right = self.0.apply(*left, *right));
            }
        }
    }
}

/// Two ranks that combine the same elements must run one copy of this code: the compiler may swap
/// an addition's operands, and their order decides between two NaNs.
#[inline(never)]
fn combine_into_left<T: Pod>(reduction: &impl Reduction<T>, left: &mut [T], right: &[T]) {
    left.iter_mut().zip(right).for_each(|(left, right)| *left = reduction.apply(*left, *right));
}
