//! The sender's side of a message that needs a request.

use super::bulk::Deferred;
use super::credit::Lane;
use super::frame::{Header, Malformed};
use super::request::{Clearance, Failure, Kind, Request, RequestId, Site, State};
use super::{Envelope, Member, Protocol};
use crate::data::Data;

const TOO_MUCH: Malformed = Malformed("a request for more than was announced");

impl Protocol {
    /// Queues a send, for the next flush to start.
    pub(crate) fn send(
        &mut self,
        (kind, envelope): (Kind, Envelope),
        data: Data<'static>,
        site: Site,
    ) -> RequestId {
        let id = self.requests.insert((kind, envelope.exactly()), data, self.order.advance(), site);
        let session = self.sessions.touch(envelope.member());
        session.lanes[Lane::of(envelope) as usize].queue.push_back(id);
        session.sends += 1;
        id
    }

    /// A send of ours that `to` may speak of. It may have been withdrawn meanwhile.
    fn announced(&mut self, to: Member, id: RequestId) -> Option<&mut Request> {
        let is_announced = |send: &&mut Request| {
            matches!(send.state, State::Announced | State::Cleared)
                && send.key.envelope().member() == to
        };
        self.requests.get_mut(id).filter(is_announced)
    }

    pub(super) fn handle_clear_to_send(
        &mut self,
        from: Member,
        id: RequestId,
        clearance: Clearance,
    ) -> Result<(), Malformed> {
        let Some(send) = self.announced(from, id) else { return Ok(()) };
        if clearance.offset > send.data.len() {
            return Err(TOO_MUCH);
        }
        send.state = State::Cleared;
        match send.rendezvous() {
            Some(it) if it.writing.is_some() => it.clearance = Some(clearance),
            _ => self.deferred.push_back((from, Deferred::Answer(id, clearance))),
        }
        Ok(())
    }

    pub(super) fn handle_clear_to_write(
        &mut self,
        from: Member,
        id: RequestId,
        offset: usize,
        key: &[u8],
    ) -> Result<(), Malformed> {
        let Some(send) = self.announced(from, id) else { return Ok(()) };
        if offset >= send.data.len() || send.state != State::Announced || !send.data.is_contiguous()
        {
            return Err(TOO_MUCH);
        }
        send.state = State::Cleared;
        self.deferred.push_back((from, Deferred::Write { send: id, offset, key: key.into() }));
        Ok(())
    }

    pub(super) fn handle_refusal(&mut self, from: Member, id: RequestId) {
        if self.announced(from, id).is_some() {
            self.fail_send(id, Failure::Refused(from));
        }
    }

    pub(super) fn complete_send(&mut self, id: RequestId) {
        self.stop_sending(id);
        self.complete(id.slot());
    }

    pub(super) fn fail_send(&mut self, id: RequestId, failure: Failure) {
        self.stop_sending(id);
        self.fail(id.slot(), failure);
    }

    /// Takes back a send that is not over. It is never delivered.
    pub(super) fn cancel_send(&mut self, id: RequestId) {
        self.stop_sending(id);
        let (envelope, state) = (self.requests[id].key.envelope(), self.requests[id].state);
        let to = envelope.member();
        if state != State::Started {
            self.sessions.queue_setback(to, Header::Cancel(id.into()), &[]);
        }
        // From elsewhere in the queue, it goes when it reaches the front.
        let queue = &mut self.sessions.touch(to).lanes[Lane::of(envelope) as usize].queue;
        if queue.back() == Some(&id) {
            queue.pop_back();
        }
    }

    fn stop_sending(&mut self, id: RequestId) {
        let send = &mut self.requests[id];
        let to = send.key.envelope().member();
        self.sessions[to].sends -= 1;
        if let Some(it) = send.cold.as_mut().and_then(|cold| cold.rendezvous.take()) {
            let actions = [it.writing.map(Deferred::Abort), it.grant.map(Deferred::Revoke)];
            self.deferred.extend(actions.into_iter().flatten().map(|action| (to, action)));
        }
    }
}
