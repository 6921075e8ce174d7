//! MPI's matching rules, in constant time.
//!
//! A message goes to the earliest receive that it fits, and a receive takes the earliest message.
//! A pattern has one of four shapes, by which of source and tag it leaves open, so a message fits
//! at most four patterns. Both queues are hash tables from a pattern to a chain of entries.

#![forbid(unsafe_code)]

mod chains;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

pub(crate) use posted::Posted;
pub(crate) use unexpected::Unexpected;

use crate::Tag;

/// A place in an endpoint's list of members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Member(pub(crate) u32);

impl Member {
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// The receiver's number for one of its communicators. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Context(pub(crate) u32);

impl Context {
    /// That of the communicator of all an endpoint's members.
    pub(crate) const FIRST: Self = Self(0);
    /// The most that a header holds.
    pub(crate) const LAST: Self = Self((1 << 24) - 1);
}

/// One collective call on a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Round {
    pub(crate) sequence: u32,
    /// A hash of which call it is.
    pub(crate) signature: u32,
}

/// What tells messages between two ranks apart. A wildcard stands only for tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Tag(Tag),
    Round(Round),
}

/// What a message is matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) context: Context,
    pub(crate) from: Member,
    pub(crate) topic: Topic,
}

/// The messages that a receive accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pattern {
    pub(crate) context: Context,
    pub(crate) from: Option<Member>,
    pub(crate) topic: Option<Topic>,
}

/// When a message arrived or a receive was posted. One that is put back keeps its place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Order(u64);

impl Order {
    #[inline]
    pub(crate) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// Which of source and tag a pattern leaves open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    Exact,
    AnySource,
    AnyTag,
    Any,
}

impl Shape {
    const ALL: [Self; 4] = [Self::Exact, Self::AnySource, Self::AnyTag, Self::Any];
}

/// A pattern, packed to be compared and hashed without a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Key(u64, u64);

impl Key {
    /// The bits of the first word that are all set for any source, and all clear for any tag.
    const SOURCE: u64 = (u32::MAX as u64) << 32;
    const KIND: u64 = 0xff;

    fn is_wild(self) -> bool {
        self.0 & Self::SOURCE == Self::SOURCE || self.0 & Self::KIND == 0
    }

    #[inline(always)]
    fn accepts(self, label: Label) -> bool {
        let Self(place, topic) = label.exactly().key();
        if self == Self(place, topic) {
            return true;
        }
        let any_source = if self.0 & Self::SOURCE == Self::SOURCE { Self::SOURCE } else { 0 };
        let any_tag = self.0 & Self::KIND == 0;
        let (place, topic) = if any_tag { (place & !Self::KIND, 0) } else { (place, topic) };
        matches!(label.topic, Topic::Tag(_)) && self == Self(place | any_source, topic)
    }
}

impl Pattern {
    #[inline(always)]
    pub(crate) fn accepts(self, label: Label) -> bool {
        self.context == label.context
            && self.from.is_none_or(|from| from == label.from)
            && self.topic.map_or(matches!(label.topic, Topic::Tag(_)), |it| it == label.topic)
    }

    #[inline]
    fn shape(self) -> Shape {
        match (self.from, self.topic) {
            (Some(_), Some(_)) => Shape::Exact,
            (None, Some(_)) => Shape::AnySource,
            (Some(_), None) => Shape::AnyTag,
            (None, None) => Shape::Any,
        }
    }

    #[inline]
    fn key(self) -> Key {
        let (kind, topic) = match self.topic {
            None => (0, 0),
            Some(Topic::Tag(tag)) => (1, tag.0.into()),
            Some(Topic::Round(r)) => (2, u64::from(r.sequence) << 32 | u64::from(r.signature)),
        };
        let from = self.from.map_or(u32::MAX, |member| member.0);
        Key(u64::from(from) << 32 | u64::from(self.context.0) << 8 | kind, topic)
    }
}

impl Label {
    /// The pattern that accepts this label and no other.
    #[inline]
    pub(crate) fn exactly(self) -> Pattern {
        Pattern { context: self.context, from: Some(self.from), topic: Some(self.topic) }
    }

    /// The pattern of that shape which accepts this label.
    #[inline]
    fn key(self, shape: Shape) -> Option<Key> {
        let exact = self.exactly();
        let pattern = match (shape, self.topic) {
            (Shape::Exact, _) => exact,
            (_, Topic::Round(_)) => return None,
            (Shape::AnySource, _) => Pattern { from: None, ..exact },
            (Shape::AnyTag, _) => Pattern { topic: None, ..exact },
            (Shape::Any, _) => Pattern { from: None, topic: None, ..exact },
        };
        Some(pattern.key())
    }
}
