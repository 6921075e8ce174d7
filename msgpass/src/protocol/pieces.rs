//! The receiver's side of a message that takes several frames.

use super::bulk::{Chore, Lent};
use super::frame::Transfer;
use super::inbound::{Arrival, Body, Bytes, InboundId, Landing, Taker};
use super::session::Incoming;
use super::{Call, Credit, Envelope, Failure, Lane, Malformed, Outcome, Protocol};
use crate::matching::{Label, Member};

const UNASKED: Malformed = Malformed("data that was never announced or asked for");
const TOO_LONG: Malformed = Malformed("more data than it announced");

impl Protocol {
    pub(super) fn check_unused(&self, from: Member, transfer: Transfer) -> Result<(), Malformed> {
        match self.sessions[from].incoming.contains_key(&transfer) {
            true => Err(Malformed("two messages under one name")),
            false => Ok(()),
        }
    }

    pub(super) fn handle_begin(
        &mut self,
        from: Member,
        envelope: Envelope,
        transfer: Transfer,
        length: usize,
    ) -> Result<(), Malformed> {
        self.check_unused(from, transfer)?;
        let incoming = match envelope {
            Envelope::Matched(context, topic, element) => {
                let cost = Credit::eager(Lane::of_topic(topic), length);
                let body = Body::Arriving(Arrival::new(transfer));
                let inbound =
                    self.admit((Label { context, from, topic }, element, length), cost, body);
                self.place_message(inbound);
                Incoming::Matched(inbound)
            }
            _ => Incoming::Active { envelope, length, bytes: Vec::new() },
        };
        self.sessions[from].incoming.insert(transfer, incoming);
        Ok(())
    }

    pub(super) fn handle_data(
        &mut self,
        from: Member,
        transfer: Transfer,
        piece: &[u8],
    ) -> Result<Option<Call<'static>>, Malformed> {
        let incoming = &mut self.sessions[from].incoming;
        if let Some(Incoming::Active { envelope, length, bytes }) = incoming.get_mut(&transfer) {
            let missing = (*length - bytes.len()).checked_sub(piece.len()).ok_or(TOO_LONG)?;
            bytes.extend_from_slice(piece);
            if missing > 0 {
                return Ok(None);
            }
            let (envelope, bytes) = (*envelope, std::mem::take(bytes));
            incoming.remove(&transfer);
            return Ok(self.deliver(from, envelope, bytes.into()));
        }

        let (inbound, arrival, length) = self.awaiting(from, transfer)?;
        let missing = (length - arrival.filled).checked_sub(piece.len()).ok_or(TOO_LONG)?;
        arrival.append(piece);
        if missing == 0 {
            self.complete(inbound);
        }
        Ok(None)
    }

    pub(super) fn handle_lend(
        &mut self,
        from: Member,
        transfer: Transfer,
        lent: usize,
        key: &[u8],
    ) -> Result<(), Malformed> {
        let (inbound, arrival, length) = self.awaiting(from, transfer)?;
        if arrival.push.is_some() || !(1..=length - arrival.filled).contains(&lent) {
            return Err(TOO_LONG);
        }
        let lent = Lent { key: key.into(), end: arrival.filled + lent };
        self.chores.push_back((from, Chore::Fetch(inbound, Some(lent))));
        Ok(())
    }

    pub(super) fn handle_commit(&mut self, from: Member, id: Transfer) -> Result<(), Malformed> {
        let (inbound, arrival, length) = self.awaiting(from, id)?;
        if arrival.filled < arrival.push.map_or(length, |(_, offset)| offset) {
            return Err(Malformed("less data than it announced"));
        }
        self.complete(inbound);
        Ok(())
    }

    /// A message that is arriving, for which it is the sender's turn, and its length.
    fn awaiting(
        &mut self,
        from: Member,
        transfer: Transfer,
    ) -> Result<(InboundId, &mut Arrival, usize), Malformed> {
        let Some(&Incoming::Matched(id)) = self.sessions[from].incoming.get(&transfer) else {
            return Err(UNASKED);
        };
        let inbound = &mut self.inbounds[id];
        match &mut inbound.body {
            Body::Arriving(arrival) if arrival.reading.is_none() => {
                Ok((id, arrival, inbound.receipt.length))
            }
            _ => Err(UNASKED),
        }
    }

    fn complete(&mut self, id: InboundId) {
        let inbound = &mut self.inbounds[id];
        let (receipt, from) = (inbound.receipt, inbound.receipt.label.from);
        let Body::Arriving(mut arrival) =
            std::mem::replace(&mut inbound.body, Body::Whole(Bytes::new()))
        else {
            unreachable!("only what is arriving completes");
        };
        self.sessions[from].incoming.remove(&arrival.transfer);
        match (arrival.taker, &mut arrival.landing) {
            (Taker::NotYet, Landing::Held(bytes)) => {
                inbound.body = Body::Whole(std::mem::take(bytes).into());
            }
            (Taker::NotYet, Landing::Parked(loan, _)) => {
                inbound.body = Body::Whole(Bytes::from_slice(loan.read(0..receipt.length)));
            }
            (Taker::Receive(receive), landing) => {
                let taker = self.operations[receive].receive();
                if let Landing::Parked(parked, _) = landing {
                    taker.space.loan.write(0, parked.read(0..receipt.length));
                }
                taker.inbound = None;
                self.remove_inbound(id);
                self.finish(receive, Outcome::Received(receipt));
            }
            _ => drop(self.remove_inbound(id)),
        }
        self.end_bulk(from, *arrival);
    }

    /// A message that we refused is already gone.
    pub(super) fn handle_cancel(&mut self, from: Member, transfer: Transfer) {
        match self.sessions[from].incoming.remove(&transfer) {
            Some(Incoming::Active { envelope: Envelope::Request(_), .. }) => {
                self.sessions.repay_request(from);
            }
            Some(Incoming::Matched(inbound)) => {
                self.unexpected.remove(inbound);
                let Body::Arriving(arrival) = self.remove_inbound(inbound) else { return };
                let taker = arrival.taker;
                self.end_bulk(from, *arrival);
                // Only once no transfer can touch its buffer.
                if let Taker::Receive(receive) = taker {
                    self.operations[receive].receive().inbound = None;
                    self.chores.push_back((from, Chore::Repost(receive, Failure::Cancelled(from))));
                }
            }
            _ => {}
        }
    }

    fn end_bulk(&mut self, from: Member, arrival: Arrival) {
        let abort = arrival.reading.map(Chore::Abort);
        let revoke = arrival.push.map(|(grant, _)| Chore::Revoke(grant));
        let free = match arrival.landing {
            Landing::Parked(_, keep) => Some(Chore::Free(keep)),
            _ => None,
        };
        self.chores.extend([abort, revoke, free].into_iter().flatten().map(|chore| (from, chore)));
    }
}
