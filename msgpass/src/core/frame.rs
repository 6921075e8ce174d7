//! The header at the start of each frame: one to four little-endian words.
//!
//! ```text
//! first word:   | kind: 8 | context, lane or flag: 24 | handler, tag, sequence, count or node: 32 |
//! ```
//!
//! Whatever follows the header is payload. A short message needs only the first word, and one more
//! in a collective.

use super::credit::{Credit, Lane};
use super::envelope::{COLLECTIVE, Context, Envelope, Member};
use crate::data::Element;
use crate::{Departure, NodeId};

/// Names a message that takes several frames. The sender chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Transfer(pub(super) u64);

/// The sender of a message sends the first seven, and its receiver the next three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Header {
    /// A message in one frame.
    Eager(Envelope, Element),
    /// The start of an eager message whose other fragments follow at once.
    FirstFragment { envelope: Envelope, element: Element, transfer: Transfer, length: usize },
    /// A message that stays with its sender until a receive matches it. The payload is a key to
    /// all of it, or nothing.
    RequestToSend { envelope: Envelope, element: Element, transfer: Transfer, length: usize },
    /// The next bytes. The last of them complete the message.
    Fragment(Transfer),
    /// The payload is a key to the next `length` bytes.
    RemoteKey { transfer: Transfer, length: usize },
    /// All that was read or written in bulk is good, which completes the message.
    Finished(Transfer),
    /// The sender has given up.
    Cancel(Transfer),

    /// The receiver has the bytes before `offset`. With `bulk` it would rather read the rest.
    ClearToSend { transfer: Transfer, offset: usize, bulk: bool },
    /// The payload is a key to where the bytes from `offset` on belong, for the sender to write.
    ClearToWrite { transfer: Transfer, offset: usize },
    /// The communicator is gone, so no receive will come.
    Refuse(Transfer),

    /// The peer has dealt with this much of what we sent.
    Credit(Lane, Credit),
    /// A collective has failed at the peer, for the reason in the payload.
    Abort { context: Context, sequence: u32 },
    /// The peer knows of this failure, which is likely why it cancels, refuses or aborts next.
    Crash(Crash),
}

/// A node that has failed, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Crash(pub(crate) NodeId, pub(crate) Departure);

