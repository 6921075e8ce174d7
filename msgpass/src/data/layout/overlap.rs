//! Whether a layout names an element twice.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::tree::{Form, Tree};
use super::walk::{self, Runs};

/// Arrays, their transposes and disjoint lists of ranges are settled from their description. The
/// rest, such as two columns of one matrix, take a pass over their runs.
pub(super) fn exists(tree: &Tree) -> bool {
    tree.len() > tree.span() || (!is_plainly_disjoint(tree) && visits_twice(tree))
}

/// Whether the parts on every level keep to spans of their own.
pub(super) fn is_plainly_disjoint(tree: &Tree) -> bool {
    match tree.form() {
        None => true,
        Some(Form::Repeat { .. }) => has_disjoint_copies(tree),
        Some(Form::Concat { parts, .. }) => {
            let mut spans: Vec<_> = parts.iter().map(|part| (part.start(), part.end())).collect();
            spans.sort_unstable();
            spans.windows(2).all(|pair| pair[0].1 <= pair[1].0)
                && parts.iter().all(is_plainly_disjoint)
        }
    }
}

/// Nested repeats name the same elements in any order, so they are taken by rising stride.
fn has_disjoint_copies(mut tree: &Tree) -> bool {
    let mut axes = SmallVec::<[_; 8]>::new();
    while let Some(Form::Repeat { part, count, stride }) = tree.form() {
        axes.push((stride.unsigned_abs(), *count));
        tree = part;
    }
    axes.sort_unstable();
    let span = axes.iter().try_fold(tree.span(), |span, &(stride, count)| {
        (span <= stride).then(|| span + stride * (count - 1))
    });
    span.is_some() && is_plainly_disjoint(tree)
}

fn visits_twice(tree: &Tree) -> bool {
    const BITS: usize = u64::BITS as usize;
    // A bit for each position, in words that exist only where the layout has elements.
    let mut seen = FxHashMap::<usize, u64>::default();
    let mut twice = false;
    walk::runs(tree, 1, 0..tree.len(), |Runs { start, len, count, stride }| {
        for index in 0..count {
            let mut position = start.wrapping_add_signed(index.cast_signed() * stride);
            let end = position + len;
            while position < end {
                let width = (end - position).min(BITS - position % BITS);
                let bits = u64::MAX >> (BITS - width) << (position % BITS);
                let word = seen.entry(position / BITS).or_default();
                twice |= *word & bits != 0;
                *word |= bits;
                position += width;
            }
        }
    });
    twice
}
