//! The receiver's side of a message that takes several frames.

use std::collections::hash_map::Entry;

use super::bulk::{Deferred, RemoteKey};
use super::frame::{Malformed, Transfer};
use super::matching::Position;
use super::receive::{Body, Bytes, Cost, Message};
use super::request::{Failure, Receipt, RequestId, Requests, Slot, State};
use super::{ActiveMessage, Envelope, Member, Protocol, Topic};
use crate::data::{Data, Element, KeepAlive};
use crate::transport::{Grant, Token};

const UNASKED: Malformed = Malformed("data that was never announced or asked for");
const TOO_LONG: Malformed = Malformed("more data than it announced");

/// A message's sender, and the sender's name for it.
pub(super) type ArrivalId = (Member, Transfer);

#[derive(Debug)]
pub(super) enum Incoming {
    Active { envelope: Envelope, length: usize, bytes: Vec<u8> },
    Matched(Box<Arrival>),
}

#[derive(Debug)]
pub(super) struct Arrival {
    pub(super) receipt: Receipt,
    pub(super) cost: Cost,
    /// Once begun, a message goes on arriving even if its receive is withdrawn.
    pub(super) place: Place,
    pub(super) destination: Destination,
    /// The bytes before this have landed.
    pub(super) filled: usize,
    pub(super) reading: Option<Token>,
    /// What lets the sender write the bytes from this offset on.
    pub(super) write_grant: Option<(Grant, usize)>,
    /// Cleared when a read has failed.
    pub(super) trusts_bulk: bool,
}

/// Who has the message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Place {
    Queued(Position),
    Reserved,
    Receive(RequestId),
    /// Its communicator or its collective is over.
    Nowhere,
}

/// Where the bytes go.
#[derive(Debug)]
pub(super) enum Destination {
    /// They stay with the sender, which may have sent a key to them.
    Unasked(Bytes),
    /// Into the buffer of the receive that has the message.
    Receive,
    /// Into the buffer of a receive that was withdrawn, which the sender may be writing to.
    Parked(Data<'static>, KeepAlive),
    Held(Vec<u8>),
}

impl Arrival {
    pub(super) fn is_announced(&self) -> bool {
        matches!(self.destination, Destination::Unasked(_))
    }

    /// The buffer that a bulk transfer may fill.
    pub(super) fn target<'a>(&'a self, requests: &'a Requests) -> Option<&'a Data<'static>> {
        let data = match (&self.destination, self.place) {
            (Destination::Receive, Place::Receive(id)) => &requests[id].data,
            (Destination::Parked(data, _), _) => data,
            _ => return None,
        };
        (self.trusts_bulk && data.is_contiguous()).then_some(data)
    }
}

impl Protocol {
    pub(super) fn arrival(&mut self, (from, transfer): ArrivalId) -> &mut Arrival {
        match self.sessions[from].incoming.get_mut(&transfer) {
            Some(Incoming::Matched(arrival)) => arrival,
            _ => unreachable!("it is named only while it is arriving"),
        }
    }

    pub(super) fn handle_first_fragment(
        &mut self,
        message @ (envelope, _, length): (Envelope, Element, usize),
        transfer: Transfer,
    ) -> Result<(), Malformed> {
        if envelope.is_matched() {
            return self.admit(message, transfer, (Cost::Eager, Destination::Held(Vec::new())));
        }
        let incoming = Incoming::Active { envelope, length, bytes: Vec::new() };
        self.start_incoming((envelope.member(), transfer), incoming)
    }

    pub(super) fn handle_request_to_send(
        &mut self,
        message: (Envelope, Element, usize),
        transfer: Transfer,
        key: &[u8],
    ) -> Result<(), Malformed> {
        self.admit(message, transfer, (Cost::Envelope, Destination::Unasked(key.into())))
    }

