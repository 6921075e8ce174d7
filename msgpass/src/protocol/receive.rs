//! Bringing receives and messages together.

use super::bulk::{Chore, Lent};
use super::inbound::{Arrival, Body, Inbound, InboundId, Landing, Taker};
use super::operation::{Failure, Operation, OperationId, Outcome, Receipt, Receive, Task};
use super::{Credit, Envelope, Header, Lane, Protocol, Site, Space};
use crate::buffer::Element;
use crate::matching::{Label, Member, Pattern};

impl Protocol {
    #[inline(always)]
    pub(crate) fn post(&mut self, pattern: Pattern, space: Space, site: Site) -> OperationId {
        let order = self.order.advance();
        let receive = Receive { pattern, order, space, inbound: None, is_reserved: false };
        let id = self.operations.insert(|| Operation::new(Task::Receive(receive), site));
        match self.unexpected.first(pattern) {
            None => self.posted.insert(id, pattern, order),
            Some(inbound) => self.take_queued(id, inbound),
        }
        id
    }

    /// Whether a new receive would get the next message that it accepts, and nothing waits to leave.
    #[inline(always)]
    pub(crate) fn has_nothing_queued(&self) -> bool {
        self.operations.is_empty() && self.inbounds.is_empty() && !self.is_due()
    }

    /// Takes back a short receive that is the only thing queued, for a caller that will
    /// [`catch`](Self::catch) its message or else post it again.
    #[inline(always)]
    pub(crate) fn recall_if_alone(&mut self, id: OperationId) -> Option<(Pattern, Space, Site)> {
        /// A longer buffer is likely to get a message in several frames.
        const SHORT: usize = 8 << 10;
        let is_alone = self.operations.len() == 1 && self.inbounds.is_empty();
        let Operation { task: Task::Receive(receive), site, .. } = self
            .operations
            .get(id)
            .filter(|_| is_alone && self.posted.next_in_line() == Some(id))?
        else {
            return None;
        };
        let recalled = (receive.space.loan.len() <= SHORT).then_some((
            receive.pattern,
            receive.space,
            *site,
        ))?;
        self.posted.advance_line();
        self.operations.remove(id);
        Some(recalled)
    }

    /// Takes a frame if it is a whole message for a receive that has not been posted.
    #[inline(always)]
    pub(crate) fn catch(
        &mut self,
        from: Member,
        frame: &[u8],
        pattern: Pattern,
        mut space: Space,
    ) -> Option<Receipt> {
        let (Envelope::Matched(context, topic, element), payload) = Header::decode_whole(frame)?
        else {
            return None;
        };
        let (label, length) = (Label { context, from, topic }, payload.len());
        if !pattern.accepts(label) || !space.holds(length, element) {
            return None;
        }
        space.loan.write(0, payload);
        self.sessions[from].link.counters.frames_received.add(1);
        let lane = Lane::of_topic(topic);
        self.sessions.repay(from, lane, Credit::eager(lane, length));
        Some(Receipt { label, element, length, order: self.order.advance() })
    }

    /// The message that a receive would take now.
    pub(crate) fn probe(&mut self, pattern: Pattern) -> Option<(InboundId, Receipt)> {
        self.unexpected.first(pattern).map(|id| (id, self.inbounds[id].receipt))
    }

    /// Keeps a probed message from all receives but [`post_reserved`](Self::post_reserved).
    pub(crate) fn reserve(&mut self, inbound: InboundId) {
        self.unexpected.remove(inbound);
    }

    pub(crate) fn unreserve(&mut self, inbound: InboundId) {
        if self.inbounds.contains_key(inbound) {
            self.place_message(inbound);
        }
    }

    pub(crate) fn post_reserved(
        &mut self,
        (inbound, receipt): (InboundId, Receipt),
        space: Space,
        site: Site,
    ) -> OperationId {
        let (pattern, order) = (receipt.label.exactly(), self.order.advance());
        let receive = Receive { pattern, order, space, inbound: None, is_reserved: true };
        let id = self.operations.insert(|| Operation::new(Task::Receive(receive), site));
        if !self.inbounds.contains_key(inbound) {
            self.finish(id, Outcome::Failed(Failure::Cancelled(receipt.label.from)));
        } else if self.fit(id, receipt) {
            self.attach(id, inbound);
        } else {
            self.place_message(inbound);
        }
        id
    }

    /// Lets a receive have the message that it has matched, and no other if that one is cancelled.
    pub(crate) fn settle_for_match(&mut self, id: OperationId) {
        self.operations[id].receive().is_reserved = true;
    }

    /// Finds another message for a receive whose own will never be complete.
    pub(super) fn repost(&mut self, id: OperationId, otherwise: Failure) {
        let receive = self.operations[id].receive();
        if receive.is_reserved {
            return self.finish(id, Outcome::Failed(otherwise));
        }
        match self.unexpected.first(receive.pattern) {
            None => self.posted.insert(id, receive.pattern, receive.order),
            Some(inbound) => self.take_queued(id, inbound),
        }
    }

