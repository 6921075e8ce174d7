//! What an endpoint keeps for one peer.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use farside_fabric::internal::job::PeerMap;
use rustc_hash::FxHashMap;

use super::arrival::Incoming;
use super::bulk::InBulk;
use super::credit::{Credit, Lane, Limits};
use super::envelope::{Context, Envelope, Member, Order, Topic};
use super::frame::{Crash, Header, Transfer};
use super::outbox::Outbox;
use super::request::RequestId;
use super::{Counters, Port, TransportIndex};
use crate::data::Data;
use crate::names::HandlerId;
use crate::transport::{Token, TransportError};
use crate::{Attempt, Error, NodeId, Peer, Result};

#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) connection: Connection,
    pub(crate) limits: Limits,
    /// The peer's, in order. Each [`Reply`](crate::Reply) to the peer has a share.
    pub(crate) handlers: Arc<[HandlerId]>,
    /// A bit for each of those below 64.
    first_handlers: u64,
    /// These frames go before any others.
    pub(super) outbox: Outbox,
    /// While this is set, eager sends are copied to the outbox and do not wait for the transport.
    pub(super) has_a_backlog: bool,
    /// The frames that had left when we last looked for stuck sends, and what we found.
    pub(super) sent_at_last_look: Option<u64>,
    pub(super) is_stuck: bool,
    pub(super) lanes: [LaneState; Lane::ALL.len()],
    /// Sends to the peer that are not over.
    pub(super) sends: usize,
    /// Sends that the peer has cleared to come as fragments.
    pub(super) streams: VecDeque<RequestId>,
    /// The peer's messages that take more frames yet.
    pub(super) incoming: FxHashMap<Transfer, Incoming>,
    pub(super) in_bulk: FxHashMap<Token, InBulk>,
    /// Once the peer has failed: in each communicator, the first message that it left unfinished.
    pub(super) gaps: FxHashMap<Context, Order>,
    /// Once it has exited: the unfinished message that an error has just named.
    pub(super) reported_gap: Cell<Option<Order>>,
    /// The last crash that the peer has told us of, and that we have told it of.
    pub(crate) blames: Option<Crash>,
    told_of: Option<Crash>,
    /// Whether the next flush looks at it.
    is_due: bool,
}

/// The way to a peer.
#[derive(Debug)]
pub(crate) struct Connection {
    pub(crate) peer: Peer,
    pub(crate) transport: TransportIndex,
    pub(crate) counters: Arc<Counters>,
    pub(super) frame_limit: usize,
    /// A payload that is shorter than this can leave with no request. It is zero while the session
    /// is due, since the payload could then overtake something.
    pub(super) short: usize,
    usually_short: usize,
    /// Cleared once nothing more can be sent.
    is_open: bool,
    /// Whose events are the peer's. There is none once the transport has forgotten the peer, and
    /// with it all grants and transfers.
    origin: Origin,
    /// Why the transport closed it, until the engine has taken note.
    pub(crate) fault: Option<TransportError>,
}

/// A transport and a node, in one word.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Origin(u64);

impl Origin {
    const NONE: Self = Self(u64::MAX);

    #[inline(always)]
    fn new(transport: TransportIndex, id: NodeId) -> Self {
        Self(u64::from(transport.0) << 32 | u64::from(id.0))
    }
}

#[derive(Debug)]
pub(super) struct LaneState {
    /// Sends that have not wholly left, and some that were withdrawn. The first may be under way.
    pub(super) queue: VecDeque<RequestId>,
    pub(super) credit: Credit,
    /// How much more we may owe the peer before we pay.
    grace: Credit,
}

impl Session {
    pub(crate) fn new(
        peer: Peer,
        (transport, frame_limit): (TransportIndex, usize),
        limits: Limits,
        mut handlers: Vec<HandlerId>,
    ) -> Self {
        /// That of a collective's eager message.
        const HEADER: usize = 16;
        handlers.sort();
        let short = limits.eager.min(frame_limit - HEADER) + 1;
        let lane = |lane| LaneState {
            queue: VecDeque::new(),
            credit: limits.window(lane),
            grace: limits.batch(lane),
        };
        let (counters, streams, incoming, in_bulk, gaps) = Default::default();
        Self {
            connection: Connection {
                peer,
                transport,
                counters,
                frame_limit,
                short,
                usually_short: short,
                is_open: true,
                origin: Origin::new(transport, peer.id()),
                fault: None,
            },
            limits,
            first_handlers: handlers.iter().fold(0, |bits, &id| bits | bit_of(id)),
            handlers: handlers.into(),
            outbox: Outbox::new(),
            has_a_backlog: false,
            sent_at_last_look: None,
            is_stuck: false,
            lanes: Lane::ALL.map(lane),
            sends: 0,
            streams,
            incoming,
            in_bulk,
            gaps,
            reported_gap: Cell::new(None),
            blames: None,
            told_of: None,
            is_due: false,
        }
    }

