//! A value with its place.

use std::fmt;

use bytemuck::{Pod, Zeroable};

/// A value and where it is, such as a rank or an index, for [`MinLoc`](crate::MinLoc) and
/// [`MaxLoc`](crate::MaxLoc). It is packed, so that it has no padding whatever the value's type.
///
/// ```
/// # use farside_msgpass::{Comm, Located, MinLoc, Node};
/// # fn main() -> farside_msgpass::Result<()> {
/// # let node = Node::from_env_or_spawn(3)?;
/// # let world = Comm::world(&node)?;
/// let rank = world.rank().index();
/// let cost = [7.0, 4.0, 4.0][rank];
/// let best = world.allreduce_one(Located::new(cost, rank), MinLoc)?;
/// assert_eq!((best.value(), best.place()), (4.0, 1));
/// # Ok(node.wait_for_copies(std::time::Duration::from_secs(60))?)
/// # }
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[doc(
    alias = "MPI_DOUBLE_INT",
    alias = "MPI_FLOAT_INT",
    alias = "MPI_LONG_INT",
    alias = "MPI_2INT"
)]
#[repr(C, packed)]
pub struct Located<T> {
    value: T,
    place: usize,
}

impl<T: Copy> Located<T> {
    /// Pairs a value with its place.
    #[inline]
    pub const fn new(value: T, place: usize) -> Self {
        Self { value, place }
    }

    /// The value.
    #[inline]
    pub const fn value(self) -> T {
        self.value
    }

    /// Where it is.
    #[inline]
    pub const fn place(self) -> usize {
        self.place
    }
}

impl<T: Pod + PartialOrd> Located<T> {
    /// `best`, which is one of the two values or else NaN, with the lowest place that has it.
    #[inline]
    pub(super) fn find(best: T, left: Self, right: Self) -> Self {
        let place_of = |candidate: Self| {
            let value = candidate.value;
            let is_nan = value.partial_cmp(&value).is_none();
            // By their bits, since the two zeros are equal.
            let is_best = bytemuck::bytes_of(&value) == bytemuck::bytes_of(&best);
            if is_nan || is_best { candidate.place } else { usize::MAX }
        };
        Self::new(best, place_of(left).min(place_of(right)))
    }
}

#[expect(unsafe_code)]
// SAFETY: both fields may be zero.
unsafe impl<T: Zeroable> Zeroable for Located<T> {}

#[expect(unsafe_code)]
// SAFETY: any bits are valid for both fields, and a packed struct has no padding.
unsafe impl<T: Pod> Pod for Located<T> {}

impl<T: Copy + fmt::Debug> fmt::Debug for Located<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {}", self.value(), self.place())
    }
}
