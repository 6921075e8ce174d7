//! The header at the start of each frame: one to four little-endian words.
//!
//! ```text
//! first word:   | kind: 8 | context, lane or flag: 24 | handler, tag, sequence, count or node: 32 |
//! ```
//!
//! Whatever follows the header is payload. A short message needs only the first word.

use super::credit::{Credit, Lane};
use crate::buffer::Element;
use crate::matching::{Context, Round, Topic};
use crate::{Departure, HandlerId, NodeId, Tag};

/// Where a message goes once it has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Envelope {
    Request(HandlerId),
    Reply(HandlerId),
    Matched(Context, Topic, Element),
}

/// Names a message that takes several frames. The sender chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Transfer(pub(super) u64);

/// The sender sends the first seven, and the receiver the next three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Header {
    /// A message in one frame.
    Whole(Envelope),
    /// The first piece of a message whose `Data` follows at once.
    Begin { envelope: Envelope, transfer: Transfer, length: usize },
    /// A message that stays with its sender until it is wanted. The payload is a key to all of it,
    /// or nothing.
    Offer { context: Context, topic: Topic, element: Element, transfer: Transfer, length: usize },
    /// The next piece. The last one completes the message.
    Data(Transfer),
    /// The payload is a key to the next `length` bytes.
    Lend { transfer: Transfer, length: usize },
    /// All that was read or written in bulk is good, which completes the message.
    Commit(Transfer),
    /// The sender has given up.
    Cancel(Transfer),

    /// The receiver has the bytes before `offset`. With `bulk` it would rather read the rest.
    Want { transfer: Transfer, offset: usize, bulk: bool },
    /// The payload is a key to where the bytes from `offset` on belong, for the sender to write.
    Push { transfer: Transfer, offset: usize },
    /// The communicator is gone, so no receive will come.
    Refuse(Transfer),

    /// The peer has dealt with this much of what we sent.
    Credit(Lane, Credit),
    /// A collective has failed at the peer, for the reason in the payload.
    Abort { context: Context, sequence: u32 },
    /// The peer knows of this failure, which is likely why it cancels, refuses or aborts next.
    Blame(Crash),
}

/// A node that has failed, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Crash(pub(crate) NodeId, pub(crate) Departure);

