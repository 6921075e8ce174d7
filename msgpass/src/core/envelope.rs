//! What a message is matched by, packed into two words.
//!
//! ```text
//! first:    | flags: 4 | class: 2 | unused: 2 | context: 24 | tag, handler or sequence: 32 |
//! second:   | member: 32 | a collective's signature: 32 |
//! ```
//!
//! The first is also the first word of the message's header, which has other things in the flags
//! and the unused bits. So a short message is matched without being taken apart.

use crate::names::{HandlerId, Tag};

/// A place in an endpoint's list of members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Member(pub(crate) u32);

impl Member {
    #[inline(always)]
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

/// What tells the messages between two members apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Active(HandlerId),
    Reply(HandlerId),
    Tag(Tag),
    Round(Round),
}

impl Topic {
    /// The handler's number, the tag, or the collective's sequence number.
    #[inline(always)]
    pub(crate) fn number(self) -> u32 {
        match self {
            Self::Active(handler) | Self::Reply(handler) => handler.0.into(),
            Self::Tag(tag) => tag.0,
            Self::Round(round) => round.sequence,
        }
    }
}

/// When a message arrived or a receive was posted. One that is put back keeps its place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Order(pub(super) u64);

impl Order {
    #[inline(always)]
    pub(super) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

pub(super) const CLASS: u64 = 0x30;
pub(super) const ACTIVE: u64 = 0x00;
pub(super) const REPLY: u64 = 0x10;
pub(super) const TAGGED: u64 = 0x20;
pub(super) const COLLECTIVE: u64 = 0x30;

const ANY_SOURCE: u64 = 1;
const ANY_TAG: u64 = 2;
const LOW_HALF: u64 = u32::MAX as u64;

/// The member at a message's other end, the receiver's context, and the topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Envelope(u64, u64);

impl Envelope {
    #[inline(always)]
    pub(crate) fn new(member: Member, context: Context, topic: Topic) -> Self {
        let (class, signature) = match topic {
            Topic::Active(_) => (ACTIVE, 0),
            Topic::Reply(_) => (REPLY, 0),
            Topic::Tag(_) => (TAGGED, 0),
            Topic::Round(round) => (COLLECTIVE, round.signature),
        };
        let word = u64::from(topic.number()) << 32 | u64::from(context.0 << 8) | class;
        Self::from_header(member, word, signature)
    }

    #[inline(always)]
    pub(super) fn from_header(member: Member, word: u64, signature: u32) -> Self {
        Self(word & (!0xff | CLASS), u64::from(signature) << 32 | u64::from(member.0))
    }

    /// The same where the class is known.
    #[inline(always)]
    pub(super) fn tagged(member: Member, word: u64) -> Self {
        Self::from_header(member, word & !CLASS | TAGGED, 0)
    }

    #[inline(always)]
    pub(super) fn word(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub(super) fn class(self) -> u64 {
        self.0 & CLASS
    }

    #[inline(always)]
    pub(super) fn signature(self) -> u32 {
        (self.1 >> 32) as u32
    }

    #[inline(always)]
    pub(crate) fn member(self) -> Member {
        Member(self.1 as u32)
    }

    #[inline(always)]
    pub(crate) fn context(self) -> Context {
        Context(self.0 as u32 >> 8)
    }

    /// Of a tagged message. An active one gives its handler's number.
    #[inline(always)]
    pub(crate) fn tag(self) -> Tag {
        Tag((self.0 >> 32) as u32)
    }

    #[inline(always)]
    pub(crate) fn topic(self) -> Topic {
        let Tag(number) = self.tag();
        match self.class() {
            ACTIVE => Topic::Active(HandlerId(number as u16)),
            REPLY => Topic::Reply(HandlerId(number as u16)),
            TAGGED => Topic::Tag(Tag(number)),
            _ => Topic::Round(Round { sequence: number, signature: self.signature() }),
        }
    }

    /// Whether it goes to a receive, and not to a handler.
    #[inline(always)]
    pub(crate) fn is_matched(self) -> bool {
        self.0 & TAGGED != 0
    }

    pub(crate) fn is_tagged(self) -> bool {
        self.class() == TAGGED
    }

    /// The pattern that accepts this and nothing else.
    #[inline(always)]
    pub(crate) fn exactly(self) -> Pattern {
        Pattern(self.0, self.1)
    }

    /// The pattern of that shape which accepts this.
    #[inline(always)]
    pub(super) fn widened(self, Shape(flags): Shape) -> Pattern {
        let first = if flags & ANY_TAG == 0 { self.0 } else { self.0 & LOW_HALF };
        Pattern(first | flags, if flags & ANY_SOURCE == 0 { self.1 } else { 0 })
    }
}

/// The messages that a receive accepts. A wildcard stands only for tagged ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Pattern(u64, u64);

impl Pattern {
    #[inline(always)]
    pub(crate) fn new(from: Option<Member>, context: Context, tag: Option<Tag>) -> Self {
        let flags = from.map_or(ANY_SOURCE, |_| 0) | tag.map_or(ANY_TAG, |_| 0);
        let (from, tag) = (from.unwrap_or(Member(0)), tag.unwrap_or(Tag(0)));
        Envelope::new(from, context, Topic::Tag(tag)).widened(Shape(flags))
    }

    #[inline(always)]
    pub(crate) fn accepts(self, envelope: Envelope) -> bool {
        self == envelope.exactly() || self == envelope.widened(self.shape())
    }

    #[inline(always)]
    pub(crate) fn from(self) -> Option<Member> {
        (self.0 & ANY_SOURCE == 0).then(|| self.envelope().member())
    }

    #[inline(always)]
    pub(crate) fn context(self) -> Context {
        self.envelope().context()
    }

    pub(crate) fn topic(self) -> Option<Topic> {
        (self.0 & ANY_TAG == 0).then(|| self.envelope().topic())
    }

    #[inline(always)]
    pub(super) fn shape(self) -> Shape {
        Shape(self.0 & (ANY_SOURCE | ANY_TAG))
    }

    /// The one envelope that it accepts, if it has no wildcard.
    #[inline(always)]
    pub(super) fn envelope(self) -> Envelope {
        Envelope(self.0, self.1)
    }
}

/// Which of source and tag a pattern leaves open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shape(u64);

impl Shape {
    pub(super) const ALL: [Self; 4] =
        [Self(0), Self(ANY_SOURCE), Self(ANY_TAG), Self(ANY_SOURCE | ANY_TAG)];
    pub(super) const ANY_SOURCE: Self = Self(ANY_SOURCE);
    pub(super) const ANYTHING: Self = Self(ANY_SOURCE | ANY_TAG);

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}
