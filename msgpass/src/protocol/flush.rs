//! Handing the transports what is due.

use super::operation::{Mode, OperationId, Outcome, Stage};
use super::{Credit, Envelope, Header, Lane, Protocol};
use crate::matching::Member;
use crate::routes::Routes;
use crate::transport::Bulk;

/// The most frames from one queue in one flush, so that a long message starves nothing else.
const BURST: usize = 32;

/// How far a queue got.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Flow {
    /// It is empty, or waits for the peer to send something.
    Done,
    /// The next flush must try again.
    Unfinished,
}

/// What became of an attempt to send a message's next frame.
enum Turn {
    /// More of its frames follow.
    Continues,
    /// It has left its queue.
    Over,
    Blocked(Flow),
}

impl Protocol {
    /// Whether a flush has anything to try.
    #[inline(always)]
    pub(crate) fn is_due(&self) -> bool {
        !self.sessions.due.is_empty() || !self.chores.is_empty()
    }

    /// Must follow each change before a caller looks at an outcome or gets a buffer back, since it
    /// ends the transfers that still use those buffers. True if anything moved.
    ///
    /// `on_fault` is told of each member whose link has a fault.
    #[inline(never)]
    pub(crate) fn flush(&mut self, routes: &mut Routes, mut on_fault: impl FnMut(Member)) -> bool {
        let mut moved = self.do_chores(routes);
        let mut position = 0;
        while let Some(&to) = self.sessions.due.get(position) {
            let link = &self.sessions[to].link;
            let before = link.counters.frames_sent.get();
            let flow = self.flush_session(to, routes.for_sending(link.route));
            let link = &self.sessions[to].link;
            moved |= link.counters.frames_sent.get() != before;
            if link.fault.is_some() {
                on_fault(to);
            }
            match flow {
                Flow::Unfinished if link.is_open => position += 1,
                _ => self.sessions.settle(position),
            }
        }
        // Sends that have just ended leave only chores that send nothing.
        self.do_chores(routes) || moved
    }

    #[inline(always)]
    fn flush_session(&mut self, to: Member, transport: &mut dyn Bulk) -> Flow {
        if !self.send_outbox(to, transport) {
            return Flow::Unfinished;
        }
        let session = &self.sessions[to];
        if session.streams.is_empty() && session.lanes.iter().all(|lane| lane.queue.is_empty()) {
            return Flow::Done;
        }
        let queues = Lane::ALL.into_iter().map(Some).chain([None]);
        queues.map(|lane| self.send_queue(to, lane, transport)).fold(Flow::Done, Ord::max)
    }

    /// True if it is empty afterwards. What is queued for a closed link is dropped.
    #[inline(always)]
    pub(super) fn send_outbox(&mut self, to: Member, transport: &mut dyn Bulk) -> bool {
        let session = &mut self.sessions[to];
        while let Some(frame) = session.outbox.front() {
            if !session.link.try_send(transport, [frame]) && session.link.is_open {
                return false;
            }
            session.outbox.pop();
        }
        true
    }

    /// Sends from a lane's queue, or else from the offers that are wanted as frames.
    #[inline(never)]
    fn send_queue(&mut self, to: Member, lane: Option<Lane>, transport: &mut dyn Bulk) -> Flow {
        let mut frames = 0;
        while frames < BURST {
            let Some(&id) = self.queue(to, lane).front() else { return Flow::Done };
            let is_live = self.operations.get(id).is_some_and(|send| send.outcome.is_none());
            frames += usize::from(is_live);
            match if is_live { self.send_frame(id, transport) } else { Turn::Over } {
                Turn::Continues => {}
                Turn::Over => drop(self.queue(to, lane).pop_front()),
                Turn::Blocked(flow) => return flow,
            }
        }
        Flow::Unfinished
    }

    fn queue(
        &mut self,
        to: Member,
        lane: Option<Lane>,
    ) -> &mut std::collections::VecDeque<OperationId> {
        let session = &mut self.sessions[to];
        lane.map_or(&mut session.streams, |lane| &mut session.lanes[lane as usize].queue)
    }

    fn send_frame(&mut self, id: OperationId, transport: &mut dyn Bulk) -> Turn {
        let send = self.operations[id].send();
        let (envelope, length, transfer) = (send.envelope, send.payload.len(), id.into());
        let (session, lane) = (&mut self.sessions[send.to], Lane::of(envelope));
        let credit = &mut session.lanes[lane as usize].credit;
        let eager = Credit::eager(lane, length);

        let (header, offset, cost) = match (send.stage, envelope) {
            (Stage::Streaming(offset), _) => (Header::Data(transfer), offset, Credit::default()),
            _ if !credit.covers(Credit::ENVELOPE) => return Turn::Blocked(Flow::Done),
            (_, Envelope::Matched(context, topic, element))
                if send.mode == Mode::Synchronous
                    || length > session.limits.eager_from(&send.payload)
                    || !credit.covers(eager) =>
            {
                let header = Header::Offer { context, topic, element, transfer, length };
                return self.send_offer(id, header, transport);
            }
            _ if length <= session.link.room_after(Header::Whole(envelope)) => {
                (Header::Whole(envelope), 0, eager)
            }
            _ => (Header::Begin { envelope, transfer, length }, 0, eager),
        };
        let end = offset + session.link.room_after(header).min(length - offset);
        let piece = send.payload.read(offset..end);
        if !session.link.try_send(transport, [header.encode().bytes(), piece]) {
            return Turn::Blocked(Flow::Unfinished);
        }
        credit.spend(cost);
        send.stage = Stage::Streaming(end);
        if end < length {
            return Turn::Continues;
        }
        self.finish_send(id, Outcome::Sent);
        Turn::Over
    }

    fn send_offer(&mut self, id: OperationId, header: Header, transport: &mut dyn Bulk) -> Turn {
        self.lend_whole(id, transport);
        let send = self.operations[id].send();
        let session = &mut self.sessions[send.to];
        let key = send.bulk.as_ref().map_or(&[][..], |lending| &lending.key);
        if !session.link.try_send(transport, [header.encode().bytes(), key]) {
            return Turn::Blocked(Flow::Unfinished);
        }
        session.lanes[Lane::of(send.envelope) as usize].credit.spend(Credit::ENVELOPE);
        send.stage = Stage::Offered;
        Turn::Over
    }
}
