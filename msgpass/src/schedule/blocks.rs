//! Where each rank's block lies in a buffer that holds them all.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use super::{Check, Operand, Span};
use crate::{Error, Rank, Result};

/// The blocks of a buffer in a `_varying` collective: one for each rank, or for each neighbour.
///
/// A call also takes bare counts, such as `&[2, 0, 1]` or a `Vec<usize>`. Those blocks lie in
/// order, and fill their buffer exactly.
///
/// ```
/// # use farside_msgpass::{Blocks, Comm, Node};
/// # fn main() -> farside_msgpass::Result<()> {
/// # let node = Node::from_env_or_spawn(2)?;
/// # let world = Comm::world(&node)?;
/// let mut all = [9; 4];
/// world.allgather_varying(&[world.rank().0], &mut all, Blocks::new(&[1, 1], &[3, 0]))?;
/// assert_eq!(all, [1, 9, 9, 0]);
/// # Ok(node.wait_for_copies(std::time::Duration::from_secs(60))?)
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "displs")]
pub struct Blocks<'a> {
    counts: Cow<'a, [usize]>,
    displacements: Option<Cow<'a, [usize]>>,
}

impl<'a> Blocks<'a> {
    /// Block `i` has `counts[i]` elements, from element `displacements[i]` of its buffer on. Both
    /// lists may be borrowed or owned.
    ///
    /// The blocks may lie in any order, and a call does not touch the gaps between them. It fails
    /// if a block leaves its buffer, or if two that it writes overlap.
    pub fn new(
        counts: impl Into<Cow<'a, [usize]>>,
        displacements: impl Into<Cow<'a, [usize]>>,
    ) -> Self {
        Self { counts: counts.into(), displacements: Some(displacements.into()) }
    }

    /// Checks the blocks against their buffer, whose elements have `unit` bytes.
    pub(super) fn locate(&self, buffer: Span, unit: usize, owners: Owners) -> Result<Places> {
        owners.check_one_each(self.counts.len(), "counts")?;
        // Elements of no size have no length to check.
        let capacity = buffer.length.checked_div(unit);
        let Some(displacements) = &self.displacements else {
            let sum: u128 = self.counts.iter().map(|&count| count as u128).sum();
            return match capacity {
                Some(length) if sum != length as u128 => Err(Error::Misuse(format!(
                    "the counts add up to {sum} elements, but their buffer has {length}"
                ))),
                _ => Ok(Places::adjacent(self.counts.iter().map(|count| count * unit))),
            };
        };

        owners.check_one_each(displacements.len(), "displacements")?;
        let mut ranges: Vec<Range<usize>> = Vec::with_capacity(self.counts.len());
        for (block, (&count, &start)) in self.counts.iter().zip(&**displacements).enumerate() {
            ranges.push(match capacity.filter(|_| count > 0) {
                Some(length) if count > length.saturating_sub(start) => {
                    return Err(Error::Misuse(format!(
                        "block {block} has {count} elements from element {start} on, but its \
                         buffer has {length}"
                    )));
                }
                Some(_) => start * unit..(start + count) * unit,
                // An empty block's displacement means nothing.
                None => ranges.last().map_or(0..0, |last| last.end..last.end),
            });
        }
        if buffer.operand == Operand::Output {
            check_disjoint(&ranges)?;
        }
        Ok(Places::Varying(ranges))
    }
}

impl<'a, C: AsRef<[usize]> + ?Sized> From<&'a C> for Blocks<'a> {
    fn from(counts: &'a C) -> Self {
        Self { counts: counts.as_ref().into(), displacements: None }
    }
}

impl<'a, C: AsRef<[usize]> + ?Sized> From<&'a mut C> for Blocks<'a> {
    fn from(counts: &'a mut C) -> Self {
        Self::from(&*counts)
    }
}

impl From<Vec<usize>> for Blocks<'_> {
    fn from(counts: Vec<usize>) -> Self {
        Self { counts: counts.into(), displacements: None }
    }
}

impl<'a> From<&'a Blocks<'_>> for Blocks<'a> {
    fn from(blocks: &'a Blocks<'_>) -> Self {
        let displacements = blocks.displacements.as_deref().map(Cow::Borrowed);
        Self { counts: Cow::Borrowed(&blocks.counts), displacements }
    }
}

