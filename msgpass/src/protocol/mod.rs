//! Matching, rendezvous and credits, as a state machine with no I/O of its own and no clock.
//!
//! Frames come in through [`Protocol::handle_frame`], and callers start and release operations.
//! Each of those only changes state; [`Protocol::flush`] then gives the transports what is due.
//!
//! A short message is sent at once, whole or as `Begin` and `Data`. Any other is offered:
//!
//! ```text
//! sender                                receiver
//!   Offer (key?)              ->        matches a receive
//!                             <-        Push (key)            if both are to copy
//!   writes the second half              reads the first, or all
//!                             <-        Want (what it has)
//!   Commit | Lend (key) | Data...  ->   Lend leads to a read, and the next Want
//! ```
//!
//! The sender has the last word, so bytes that were read after it gave up are never delivered.

#![deny(unsafe_code)]

#[allow(unsafe_code, reason = "it lends the callers' buffers to the transports")]
mod bulk;
mod contexts;
mod credit;
mod flush;
mod frame;
mod inbound;
mod operation;
mod outbox;
mod pieces;
mod receive;
mod release;
mod send;
mod session;
mod table;
#[cfg(test)]
#[allow(unsafe_code, reason = "they stand in for callers and for a device")]
mod tests;

use std::borrow::Cow;
use std::collections::VecDeque;

pub(crate) use credit::Limits;
use farside_fabric::internal::job::PeerMap;
pub(crate) use frame::{Crash, Envelope, Header, Malformed};
pub(crate) use inbound::InboundId;
pub(crate) use operation::{
    Failure, Misfit, Mode, Operation, OperationId, Outcome, Receipt, Send, Site, Space, Stage,
    Task, Tenure,
};
pub(crate) use session::{Session, Sessions, check_handler};
use slotmap::SlotMap;

use self::bulk::Chore;
use self::contexts::Contexts;
use self::credit::{Credit, Lane};
use self::inbound::{Body, Inbound};
use self::operation::{Audience, Want};
use self::session::Incoming;
use self::table::Table;
use crate::HandlerId;
use crate::matching::{Label, Member, Order, Posted, Unexpected};

#[derive(Debug)]
pub(crate) struct Protocol {
    pub(crate) sessions: Sessions,
    operations: Table,
    inbounds: SlotMap<InboundId, Inbound>,
    posted: Posted<OperationId>,
    unexpected: Unexpected<InboundId>,
    order: Order,
    contexts: Contexts,
    /// What needs a transport, and so cannot be done while one lends a frame.
    chores: VecDeque<(Member, Chore)>,
    tokens_issued: u64,
    /// Watched operations that have their outcome.
    pub(crate) finished: Vec<OperationId>,
    /// Counts of outcomes, so that a wait on many operations need not look at each every time.
    pub(crate) outcomes: u64,
    pub(crate) failures: u64,
}

/// An active message that is ready for its handler.
#[derive(Debug)]
pub(crate) struct Call<'a> {
    pub(crate) handler: HandlerId,
    pub(crate) is_request: bool,
    pub(crate) payload: Cow<'a, [u8]>,
}

impl Protocol {
    pub(crate) fn new(sessions: PeerMap<Session>) -> Self {
        Self {
            sessions: Sessions::new(sessions),
            operations: Table::default(),
            inbounds: SlotMap::default(),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            order: Order::default(),
            contexts: Contexts::new(),
            chores: VecDeque::new(),
            tokens_issued: 0,
            finished: Vec::new(),
            outcomes: 0,
            failures: 0,
        }
    }

    /// `None` once it is released.
    #[inline(always)]
    pub(crate) fn operation(&self, id: OperationId) -> Option<&Operation> {
        self.operations.get(id)
    }

    /// Those that have no outcome yet.
    pub(crate) fn pending(&self) -> impl Iterator<Item = (OperationId, &Operation)> {
        self.operations.iter().filter(|(_, operation)| operation.outcome.is_none())
    }

