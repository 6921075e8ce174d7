//! Ranks, tags, handlers' numbers, and what a receive says of its message.

use std::fmt;

/// A place in a [`Comm`](crate::Comm), from 0. Calls take a bare `u32` too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(pub u32);

impl Rank {
    /// Stands for no rank, as beyond the open edge of a [grid](crate::topology::Grid).
    ///
    /// A send to it succeeds at once. So does a receive from it, with an empty message.
    #[doc(alias = "MPI_PROC_NULL")]
    pub const NOBODY: Self = Self(u32::MAX);

    /// The rank as an index, for a slice that has an entry for each.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl From<u32> for Rank {
    #[inline]
    fn from(rank: u32) -> Self {
        Self(rank)
    }
}

impl PartialEq<u32> for Rank {
    #[inline]
    fn eq(&self, rank: &u32) -> bool {
        self.0 == *rank
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whom a receive accepts a message from. Calls take a [`Rank`] or a bare `u32` too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// Whichever rank's message arrived first.
    #[doc(alias = "MPI_ANY_SOURCE")]
    Any,
    /// One rank.
    Rank(Rank),
}

impl From<Rank> for Source {
    #[inline]
    fn from(rank: Rank) -> Self {
        Self::Rank(rank)
    }
}

impl From<u32> for Source {
    #[inline]
    fn from(rank: u32) -> Self {
        Self::Rank(Rank(rank))
    }
}

/// The application's label on a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub u32);

impl Tag {
    /// For a receive that accepts every tag.
    #[doc(alias = "MPI_ANY_TAG")]
    pub const ANY: TagFilter = TagFilter::Any;
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tag {}", self.0)
    }
}

/// The tags that a receive accepts. Calls take a [`Tag`] too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TagFilter {
    /// Every tag.
    Any,
    /// One tag.
    Tag(Tag),
}

impl From<Tag> for TagFilter {
    #[inline]
    fn from(tag: Tag) -> Self {
        Self::Tag(tag)
    }
}

/// The number under which a handler is registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HandlerId(pub u16);

impl fmt::Display for HandlerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "handler {}", self.0)
    }
}

/// A message's sender, tag and length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "MPI_Status")]
pub struct Status {
    pub(crate) source: Rank,
    pub(crate) tag: Tag,
    pub(crate) bytes: usize,
}

impl Status {
    /// The sender.
    #[inline]
    pub fn source(&self) -> Rank {
        self.source
    }

    /// The message's tag.
    #[inline]
    pub fn tag(&self) -> Tag {
        self.tag
    }

    /// The message's length in bytes.
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.bytes
    }

    /// Its length in whole elements of `T`. Of a type with no size, there are none.
    #[inline]
    #[doc(alias = "MPI_Get_count")]
    pub fn count<T>(&self) -> usize {
        self.bytes.checked_div(size_of::<T>()).unwrap_or(0)
    }
}