    fn admit(
        &mut self,
        (envelope, element, length): (Envelope, Element, usize),
        transfer: Transfer,
        (cost, destination): (Cost, Destination),
    ) -> Result<(), Malformed> {
        let receipt = Receipt { envelope, element, length, order: self.order.advance() };
        let arrival = Arrival {
            receipt,
            cost,
            place: Place::Nowhere,
            destination,
            filled: 0,
            reading: None,
            write_grant: None,
            trusts_bulk: true,
        };
        self.start_incoming((envelope.member(), transfer), Incoming::Matched(arrival.into()))?;
        self.place(Message { receipt, body: Body::Arriving(transfer) });
        Ok(())
    }

    fn start_incoming(&mut self, (from, name): ArrivalId, it: Incoming) -> Result<(), Malformed> {
        let Entry::Vacant(entry) = self.sessions[from].incoming.entry(name) else {
            return Err(Malformed("two messages under one name"));
        };
        entry.insert(it);
        Ok(())
    }

    /// Gives it to a receive that it fits.
    pub(super) fn direct(&mut self, id @ (from, transfer): ArrivalId, slot: Slot) {
        let place = Place::Receive(self.requests.id_at(slot));
        let receive = &mut self.requests[slot];
        (receive.state, receive.cold().arriving) = (State::Matched, Some(id));
        let Some(Incoming::Matched(arrival)) = self.sessions[from].incoming.get_mut(&transfer)
        else {
            unreachable!("it is named only while it is arriving");
        };
        arrival.place = place;
        match std::mem::replace(&mut arrival.destination, Destination::Receive) {
            Destination::Unasked(key) => {
                let key =
                    (!key.is_empty()).then_some(RemoteKey { key, end: arrival.receipt.length });
                self.deferred.push_back((from, Deferred::Fetch(transfer, key)));
            }
            Destination::Held(bytes) => receive.data.unpack(0, &bytes),
            parked => arrival.destination = parked,
        }
    }

    /// True if it completes an active message, which is then in `active`.
    pub(super) fn handle_fragment(
        &mut self,
        id @ (from, transfer): ArrivalId,
        fragment: &[u8],
        active: &mut ActiveMessage,
    ) -> Result<bool, Malformed> {
        let incoming = &mut self.sessions[from].incoming;
        let arrival = match incoming.get_mut(&transfer) {
            Some(Incoming::Active { envelope, length, bytes }) => {
                let missing =
                    (*length - bytes.len()).checked_sub(fragment.len()).ok_or(TOO_LONG)?;
                bytes.extend_from_slice(fragment);
                if missing == 0 {
                    active.adopt(*envelope, std::mem::take(bytes));
                    incoming.remove(&transfer);
                }
                return Ok(missing == 0);
            }
            other => senders_turn(other)?,
        };
        let (offset, length) = (arrival.filled, arrival.receipt.length);
        let missing = (length - offset).checked_sub(fragment.len()).ok_or(TOO_LONG)?;
        match (&mut arrival.destination, arrival.place) {
            (Destination::Receive, Place::Receive(receive)) => {
                self.requests[receive].data.unpack(offset, fragment);
            }
            (Destination::Parked(data, _), _) => data.unpack(offset, fragment),
            (Destination::Held(bytes), _) => bytes.extend_from_slice(fragment),
            _ => unreachable!("it has been asked for, and a receive that leaves takes its buffer"),
        }
        arrival.filled += fragment.len();
        if missing == 0 {
            self.complete_arrival(id);
        }
        Ok(false)
    }

    pub(super) fn handle_remote_key(
        &mut self,
        (from, transfer): ArrivalId,
        length: usize,
        key: &[u8],
    ) -> Result<(), Malformed> {
        let arrival = senders_turn(self.sessions[from].incoming.get_mut(&transfer))?;
        let missing = arrival.receipt.length - arrival.filled;
        if arrival.write_grant.is_some() || !(1..=missing).contains(&length) {
            return Err(TOO_LONG);
        }
        let key = RemoteKey { key: key.into(), end: arrival.filled + length };
        self.deferred.push_back((from, Deferred::Fetch(transfer, Some(key))));
        Ok(())
    }

    pub(super) fn handle_finished(&mut self, id: ArrivalId) -> Result<(), Malformed> {
        let arrival = senders_turn(self.sessions[id.0].incoming.get_mut(&id.1))?;
        if arrival.filled < arrival.write_grant.map_or(arrival.receipt.length, |(_, half)| half) {
            return Err(Malformed("less data than it announced"));
        }
        self.complete_arrival(id);
        Ok(())
    }

