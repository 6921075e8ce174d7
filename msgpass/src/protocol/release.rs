//! How operations end when they do not simply finish: callers leave, and peers are lost.

use super::bulk::Chore;
use super::inbound::{Body, Inbound, InboundId, Landing, Taker};
use super::operation::{Audience, Failure, OperationId, Outcome, Receipt, Receive, Task};
use super::session::Incoming;
use super::{Credit, Protocol};
use crate::Departure;
use crate::buffer::{Keep, LoanMut};
use crate::matching::{Member, Topic};

impl Protocol {
    /// Ends an operation that succeeded, whose caller has taken note. Gives the buffer that it
    /// owned, if any.
    #[inline(always)]
    pub(crate) fn collect(&mut self, id: OperationId) -> Option<Keep> {
        self.operations.remove(id)
    }

    /// As [`collect`](Self::collect), if it is a receive that has its message.
    #[inline(always)]
    pub(crate) fn collect_if_received(&mut self, id: OperationId) -> Option<Receipt> {
        let Some(Outcome::Received(receipt)) = self.operations.get(id)?.outcome else {
            return None;
        };
        self.operations.remove(id);
        Some(receipt)
    }

    /// Ends an operation as if it had never been started, as far as that can be: a send that has
    /// no outcome is never delivered, and a receive's message goes back in the queue.
    ///
    /// A receive into an owned buffer must pass it as `keep`, unless the operation has it already.
    pub(crate) fn withdraw(&mut self, id: OperationId, keep: Option<Keep>) {
        let Some(operation) = self.operations.get_mut(id) else { return };
        let mut keep = keep.or(operation.keep.take());
        let peer = match (&operation.task, operation.outcome) {
            (_, Some(Outcome::Failed(Failure::Abandoned(_)))) => {
                std::mem::forget(keep.take());
                None
            }
            (_, Some(Outcome::Failed(Failure::Unfinished(receipt)))) => {
                if self.sessions[receipt.label.from].reported_gap.take() != Some(receipt.order) {
                    self.restore_unfinished(receipt);
                }
                None
            }
            (Task::Send(send), None) => {
                let to = send.to;
                self.cancel_send(id);
                Some(to)
            }
            (Task::Receive(receive), Some(Outcome::Received(receipt))) => {
                let loan = receive.space.loan;
                self.restore(receipt, loan);
                None
            }
            (Task::Receive(receive), None) => {
                self.posted.remove(id);
                receive.inbound.map(|inbound| self.detach(inbound, &mut keep))
            }
            _ => None,
        };
        self.chores.extend(peer.zip(keep.map(Chore::Free)));
        self.operations.remove(id);
    }

    /// Whether a peer may write to its buffer even after it is withdrawn.
    pub(crate) fn is_exposed(&self, id: OperationId) -> bool {
        let Some(operation) = self.operations.get(id) else { return false };
        match (&operation.task, operation.outcome) {
            (_, Some(outcome)) => matches!(outcome, Outcome::Failed(Failure::Abandoned(_))),
            (Task::Receive(Receive { inbound: Some(inbound), .. }), None) => matches!(
                &self.inbounds[*inbound].body,
                Body::Arriving(it) if it.push.is_some() && matches!(it.landing, Landing::Direct(_))
            ),
            _ => false,
        }
    }

    /// Takes the buffer that an operation owns, unless it [is exposed](Self::is_exposed). The
    /// caller must keep it until it has withdrawn the operation, and a flush has followed.
    pub(crate) fn reclaim(&mut self, id: OperationId) -> Option<Keep> {
        if self.is_exposed(id) { None } else { self.operations.get_mut(id)?.keep.take() }
    }

    /// Keeps a receive that is about to be withdrawn from matching anything meanwhile.
    pub(crate) fn unpost(&mut self, id: OperationId) {
        self.posted.remove(id);
    }

    /// Queues again, in its old place, a message that was received but that nobody has seen.
    pub(crate) fn restore(&mut self, receipt: Receipt, from: LoanMut) {
        self.hold(receipt, Credit::default(), from.read(0..receipt.length));
    }

    /// The same for one that its sender left unfinished, so that it fails the next receive.
    pub(crate) fn restore_unfinished(&mut self, receipt: Receipt) {
        let unfinished = Inbound { receipt, cost: Credit::default(), body: Body::Unfinished };
        let inbound = self.inbounds.insert(unfinished);
        self.place_message(inbound);
    }

    /// Notes that the program is told of an unfinished message, which then is not queued again.
    pub(crate) fn report_unfinished(&self, receipt: Receipt) {
        self.sessions[receipt.label.from].reported_gap.set(Some(receipt.order));
    }

    /// Lets a message go on arriving without its receive. Gives its sender.
    fn detach(&mut self, id: InboundId, keep: &mut Option<Keep>) -> Member {
        let from = self.inbounds[id].receipt.label.from;
        let arrival = self.arrival(id);
        arrival.taker = Taker::NotYet;
        if let Landing::Direct(loan) = arrival.landing {
            if let Some(keep) = keep.take() {
                arrival.landing = Landing::Parked(loan, keep);
            } else {
                assert!(arrival.push.is_none(), "an owned buffer is handed over");
                arrival.landing = Landing::Held(loan.read(0..arrival.filled).to_vec());
                if let Some(token) = arrival.reading.take() {
                    arrival.trusts_bulk = false;
                    self.chores
                        .extend([(from, Chore::Abort(token)), (from, Chore::Fetch(id, None))]);
                }
            }
        }
        self.place_message(id);
        from
    }

