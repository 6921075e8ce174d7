//! What a member pulls from its group.

use std::fmt;
use std::sync::Arc;

use super::StateWriter;
use super::protocol::SHORT;
use crate::Peer;

/// The next thing in a member's order.
///
/// A founder's first is a `View`. A joiner's are `StateStart`, any number of `StateChunk`s,
/// `StateEnd`, and then the `View` that the state leads up to.
#[derive(Debug)]
#[non_exhaustive]
pub enum Delivery {
    /// A message from any member, this one included.
    Message(Message),
    /// The members from here on.
    View(View),
    /// This member is to give a joiner the application's state, as it is at this delivery. Ignoring
    /// it fails the joiner, so an application with no state calls [`StateWriter::finish`] at once.
    StateWanted(StateWriter),
    /// The state follows, with all messages before this position applied. If it comes a second
    /// time, the first donor has gone, and its chunks are void.
    StateStart(Position),
    /// One of the donor's chunks, whole and in order.
    StateChunk(Vec<u8>),
    /// The state is complete.
    StateEnd,
}

/// A place in a group's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Position {
    /// The id of the view.
    pub view: u64,
    /// How many messages the group delivered before, in all views.
    pub sequence: u64,
}

/// A multicast message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub(super) sender: Peer,
    pub(super) position: Position,
    pub(super) payload: Payload,
}

impl Message {
    /// Who sent it.
    #[inline]
    pub fn source(&self) -> Peer {
        self.sender
    }

    /// The id of the view that delivers it.
    #[inline]
    pub fn view(&self) -> u64 {
        self.position.view
    }

    /// Its number in the group's order: from 0, with no gaps, and the same at every member.
    #[inline]
    pub fn sequence(&self) -> u64 {
        self.position.sequence
    }

    /// The bytes that were sent, at no particular alignment.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        self.payload.bytes()
    }
}

/// A short one needs no allocation. As an enum it would be copied in pieces, which is slower.
#[derive(Clone)]
pub(super) struct Payload {
    short: [u64; SHORT / 8],
    length: usize,
    long: Option<Box<[u8]>>,
}

impl Payload {
    /// `short` starts with `bytes`, as far as they fit.
    #[inline(always)]
    pub(super) fn new(bytes: &[u8], short: &[u64; SHORT / 8]) -> Self {
        let long = (bytes.len() > SHORT).then(|| bytes.into());
        Self { short: *short, length: bytes.len(), long }
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        self.long.as_deref().unwrap_or_else(|| &bytemuck::cast_slice(&self.short)[..self.length])
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.bytes() == other.bytes()
    }
}

impl Eq for Payload {}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes().fmt(f)
    }
}

/// The members of a group between two changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub(super) start: Position,
    pub(super) members: Arc<[Peer]>,
}

impl View {
    /// From 0, with no gaps.
    pub fn id(&self) -> u64 {
        self.start.view
    }

    /// The sequence number of the first message after it.
    pub fn sequence(&self) -> u64 {
        self.start.sequence
    }

    /// The founders by their node ids, and then the others in the order in which they joined.
    pub fn members(&self) -> &[Peer] {
        &self.members
    }
}