    fn complete_arrival(&mut self, id: ArrivalId) {
        let mut arrival = self.end_arrival(id);
        let Arrival { receipt, cost, place, .. } = *arrival;
        let mut bytes = || match &mut arrival.destination {
            Destination::Held(bytes) => std::mem::take(bytes),
            Destination::Parked(data, _) => data.to_vec(receipt.length),
            _ => Vec::new(),
        };
        match place {
            Place::Receive(receive) => {
                let request = &mut self.requests[receive];
                request.data.unpack(0, &bytes());
                request.note(receipt);
                request.cold().arriving = None;
                self.repay(receipt, cost);
                self.complete(receive.slot());
            }
            Place::Nowhere => self.repay(receipt, cost),
            place => self.held_at(place, receipt).body = Body::Complete(bytes().into(), cost),
        }
        self.end_bulk(*arrival);
    }

    /// A message that we refused is already gone.
    pub(super) fn handle_cancel(&mut self, id @ (from, transfer): ArrivalId) {
        match self.sessions[from].incoming.get(&transfer) {
            Some(&Incoming::Active { envelope, .. }) => {
                self.sessions[from].incoming.remove(&transfer);
                if let Topic::Active(_) = envelope.topic() {
                    self.sessions.repay_active(from);
                }
            }
            Some(Incoming::Matched(_)) => {
                let arrival = self.end_arrival(id);
                let Arrival { receipt, cost, place, .. } = *arrival;
                self.forget(place, receipt);
                self.repay(receipt, cost);
                self.end_bulk(*arrival);
                // Only once no transfer can touch its buffer.
                if let Place::Receive(receive) = place {
                    let repost = Deferred::Repost(receive, Failure::Cancelled(from));
                    self.deferred.push_back((from, repost));
                }
            }
            None => {}
        }
    }

    /// The message that is queued or reserved.
    pub(super) fn held_at(&mut self, place: Place, receipt: Receipt) -> &mut Message {
        match place {
            Place::Queued(position) => self.contexts.get_mut(receipt.envelope.context(), position),
            _ => self.reserved.get_mut(&receipt.order).expect("it is reserved"),
        }
    }

    /// Takes a message that will never be complete from whoever has it.
    pub(super) fn forget(&mut self, place: Place, receipt: Receipt) {
        match place {
            Place::Queued(position) => drop(self.dequeue(receipt.envelope.context(), position)),
            Place::Reserved => drop(self.reserved.remove(&receipt.order)),
            Place::Receive(receive) => self.requests[receive].cold().arriving = None,
            Place::Nowhere => {}
        }
    }

    pub(super) fn end_arrival(&mut self, (from, transfer): ArrivalId) -> Box<Arrival> {
        /// A table that is no larger than this is not worth making smaller.
        const KEPT: usize = 1024;
        let incoming = &mut self.sessions[from].incoming;
        let Some(Incoming::Matched(arrival)) = incoming.remove(&transfer) else {
            unreachable!("it is named only while it is arriving");
        };
        if incoming.capacity() > KEPT.max(8 * incoming.len()) {
            incoming.shrink_to_fit();
        }
        arrival
    }

    fn end_bulk(&mut self, arrival: Arrival) {
        let abort = arrival.reading.map(Deferred::Abort);
        let revoke = arrival.write_grant.map(|(grant, _)| Deferred::Revoke(grant));
        let free = match arrival.destination {
            Destination::Parked(_, buffer) => Some(Deferred::Free(buffer)),
            _ => None,
        };
        let from = arrival.receipt.envelope.member();
        self.deferred.extend([abort, revoke, free].into_iter().flatten().map(|it| (from, it)));
    }
}

/// A message that we have asked for, and are not reading.
fn senders_turn(incoming: Option<&mut Incoming>) -> Result<&mut Arrival, Malformed> {
    match incoming {
        Some(Incoming::Matched(it)) if !it.is_announced() && it.reading.is_none() => Ok(it),
        _ => Err(UNASKED),
    }
}
