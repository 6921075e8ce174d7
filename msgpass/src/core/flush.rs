//! Handing the transports what is due.

use std::collections::VecDeque;

use super::credit::{Credit, Lane};
use super::frame::Header;
use super::request::{Kind, RequestId, State};
use super::{Member, Port, Protocol, Transports};
use crate::data::Data;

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
        self.sessions.due.len() | self.deferred.len() != 0
    }

    /// The same, or whether any request is listed as finished.
    #[inline(always)]
    pub(crate) fn has_work(&self) -> bool {
        self.sessions.due.len() | self.deferred.len() | self.finished.len() != 0
    }

    /// Must follow each change before a caller looks at a request or gets a buffer back, since it
    /// ends the transfers that still use those buffers. True if anything moved.
    ///
    /// `on_fault` is told of each member whose connection has a fault.
    #[inline(never)]
    pub(crate) fn flush(
        &mut self,
        transports: &mut Transports,
        mut on_fault: impl FnMut(Member),
    ) -> bool {
        let mut moved = self.run_deferred(transports);
        let mut position = 0;
        while let Some(&to) = self.sessions.due.get(position) {
            let mark = |it: &Self| {
                let session = &it.sessions[to];
                (session.connection.counters.frames_sent.get(), session.outbox.len())
            };
            let before = mark(self);
            let transport = transports.for_sending(self.sessions[to].connection.transport);
            let flow = self.flush_session(to, transport);
            moved |= mark(self) != before;
            let connection = &self.sessions[to].connection;
            if connection.fault.is_some() {
                on_fault(to);
            }
            match flow {
                Flow::Unfinished if connection.is_open() => position += 1,
                _ => self.sessions.settle(position),
            }
        }
        // Sends that have just ended leave only actions that send nothing.
        self.run_deferred(transports) || moved
    }

    /// Whether sends wait for a transport that has taken nothing since the last call. With
    /// `at_once`, whether they wait for one at all.
    pub(crate) fn has_stuck_sends(&mut self, at_once: bool) -> bool {
        let mut has_any = false;
        for position in 0..self.sessions.due.len() {
            let to = self.sessions.due[position];
            let session = &mut self.sessions[to];
            let sent = Some(session.connection.counters.frames_sent.get());
            let has_stopped = std::mem::replace(&mut session.sent_at_last_look, sent) == sent;
            session.is_stuck = (has_stopped || at_once)
                && !session.has_a_backlog
                && session.lanes.iter().any(|lane| !lane.queue.is_empty());
            has_any |= session.is_stuck;
        }
        has_any
    }

    /// Lets the eager ones among [those](Self::has_stuck_sends) complete, by a copy, and all that
    /// follow until their transport has caught up. True if it has copied anything.
    pub(crate) fn start_backlogs(&mut self, transports: &mut Transports) -> bool {
        let mut has_copied = false;
        for position in 0..self.sessions.due.len() {
            let to = self.sessions.due[position];
            let session = &mut self.sessions[to];
            if std::mem::take(&mut session.is_stuck) {
                let transport = transports.for_sending(session.connection.transport);
                let before = session.outbox.len();
                session.has_a_backlog = true;
                Lane::ALL.into_iter().for_each(|it| _ = self.send_queue(to, Some(it), transport));
                self.sessions[to].has_a_backlog = self.sessions[to].outbox.len() > before;
                has_copied |= self.sessions[to].has_a_backlog;
            }
        }
        has_copied
    }

    /// Whether a send that is complete has yet to reach its transport.
    pub(crate) fn has_a_backlog(&self) -> bool {
        self.sessions.due.iter().any(|&to| self.sessions[to].has_a_backlog)
    }

    #[inline(always)]
    fn flush_session(&mut self, to: Member, transport: &mut dyn Port) -> Flow {
        let is_clear = self.send_outbox(to, transport);
        let session = &self.sessions[to];
        if !is_clear && !session.has_a_backlog {
            return Flow::Unfinished;
        }
        let mut flow = if is_clear { Flow::Done } else { Flow::Unfinished };
        for lane in Lane::ALL.map(Some).into_iter().chain(is_clear.then_some(None)) {
            if !self.queue(to, lane).is_empty() {
                flow = flow.max(self.send_queue(to, lane, transport));
            }
        }
        flow
    }

    /// True if it is empty afterwards. What is queued for a closed connection is dropped.
    #[inline(always)]
    pub(super) fn send_outbox(&mut self, to: Member, transport: &mut dyn Port) -> bool {
        let session = &mut self.sessions[to];
        let connection = &mut session.connection;
        while let Some(frame) = session.outbox.front() {
            if connection.is_open()
                && !connection.note(transport.try_send(connection.peer, &[frame]))
                && connection.is_open()
            {
                return false;
            }
            session.outbox.pop();
        }
        session.has_a_backlog = false;
        true
    }

    /// Sends from a lane's queue, or else from the sends that are cleared to come as fragments.
    #[inline(never)]
    fn send_queue(&mut self, to: Member, lane: Option<Lane>, transport: &mut dyn Port) -> Flow {
        let mut frames = 0;
        while frames < BURST {
            let Some(&id) = self.queue(to, lane).front() else {
                self.queue(to, lane).shrink_to(4096);
                return Flow::Done;
            };
            let is_live = self.requests.get(id).is_some_and(|send| !send.is_over());
            frames += usize::from(is_live);
            match if is_live { self.send_frame(id, transport) } else { Turn::Over } {
                Turn::Continues => {}
                Turn::Over => drop(self.queue(to, lane).pop_front()),
                Turn::Blocked(flow) => return flow,
            }
        }
        Flow::Unfinished
    }

    #[inline(always)]
    fn queue(&mut self, to: Member, lane: Option<Lane>) -> &mut VecDeque<RequestId> {
        let session = &mut self.sessions[to];
        lane.map_or(&mut session.streams, |lane| &mut session.lanes[lane as usize].queue)
    }

    fn send_frame(&mut self, id: RequestId, transport: &mut dyn Port) -> Turn {
        let send = &mut self.requests[id];
        let (envelope, element, length) =
            (send.key.envelope(), send.data.element(), send.data.len());
        let (session, lane) = (&mut self.sessions[envelope.member()], Lane::of(envelope));
        let (credit, eager) = (session.lanes[lane as usize].credit, Credit::eager(lane, length));
        let (is_short, transfer) = (session.limits.is_eager(&send.data), id.into());

        // Credit bounds the backlog of the other lanes. More may come before that has left, so a
        // short message waits, and does not take the slower way of a long one.
        let fits_backlog = || match lane {
            Lane::Active => is_short && session.outbox.len() < session.limits.bytes,
            _ => !is_short || send.state == State::Streaming || credit.covers(eager),
        };
        if session.has_a_backlog && !fits_backlog() {
            return Turn::Blocked(Flow::Unfinished);
        }
        let (header, offset, cost) = if send.state == State::Streaming {
            (Header::Fragment(transfer), send.cold().sent, Credit::default())
        } else if !credit.covers(Credit::ENVELOPE) {
            return Turn::Blocked(Flow::Done);
        } else if envelope.is_matched()
            && (send.kind == Kind::SynchronousSend || !is_short || !credit.covers(eager))
        {
            let header = Header::RequestToSend { envelope, element, transfer, length };
            return self.send_request_to_send(id, header, transport);
        } else if length <= session.connection.room_after(Header::Eager(envelope, element)) {
            (Header::Eager(envelope, element), 0, eager)
        } else {
            (Header::FirstFragment { envelope, element, transfer, length }, 0, eager)
        };
        let end = offset + session.connection.room_after(header).min(length - offset);
        if !session.try_send(transport, header, (&send.data, offset..end)) {
            return Turn::Blocked(Flow::Unfinished);
        }
        session.lanes[lane as usize].credit = credit.less(cost).expect("it is covered");
        if end < length {
            (send.state, send.cold().sent) = (State::Streaming, end);
            return Turn::Continues;
        }
        self.complete_send(id);
        Turn::Over
    }

    fn send_request_to_send(
        &mut self,
        id: RequestId,
        header: Header,
        transport: &mut dyn Port,
    ) -> Turn {
        self.register_whole(id, transport);
        let send = &mut self.requests[id];
        let envelope = send.key.envelope();
        let session = &mut self.sessions[envelope.member()];
        let key = send.rendezvous().map_or(&[][..], |rendezvous| &rendezvous.key);
        if !session.try_send(transport, header, (&Data::new(key), 0..key.len())) {
            return Turn::Blocked(Flow::Unfinished);
        }
        session.lanes[Lane::of(envelope) as usize].credit.messages -= 1;
        send.state = State::Announced;
        Turn::Over
    }
}
