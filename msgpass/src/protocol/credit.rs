//! What a sender may make its receiver hold.

use super::frame::Envelope;
use crate::buffer::Loan;
use crate::matching::Topic;

/// Messages of one lane keep their order, and share credit that no other lane can use up.
/// Replies and control frames need none: whatever they answer has paid for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Requests,
    Tagged,
    Collectives,
}

impl Lane {
    pub(super) const ALL: [Self; 3] = [Self::Requests, Self::Tagged, Self::Collectives];

    #[inline]
    pub(super) fn of(envelope: Envelope) -> Self {
        match envelope {
            Envelope::Request(_) | Envelope::Reply(_) => Self::Requests,
            Envelope::Matched(_, topic, _) => Self::of_topic(topic),
        }
    }

    #[inline]
    pub(super) fn of_topic(topic: Topic) -> Self {
        match topic {
            Topic::Tag(_) => Self::Tagged,
            Topic::Round(_) => Self::Collectives,
        }
    }
}

/// Messages that the receiver has not dealt with, and the bytes of theirs that it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Credit {
    pub(crate) messages: u32,
    pub(crate) bytes: usize,
}

impl Credit {
    /// The cost of a request, or of a message whose payload stays with its sender.
    pub(crate) const ENVELOPE: Self = Self { messages: 1, bytes: 0 };

    /// The cost of a message that is sent without waiting for the receiver. A request's payload
    /// costs nothing, since its handler runs before the next one arrives.
    #[inline]
    pub(super) fn eager(lane: Lane, bytes: usize) -> Self {
        if lane == Lane::Requests { Self::ENVELOPE } else { Self { messages: 1, bytes } }
    }

    #[inline]
    pub(super) fn covers(self, cost: Self) -> bool {
        self.messages >= cost.messages && self.bytes >= cost.bytes
    }

    #[inline]
    pub(super) fn add(&mut self, more: Self) {
        self.messages = self.messages.saturating_add(more.messages);
        self.bytes = self.bytes.saturating_add(more.bytes);
    }

    #[inline]
    pub(super) fn spend(&mut self, cost: Self) {
        self.messages -= cost.messages;
        self.bytes -= cost.bytes;
    }
}

/// The protocol's thresholds, which both ends of a session must share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// Unanswered requests. This also bounds the replies that the peer may have to queue.
    pub(crate) requests: u32,
    /// Unreceived messages, in each of the other lanes.
    pub(crate) envelopes: u32,
    /// Their bytes. Past this, only envelopes travel.
    pub(crate) bytes: usize,
    /// A longer message waits for its receive, and is then copied straight into it.
    pub(crate) eager: usize,
    /// Up to here, one that is in no shared or registered buffer still does not wait.
    pub(crate) copied: usize,
}

impl Limits {
    pub(crate) const USUAL: Self = Self {
        requests: 2048,
        envelopes: 250_000,
        bytes: 1 << 20,
        eager: 32 << 10,
        copied: 32 << 10,
    };

    /// For the session with ourselves, where a send that waited for its receive would never end.
    pub(crate) const OWN: Self = Self {
        envelopes: u32::MAX / 2,
        bytes: usize::MAX / 2,
        eager: usize::MAX,
        copied: usize::MAX,
        ..Self::USUAL
    };

    /// The longest message from such a buffer that does not wait for its receive.
    pub(super) fn eager_from(&self, buffer: &Loan) -> usize {
        if buffer.is_ordinary() { self.copied } else { self.eager }
    }

    /// What a sender can always have outstanding.
    fn promised(self, lane: Lane) -> Credit {
        match lane {
            Lane::Requests => Credit { messages: self.requests, bytes: self.bytes },
            _ => Credit { messages: self.envelopes, bytes: self.bytes },
        }
    }

    /// Credit goes back when this much of either kind is owed.
    pub(super) fn batch(self, lane: Lane) -> Credit {
        let Credit { messages, bytes } = self.promised(lane);
        Credit { messages: messages.div_ceil(4).min(4096), bytes: bytes.div_ceil(4).min(1 << 20) }
    }

    /// What a sender starts with: enough that credit held back for a batch breaks no promise.
    pub(super) fn window(self, lane: Lane) -> Credit {
        let mut window = self.promised(lane);
        window.add(self.batch(lane));
        window
    }
}
