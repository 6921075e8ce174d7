//! The sender's side.

use super::bulk::Chore;
use super::operation::{Failure, Mode, Operation, OperationId, Outcome, Send, Stage, Task, Want};
use super::{Credit, Envelope, Header, Lane, Malformed, Protocol, Site};
use crate::buffer::Loan;
use crate::matching::Member;
use crate::routes::Routes;

impl Protocol {
    /// Sends a message as one frame, now, if nothing stands in the way. It needs no operation.
    #[inline(always)]
    pub(crate) fn send_at_once(
        &mut self,
        routes: &mut Routes,
        to: Member,
        envelope: Envelope,
        payload: &[u8],
    ) -> bool {
        let (session, lane) = (&mut self.sessions[to], Lane::of(envelope));
        let (header, cost) = (Header::Whole(envelope).encode(), Credit::eager(lane, payload.len()));
        let state = &mut session.lanes[lane as usize];
        let link = &mut session.link;
        let sent = header.bytes().len() + payload.len() <= link.frame_limit
            && (lane == Lane::Requests || payload.len() <= session.limits.copied)
            && state.credit.covers(cost)
            && state.queue.is_empty()
            && session.outbox.is_empty()
            && link.try_send(routes.for_sending(link.route), [header.bytes(), payload]);
        if sent {
            state.credit.spend(cost);
        }
        sent
    }

    /// Queues a send, for the next flush to start.
    pub(crate) fn send(
        &mut self,
        to: Member,
        envelope: Envelope,
        payload: Loan,
        mode: Mode,
        site: Site,
    ) -> OperationId {
        let send = Send { to, envelope, payload, mode, stage: Stage::Queued, bulk: None };
        let id = self.operations.insert(|| Operation::new(Task::Send(send), site));
        let session = self.sessions.touch(to);
        session.lanes[Lane::of(envelope) as usize].queue.push_back(id);
        session.sends += 1;
        id
    }

    /// A send of ours that `to` may speak of. It may have been withdrawn meanwhile.
    fn offer(&mut self, to: Member, id: OperationId) -> Option<&mut Send> {
        match self.operations.get_mut(id)? {
            Operation { task: Task::Send(send), outcome: None, .. } if send.to == to => {
                matches!(send.stage, Stage::Offered | Stage::Lent).then_some(send)
            }
            _ => None,
        }
    }

    pub(super) fn handle_want(
        &mut self,
        from: Member,
        id: OperationId,
        want: Want,
    ) -> Result<(), Malformed> {
        let Some(send) = self.offer(from, id) else { return Ok(()) };
        if want.offset > send.payload.len() {
            return Err(Malformed("a request for more than was offered"));
        }
        send.stage = Stage::Lent;
        match &mut send.bulk {
            Some(lending) if lending.writing.is_some() => lending.wanted = Some(want),
            _ => self.chores.push_back((from, Chore::Answer(id, want))),
        }
        Ok(())
    }

    pub(super) fn handle_push(
        &mut self,
        from: Member,
        id: OperationId,
        offset: usize,
        key: &[u8],
    ) -> Result<(), Malformed> {
        let Some(send) = self.offer(from, id) else { return Ok(()) };
        if offset >= send.payload.len() || send.stage != Stage::Offered {
            return Err(Malformed("a request for more than was offered"));
        }
        send.stage = Stage::Lent;
        self.chores.push_back((from, Chore::Write { send: id, offset, key: key.into() }));
        Ok(())
    }

    pub(super) fn handle_refusal(&mut self, from: Member, id: OperationId) {
        if self.offer(from, id).is_some() {
            self.finish_send(id, Outcome::Failed(Failure::Refused(from)));
        }
    }

    pub(super) fn finish_send(&mut self, id: OperationId, outcome: Outcome) {
        self.stop_sending(id);
        self.finish(id, outcome);
    }

    /// Takes back a send that has no outcome yet. It is never delivered.
    pub(super) fn cancel_send(&mut self, id: OperationId) {
        self.stop_sending(id);
        let &mut Send { to, envelope, stage, .. } = self.operations[id].send();
        if stage != Stage::Queued {
            self.sessions.queue_setback(to, Header::Cancel(id.into()), &[]);
        }
        // From elsewhere in the queue, it goes when it reaches the front.
        let queue = &mut self.sessions.touch(to).lanes[Lane::of(envelope) as usize].queue;
        if queue.back() == Some(&id) {
            queue.pop_back();
        }
    }

    fn stop_sending(&mut self, id: OperationId) {
        let send = self.operations[id].send();
        self.sessions[send.to].sends -= 1;
        if let Some(lending) = send.bulk.take() {
            let chores = [lending.writing.map(Chore::Abort), lending.grant.map(Chore::Revoke)];
            self.chores.extend(chores.into_iter().flatten().map(|chore| (send.to, chore)));
        }
    }
}
