//! How requests end when they do not simply complete: owners leave, and peers are lost.

use super::arrival::{Arrival, ArrivalId, Destination, Incoming, Place};
use super::bulk::Deferred;
use super::receive::{Body, Cost, Message};
use super::request::{Failure, Owner, Receipt, RequestId, Slot, State};
use super::{Member, Protocol};
use crate::Departure;
use crate::data::{Data, KeepAlive};

impl Protocol {
    /// Releases a request that is complete. Gives the buffer that it kept alive, if any.
    #[inline]
    pub(crate) fn collect(&mut self, id: RequestId) -> Option<KeepAlive> {
        self.requests.get(id)?;
        self.requests.remove(id.slot())
    }

    /// Takes the message out of a receive that is complete, for an owner that may yet
    /// [give it back](Self::restore).
    pub(crate) fn take_data(&mut self, id: RequestId) -> Data<'static> {
        std::mem::replace(&mut self.requests[id].data, Data::empty::<u8>())
    }

    /// Releases a request as if it had never been started, as far as that can be: a send that is
    /// not over is never delivered, and a receive's message goes back in the queue.
    ///
    /// A receive that [is exposed](Self::is_exposed) must be given its buffer, unless it has it.
    pub(crate) fn withdraw(&mut self, id: RequestId, buffer: Option<KeepAlive>) {
        let Some(request) = self.requests.get_mut(id) else { return };
        let mut buffer = buffer.or_else(|| request.cold.as_mut()?.keep_alive.take());
        let peer = match (request.state, request.failure()) {
            (_, Some(Failure::Exposed(_))) => {
                std::mem::forget(buffer.take());
                None
            }
            (_, Some(Failure::Unfinished(receipt))) => {
                let reported = self.sessions[receipt.envelope.member()].reported_gap.take();
                if reported != Some(receipt.order) {
                    self.restore_unfinished(receipt);
                }
                None
            }
            (State::Complete, _) if request.kind.is_receive() => {
                let (receipt, data) = (request.receipt(), self.take_data(id));
                self.restore(receipt, &data);
                None
            }
            (State::Complete | State::Failed, _) => None,
            _ if request.kind.is_send() => {
                let to = request.key.envelope().member();
                self.cancel_send(id);
                Some(to)
            }
            _ => {
                let arriving = request.cold.as_ref().and_then(|cold| cold.arriving);
                self.unpost(id);
                arriving.inspect(|&arrival| self.detach(arrival, id, &mut buffer)).map(|it| it.0)
            }
        };
        self.requests.remove(id.slot());
        self.deferred.extend(peer.zip(buffer.map(Deferred::Free)));
    }

    /// Whether a peer may write to its buffer even after it is withdrawn.
    pub(crate) fn is_exposed(&self, id: RequestId) -> bool {
        let Some(cold) = self.requests.get(id).and_then(|it| it.cold.as_ref()) else {
            return false;
        };
        let is_written = |arrival: &Arrival| {
            arrival.write_grant.is_some() && matches!(arrival.destination, Destination::Receive)
        };
        matches!(cold.failure, Some(Failure::Exposed(_)))
            || cold.arriving.is_some_and(|arrival| is_written(self.arrival_ref(arrival)))
    }

    /// Takes the buffer that a request keeps alive, unless it [is exposed](Self::is_exposed). The
    /// caller must hold it until it has withdrawn the request, and a flush has followed.
    pub(crate) fn reclaim(&mut self, id: RequestId) -> Option<KeepAlive> {
        if self.is_exposed(id) {
            return None;
        }
        self.requests.get_mut(id)?.cold.as_mut()?.keep_alive.take()
    }

    /// Keeps a receive that is about to be withdrawn from matching anything meanwhile.
    pub(crate) fn unpost(&mut self, id: RequestId) {
        if self.requests.get(id).is_some_and(|request| request.unmatched().is_some()) {
            self.posted.remove(&mut self.requests, id.slot());
        }
    }

    /// Queues again, in its old place, a message that was received but that nobody has seen.
    pub(crate) fn restore(&mut self, receipt: Receipt, from: &Data<'_>) {
        let body = Body::Complete(from.to_vec(receipt.length).into(), Cost::Nothing);
        self.place(Message { receipt, body });
    }

    /// The same for one that its sender left unfinished, so that it fails the next receive.
    pub(crate) fn restore_unfinished(&mut self, receipt: Receipt) {
        self.place(Message { receipt, body: Body::Unfinished });
    }

    /// Notes that the program is told of an unfinished message, which then is not queued again.
    pub(crate) fn report_unfinished(&self, receipt: Receipt) {
        self.sessions[receipt.envelope.member()].reported_gap.set(Some(receipt.order));
    }

    /// Lets a message go on arriving without its receive.
    fn detach(&mut self, id: ArrivalId, receive: RequestId, buffer: &mut Option<KeepAlive>) {
        let ((from, transfer), data) = (id, self.take_data(receive));
        let arrival = self.arrival(id);
        let receipt = arrival.receipt;
        arrival.place = Place::Nowhere;
        if let Destination::Receive = arrival.destination {
            if let Some(buffer) = buffer.take() {
                arrival.destination = Destination::Parked(data, buffer);
            } else {
                assert!(arrival.write_grant.is_none(), "an exposed buffer is handed over");
                arrival.destination = Destination::Held(data.to_vec(arrival.filled));
                if let Some(token) = arrival.reading.take() {
                    arrival.trusts_bulk = false;
                    let actions = [Deferred::Abort(token), Deferred::Fetch(transfer, None)];
                    self.deferred.extend(actions.map(|action| (from, action)));
                }
            }
        }
        self.place(Message { receipt, body: Body::Arriving(transfer) });
    }

    /// Gives a request another owner, and a buffer to keep alive.
    #[inline]
    pub(crate) fn hand_over(&mut self, id: RequestId, owner: Owner, buffer: Option<KeepAlive>) {
        let request = &mut self.requests[id];
        request.owner = owner;
        if buffer.is_some() {
            request.cold().keep_alive = buffer;
        }
        if request.is_over() && owner == Owner::FUTURE {
            self.tell_owner(id.slot());
        }
    }

    #[inline(never)]
    pub(super) fn tell_owner(&mut self, slot: Slot) {
        let request = &self.requests[slot];
        if request.owner == Owner::NOBODY {
            let to = request.key.envelope().member();
            return self
                .deferred
                .extend(self.requests.remove(slot).map(|it| (to, Deferred::Free(it))));
        }
        let collective = self.requests.id_of(request.owner);
        self.finished.push_back(collective.unwrap_or(self.requests.id_at(slot)));
    }

    /// Fails a receive that has matched nothing, because `member` is lost.
    pub(crate) fn give_up(&mut self, id: RequestId, member: Member) {
        self.unpost(id);
        self.fail(id.slot(), Failure::Lost(member));
    }

    /// Ends what can never complete, once a peer's transport has disconnected it.
    ///
    /// One that `has_flushed` in an exit is owed the messages behind an unfinished one.
    pub(crate) fn handle_loss(&mut self, member: Member, departure: Departure, has_flushed: bool) {
        let session = self.sessions.touch(member);
        session.connection.close();
        session.in_bulk.clear();
        session.streams.clear();
        session.lanes.iter_mut().for_each(|lane| lane.queue.clear());
        session.incoming.retain(|_, incoming| matches!(incoming, Incoming::Matched(_)));
        for transfer in session.incoming.keys().copied().collect::<Vec<_>>() {
            self.lose_arrival((member, transfer), departure, has_flushed);
        }

        let behind = self.contexts.iter().filter(|(_, it)| self.is_behind_a_gap(it.receipt));
        let stranded: Vec<_> = behind.map(|(at, it)| (it.receipt.envelope.context(), at)).collect();
        for (context, position) in stranded {
            let message = self.contexts.remove(context, position);
            self.discard(message);
        }

        let sends = self.pending().filter(|(_, it)| it.kind.is_send());
        let sends = sends.filter(|(_, send)| send.key.envelope().member() == member);
        for id in sends.map(|(id, _)| id).collect::<Vec<_>>() {
            self.fail_send(id, Failure::Lost(member));
        }
    }

    fn lose_arrival(&mut self, id @ (from, _): ArrivalId, departure: Departure, has_flushed: bool) {
        let Arrival { receipt, place, destination, write_grant, .. } = *self.end_arrival(id);
        let Receipt { envelope, order, .. } = receipt;
        let leaves_a_gap = departure != Departure::Left && envelope.is_tagged();
        if leaves_a_gap && !has_flushed {
            let first = self.sessions[from].gaps.entry(envelope.context()).or_insert(order);
            *first = order.min(*first);
        }
        let is_owed = leaves_a_gap && has_flushed;
        match place {
            Place::Queued(_) | Place::Reserved if is_owed => {
                self.held_at(place, receipt).body = Body::Unfinished;
            }
            _ => self.forget(place, receipt),
        }
        // It could still be about to write to our buffer.
        let may_wake = !matches!(departure, Departure::Left | Departure::Exited);
        let is_exposed = may_wake && write_grant.is_some();
        if let Place::Receive(receive) = place {
            let failure = match destination {
                Destination::Receive if is_exposed => Failure::Exposed(from),
                _ if is_owed => Failure::Unfinished(receipt),
                _ => Failure::Lost(from),
            };
            self.fail(receive.slot(), failure);
        }
        if is_exposed {
            std::mem::forget(destination);
        }
    }

    /// Whether it came after a message that will never be complete, and could be taken for it.
    pub(super) fn is_behind_a_gap(&self, Receipt { envelope, order, .. }: Receipt) -> bool {
        let gaps = &self.sessions[envelope.member()].gaps;
        envelope.is_tagged() && gaps.get(&envelope.context()).is_some_and(|&gap| gap < order)
    }
}

impl Drop for Protocol {
    /// Leaks the buffers that a peer may still write to.
    fn drop(&mut self) {
        for id in self.requests.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            if self.is_exposed(id) {
                std::mem::forget(self.requests[id].cold().keep_alive.take());
            }
        }
        let members = self.sessions.iter().len() as u32;
        for member in (0..members).map(Member) {
            for (_, incoming) in self.sessions[member].incoming.drain() {
                if let Incoming::Matched(arrival) = incoming
                    && arrival.write_grant.is_some()
                {
                    std::mem::forget(arrival.destination);
                }
            }
        }
    }
}