    /// For a caller that loses interest. A send goes on, and a receive is withdrawn.
    pub(crate) fn abandon(&mut self, id: OperationId, keep: Option<Keep>) {
        match self.operations.get_mut(id) {
            Some(send) if matches!(send.task, Task::Send(_)) && send.outcome.is_none() => {
                (send.audience, send.keep) = (Audience::Nobody, keep.or(send.keep.take()));
            }
            _ => self.withdraw(id, keep),
        }
    }

    /// Lists an operation as finished once it has its outcome.
    pub(crate) fn watch(&mut self, id: OperationId, keep: Option<Keep>) {
        let operation = &mut self.operations[id];
        (operation.audience, operation.keep) = (Audience::Watcher, keep.or(operation.keep.take()));
        self.finished.extend(operation.outcome.map(|_| id));
    }

    pub(super) fn announce(&mut self, id: OperationId) {
        let operation = &mut self.operations[id];
        if operation.audience == Audience::Watcher {
            return self.finished.push(id);
        }
        let to = operation.send().to;
        if let Some(keep) = self.collect(id) {
            self.chores.push_back((to, Chore::Free(keep)));
        }
    }

    /// Fails a receive that has matched nothing, because `member` is lost.
    pub(crate) fn give_up(&mut self, id: OperationId, member: Member) {
        self.unpost(id);
        self.finish(id, Outcome::Failed(Failure::Lost(member)));
    }

    /// Ends what can never complete, once a peer's transport has disconnected it.
    ///
    /// One that `has_flushed` in an exit is owed the messages behind an unfinished one.
    pub(crate) fn handle_loss(&mut self, member: Member, departure: Departure, has_flushed: bool) {
        // It could still be about to write to our buffers.
        let may_wake = !matches!(departure, Departure::Left | Departure::Exited);
        let session = self.sessions.touch(member);
        session.link.is_open = false;
        session.in_bulk.clear();
        session.streams.clear();
        session.lanes.iter_mut().for_each(|lane| lane.queue.clear());

        for incoming in std::mem::take(&mut session.incoming).into_values() {
            let Incoming::Matched(inbound) = incoming else { continue };
            let receipt @ Receipt { label, order, .. } = self.inbounds[inbound].receipt;
            let leaves_a_gap = departure != Departure::Left && matches!(label.topic, Topic::Tag(_));
            if leaves_a_gap && !has_flushed {
                let first = self.sessions[member].gaps.entry(label.context).or_insert(order);
                *first = order.min(*first);
            }
            let body = std::mem::replace(&mut self.inbounds[inbound].body, Body::Unfinished);
            let is_taken = matches!(&body, Body::Arriving(it) if it.taker != Taker::NotYet);
            if is_taken || !(leaves_a_gap && has_flushed) {
                self.unexpected.remove(inbound);
                self.remove_inbound(inbound);
            }
            let Body::Arriving(arrival) = body else { continue };
            let is_exposed = may_wake && arrival.push.is_some();
            if let Taker::Receive(id) = arrival.taker {
                self.operations[id].receive().inbound = None;
                let failure = match arrival.landing {
                    Landing::Direct(_) if is_exposed => Failure::Abandoned(member),
                    _ if leaves_a_gap && has_flushed => Failure::Unfinished(receipt),
                    _ => Failure::Lost(member),
                };
                self.finish(id, Outcome::Failed(failure));
            }
            if is_exposed {
                std::mem::forget(arrival.landing);
            }
        }

        let behind = |&id: &InboundId| self.is_behind_a_gap(self.inbounds[id].receipt);
        let stranded: Vec<_> = self.unexpected.iter().map(|(id, _)| id).filter(behind).collect();
        stranded.into_iter().for_each(|id| self.discard(id));

        let to_it = |task: &Task| matches!(task, Task::Send(send) if send.to == member);
        let sends: Vec<_> =
            self.pending().filter(|(_, op)| to_it(&op.task)).map(|op| op.0).collect();
        for id in sends {
            self.finish_send(id, Outcome::Failed(Failure::Lost(member)));
        }
    }

    /// Whether it came after a message that will never be complete, and could be taken for it.
    pub(super) fn is_behind_a_gap(&self, Receipt { label, order, .. }: Receipt) -> bool {
        let gaps = &self.sessions[label.from].gaps;
        matches!(label.topic, Topic::Tag(_))
            && gaps.get(&label.context).is_some_and(|&gap| gap < order)
    }
}

impl Drop for Protocol {
    /// Leaks the buffers that a peer may still write to.
    fn drop(&mut self) {
        for (_, inbound) in self.inbounds.drain() {
            if let Body::Arriving(arrival) = inbound.body
                && arrival.push.is_some()
            {
                if let Taker::Receive(id) = arrival.taker {
                    std::mem::forget(self.operations[id].keep.take());
                }
                std::mem::forget(arrival.landing);
            }
        }
        for operation in std::mem::take(&mut self.operations).into_operations() {
            if let Some(Outcome::Failed(Failure::Abandoned(_))) = operation.outcome {
                std::mem::forget(operation.keep);
            }
        }
    }
}
