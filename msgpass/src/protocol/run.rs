//! Short messages that come one after the other from one peer, each for the next receive in line.
//!
//! This is what [`Protocol::handle_frame`] would do with them, with the books kept once for all.

use super::operation::{Audience, Operation, Outcome, Receipt, Task, Tenure};
use super::{Credit, Envelope, Header, Lane, Protocol};
use crate::matching::{Label, Member, Topic};

/// Its end gives back the credit for what it took.
pub(crate) struct Run<'p> {
    protocol: &'p mut Protocol,
    from: Member,
    taken: Credit,
}

impl Protocol {
    /// Whether a [`Run`] could take anything.
    #[inline(always)]
    pub(crate) fn has_receives_in_line(&self) -> bool {
        // A chore may be about to put an earlier receive back.
        self.posted.next_in_line().is_some() && self.chores.is_empty()
    }

    #[inline(always)]
    pub(crate) fn start_run(&mut self, from: Member) -> Run<'_> {
        Run { protocol: self, from, taken: Credit::default() }
    }
}

impl Run<'_> {
    /// So that other peers, and whoever waits for the first of these, get their turn.
    const LONGEST: u32 = 64;

    #[inline(always)]
    pub(crate) fn wants_more(&self) -> bool {
        self.taken.messages < Self::LONGEST && self.protocol.posted.next_in_line().is_some()
    }

    /// False if the frame is anything else, and then nothing has changed.
    #[inline(always)]
    pub(crate) fn take(&mut self, frame: &[u8]) -> bool {
        let Protocol { posted, operations, order, .. } = &mut *self.protocol;
        let Some((Envelope::Matched(context, Topic::Tag(tag), element), payload)) =
            Header::decode_whole(frame)
        else {
            return false;
        };
        let (label, length) =
            (Label { context, from: self.from, topic: Topic::Tag(tag) }, payload.len());
        let Some(Operation {
            task: Task::Receive(receive),
            outcome,
            audience: Audience::Caller,
            ..
        }) = posted.next_if_it_accepts(label).map(|id| &mut operations[id])
        else {
            return false;
        };
        let space = &mut receive.space;
        if matches!(space.tenure, Tenure::Made(_)) || !space.holds(length, element) {
            return false;
        }
        space.loan.write(0, payload);
        *outcome =
            Some(Outcome::Received(Receipt { label, element, length, order: order.advance() }));
        posted.advance_line();
        self.taken.add(Credit::eager(Lane::Tagged, length));
        true
    }
}

impl Drop for Run<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let (protocol, count) = (&mut *self.protocol, self.taken.messages.into());
        protocol.outcomes += count;
        protocol.sessions[self.from].link.counters.frames_received.add(count);
        protocol.sessions.repay(self.from, Lane::Tagged, self.taken);
    }
}