fn check_disjoint(ranges: &[Range<usize>]) -> Result<()> {
    let mut order: Vec<_> = (0..ranges.len()).filter(|&block| !ranges[block].is_empty()).collect();
    order.sort_by_key(|&block| ranges[block].start);
    match order.windows(2).find(|pair| ranges[pair[0]].end > ranges[pair[1]].start) {
        Some(pair) => Err(Error::Misuse(format!(
            "blocks {} and {} overlap in the buffer that receives them",
            pair[0], pair[1]
        ))),
        None => Ok(()),
    }
}

/// Those that a buffer has one block for.
#[derive(Clone, Copy)]
pub(super) enum Owners {
    Ranks(u32),
    Sources(usize),
    Destinations(usize),
}

impl Owners {
    /// Checks that a buffer, whose elements have `unit` bytes, has equal blocks for them.
    pub(super) fn divide(self, buffer: Span, unit: usize) -> Result<Places> {
        match buffer.length.checked_div(unit).unwrap_or(0) {
            0 => Ok(Places::Even(0)),
            length if length.is_multiple_of(self.count()) => {
                Ok(Places::Even(buffer.length / self.count()))
            }
            length => Err(Error::Misuse(format!(
                "a buffer of {length} elements does not divide into equal blocks for {self}"
            ))),
        }
    }

    fn count(self) -> usize {
        match self {
            Self::Ranks(size) => size as usize,
            Self::Sources(count) | Self::Destinations(count) => count,
        }
    }

    fn check_one_each(self, given: usize, what: &str) -> Result<()> {
        if given == self.count() {
            return Ok(());
        }
        Err(Error::Misuse(format!("there are {given} {what} for {self}; give one each")))
    }
}

impl fmt::Display for Owners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ranks(count) => write!(f, "{count} ranks"),
            Self::Sources(count) => write!(f, "{count} sources"),
            Self::Destinations(count) => write!(f, "{count} destinations"),
        }
    }
}

/// Blocks that fit their buffer, in bytes.
pub(super) enum Places {
    /// All have this length, and lie in order without gaps.
    Even(usize),
    Varying(Vec<Range<usize>>),
}

impl Places {
    /// Checks that `all` has one block of `each` bytes for every rank.
    pub(super) fn even(size: u32, each: usize, all: Span) -> Result<Self> {
        let total = all.length;
        if each.checked_mul(size as usize) == Some(total) {
            return Ok(Self::Even(each));
        }
        Err(Error::Misuse(format!(
            "the buffer for all ranks has {total} bytes, but must have {size} times {each}"
        )))
    }

    pub(super) fn adjacent(lengths: impl Iterator<Item = usize>) -> Self {
        let ranges = lengths.scan(0, |end, length| {
            *end += length;
            Some(*end - length..*end)
        });
        Self::Varying(ranges.collect())
    }

    pub(super) fn are_adjacent(&self) -> bool {
        match self {
            Self::Even(_) => true,
            Self::Varying(ranges) => ranges.windows(2).all(|pair| pair[0].end == pair[1].start),
        }
    }

    pub(super) fn length(&self, block: u32) -> usize {
        self.range(block).len()
    }

    pub(super) fn block(&self, all: Span, block: u32) -> Span {
        all.part(self.range(block))
    }

    /// Several blocks together. They must be [adjacent](Self::are_adjacent).
    pub(super) fn run(&self, all: Span, blocks: Range<u32>) -> Span {
        if blocks.is_empty() {
            return Span::EMPTY;
        }
        all.part(self.range(blocks.start).start..self.range(blocks.end - 1).end)
    }

    /// For the length that `rank` itself passed.
    pub(super) fn check(&self, rank: u32) -> Check {
        Check::Count { theirs: Rank(rank), expected: self.length(rank) }
    }

    fn range(&self, block: u32) -> Range<usize> {
        match self {
            Self::Even(each) => block as usize * each..(block as usize + 1) * each,
            Self::Varying(ranges) => ranges[block as usize].clone(),
        }
    }
}