    fn take_queued(&mut self, id: OperationId, inbound: InboundId) {
        if self.fit(id, self.inbounds[inbound].receipt) {
            self.unexpected.remove(inbound);
            self.attach(id, inbound);
        }
    }

    #[inline(always)]
    pub(super) fn handle_whole(&mut self, label: Label, element: Element, payload: &[u8]) {
        let receipt =
            Receipt { label, element, length: payload.len(), order: self.order.advance() };
        let lane = Lane::of_topic(label.topic);
        let cost = Credit::eager(lane, payload.len());
        match self.claim(receipt) {
            Some(id) => {
                self.operations[id].receive().space.loan.write(0, payload);
                self.finish(id, Outcome::Received(receipt));
                self.sessions.repay(label.from, lane, cost);
            }
            None => self.hold(receipt, cost, payload),
        }
    }

    /// Keeps a copy of a whole message, for a receive that is posted or for a later one.
    #[inline(never)]
    pub(super) fn hold(&mut self, receipt: Receipt, cost: Credit, payload: &[u8]) {
        let body = Body::Whole(smallvec::SmallVec::from_slice(payload));
        let inbound = self.inbounds.insert(Inbound { receipt, cost, body });
        self.place_message(inbound);
    }

    pub(super) fn admit(
        &mut self,
        (label, element, length): (Label, Element, usize),
        cost: Credit,
        body: Body,
    ) -> InboundId {
        let receipt = Receipt { label, element, length, order: self.order.advance() };
        self.inbounds.insert(Inbound { receipt, cost, body })
    }

    /// Gives a message to the earliest receive that takes it, or else queues it.
    pub(super) fn place_message(&mut self, inbound: InboundId) {
        let receipt = self.inbounds[inbound].receipt;
        if self.is_behind_a_gap(receipt) {
            return self.discard(inbound);
        }
        match self.claim(receipt) {
            Some(id) => self.attach(id, inbound),
            None if self.contexts.may_receive(receipt.label) => {
                self.unexpected.insert(inbound, receipt.label, receipt.order);
            }
            None => self.discard(inbound),
        }
    }

    /// Takes the earliest posted receive that the message fits. Those before it fail.
    #[inline(always)]
    fn claim(&mut self, receipt: Receipt) -> Option<OperationId> {
        loop {
            let id = self.posted.take(receipt.label)?;
            if self.fit(id, receipt) {
                return Some(id);
            }
        }
    }

    #[inline(always)]
    fn fit(&mut self, id: OperationId, receipt: Receipt) -> bool {
        let Err(misfit) = self.operations[id].fit(receipt) else { return true };
        self.finish(id, Outcome::Failed(Failure::Misfit(receipt, misfit)));
        false
    }

    fn attach(&mut self, id: OperationId, inbound: InboundId) {
        let receive = self.operations[id].receive();
        let Inbound { receipt, body, .. } = &mut self.inbounds[inbound];
        let (receipt, mut loan) = (*receipt, receive.space.loan);
        if let Body::Offered(transfer, key) = body {
            let key = std::mem::take(key);
            let lent = (!key.is_empty()).then_some(Lent { key, end: receipt.length });
            self.chores.push_back((receipt.label.from, Chore::Fetch(inbound, lent)));
            *body = Body::Arriving(Arrival::new(*transfer));
        }
        match body {
            Body::Arriving(arrival) => {
                if let Landing::Held(bytes) = &arrival.landing {
                    loan.write(0, bytes);
                    arrival.landing = Landing::Direct(loan);
                }
                (arrival.taker, receive.inbound) = (Taker::Receive(id), Some(inbound));
            }
            Body::Whole(bytes) => {
                loan.write(0, bytes);
                self.remove_inbound(inbound);
                self.finish(id, Outcome::Received(receipt));
            }
            Body::Unfinished => {
                self.remove_inbound(inbound);
                self.finish(id, Outcome::Failed(Failure::Unfinished(receipt)));
            }
            Body::Offered(..) => unreachable!("it has just begun to arrive"),
        }
    }

    /// Drops a message that no receive will ever take.
    pub(super) fn discard(&mut self, inbound: InboundId) {
        self.unexpected.remove(inbound);
        let Inbound { receipt, body, .. } = &mut self.inbounds[inbound];
        match *body {
            Body::Arriving(ref mut arrival) => return arrival.taker = Taker::Never,
            Body::Offered(transfer, _) => {
                self.sessions[receipt.label.from].incoming.remove(&transfer);
                self.sessions.queue_setback(receipt.label.from, Header::Refuse(transfer), &[]);
            }
            Body::Whole(_) | Body::Unfinished => {}
        }
        self.remove_inbound(inbound);
    }

    pub(super) fn remove_inbound(&mut self, inbound: InboundId) -> Body {
        let Inbound { receipt: Receipt { label, .. }, cost, body } =
            self.inbounds.remove(inbound).expect("it is removed once");
        self.sessions.repay(label.from, Lane::of_topic(label.topic), cost);
        body
    }
}