    /// That with ourselves. Each of its sends takes a flush, which starts the polling of its transport.
    pub(crate) fn own(us: Peer, transport: TransportIndex, handlers: Vec<HandlerId>) -> Self {
        let mut session = Self::new(us, (transport, usize::MAX), Limits::own(), handlers);
        (session.connection.short, session.connection.usually_short) = (0, 0);
        session
    }

    #[inline(always)]
    pub(crate) fn check_handler(&self, handler: HandlerId) -> Result<()> {
        if self.first_handlers & bit_of(handler) != 0 {
            return Ok(());
        }
        check_handler(self.connection.peer.id(), &self.handlers, handler)
    }

    /// Whether a send in this lane waits because the peer holds all the envelopes that it may.
    pub(crate) fn is_out_of_credit(&self, envelope: Envelope) -> bool {
        self.lanes[Lane::of(envelope) as usize].credit.messages == 0
    }

    /// Whether a short message in this lane could soon lack the credit for its bytes.
    pub(crate) fn is_low_on_credit(&self, envelope: Envelope) -> bool {
        self.lanes[Lane::of(envelope) as usize].credit.bytes
            < 2 * self.limits.eager_unregistered.min(self.limits.bytes / 4)
    }

    pub(crate) fn is_sending(&self) -> bool {
        self.sends > 0 || self.has_frames_queued()
    }