/// The peer sent something that no endpoint would.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("it sent {0}")]
pub(crate) struct Malformed(pub(super) &'static str);

/// A header's bytes.
#[derive(Debug, Default)]
pub(crate) struct Encoded {
    words: [[u8; 8]; 4],
    count: usize,
}

const DATA: u8 = 1;
const LEND: u8 = 2;
const COMMIT: u8 = 3;
const CANCEL: u8 = 4;
const WANT: u8 = 5;
const PUSH: u8 = 6;
const REFUSE: u8 = 7;
const CREDIT: u8 = 8;
const ABORT: u8 = 9;
const BLAME: u8 = 10;

// The kind of a message's first frame is its form, its envelope's kind, and its `Element`.
const FORM: u8 = 0xc0;
const WHOLE: u8 = 0x40;
const BEGIN: u8 = 0x80;
const OFFER: u8 = 0xc0;

const ENVELOPE: u8 = 0x30;
const REQUEST: u8 = 0x00;
const REPLY: u8 = 0x10;
const TAGGED: u8 = 0x20;
const COLLECTIVE: u8 = 0x30;

const UNKNOWN: Malformed = Malformed("a frame of no known kind");

impl Header {
    /// The most that a header takes.
    pub(crate) const LONGEST: usize = 32;

    #[inline(always)]
    pub(crate) fn encode(self) -> Encoded {
        let about = |kind, transfer: Transfer| Encoded::start(kind, 0, 0).and(transfer.0);
        match self {
            Self::Whole(envelope) => envelope.encode(WHOLE),
            Self::Begin { envelope, transfer, length } => {
                envelope.encode(BEGIN).and(transfer.0).and(length as u64)
            }
            Self::Offer { context, topic, element, transfer, length } => {
                let envelope = Envelope::Matched(context, topic, element);
                envelope.encode(OFFER).and(transfer.0).and(length as u64)
            }
            Self::Data(transfer) => about(DATA, transfer),
            Self::Lend { transfer, length } => about(LEND, transfer).and(length as u64),
            Self::Commit(transfer) => about(COMMIT, transfer),
            Self::Cancel(transfer) => about(CANCEL, transfer),
            Self::Want { transfer, offset, bulk } => {
                Encoded::start(WANT, bulk.into(), 0).and(transfer.0).and(offset as u64)
            }
            Self::Push { transfer, offset } => about(PUSH, transfer).and(offset as u64),
            Self::Refuse(transfer) => about(REFUSE, transfer),
            Self::Credit(lane, Credit { messages, bytes }) => {
                Encoded::start(CREDIT, lane as u32, messages).and(bytes as u64)
            }
            Self::Abort { context, sequence } => Encoded::start(ABORT, context.0, sequence),
            Self::Blame(Crash(node, how)) => {
                Encoded::start(BLAME, (how == Departure::Exited).into(), node.0)
            }
        }
    }

    /// The commonest frame, for a caller that leaves the others to [`decode`](Self::decode).
    #[inline(always)]
    pub(crate) fn decode_whole(frame: &[u8]) -> Option<(Envelope, &[u8])> {
        let mut words = Words(frame);
        let (kind, middle, high) = words.first().ok()?;
        Some((words.envelope(kind.wrapping_sub(WHOLE), middle, high).ok()?, words.0))
    }

    /// Splits a frame into its header and its payload.
    pub(crate) fn decode(frame: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let mut words = Words(frame);
        let (kind, middle, high) = words.first()?;
        let header = match kind {
            DATA => Self::Data(words.transfer()?),
            LEND => Self::Lend { transfer: words.transfer()?, length: words.size()? },
            COMMIT => Self::Commit(words.transfer()?),
            CANCEL => Self::Cancel(words.transfer()?),
            WANT => {
                Self::Want { transfer: words.transfer()?, offset: words.size()?, bulk: middle != 0 }
            }
            PUSH => Self::Push { transfer: words.transfer()?, offset: words.size()? },
            REFUSE => Self::Refuse(words.transfer()?),
            CREDIT => {
                let lane = *Lane::ALL.get(middle as usize).ok_or(UNKNOWN)?;
                Self::Credit(lane, Credit { messages: high, bytes: words.size()? })
            }
            ABORT => Self::Abort { context: Context(middle), sequence: high },
            BLAME if middle != 0 => Self::Blame(Crash(NodeId(high), Departure::Exited)),
            BLAME => Self::Blame(Crash(NodeId(high), Departure::Suspected)),
            _ => match (kind & FORM, words.envelope(kind & !FORM, middle, high)?) {
                (WHOLE, envelope) => Self::Whole(envelope),
                (BEGIN, envelope) => {
                    Self::Begin { envelope, transfer: words.transfer()?, length: words.size()? }
                }
                (OFFER, Envelope::Matched(context, topic, element)) => {
                    let (transfer, length) = (words.transfer()?, words.size()?);
                    Self::Offer { context, topic, element, transfer, length }
                }
                _ => return Err(UNKNOWN),
            },
        };
        Ok((header, words.0))
    }
}

impl Envelope {
    #[inline(always)]
    fn encode(self, form: u8) -> Encoded {
        match self {
            Self::Request(handler) => Encoded::start(form | REQUEST, 0, handler.0.into()),
            Self::Reply(handler) => Encoded::start(form | REPLY, 0, handler.0.into()),
            Self::Matched(context, Topic::Tag(tag), element) => {
                Encoded::start(form | TAGGED | element.to_bits(), context.0, tag.0)
            }
            Self::Matched(context, Topic::Round(Round { sequence, signature }), element) => {
                let kind = form | COLLECTIVE | element.to_bits();
                Encoded::start(kind, context.0, sequence).and(signature.into())
            }
        }
    }
}

impl Encoded {
    #[inline(always)]
    fn start(kind: u8, middle: u32, high: u32) -> Self {
        Self::default().and(u64::from(high) << 32 | u64::from(middle << 8) | u64::from(kind))
    }

    #[inline(always)]
    fn and(mut self, word: u64) -> Self {
        self.words[self.count] = word.to_le_bytes();
        self.count += 1;
        self
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.words[..self.count].as_flattened()
    }
}

/// What is left of a frame.
struct Words<'a>(&'a [u8]);

impl Words<'_> {
    #[inline(always)]
    fn next(&mut self) -> Result<u64, Malformed> {
        let (word, rest) = self.0.split_first_chunk().ok_or(Malformed("a truncated header"))?;
        self.0 = rest;
        Ok(u64::from_le_bytes(*word))
    }

    #[inline(always)]
    fn first(&mut self) -> Result<(u8, u32, u32), Malformed> {
        self.next().map(|word| (word as u8, word as u32 >> 8, (word >> 32) as u32))
    }

    fn transfer(&mut self) -> Result<Transfer, Malformed> {
        self.next().map(Transfer)
    }

    fn size(&mut self) -> Result<usize, Malformed> {
        self.next().map(|size| size as usize)
    }

    /// For a `kind` from which the form has been taken away.
    #[inline(always)]
    fn envelope(&mut self, kind: u8, middle: u32, high: u32) -> Result<Envelope, Malformed> {
        let (context, element) = (Context(middle), Element::from_bits(kind));
        match (kind & (FORM | ENVELOPE), u16::try_from(high)) {
            (REQUEST, Ok(handler)) => Ok(Envelope::Request(HandlerId(handler))),
            (REPLY, Ok(handler)) => Ok(Envelope::Reply(HandlerId(handler))),
            (TAGGED, _) => Ok(Envelope::Matched(context, Topic::Tag(Tag(high)), element)),
            (COLLECTIVE, _) => {
                let round = Round { sequence: high, signature: self.next()? as u32 };
                Ok(Envelope::Matched(context, Topic::Round(round), element))
            }
            _ => Err(UNKNOWN),
        }
    }
}
