//! Which elements of a buffer a message consists of, and in which order.
//!
//! A layout is a `tree` of runs. `walk` lists the runs behind a part of the message, `copy` moves
//! their bytes, and `overlap` finds out whether two of them share an element.

#[allow(unsafe_code, reason = "it copies by address, so as to touch no gap")]
mod copy;
mod overlap;
#[cfg(test)]
#[allow(unsafe_code, reason = "they call the copies")]
mod tests;
mod tree;
mod walk;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use self::tree::Tree;
use crate::error::{Error, Result};

/// Which elements of a buffer a message consists of, and in which order.
///
/// Positions, lengths and strides count elements, so a layout serves buffers of any type. The
/// message holds the elements without the gaps, and its sender and receiver can use different
/// layouts. A layout that names an element twice can be sent, but not received into.
///
/// A layout never changes, is cheap to clone, and takes memory in proportion to the arguments that
/// made it.
///
/// ```
/// use farside_msgpass::Layout;
///
/// # fn main() -> farside_msgpass::Result<()> {
/// // A face of a cube, without the cube's border of one cell.
/// let face = Layout::subarray(&[130, 130, 130], &[1..129, 1..129, 1..2])?;
/// assert_eq!(face.len(), 128 * 128);
///
/// // A matrix of 3 rows and 4 columns, column by column.
/// let column = Layout::strided(3, 1, 4)?;
/// let transposed = column.repeat(4, 1)?;
/// assert_eq!((transposed.len(), transposed.extent()), (12, 12));
///
/// // Its first and last columns.
/// let sides = Layout::concat([column.clone(), column.shift(3)?])?;
/// assert_eq!(sides.len(), 6);
/// # Ok(())
/// # }
/// ```
///
/// # Limits
///
/// [`len`](Self::len) and [`extent`](Self::extent) are at most `isize::MAX`, and layouts nest at
/// most [`MAX_DEPTH`](Self::MAX_DEPTH) deep. A call that would pass a limit fails with
/// [`Error::Misuse`].
#[derive(Clone)]
#[doc(alias = "MPI_Datatype")]
pub struct Layout(Arc<Shared>);

struct Shared {
    tree: Tree,
    overlaps: OnceLock<bool>,
}

impl Layout {
    /// How deep layouts nest. Each axis, [`repeat`](Self::repeat), [`concat`](Self::concat) or
    /// list of ranges adds at most one level.
    pub const MAX_DEPTH: usize = tree::MAX_DEPTH;

    /// The first `len` elements.
    #[doc(alias = "MPI_Type_contiguous")]
    pub fn contiguous(len: usize) -> Result<Self> {
        Tree::run(0..len).map(Self::new)
    }

    /// `count` blocks of `block_len` elements, whose starts are `stride` elements apart.
    #[doc(alias = "MPI_Type_vector")]
    pub fn strided(count: usize, block_len: usize, stride: usize) -> Result<Self> {
        Self::contiguous(block_len)?.repeat(count, stride)
    }

    /// The part of an array of this `shape` that lies within a range on each axis.
    ///
    /// The array and the message are row-major, as in C: the last axis varies fastest. This fails
    /// unless there is one range for each axis, which lies inside it.
    #[doc(alias = "MPI_Type_create_subarray")]
    pub fn subarray(shape: &[usize], ranges: &[Range<usize>]) -> Result<Self> {
        if shape.len() != ranges.len() {
            return Err(Error::Misuse(format!(
                "a subarray needs a range for each axis, but has {ranges:?} for the shape {shape:?}"
            )));
        }
        for (axis, (&len, range)) in shape.iter().zip(ranges).enumerate() {
            check_direction(range)?;
            if range.end > len {
                return Err(Error::Misuse(format!(
                    "the range {range:?} is outside axis {axis} of the shape {shape:?}"
                )));
            }
        }
        if ranges.iter().any(Range::is_empty) {
            return Ok(Self::new(Tree::EMPTY));
        }

        let mut tree = Tree::ELEMENT;
        let mut stride = 1_usize;
        for (&len, range) in shape.iter().zip(ranges).rev() {
            let size = stride.checked_mul(len).filter(|&size| size <= tree::MAX_ELEMENTS);
            let size = size.ok_or_else(|| {
                Error::Misuse(format!("the shape {shape:?} has more than isize::MAX elements"))
            })?;
            tree = tree.repeat(range.len(), stride.cast_signed())?.shift(range.start * stride)?;
            stride = size;
        }
        Ok(Self::new(tree))
    }