    pub(crate) fn has_frames_queued(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// Whether some thread could reply to the peer at any time.
    pub(crate) fn has_deferred_replies(&self) -> bool {
        Arc::strong_count(&self.handlers) > 1
    }

    /// Hands the transport a frame, or while there is a backlog, queues it behind that.
    pub(super) fn try_send(
        &mut self,
        transport: &mut dyn Port,
        header: Header,
        (data, range): (&Data<'_>, Range<usize>),
    ) -> bool {
        let to = &mut self.connection;
        if !to.is_open {
            return false;
        }
        if self.has_a_backlog {
            self.outbox.push(header, data, range);
            return true;
        }
        let encoded = header.encode();
        let header = encoded.bytes();
        let attempt = match data.bytes(range.clone()) {
            Some(payload) => transport.try_send(to.peer, &[header, payload]),
            None => transport.try_send_with(to.peer, header.len() + range.len(), &mut |frame| {
                let (start, payload) = frame.split_at_mut(header.len());
                start.copy_from_slice(header);
                data.pack(range.start, payload);
            }),
        };
        to.note(attempt)
    }

    /// Queues a message that cannot wait for the transport.
    #[inline(never)]
    pub(super) fn queue_message(&mut self, envelope: Envelope, data: &Data<'_>) {
        let (element, length, transfer) = (data.element(), data.len(), Transfer::UNNAMED);
        if length <= self.connection.room_after(Header::Eager(envelope, element)) {
            return self.outbox.push(Header::Eager(envelope, element), data, 0..length);
        }
        self.outbox.push(Header::FirstFragment { envelope, element, transfer, length }, data, 0..0);
        let room = self.connection.room_after(Header::Fragment(transfer));
        for start in (0..length).step_by(room) {
            self.outbox.push(Header::Fragment(transfer), data, start..length.min(start + room));
        }
    }
}

#[inline(always)]
fn bit_of(handler: HandlerId) -> u64 {
    1_u64.checked_shl(handler.0.into()).unwrap_or(0)
}

pub(crate) fn check_handler(node: NodeId, known: &[HandlerId], handler: HandlerId) -> Result<()> {
    match known.binary_search(&handler) {
        Ok(_) => Ok(()),
        Err(_) => Err(Error::UnknownHandler { node, handler }),
    }
}

impl Connection {
    #[inline(always)]
    pub(crate) fn is_open(&self) -> bool {
        self.is_open
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.origin != Origin::NONE
    }

    /// For when its transport has disconnected the peer.
    pub(crate) fn note_disconnected(&mut self) {
        self.origin = Origin::NONE;
    }

    pub(crate) fn close(&mut self) {
        (self.is_open, self.short, self.usually_short) = (false, 0, 0);
    }

    #[inline]
    pub(super) fn room_after(&self, header: Header) -> usize {
        self.frame_limit - header.encode().bytes().len()
    }

    /// Takes note of what the transport did with a frame. True if it took it.
    #[inline(always)]
    pub(super) fn note(&mut self, attempt: Result<Attempt, TransportError>) -> bool {
        let is_taken = self.is_taken(attempt);
        self.counters.frames_sent.add(is_taken.into());
        is_taken
    }

    /// The same for a caller that counts the frame.
    #[inline(always)]
    pub(super) fn is_taken(&mut self, attempt: Result<Attempt, TransportError>) -> bool {
        attempt.map_or_else(|error| self.fail(error), Attempt::is_taken)
    }

    #[cold]
    #[inline(never)]
    fn fail(&mut self, error: TransportError) -> bool {
        self.close();
        self.fault = Some(error);
        false
    }
}

/// One session for each member, ourselves included.
#[derive(Debug)]
pub(crate) struct Sessions {
    all: PeerMap<Session>,
    /// Those that may have something to send.
    pub(super) due: Vec<Member>,
    /// The last that we have learnt of.
    pub(crate) crash: Option<Crash>,
}

impl Sessions {
    pub(super) fn new(all: PeerMap<Session>) -> Self {
        Self { due: Vec::with_capacity(all.len()), all, crash: None }
    }

    #[inline(always)]
    pub(crate) fn member(&self, id: NodeId) -> Option<Member> {
        // In the endpoint of a whole job, that is its id.
        match self.all.get(id.0 as usize) {
            Some(session) if session.connection.peer.id() == id => Some(Member(id.0)),
            _ => self.search(id),
        }
    }

    #[cold]
    #[inline(never)]
    fn search(&self, id: NodeId) -> Option<Member> {
        self.all.position(id).map(|position| Member(position as u32))
    }

    /// The member, if that transport is still connected to it.
    #[inline(always)]
    pub(super) fn served_by(
        &self,
        index: TransportIndex,
        id: NodeId,
    ) -> Option<(Member, &Session)> {
        match self.all.get(id.0 as usize) {
            Some(it) if it.connection.origin == Origin::new(index, id) => Some((Member(id.0), it)),
            _ => self.search_served(index, id).map(|member| (member, &self[member])),
        }
    }

    #[cold]
    #[inline(never)]
    fn search_served(&self, index: TransportIndex, id: NodeId) -> Option<Member> {
        self.search(id).filter(|&member| self[member].connection.origin == Origin::new(index, id))
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (Member, &Session)> {
        self.all.iter().enumerate().map(|(position, session)| (Member(position as u32), session))
    }

    /// The session, for a change after which the next flush must look at it.
    #[inline]
    pub(super) fn touch(&mut self, member: Member) -> &mut Session {
        let session = &mut self.all[member.index()];
        if !std::mem::replace(&mut session.is_due, true) {
            session.connection.short = 0;
            self.due.push(member);
        }
        session
    }

    pub(super) fn settle(&mut self, position: usize) {
        let member = self.due.swap_remove(position);
        let session = &mut self[member];
        (session.is_due, session.sent_at_last_look) = (false, None);
        session.connection.short = session.connection.usually_short;
    }

    pub(super) fn queue(&mut self, to: Member, header: Header, payload: &[u8]) {
        self.touch(to).outbox.push(header, &Data::new(payload), 0..payload.len());
    }

    /// Queues a frame that fails a call at the peer, which may not know yet of the crash behind it.
    pub(super) fn queue_setback(&mut self, to: Member, header: Header, payload: &[u8]) {
        if let Some(crash) = self.crash
            && self[to].told_of.replace(crash) != Some(crash)
        {
            self.queue(to, Header::Crash(crash), &[]);
        }
        self.queue(to, header, payload);
    }

    /// Queues an active message, unless it has no credit or would overtake another.
    pub(crate) fn queue_active(&mut self, to: Member, id: HandlerId, data: &Data<'_>) -> Attempt {
        let lane = &mut self[to].lanes[Lane::Active as usize];
        match lane.credit.less(Credit::ENVELOPE) {
            Some(rest) if lane.queue.is_empty() => lane.credit = rest,
            _ => return Attempt::Busy,
        }
        self.touch(to).queue_message(Envelope::new(to, Context::FIRST, Topic::Active(id)), data);
        Attempt::Taken
    }

    pub(super) fn add_credit(&mut self, from: Member, lane: Lane, more: Credit) {
        let credit = &mut self.touch(from).lanes[lane as usize].credit;
        *credit = credit.plus(more);
    }

    /// Notes that an active message is dealt with. Its credit goes back behind its reply.
    #[inline(always)]
    pub(crate) fn repay_active(&mut self, to: Member) {
        self.repay(to, Lane::Active, Credit::ENVELOPE);
    }

    #[inline(always)]
    pub(super) fn repay(&mut self, to: Member, lane: Lane, cost: Credit) {
        if !self[to].lanes[lane as usize].grace.overdraw(cost) {
            self.pay(to, lane, cost);
        }
    }

    #[cold]
    #[inline(never)]
    fn pay(&mut self, to: Member, lane: Lane, last: Credit) {
        let batch = self[to].limits.batch(lane);
        let mut left = std::mem::replace(&mut self[to].lanes[lane as usize].grace, batch);
        left.refund(last);
        let owed = batch.less(left).expect("grace starts at a batch").plus(last);
        self.queue(to, Header::Credit(lane, owed), &[]);
    }
}

impl Index<Member> for Sessions {
    type Output = Session;

    #[inline(always)]
    fn index(&self, member: Member) -> &Session {
        &self.all[member.index()]
    }
}

impl IndexMut<Member> for Sessions {
    #[inline(always)]
    fn index_mut(&mut self, member: Member) -> &mut Session {
        &mut self.all[member.index()]
    }
}
