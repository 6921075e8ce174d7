//! What a sender may make its receiver hold.

use super::envelope::{COLLECTIVE, Envelope, TAGGED};
use crate::data::Data;

/// Messages of one lane keep their order, and share credit that no other lane can use up.
/// Replies and control frames need none: whatever they answer has paid for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    Active,
    Tagged,
    Collective,
}

impl Lane {
    pub(super) const ALL: [Self; 3] = [Self::Active, Self::Tagged, Self::Collective];

    #[inline(always)]
    pub(super) fn of(envelope: Envelope) -> Self {
        match envelope.class() {
            TAGGED => Self::Tagged,
            COLLECTIVE => Self::Collective,
            _ => Self::Active,
        }
    }
}

/// Messages that the receiver has not dealt with, and the bytes of theirs that it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Credit {
    pub(super) messages: u32,
    pub(super) bytes: usize,
}

impl Credit {
    /// The cost of an active message, or of one whose payload stays with its sender.
    pub(super) const ENVELOPE: Self = Self { messages: 1, bytes: 0 };

    /// The cost of a message that is sent without waiting for the receiver. An active message's
    /// payload costs nothing, since its handler runs before the next one arrives.
    #[inline(always)]
    pub(super) fn eager(lane: Lane, bytes: usize) -> Self {
        if lane == Lane::Active { Self::ENVELOPE } else { Self { messages: 1, bytes } }
    }

    #[inline(always)]
    pub(super) fn less(self, cost: Self) -> Option<Self> {
        let messages = self.messages.checked_sub(cost.messages)?;
        Some(Self { messages, bytes: self.bytes.checked_sub(cost.bytes)? })
    }

    /// Takes off a cost in any case. If it was not covered, a [`refund`](Self::refund) must follow.
    #[inline(always)]
    pub(super) fn overdraw(&mut self, cost: Self) -> bool {
        let (messages, bytes);
        (self.messages, messages) = self.messages.overflowing_sub(cost.messages);
        (self.bytes, bytes) = self.bytes.overflowing_sub(cost.bytes);
        !(messages || bytes)
    }

    #[cold]
    #[inline(never)]
    pub(super) fn refund(&mut self, cost: Self) {
        self.messages = self.messages.wrapping_add(cost.messages);
        self.bytes = self.bytes.wrapping_add(cost.bytes);
    }

    #[inline(always)]
    pub(super) fn covers(self, cost: Self) -> bool {
        self.less(cost).is_some()
    }

    pub(super) fn plus(self, more: Self) -> Self {
        let messages = self.messages.saturating_add(more.messages);
        Self { messages, bytes: self.bytes.saturating_add(more.bytes) }
    }
}

/// The protocol's thresholds for one peer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// Unanswered active messages. This also bounds the replies that the peer may have to queue.
    pub(crate) active: u32,
    /// Unreceived messages, in each of the other lanes.
    pub(crate) envelopes: u32,
    /// Their bytes. Past this, only envelopes travel.
    pub(crate) bytes: usize,
    /// A longer message waits for its receive, and is then copied straight into it.
    pub(crate) eager: usize,
    /// Up to here, one that is in no shared or registered buffer still does not wait.
    pub(crate) eager_unregistered: usize,
}

impl Limits {
    const EAGER: usize = 32 << 10;
    const BYTES: usize = 1 << 20;

    /// For a transport with that [`eager_limit`](crate::transport::Transport::eager_limit).
    pub(crate) fn new(eager_limit: usize) -> Self {
        Self {
            active: 2048,
            envelopes: 250_000,
            bytes: Self::BYTES,
            eager: Self::EAGER,
            eager_unregistered: eager_limit.clamp(Self::EAGER, Self::BYTES),
        }
    }

    /// For the session with ourselves, where a send that waited for its receive would never end.
    pub(crate) fn own() -> Self {
        Self {
            envelopes: u32::MAX / 2,
            bytes: usize::MAX / 2,
            eager: usize::MAX,
            eager_unregistered: usize::MAX,
            ..Self::new(0)
        }
    }

    /// Whether a message from such a buffer is short enough not to wait for its receive.
    pub(super) fn is_eager(&self, data: &Data<'_>) -> bool {
        data.len() <= if data.is_registered() { self.eager } else { self.eager_unregistered }
    }

    /// What a sender can always have outstanding.
    fn promised(self, lane: Lane) -> Credit {
        let messages = if lane == Lane::Active { self.active } else { self.envelopes };
        Credit { messages, bytes: self.bytes }
    }

    /// Credit goes back when more than this of either kind is owed.
    pub(super) fn batch(self, lane: Lane) -> Credit {
        let Credit { messages, bytes } = self.promised(lane);
        Credit { messages: (messages / 4).min(4096), bytes: (bytes / 4).min(Self::BYTES) }
    }

    /// What a sender starts with: enough that credit held back for a batch breaks no promise.
    pub(super) fn window(self, lane: Lane) -> Credit {
        self.promised(lane).plus(self.batch(lane))
    }
}
