//! Bringing receives and messages together, where one has to wait for the other.

use smallvec::SmallVec;

use super::arrival::Place;
use super::credit::{Credit, Lane};
use super::frame::{Header, Transfer};
use super::matching::Position;
use super::request::{Allocate, Failure, Kind, Receipt, RequestId, Site, Slot, State};
use super::{Context, Envelope, Pattern, Protocol};
use crate::data::{Data, Element};

/// A short message needs no allocation even if it is early.
pub(super) type Bytes = SmallVec<[u8; 32]>;

/// A message that no receive has taken.
#[derive(Debug)]
pub(super) struct Message {
    pub(super) receipt: Receipt,
    pub(super) body: Body,
}

#[derive(Debug)]
pub(super) enum Body {
    /// With what its sender gets back when it is gone.
    Complete(Bytes, Cost),
    /// The rest is in its sender's session.
    Arriving(Transfer),
    /// Its sender exited first. It fails one receive, which so takes no later message for it.
    Unfinished,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cost {
    Eager,
    Envelope,
    /// A receive has given it back, after it was paid for.
    Nothing,
}

impl Cost {
    pub(super) fn of(self, Receipt { envelope, length, .. }: Receipt) -> Credit {
        match self {
            Self::Eager => Credit::eager(Lane::of(envelope), length),
            Self::Envelope => Credit::ENVELOPE,
            Self::Nothing => Credit::default(),
        }
    }
}

impl Protocol {
    /// Starts a receive whose buffer is made to fit its message. A flush must follow.
    pub(crate) fn post_allocating(
        &mut self,
        pattern: Pattern,
        (empty, allocate): (Data<'static>, Allocate),
        site: Site,
    ) -> RequestId {
        let id = self.insert_receive((Kind::OwningReceive, pattern), (empty, Some(allocate)), site);
        if !self.take_queued(id.slot()) {
            self.posted.push(&mut self.requests, id.slot());
        }
        id
    }

    /// Starts a receive of the message that a probe has [reserved](Self::reserve).
    pub(crate) fn post_reserved(
        &mut self,
        receipt: Receipt,
        buffer: (Data<'static>, Option<Allocate>),
        site: Site,
    ) -> RequestId {
        let kind = buffer.1.map_or(Kind::BorrowingReceive, |_| Kind::OwningReceive);
        let id = self.insert_receive((kind, receipt.envelope.exactly()), buffer, site);
        self.settle_for_match(id);
        match self.reserved.remove(&receipt.order) {
            None => self.fail(id.slot(), Failure::Cancelled(receipt.envelope.member())),
            Some(message) if self.fit(id.slot(), receipt) => self.attach(id.slot(), message),
            Some(message) => self.place(message),
        }
        id
    }

    fn insert_receive(
        &mut self,
        what: (Kind, Pattern),
        (data, allocate): (Data<'static>, Option<Allocate>),
        site: Site,
    ) -> RequestId {
        let id = self.requests.insert(what, data, self.order.advance(), site);
        self.requests[id].cold().allocate = allocate;
        id
    }

    /// The message that a receive would take now.
    pub(crate) fn probe(&mut self, pattern: Pattern) -> Option<Receipt> {
        let (queue, position) = self.contexts.first(pattern)?;
        Some(queue.get_mut(position).receipt)
    }

    /// As [`probe`](Self::probe), and keeps the message for [`post_reserved`](Self::post_reserved).
    pub(crate) fn reserve(&mut self, pattern: Pattern) -> Option<Receipt> {
        let (_, position) = self.contexts.first(pattern)?;
        let message = self.dequeue(pattern.context(), position);
        let receipt = message.receipt;
        self.note_place(&message, Place::Reserved);
        self.reserved.insert(receipt.order, message);
        Some(receipt)
    }

    pub(crate) fn unreserve(&mut self, receipt: Receipt) {
        if let Some(message) = self.reserved.remove(&receipt.order) {
            self.place(message);
        }
    }

    /// Lets a receive have the message that it has matched, and no other if that one is cancelled.
    pub(crate) fn settle_for_match(&mut self, id: RequestId) {
        self.requests[id].cold().is_reserved = true;
    }

    /// Finds another message for a receive whose own will never be complete.
    pub(super) fn repost(&mut self, id: RequestId, otherwise: Failure) {
        let receive = &mut self.requests[id];
        receive.state = State::Started;
        if receive.cold().allocate.is_some() {
            receive.data.clear();
            receive.cold().keep_alive = None;
        }
        if receive.cold().is_reserved {
            self.fail(id.slot(), otherwise);
        } else if !self.take_queued(id.slot()) {
            self.posted.put_back(&mut self.requests, id.slot());
        }
    }

    /// False if no queued message matches the receive. One that does not fit fails it, and stays.
    #[inline(never)]
    pub(super) fn take_queued(&mut self, slot: Slot) -> bool {
        let pattern = self.requests[slot].key;
        let Some((queue, position)) = self.contexts.first(pattern) else { return false };
        let receipt = queue.get_mut(position).receipt;
        if self.fit(slot, receipt) {
            let message = self.dequeue(pattern.context(), position);
            self.attach(slot, message);
        }
        true
    }

    /// For an eager message that is not simply for the first receive in line.
    #[inline(never)]
    pub(super) fn match_or_queue(&mut self, envelope: Envelope, element: Element, payload: &[u8]) {
        let receipt =
            Receipt { envelope, element, length: payload.len(), order: self.order.advance() };
        match self.claim(receipt) {
            Some(slot) => {
                self.repay(receipt, Cost::Eager);
                self.fill(slot, receipt, payload);
            }
            None => {
                let body = Body::Complete(Bytes::from_slice(payload), Cost::Eager);
                self.enqueue(Message { receipt, body });
            }
        }
    }

    /// Gives a message to the earliest receive that takes it, or else queues it.
    pub(super) fn place(&mut self, message: Message) {
        if self.is_behind_a_gap(message.receipt) {
            return self.discard(message);
        }
        match self.claim(message.receipt) {
            Some(slot) => self.attach(slot, message),
            None => self.enqueue(message),
        }
    }

    /// Takes the earliest posted receive that the message fits. Those before it fail.
    #[inline(always)]
    fn claim(&mut self, receipt: Receipt) -> Option<Slot> {
        loop {
            let slot = self.posted.take(&mut self.requests, receipt.envelope)?;
            if self.fit(slot, receipt) {
                return Some(slot);
            }
        }
    }

    #[inline(always)]
    fn fit(&mut self, slot: Slot, receipt: Receipt) -> bool {
        let Err(misfit) = self.requests[slot].fit(receipt) else { return true };
        self.fail(slot, Failure::Misfit(receipt, misfit));
        false
    }

    #[inline(always)]
    fn attach(&mut self, slot: Slot, Message { receipt, body }: Message) {
        match body {
            Body::Complete(bytes, cost) => {
                self.repay(receipt, cost);
                self.fill(slot, receipt, &bytes);
            }
            Body::Arriving(transfer) => self.direct((receipt.envelope.member(), transfer), slot),
            Body::Unfinished => self.fail(slot, Failure::Unfinished(receipt)),
        }
    }

    #[inline(always)]
    fn fill(&mut self, slot: Slot, receipt: Receipt, bytes: &[u8]) {
        let receive = &mut self.requests[slot];
        receive.data.unpack(0, bytes);
        receive.note(receipt);
        self.complete(slot);
    }

    #[inline(always)]
    fn enqueue(&mut self, message: Message) {
        let Receipt { envelope, .. } = message.receipt;
        let transfer = if let Body::Arriving(it) = message.body { Some(it) } else { None };
        match (self.contexts.enqueue(message), transfer) {
            (Ok(position), Some(transfer)) => {
                self.arrival((envelope.member(), transfer)).place = Place::Queued(position);
            }
            (Ok(_), None) => {}
            (Err(message), _) => self.discard(message),
        }
    }

    #[inline(always)]
    pub(super) fn dequeue(&mut self, context: Context, position: Position) -> Message {
        let message = self.contexts.remove(context, position);
        for (position, from, transfer) in self.contexts.compact(context) {
            self.arrival((from, transfer)).place = Place::Queued(position);
        }
        message
    }

    fn note_place(&mut self, message: &Message, place: Place) {
        if let Body::Arriving(transfer) = message.body {
            self.arrival((message.receipt.envelope.member(), transfer)).place = place;
        }
    }

    /// Drops a message that no receive will ever take.
    pub(super) fn discard(&mut self, message: Message) {
        let from = message.receipt.envelope.member();
        match message.body {
            Body::Complete(_, cost) => self.repay(message.receipt, cost),
            Body::Arriving(transfer) if self.arrival((from, transfer)).is_announced() => {
                self.end_arrival((from, transfer));
                self.repay(message.receipt, Cost::Envelope);
                self.sessions.queue_setback(from, Header::Refuse(transfer), &[]);
            }
            Body::Arriving(_) => self.note_place(&message, Place::Nowhere),
            Body::Unfinished => {}
        }
    }

    #[inline]
    pub(super) fn repay(&mut self, receipt: Receipt, cost: Cost) {
        let envelope = receipt.envelope;
        self.sessions.repay(envelope.member(), Lane::of(envelope), cost.of(receipt));
    }
}
