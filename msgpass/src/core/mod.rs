//! Requests, matching, eager and rendezvous transfers and credits, as a state machine with no clock.
//!
//! Frames come in through [`Transports::deliver`], and callers start and release requests. Apart
//! from a short send, each of those only changes state; [`Protocol::flush`] then gives the
//! transports what is due. [`eager`] has the whole way of a short message.
//!
//! An eager message leaves at once, in one frame or as fragments. Any other has a rendezvous:
//!
//! ```text
//! sender                                   receiver
//!   RequestToSend (key?)             ->    matches a receive
//!                                    <-    ClearToWrite (key)       if both are to copy
//!   writes the second half                 reads the first, or all
//!                                    <-    ClearToSend (what it has)
//!   Finished | RemoteKey | Fragment  ->    a key leads to a read, and the next ClearToSend
//! ```
//!
//! The sender has the last word, so bytes that were read after it gave up are never delivered.

mod arrival;
#[allow(unsafe_code, reason = "it lends the requests' buffers to the transports")]
mod bulk;
mod contexts;
mod counters;
mod credit;
mod eager;
mod envelope;
mod flush;
mod frame;
mod matching;
mod outbox;
mod receive;
mod release;
mod request;
mod send;
mod session;
#[cfg(test)]
#[allow(unsafe_code, reason = "they stand in for callers and for a device")]
mod tests;
mod transports;

use std::collections::VecDeque;

pub(crate) use counters::Counters;
pub(crate) use credit::Limits;
pub(crate) use eager::{ActiveMessage, Delivery, Port, Posting, Trouble};
pub(crate) use envelope::{Context, Envelope, Member, Pattern, Round, Topic};
use farside_fabric::internal::job::PeerMap;
pub(crate) use frame::Crash;
pub(crate) use request::{
    Allocate, Failure, Kind, Misfit, Owner, Receipt, Request, RequestId, Site, State,
};
use rustc_hash::FxHashMap;
pub(crate) use session::{Session, Sessions, check_handler};
pub(crate) use transports::{Route, TransportIndex, Transports};

use self::bulk::Deferred;
use self::contexts::Contexts;
use self::envelope::Order;
use self::frame::{Header, Malformed};
use self::matching::Posted;
use self::receive::Message;
use self::request::{Clearance, Requests, Slot};

#[derive(Debug)]
pub(crate) struct Protocol {
    pub(crate) sessions: Sessions,
    requests: Requests,
    posted: Posted,
    /// They hold the messages that wait for a receive.
    contexts: Contexts,
    /// Messages that a matched probe keeps for itself.
    reserved: FxHashMap<Order, Message>,
    order: Order,
    /// What needs a transport, and so cannot be done while one lends a frame.
    deferred: VecDeque<(Member, Deferred)>,
    tokens_issued: u64,
    /// Futures that are over, and collectives of which a step is.
    pub(crate) finished: VecDeque<RequestId>,
    /// Counts of requests that are over, so that a wait on many need not look at each every time.
    pub(crate) outcomes: u64,
    pub(crate) failures: u64,
    outcomes_at_last_trim: u64,
}

impl Protocol {
    pub(crate) fn new(sessions: PeerMap<Session>) -> Self {
        Self {
            sessions: Sessions::new(sessions),
            requests: Requests::new(),
            posted: Posted::new(),
            contexts: Contexts::new(),
            reserved: FxHashMap::default(),
            order: Order::default(),
            deferred: VecDeque::new(),
            tokens_issued: 0,
            finished: VecDeque::new(),
            outcomes: 0,
            failures: 0,
            outcomes_at_last_trim: 0,
        }
    }

    /// `None` once it is released.
    #[inline(always)]
    pub(crate) fn request(&self, id: RequestId) -> Option<&Request> {
        self.requests.get(id)
    }

    /// The sends and receives that are not over.
    pub(crate) fn pending(&self) -> impl Iterator<Item = (RequestId, &Request)> {
        self.requests.iter().filter(|(_, it)| !it.is_over() && it.kind != Kind::Collective)
    }

    /// The collectives that do not block, and are not over.
    pub(crate) fn pending_collectives(&self) -> impl Iterator<Item = RequestId> {
        let is_one = |it: &Request| !it.is_over() && it.kind == Kind::Collective;
        self.requests.iter().filter(move |(_, it)| is_one(it)).map(|(id, _)| id)
    }

    /// Whether nothing will happen here until a frame arrives or a caller acts.
    pub(crate) fn is_at_rest(&self) -> bool {
        !self.is_due() && self.sessions.iter().all(|(_, session)| session.in_bulk.is_empty())
    }

    /// Gives back the memory that a great many requests took, if they are released.
    pub(crate) fn trim(&mut self) {
        // Looking costs as much as there were requests.
        const EVERY: u64 = 8192;
        if self.outcomes - self.outcomes_at_last_trim >= EVERY || self.requests.is_obstacle_gone() {
            self.outcomes_at_last_trim = self.outcomes;
            self.requests.trim();
            self.posted.trim();
        }
    }

    /// Takes in a frame that is not a whole message. True if that has put an active message in `active`.
    #[inline(never)]
    fn handle_frame(
        &mut self,
        from: Member,
        frame: &[u8],
        active: &mut ActiveMessage,
    ) -> Result<bool, Malformed> {
        let (header, payload) = Header::decode(from, frame)?;
        match header {
            Header::Eager(..) => unreachable!("the delivery loop takes those itself"),
            Header::FirstFragment { envelope, element, transfer, length } => {
                self.handle_first_fragment((envelope, element, length), transfer)?;
                return self.handle_fragment((from, transfer), payload, active);
            }
            Header::RequestToSend { envelope, element, transfer, length } => {
                self.handle_request_to_send((envelope, element, length), transfer, payload)?;
            }
            Header::Fragment(transfer) => {
                return self.handle_fragment((from, transfer), payload, active);
            }
            Header::RemoteKey { transfer, length } => {
                self.handle_remote_key((from, transfer), length, payload)?;
            }
            Header::Finished(transfer) => self.handle_finished((from, transfer))?,
            Header::Cancel(transfer) => self.handle_cancel((from, transfer)),
            Header::ClearToSend { transfer, offset, bulk } => {
                self.handle_clear_to_send(from, transfer.into(), Clearance { offset, bulk })?;
            }
            Header::ClearToWrite { transfer, offset } => {
                self.handle_clear_to_write(from, transfer.into(), offset, payload)?;
            }
            Header::Refuse(transfer) => self.handle_refusal(from, transfer.into()),
            Header::Credit(lane, credit) => self.sessions.add_credit(from, lane, credit),
            Header::Abort { context, sequence } => {
                self.finished.extend(self.contexts.handle_abort(
                    (context, sequence),
                    from,
                    payload,
                ));
            }
            Header::Crash(crash) => {
                self.sessions[from].blames = Some(crash);
                self.sessions.crash = Some(crash);
            }
        }
        Ok(false)
    }

    fn complete(&mut self, slot: Slot) {
        self.end(slot, State::Complete);
    }

    fn fail(&mut self, slot: Slot, failure: Failure) {
        self.requests[slot].cold().failure = Some(failure);
        self.failures += 1;
        self.end(slot, State::Failed);
    }

    fn end(&mut self, slot: Slot, state: State) {
        let request = &mut self.requests[slot];
        request.state = state;
        self.outcomes += 1;
        if request.owner != Owner::CALLER {
            self.tell_owner(slot);
        }
    }
}
