//! Finding a free block of about the right size in constant time.
//!
//! Sizes fall into 64 classes for each power of two, and two levels of bitmaps say which classes
//! have blocks. So fine a division comes close to best fit, which real programs need.

use super::blocks::BlockId;
use crate::driver::ALIGNMENT;

const BITS: u32 = 6;
const PER_LEVEL: usize = 1 << BITS;
const LEVELS: usize = (usize::BITS - ALIGNMENT.ilog2() - BITS + 1) as usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class(u16);

impl Class {
    /// `bytes` is a multiple of the alignment.
    #[inline]
    pub(super) fn of(bytes: usize) -> Self {
        let units = bytes / ALIGNMENT;
        let shift = (units | PER_LEVEL).ilog2() - BITS;
        Self((((shift as usize) << BITS) + (units >> shift)) as u16)
    }

    #[inline]
    fn place(self) -> (usize, usize) {
        (usize::from(self.0) / PER_LEVEL, usize::from(self.0) % PER_LEVEL)
    }
}

/// The first block of each class. The blocks themselves link to the rest.
#[derive(Debug)]
pub(super) struct Classes {
    levels: u64,
    classes: [u64; LEVELS],
    firsts: Box<[BlockId; LEVELS * PER_LEVEL]>,
}

impl Classes {
    pub(super) fn new() -> Self {
        Self {
            levels: 0,
            classes: [0; LEVELS],
            firsts: Box::new([BlockId::NONE; LEVELS * PER_LEVEL]),
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.levels == 0
    }

    #[inline]
    pub(super) fn first(&self, class: Class) -> BlockId {
        self.firsts[usize::from(class.0)]
    }

    #[inline]
    pub(super) fn set_first(&mut self, class: Class, block: BlockId) {
        let (level, bit) = class.place();
        self.firsts[usize::from(class.0)] = block;
        if block != BlockId::NONE {
            self.classes[level] |= 1 << bit;
            self.levels |= 1 << level;
        } else {
            self.classes[level] &= !(1 << bit);
            self.levels &= !(u64::from(self.classes[level] == 0) << level);
        }
    }

    /// The smallest class above `class` that has a block.
    #[inline]
    pub(super) fn above(&self, class: Class) -> Option<Class> {
        let (mut level, bit) = class.place();
        let mut found = self.classes[level] & !1 << bit;
        if found == 0 {
            level = (self.levels & !1 << level).trailing_zeros() as usize;
            found = *self.classes.get(level)?;
        }
        Some(Class((level * PER_LEVEL + found.trailing_zeros() as usize) as u16))
    }

    /// The classes that have a block, from the largest down.
    pub(super) fn descending(&self) -> impl Iterator<Item = Class> {
        let in_level = |level: usize| {
            set_bits(self.classes[level]).map(move |bit| Class((level * PER_LEVEL + bit) as u16))
        };
        set_bits(self.levels).flat_map(in_level)
    }
}

/// From the highest down.
fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = word.checked_ilog2()?;
        word ^= 1 << bit;
        Some(bit as usize)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_rise_with_size_and_are_at_most_a_sixty_fourth_wide() {
        let edges = (8..63).flat_map(|power| {
            [-1, 0, 1].map(|step| (1_usize << power).wrapping_add_signed(256 * step))
        });
        for bytes in edges.chain((1..10_000).map(|units| units * ALIGNMENT)) {
            let wider = (bytes + bytes / 64 + 1).next_multiple_of(ALIGNMENT);
            assert!(Class::of(bytes) <= Class::of(bytes + ALIGNMENT), "{bytes}");
            assert!(Class::of(bytes) < Class::of(wider), "{bytes}");
        }
        assert!(usize::from(Class::of(usize::MAX).0) < LEVELS * PER_LEVEL);
    }
}
