//! A layout's normal form: runs of adjacent elements, repeated and concatenated.
//!
//! The constructors keep three invariants. A tree whose elements follow each other is a single
//! run. No subtree is empty. No length or position exceeds [`MAX_ELEMENTS`].

use std::ops::Range;
use std::sync::Arc;

use crate::error::{Error, Result};

/// No slice of sized elements is longer. Below it, any distance fits an `isize`, and any sum of
/// two positions a `usize`.
pub(super) const MAX_ELEMENTS: usize = isize::MAX.unsigned_abs();

/// Bounds the stack that a walk or a drop takes. Each level of an array at least doubles its
/// length, so no array reaches it.
pub(super) const MAX_DEPTH: usize = 64;

/// A sequence of positions in a buffer.
#[derive(Clone)]
pub(super) struct Tree {
    /// The lowest position, counted from that of the tree above. Moving a tree changes only this.
    start: usize,
    len: usize,
    /// `None` for a single run.
    branch: Option<Arc<Branch>>,
}

struct Branch {
    span: usize,
    depth: usize,
    form: Form,
}

/// How a tree that is more than one run is made of smaller ones.
pub(super) enum Form {
    /// At least two copies of `part`, which is placed as the first of them.
    Repeat { part: Tree, count: usize, stride: isize },
    /// At least two parts. `before` has, for each, the number of elements in the earlier ones.
    Concat { parts: Box<[Tree]>, before: Box<[usize]> },
}

impl Tree {
    pub(super) const EMPTY: Self = Self { start: 0, len: 0, branch: None };
    pub(super) const ELEMENT: Self = Self { start: 0, len: 1, branch: None };

    pub(super) fn run(range: Range<usize>) -> Result<Self> {
        if range.is_empty() {
            return Ok(Self::EMPTY);
        }
        check_extent(Some(range.end))?;
        Ok(Self { start: range.start, len: range.len(), branch: None })
    }

    pub(super) fn shift(self, offset: usize) -> Result<Self> {
        if self.len == 0 {
            return Ok(self);
        }
        check_extent(self.end().checked_add(offset))?;
        Ok(Self { start: self.start + offset, ..self })
    }

    /// The lowest copy stays where `self` is. With a negative stride, that is the last one.
    pub(super) fn repeat(self, count: usize, stride: isize) -> Result<Self> {
        if count == 0 || self.len == 0 {
            return Ok(Self::EMPTY);
        }
        if count == 1 {
            return Ok(self);
        }
        let start = self.start;
        let len = check_len(self.len.checked_mul(count))?;
        let distance = stride.unsigned_abs().saturating_mul(count - 1);
        let end = check_extent(self.end().checked_add(distance))?;

        match self.form() {
            None if stride == self.len.cast_signed() => Self::run(start..end),
            Some(Form::Repeat { part, count: inner_count, stride: inner_stride })
                if inner_stride.checked_mul(inner_count.cast_signed()) == Some(stride) =>
            {
                Self { start, ..part.clone() }.repeat(count * inner_count, *inner_stride)
            }
            _ => {
                let depth = self.depth() + 1;
                let part = Self { start: if stride < 0 { distance } else { 0 }, ..self };
                Self::branch(start..end, len, depth, Form::Repeat { part, count, stride })
            }
        }
    }

    /// A part that is a concatenation stays one. To flatten it would copy its list, and a tree
    /// that is joined to itself again and again would take exponential memory.
    pub(super) fn concat(mut parts: Vec<Self>) -> Result<Self> {
        parts.retain(|part| part.len != 0);
        parts.dedup_by(|next, run| {
            let continues =
                run.branch.is_none() && next.branch.is_none() && run.end() == next.start;
            if continues {
                run.len += next.len;
            }
            continues
        });
        if parts.len() < 2 {
            return Ok(parts.pop().unwrap_or(Self::EMPTY));
        }

        let (mut start, mut end, mut len, mut depth) = (usize::MAX, 0, 0_usize, 0);
        let mut before = Vec::with_capacity(parts.len());
        for part in &parts {
            before.push(len);
            len = check_len(len.checked_add(part.len))?;
            start = start.min(part.start);
            end = end.max(part.end());
            depth = depth.max(part.depth() + 1);
        }
        for part in &mut parts {
            part.start -= start;
        }
        let form = Form::Concat { parts: parts.into(), before: before.into() };
        Self::branch(start..end, len, depth, form)
    }

    fn branch(bounds: Range<usize>, len: usize, depth: usize, form: Form) -> Result<Self> {
        if depth > MAX_DEPTH {
            return Err(Error::Misuse(format!(
                "the layout would be nested more than {MAX_DEPTH} deep; \
                 pass many parts to one call of `Layout::concat`"
            )));
        }
        let branch = Branch { span: bounds.len(), depth, form };
        Ok(Self { start: bounds.start, len, branch: Some(Arc::new(branch)) })
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The lowest position.
    pub(super) fn start(&self) -> usize {
        self.start
    }

    /// One past the highest position.
    pub(super) fn end(&self) -> usize {
        self.start + self.span()
    }

    /// The number of positions from the lowest to the highest, gaps included.
    pub(super) fn span(&self) -> usize {
        self.branch.as_ref().map_or(self.len, |branch| branch.span)
    }

    /// The position that comes first in the sequence.
    #[cfg(any(test, feature = "ndarray"))]
    pub(super) fn first(&self) -> usize {
        match self.form() {
            None => self.start,
            Some(Form::Repeat { part, .. }) => self.start + part.first(),
            Some(Form::Concat { parts, .. }) => self.start + parts[0].first(),
        }
    }

    /// `None` for a single run.
    pub(super) fn form(&self) -> Option<&Form> {
        self.branch.as_ref().map(|branch| &branch.form)
    }

    pub(super) fn depth(&self) -> usize {
        self.branch.as_ref().map_or(0, |branch| branch.depth)
    }
}

fn check_len(len: Option<usize>) -> Result<usize> {
    len.filter(|&len| len <= MAX_ELEMENTS)
        .ok_or_else(|| Error::Misuse("the layout would have more than isize::MAX elements".into()))
}

fn check_extent(extent: Option<usize>) -> Result<usize> {
    extent.filter(|&extent| extent <= MAX_ELEMENTS).ok_or_else(|| {
        Error::Misuse("the layout would need a buffer of more than isize::MAX elements".into())
    })
}