    /// These ranges of elements, in the order given. It fails if a range ends before it starts.
    #[doc(alias = "MPI_Type_indexed", alias = "MPI_Type_create_indexed_block")]
    pub fn indexed(ranges: impl IntoIterator<Item = Range<usize>>) -> Result<Self> {
        let runs =
            ranges.into_iter().map(|range| check_direction(&range).and_then(|()| Tree::run(range)));
        Tree::concat(runs.collect::<Result<_>>()?).map(Self::new)
    }

    /// The elements of each layout in turn. All count from the start of the same buffer, so use
    /// [`shift`](Self::shift) to place them.
    #[doc(alias = "MPI_Type_create_struct")]
    pub fn concat(layouts: impl IntoIterator<Item = Self>) -> Result<Self> {
        Tree::concat(layouts.into_iter().map(|it| it.tree().clone()).collect()).map(Self::new)
    }

    /// This layout `count` times, each `stride` elements further on than the one before.
    ///
    /// The stride can be less than the extent, so that the copies interleave.
    #[doc(alias = "MPI_Type_create_hvector", alias = "MPI_Type_create_resized")]
    pub fn repeat(&self, count: usize, stride: usize) -> Result<Self> {
        // The largest stride passes the limit too, wherever a stride matters at all.
        let stride = isize::try_from(stride).unwrap_or(isize::MAX);
        self.tree().clone().repeat(count, stride).map(Self::new)
    }

    /// This layout, `offset` elements further on in the buffer.
    pub fn shift(&self, offset: usize) -> Result<Self> {
        self.tree().clone().shift(offset).map(Self::new)
    }

    /// The number of elements in the message.
    #[doc(alias = "MPI_Type_size")]
    pub fn len(&self) -> usize {
        self.tree().len()
    }

    /// Whether the message has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The length of the shortest buffer that holds every element of the layout.
    #[doc(alias = "MPI_Type_get_extent", alias = "MPI_Type_get_true_extent")]
    pub fn extent(&self) -> usize {
        self.tree().end()
    }

    /// A view of an array in row-major order, with a stride in elements for each axis.
    ///
    /// Positions count from the view's lowest address, which is [`first`](Self::first) elements
    /// before the element whose indices are all zero.
    #[cfg(any(test, feature = "ndarray"))]
    pub(crate) fn from_strides(shape: &[usize], strides: &[isize]) -> Result<Self> {
        assert_eq!(shape.len(), strides.len(), "a view has a stride for each axis");
        if shape.contains(&0) {
            return Ok(Self::new(Tree::EMPTY));
        }
        let mut axes = shape.iter().zip(strides).rev();
        axes.try_fold(Tree::ELEMENT, |tree, (&len, &stride)| tree.repeat(len, stride))
            .map(Self::new)
    }

    /// The position of the message's first element, or 0 if it has none.
    #[cfg(any(test, feature = "ndarray"))]
    pub(crate) fn first(&self) -> usize {
        self.tree().first()
    }

    /// Where the elements are, if each directly follows the one before it.
    pub(crate) fn as_run(&self) -> Option<Range<usize>> {
        let tree = self.tree();
        tree.form().is_none().then(|| tree.start()..tree.end())
    }

    /// Whether an element is named twice. The answer is exact.
    ///
    /// The first call can take time in proportion to the extent, so check before it that the
    /// buffer is that long.
    pub(crate) fn overlaps(&self) -> bool {
        *self.0.overlaps.get_or_init(|| overlap::exists(self.tree()))
    }

    fn new(tree: Tree) -> Self {
        Self(Arc::new(Shared { tree, overlaps: OnceLock::new() }))
    }

    fn tree(&self) -> &Tree {
        &self.0.tree
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layout")
            .field("len", &self.len())
            .field("extent", &self.extent())
            .finish_non_exhaustive()
    }
}

fn check_direction(range: &Range<usize>) -> Result<()> {
    if range.end < range.start {
        return Err(Error::Misuse(format!("the range {range:?} ends before it starts")));
    }
    Ok(())
}
