//! What a member keeps for one other, across all the views that they share.

use std::mem::take;
use std::sync::atomic::AtomicU64;

use farside_fabric::internal::job::encode;
use serde::{Deserialize, Serialize};

use super::MemberId;
use super::change::{Decision, Report};
use super::order::Status;
use super::records::{Kind, Records, header};
use super::ring::{Corrupt, Ring};
use crate::PeerLost;

/// A window between two members.
pub(in crate::group) trait Wire {
    /// Once this is true, the inbox has all that it will ever have.
    fn is_lost(&mut self) -> bool;

    fn inbox(&self) -> &[AtomicU64];

    /// Says that word `at` is about to be written.
    fn prefetch(&self, _at: usize) {}

    /// False if the link is busy. One that is lost takes everything.
    fn write(&mut self, at: usize, words: &[u64]) -> bool;

    /// Sends off what was written, and wakes the peer. False if the link turns out to be lost.
    fn commit(&mut self) -> bool {
        true
    }

    /// Gives why it was lost, if it was.
    fn close(self, how: Closing) -> Option<PeerLost>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::group) enum Closing {
    /// What was written lands first.
    Graceful,
    Abrupt,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Control {
    /// To one that would join: the sender has a link to it, and is in this view.
    Hello {
        view: u64,
        members: Vec<MemberId>,
    },
    /// From one that would join: it has had that from every member of the view.
    Ready {
        view: u64,
    },
    Report(Report),
    Propose(Decision),
    /// The sender has installed this, and all that follows on the link is of the new view.
    Decide(Decision),
    /// The same for the member that joins, with the sequence number that the view starts at.
    Welcome(Decision, u64),
    /// The last chunk of the state as of this view has been sent, or else its donor has given up.
    StateEnd {
        view: u64,
        is_complete: bool,
    },
    /// The application has taken chunks of this size.
    StateTaken(usize),
}

#[derive(Debug)]
pub(in crate::group) struct Link<W> {
    pub(in crate::group) id: MemberId,
    pub(in crate::group) wire: W,
    pub(super) ring: Ring,
    pub(super) inbox: Records,
    pub(super) outbox: Records,
    /// Whether a record has gone past the outbox since the last send.
    has_posted: bool,
    /// Its rank in our view, if it is a member.
    pub(super) rank: Option<usize>,
    /// The view that its records are of.
    pub(super) view: u64,
    /// The last status of ours in the outbox or beyond, and how many bytes may be ahead of it.
    pub(super) told: Status,
    status_behind: usize,
    pub(super) hello: Option<(u64, Vec<MemberId>)>,
    pub(super) ready_for: Option<u64>,
    /// The size of the chunks that it has not taken yet.
    pub(super) state_in_flight: usize,
    /// Set when the link is to be closed.
    pub(super) closing: Option<Closing>,
}

impl<W: Wire> Link<W> {
    pub(super) fn new(id: MemberId, wire: W, ring_words: usize) -> Self {
        Self {
            id,
            wire,
            ring: Ring::new(ring_words),
            inbox: Records::default(),
            outbox: Records::default(),
            has_posted: false,
            rank: None,
            view: 0,
            told: Status::default(),
            status_behind: 0,
            hello: None,
            ready_for: None,
            state_in_flight: 0,
            closing: None,
        }
    }

    pub(super) fn tell(&mut self, control: &Control) {
        self.outbox.push(Kind::Control, 0, &encode(control));
    }

    /// Moves what has landed to the inbox.
    #[inline(always)]
    pub(super) fn receive(&mut self) -> Result<(), Corrupt> {
        self.ring.receive(&self.wire, &mut self.inbox)
    }

    /// Writes the first record after a send straight to the ring, if it can. Any others are queued,
    /// to go as one frame.
    #[inline(always)]
    pub(super) fn post(&mut self, record: &[u64]) {
        let is_first = !self.has_posted && self.outbox.is_empty();
        if is_first && self.ring.send_whole(record, &mut self.wire) {
            self.has_posted = true;
        } else {
            self.outbox.push_words(record);
        }
    }

    /// A link that is behind is queued one status at a time, however often ours changes.
    #[inline(always)]
    pub(super) fn tell_status(&mut self, status: Status) {
        if status != self.told && self.status_behind == 0 {
            self.post(&[header(Kind::Status, 0, size_of::<u64>()), status.clock, status.have]);
            (self.told, self.status_behind) = (status, self.outbox.size());
        }
    }

    /// Sends what was posted, and as much of the outbox as has room. True if anything happened.
    #[inline(always)]
    pub(super) fn send(&mut self) -> bool {
        let (has_posted, is_due) = (take(&mut self.has_posted), self.ring.is_due(&self.outbox));
        if !has_posted && !is_due {
            return false;
        }
        let moved = is_due && self.send_outbox();
        let is_lost = !self.wire.commit();
        self.ring.prefetch_ahead(&self.wire);
        has_posted || moved || is_lost
    }

    #[inline(never)]
    fn send_outbox(&mut self) -> bool {
        let before = self.outbox.size();
        let moved = self.ring.send(&mut self.outbox, &mut self.wire);
        self.status_behind = self.status_behind.saturating_sub(before - self.outbox.size());
        moved
    }

    pub(super) fn is_drained(&self) -> bool {
        self.outbox.is_empty() && self.ring.is_idle()
    }
}