    /// Whether nothing will happen here until a frame arrives or a caller acts.
    pub(crate) fn is_at_rest(&self) -> bool {
        !self.is_due() && self.sessions.iter().all(|(_, session)| session.in_bulk.is_empty())
    }

    /// The messages that wait for a receive, in no particular order.
    pub(crate) fn queued(&self) -> impl Iterator<Item = Label> {
        self.unexpected.iter().map(|(_, label)| label)
    }

    #[inline(always)]
    pub(crate) fn handle_frame<'f>(
        &mut self,
        from: Member,
        frame: &'f [u8],
    ) -> Result<Option<Call<'f>>, Malformed> {
        self.sessions[from].link.counters.frames_received.add(1);
        match Header::decode_whole(frame) {
            Some((envelope, payload)) => Ok(self.deliver(from, envelope, payload.into())),
            None => self.handle_any_frame(from, frame),
        }
    }

    #[inline(never)]
    fn handle_any_frame<'f>(
        &mut self,
        from: Member,
        frame: &'f [u8],
    ) -> Result<Option<Call<'f>>, Malformed> {
        let (header, payload) = Header::decode(frame)?;
        match header {
            Header::Whole(envelope) => return Ok(self.deliver(from, envelope, payload.into())),
            Header::Begin { envelope, transfer, length } => {
                self.handle_begin(from, envelope, transfer, length)?;
                return self.handle_data(from, transfer, payload);
            }
            Header::Offer { context, topic, element, transfer, length } => {
                let (label, offer) =
                    (Label { context, from, topic }, Body::Offered(transfer, payload.into()));
                self.check_unused(from, transfer)?;
                let id = self.admit((label, element, length), Credit::ENVELOPE, offer);
                self.sessions[from].incoming.insert(transfer, Incoming::Matched(id));
                self.place_message(id);
            }
            Header::Data(transfer) => return self.handle_data(from, transfer, payload),
            Header::Lend { transfer, length } => {
                self.handle_lend(from, transfer, length, payload)?;
            }
            Header::Commit(transfer) => self.handle_commit(from, transfer)?,
            Header::Cancel(transfer) => self.handle_cancel(from, transfer),
            Header::Want { transfer, offset, bulk } => {
                self.handle_want(from, transfer.into(), Want { offset, bulk })?;
            }
            Header::Push { transfer, offset } => {
                self.handle_push(from, transfer.into(), offset, payload)?;
            }
            Header::Refuse(transfer) => self.handle_refusal(from, transfer.into()),
            Header::Credit(lane, credit) => {
                self.sessions.touch(from).lanes[lane as usize].credit.add(credit);
            }
            Header::Abort { context, sequence } => {
                self.contexts.handle_abort(context, sequence, from, payload);
            }
            Header::Blame(crash) => {
                self.sessions[from].blames = Some(crash);
                self.sessions.crash = Some(crash);
            }
        }
        Ok(None)
    }

    /// Takes in a message that has all of its bytes.
    #[inline(always)]
    fn deliver<'f>(
        &mut self,
        from: Member,
        envelope: Envelope,
        payload: Cow<'f, [u8]>,
    ) -> Option<Call<'f>> {
        match envelope {
            Envelope::Request(handler) => Some(Call { handler, is_request: true, payload }),
            Envelope::Reply(handler) => Some(Call { handler, is_request: false, payload }),
            Envelope::Matched(context, topic, element) => {
                self.handle_whole(Label { context, from, topic }, element, &payload);
                None
            }
        }
    }

    #[inline(always)]
    fn finish(&mut self, id: OperationId, outcome: Outcome) {
        let operation = &mut self.operations[id];
        operation.outcome = Some(outcome);
        self.outcomes += 1;
        self.failures += u64::from(matches!(outcome, Outcome::Failed(_)));
        if operation.audience != Audience::Caller {
            self.announce(id);
        }
    }
}
