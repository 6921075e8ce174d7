//! Long data is reduced in chunks, each while it is in the cache.

use std::ops::Range;

use super::Builder;

/// The bytes in a chunk.
pub(super) const CHUNK: usize = 256 << 10;

/// Cuts `length` bytes into whole elements, at most `most` bytes at a time if one element fits.
///
/// Empty data has one chunk in an unchecked group, where only its messages can show a mismatch.
#[inline]
pub(super) fn chunks(
    builder: &Builder,
    length: usize,
    most: usize,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let each = if length <= most { most } else { (most - most % builder.unit).max(builder.unit) };
    let from = move |start: usize| start..length.min(start + each);
    let first = (length > 0 || !builder.is_checked).then(|| from(0));
    std::iter::successors(first, move |last| (last.end < length).then(|| from(last.end)))
}