/// The peer sent something that no endpoint would.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("it sent {0}")]
pub(super) struct Malformed(pub(super) &'static str);

/// A header's bytes.
#[derive(Debug, Default)]
pub(super) struct Encoded {
    words: [[u8; 8]; 4],
    count: usize,
}

const FRAGMENT: u8 = 1;
const REMOTE_KEY: u8 = 2;
const FINISHED: u8 = 3;
const CANCEL: u8 = 4;
const CLEAR_TO_SEND: u8 = 5;
const CLEAR_TO_WRITE: u8 = 6;
const REFUSE: u8 = 7;
const CREDIT: u8 = 8;
const ABORT: u8 = 9;
const CRASH: u8 = 10;

// The kind of a message's first frame is its form, its envelope's class, and its `Element`.
pub(super) const FORM: u64 = 0xc0;
pub(super) const EAGER: u64 = 0x40;
const FIRST_FRAGMENT: u64 = 0x80;
const REQUEST_TO_SEND: u64 = 0xc0;

const UNKNOWN: Malformed = Malformed("a frame of no known kind");
pub(super) const TRUNCATED: Malformed = Malformed("a truncated header");

/// The first word of a message's first frame.
#[inline(always)]
pub(super) fn first_word(form: u64, envelope: Envelope, element: Element) -> u64 {
    envelope.word() | form | u64::from(element.to_bits())
}

impl Header {
    /// The most that a header takes.
    pub(super) const LONGEST: usize = 32;

    #[inline]
    pub(super) fn encode(self) -> Encoded {
        let about = |kind, transfer: Transfer| Encoded::start(kind, 0, 0).and(transfer.0);
        match self {
            Self::Eager(envelope, element) => Encoded::message(EAGER, envelope, element),
            Self::FirstFragment { envelope, element, transfer, length } => {
                Encoded::message(FIRST_FRAGMENT, envelope, element)
                    .and(transfer.0)
                    .and(length as u64)
            }
            Self::RequestToSend { envelope, element, transfer, length } => {
                Encoded::message(REQUEST_TO_SEND, envelope, element)
                    .and(transfer.0)
                    .and(length as u64)
            }
            Self::Fragment(transfer) => about(FRAGMENT, transfer),
            Self::RemoteKey { transfer, length } => about(REMOTE_KEY, transfer).and(length as u64),
            Self::Finished(transfer) => about(FINISHED, transfer),
            Self::Cancel(transfer) => about(CANCEL, transfer),
            Self::ClearToSend { transfer, offset, bulk } => {
                Encoded::start(CLEAR_TO_SEND, bulk.into(), 0).and(transfer.0).and(offset as u64)
            }
            Self::ClearToWrite { transfer, offset } => {
                about(CLEAR_TO_WRITE, transfer).and(offset as u64)
            }
            Self::Refuse(transfer) => about(REFUSE, transfer),
            Self::Credit(lane, Credit { messages, bytes }) => {
                Encoded::start(CREDIT, lane as u32, messages).and(bytes as u64)
            }
            Self::Abort { context, sequence } => Encoded::start(ABORT, context.0, sequence),
            Self::Crash(Crash(node, how)) => {
                Encoded::start(CRASH, (how == Departure::Exited).into(), node.0)
            }
        }
    }

    /// Splits a frame into its header and its payload.
    pub(super) fn decode(from: Member, frame: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let mut words = Words(frame);
        let first = words.next()?;
        let (kind, middle, high) = (first as u8, first as u32 >> 8, (first >> 32) as u32);
        let header = match kind {
            FRAGMENT => Self::Fragment(words.transfer()?),
            REMOTE_KEY => Self::RemoteKey { transfer: words.transfer()?, length: words.size()? },
            FINISHED => Self::Finished(words.transfer()?),
            CANCEL => Self::Cancel(words.transfer()?),
            CLEAR_TO_SEND => {
                let (transfer, offset) = (words.transfer()?, words.size()?);
                Self::ClearToSend { transfer, offset, bulk: middle != 0 }
            }
            CLEAR_TO_WRITE => {
                Self::ClearToWrite { transfer: words.transfer()?, offset: words.size()? }
            }
            REFUSE => Self::Refuse(words.transfer()?),
            CREDIT => {
                let lane = *Lane::ALL.get(middle as usize).ok_or(UNKNOWN)?;
                Self::Credit(lane, Credit { messages: high, bytes: words.size()? })
            }
            ABORT => Self::Abort { context: Context(middle), sequence: high },
            CRASH if middle != 0 => Self::Crash(Crash(NodeId(high), Departure::Exited)),
            CRASH => Self::Crash(Crash(NodeId(high), Departure::Suspected)),
            _ => words.message(from, first)?,
        };
        Ok((header, words.0))
    }
}

impl Encoded {
    #[inline(always)]
    fn start(kind: u8, middle: u32, high: u32) -> Self {
        Self::default().and(u64::from(high) << 32 | u64::from(middle << 8) | u64::from(kind))
    }

    #[inline(always)]
    fn message(form: u64, envelope: Envelope, element: Element) -> Self {
        let first = Self::default().and(first_word(form, envelope, element));
        if envelope.class() == COLLECTIVE { first.and(envelope.signature().into()) } else { first }
    }

    #[inline(always)]
    fn and(mut self, word: u64) -> Self {
        self.words[self.count] = word.to_le_bytes();
        self.count += 1;
        self
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> &[u8] {
        self.words[..self.count].as_flattened()
    }
}

/// What is left of a frame.
struct Words<'a>(&'a [u8]);

impl Words<'_> {
    #[inline(always)]
    fn next(&mut self) -> Result<u64, Malformed> {
        let (word, rest) = self.0.split_first_chunk().ok_or(TRUNCATED)?;
        self.0 = rest;
        Ok(u64::from_le_bytes(*word))
    }

    fn transfer(&mut self) -> Result<Transfer, Malformed> {
        self.next().map(Transfer)
    }

    fn size(&mut self) -> Result<usize, Malformed> {
        self.next().map(|size| size as usize)
    }

    #[inline(always)]
    fn envelope(&mut self, from: Member, first: u64) -> Result<Envelope, Malformed> {
        let is_collective = Envelope::from_header(from, first, 0).class() == COLLECTIVE;
        let signature = if is_collective { self.next()? as u32 } else { 0 };
        Ok(Envelope::from_header(from, first, signature))
    }

    /// The header of a message's first frame.
    fn message(&mut self, from: Member, first: u64) -> Result<Header, Malformed> {
        let (envelope, element) = (self.envelope(from, first)?, Element::from_bits(first as u8));
        Ok(match first & FORM {
            EAGER => Header::Eager(envelope, element),
            FIRST_FRAGMENT => {
                let (transfer, length) = (self.transfer()?, self.size()?);
                Header::FirstFragment { envelope, element, transfer, length }
            }
            REQUEST_TO_SEND if envelope.is_matched() => {
                let (transfer, length) = (self.transfer()?, self.size()?);
                Header::RequestToSend { envelope, element, transfer, length }
            }
            _ => return Err(UNKNOWN),
        })
    }
}
