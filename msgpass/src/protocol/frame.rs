//! The header at the start of each frame: one to three little-endian words.
//!
//! The first word has the kind in its low half, and a handler, tag, transfer or count in its high
//! half. Whatever follows the header is payload.

use crate::{HandlerId, Tag};

/// Where a message goes once it has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Envelope {
    Request(HandlerId),
    Reply(HandlerId),
    Tagged(Tag),
}

/// Names a message that takes several frames. The sender chooses it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Transfer(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Header {
    /// A message in one frame.
    Whole(Envelope),
    /// A message whose `Data` follows at once.
    Begin {
        transfer: Transfer,
        envelope: Envelope,
        length: usize,
    },
    /// A tagged message whose `Data` waits for an `Accept`.
    Offer {
        transfer: Transfer,
        tag: Tag,
        length: usize,
    },
    Accept(Transfer),
    Data(Transfer),
    /// The sender has given up on a `Begin` or an `Offer`.
    Cancel(Transfer),
    /// The receiver has dealt with this many requests, and bytes of tagged messages.
    Credit {
        requests: u32,
        bytes: usize,
    },
}

/// The peer sent something that no endpoint would.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("it sent {0}")]
pub(crate) struct Malformed(pub(super) &'static str);

/// A header's bytes.
#[derive(Debug)]
pub(crate) struct Encoded {
    words: [[u8; 8]; 3],
    count: usize,
}

const REQUEST: u32 = 1;
const REPLY: u32 = 2;
const TAGGED: u32 = 3;
const BEGIN: u32 = 4;
const OFFER: u32 = 5;
const ACCEPT: u32 = 6;
const DATA: u32 = 7;
const CANCEL: u32 = 8;
const CREDIT: u32 = 9;

#[inline]
fn word(kind: u32, value: u32) -> u64 {
    u64::from(value) << 32 | u64::from(kind)
}

#[inline]
fn take_word(bytes: &mut &[u8]) -> Result<u64, Malformed> {
    let (word, rest) = bytes.split_first_chunk().ok_or(Malformed("a truncated header"))?;
    *bytes = rest;
    Ok(u64::from_le_bytes(*word))
}

impl Envelope {
    #[inline]
    fn encode(self) -> u64 {
        match self {
            Self::Request(handler) => word(REQUEST, handler.0.into()),
            Self::Reply(handler) => word(REPLY, handler.0.into()),
            Self::Tagged(tag) => word(TAGGED, tag.0),
        }
    }

    #[inline]
    fn decode(word: u64) -> Result<Self, Malformed> {
        let value = (word >> 32) as u32;
        match (word as u32, u16::try_from(value)) {
            (REQUEST, Ok(handler)) => Ok(Self::Request(HandlerId(handler))),
            (REPLY, Ok(handler)) => Ok(Self::Reply(HandlerId(handler))),
            (TAGGED, _) => Ok(Self::Tagged(Tag(value))),
            _ => Err(Malformed("a frame of no known kind")),
        }
    }
}

impl Header {
    /// The length of the headers that carry payload.
    pub(crate) const SHORT: usize = 8;

    #[inline]
    pub(crate) fn encode(self) -> Encoded {
        let (words, count) = match self {
            Self::Whole(envelope) => ([envelope.encode(), 0, 0], 1),
            Self::Begin { transfer, envelope, length } => {
                ([word(BEGIN, transfer.0), envelope.encode(), length as u64], 3)
            }
            Self::Offer { transfer, tag, length } => {
                ([word(OFFER, transfer.0), tag.0.into(), length as u64], 3)
            }
            Self::Accept(transfer) => ([word(ACCEPT, transfer.0), 0, 0], 1),
            Self::Data(transfer) => ([word(DATA, transfer.0), 0, 0], 1),
            Self::Cancel(transfer) => ([word(CANCEL, transfer.0), 0, 0], 1),
            Self::Credit { requests, bytes } => ([word(CREDIT, requests), bytes as u64, 0], 2),
        };
        Encoded { words: words.map(u64::to_le_bytes), count }
    }

    /// The commonest frame, for a caller that leaves the others to [`decode`](Self::decode).
    #[inline]
    pub(crate) fn decode_whole(mut frame: &[u8]) -> Option<(Envelope, &[u8])> {
        Some((Envelope::decode(take_word(&mut frame).ok()?).ok()?, frame))
    }

    /// Splits a frame into its header and its payload.
    pub(crate) fn decode(mut frame: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let mut next = || take_word(&mut frame);
        let first = next()?;
        let transfer = Transfer((first >> 32) as u32);
        let header = match first as u32 {
            BEGIN => {
                Self::Begin { transfer, envelope: Envelope::decode(next()?)?, length: next()? as _ }
            }
            OFFER => Self::Offer { transfer, tag: Tag(next()? as u32), length: next()? as _ },
            ACCEPT => Self::Accept(transfer),
            DATA => Self::Data(transfer),
            CANCEL => Self::Cancel(transfer),
            CREDIT => Self::Credit { requests: (first >> 32) as u32, bytes: next()? as _ },
            _ => Self::Whole(Envelope::decode(first)?),
        };
        Ok((header, frame))
    }
}

impl Encoded {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.words[..self.count].as_flattened()
    }
}
