//! What an endpoint keeps for one peer.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use farside_fabric::internal::job::PeerMap;
use rustc_hash::FxHashMap;

use super::credit::{Credit, Lane, Limits};
use super::frame::{Crash, Envelope, Header, Transfer};
use super::inbound::InboundId;
use super::operation::OperationId;
use super::outbox::Outbox;
use crate::matching::{Context, Member, Order};
use crate::stall::Counters;
use crate::transport::Bulk;
use crate::transport::{Token, TransportError};
use crate::{Attempt, Error, HandlerId, NodeId, Peer, Result};

#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) link: Link,
    pub(crate) limits: Limits,
    /// The peer's, in order. Each [`Reply`](crate::Reply) to the peer has a share.
    pub(crate) handlers: Arc<[HandlerId]>,
    /// A bit for each of those below 64.
    first_handlers: u64,
    /// These frames go before any others.
    pub(super) outbox: Outbox,
    pub(super) lanes: [LaneState; Lane::ALL.len()],
    /// Sends to the peer that have no outcome yet.
    pub(super) sends: usize,
    /// Offers that the peer wants as frames.
    pub(super) streams: VecDeque<OperationId>,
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
    is_due: bool,
}

/// The way to a peer.
#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) peer: Peer,
    /// The position of its transport.
    pub(crate) route: usize,
    pub(crate) counters: Arc<Counters>,
    pub(super) frame_limit: usize,
    /// Cleared once nothing more can be sent.
    pub(crate) is_open: bool,
    /// Cleared once the transport has forgotten the peer, and with it all grants and transfers.
    pub(crate) is_connected: bool,
    /// Why the transport closed it, until the engine has taken note.
    pub(crate) fault: Option<TransportError>,
}

#[derive(Debug)]
pub(super) struct LaneState {
    /// Sends that have not wholly left, and some that were withdrawn. The first may be under way.
    pub(super) queue: VecDeque<OperationId>,
    pub(super) credit: Credit,
    owed: Credit,
    batch: Credit,
}

#[derive(Debug)]
pub(super) enum Incoming {
    Active { envelope: Envelope, length: usize, bytes: Vec<u8> },
    Matched(InboundId),
}

/// A pending bulk transfer.
#[derive(Clone, Copy, Debug)]
pub(super) enum InBulk {
    Read { inbound: InboundId, end: usize },
    Write { send: OperationId, offset: usize },
}

impl Session {
    pub(crate) fn new(
        peer: Peer,
        (route, frame_limit): (usize, usize),
        limits: Limits,
        mut handlers: Vec<HandlerId>,
    ) -> Self {
        handlers.sort();
        let lane = |lane| LaneState {
            queue: VecDeque::new(),
            credit: limits.window(lane),
            owed: Credit::default(),
            batch: limits.batch(lane),
        };
        let (counters, streams, incoming, in_bulk, gaps) = Default::default();
        Self {
            link: Link {
                peer,
                route,
                counters,
                frame_limit,
                is_open: true,
                is_connected: true,
                fault: None,
            },
            limits,
            first_handlers: handlers.iter().fold(0, |bits, &id| bits | bit_of(id)),
            handlers: handlers.into(),
            outbox: Outbox::new(),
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

    #[inline(always)]
    pub(crate) fn check_handler(&self, handler: HandlerId) -> Result<()> {
        if self.first_handlers & bit_of(handler) != 0 {
            return Ok(());
        }
        check_handler(self.link.peer.id(), &self.handlers, handler)
    }

    /// Whether a send in this lane waits because the peer holds all the envelopes that it may.
    pub(crate) fn is_out_of_credit(&self, envelope: Envelope) -> bool {
        self.lanes[Lane::of(envelope) as usize].credit.messages == 0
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

    /// Queues a message that cannot wait for the transport. Its pieces stay together, so all such
    /// messages can share one name.
    #[inline(always)]
    fn queue_message(&mut self, envelope: Envelope, payload: &[u8]) {
        if payload.len() <= self.link.room_after(Header::Whole(envelope)) {
            self.outbox.push(Header::Whole(envelope), payload);
        } else {
            self.queue_in_pieces(envelope, payload);
        }
    }

    fn queue_in_pieces(&mut self, envelope: Envelope, payload: &[u8]) {
        // No operation has this name: the version of a key is odd.
        let transfer = Transfer(0);
        self.outbox.push(Header::Begin { envelope, transfer, length: payload.len() }, &[]);
        for piece in payload.chunks(self.link.room_after(Header::Data(transfer))) {
            self.outbox.push(Header::Data(transfer), piece);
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

impl Link {
    #[inline(always)]
    pub(super) fn room_after(&self, header: Header) -> usize {
        self.frame_limit - header.encode().bytes().len()
    }

    /// False if the transport is busy, or the link is closed.
    #[inline(always)]
    pub(super) fn try_send<const PARTS: usize>(
        &mut self,
        transport: &mut dyn Bulk,
        parts: [&[u8]; PARTS],
    ) -> bool {
        if !self.is_open {
            return false;
        }
        match transport.try_send(self.peer, &parts) {
            Ok(Attempt::Taken) => {
                self.counters.frames_sent.add(1);
                return true;
            }
            Ok(Attempt::Busy) => {}
            Err(error) => (self.is_open, self.fault) = (false, Some(error)),
        }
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
        self.all.position(id).map(|position| Member(position as u32))
    }

    /// The member, if that route is still connected to it.
    #[inline(always)]
    pub(crate) fn served_by(&self, route: usize, id: NodeId) -> Option<Member> {
        self.member(id).filter(|&it| self[it].link.route == route && self[it].link.is_connected)
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (Member, &Session)> {
        self.all.iter().enumerate().map(|(position, session)| (Member(position as u32), session))
    }

    /// The session, for a change after which the next flush must look at it.
    #[inline(always)]
    pub(super) fn touch(&mut self, member: Member) -> &mut Session {
        let session = &mut self.all[member.index()];
        if !std::mem::replace(&mut session.is_due, true) {
            self.due.push(member);
        }
        session
    }

    #[inline(always)]
    pub(super) fn settle(&mut self, position: usize) {
        let member = self.due.swap_remove(position);
        self[member].is_due = false;
    }

    pub(super) fn queue(&mut self, to: Member, header: Header, payload: &[u8]) {
        self.touch(to).outbox.push(header, payload);
    }

    /// Queues a frame that fails a call at the peer, which may not know yet of the crash behind it.
    pub(super) fn queue_setback(&mut self, to: Member, header: Header, payload: &[u8]) {
        if let Some(crash) = self.crash
            && self[to].told_of.replace(crash) != Some(crash)
        {
            self.queue(to, Header::Blame(crash), &[]);
        }
        self.queue(to, header, payload);
    }

    pub(crate) fn queue_reply(&mut self, to: Member, handler: HandlerId, payload: &[u8]) {
        self.touch(to).queue_message(Envelope::Reply(handler), payload);
    }

    /// Queues a request, unless it has no credit or would overtake another.
    pub(crate) fn queue_request(&mut self, to: Member, id: HandlerId, payload: &[u8]) -> Attempt {
        let lane = &mut self[to].lanes[Lane::Requests as usize];
        if !lane.queue.is_empty() || !lane.credit.covers(Credit::ENVELOPE) {
            return Attempt::Busy;
        }
        lane.credit.spend(Credit::ENVELOPE);
        self.touch(to).queue_message(Envelope::Request(id), payload);
        Attempt::Taken
    }

    /// Notes that a request is dealt with. Its credit goes back behind its reply.
    #[inline(always)]
    pub(crate) fn repay_request(&mut self, to: Member) {
        self.repay(to, Lane::Requests, Credit::ENVELOPE);
    }

    #[inline(always)]
    pub(super) fn repay(&mut self, to: Member, lane: Lane, cost: Credit) {
        let LaneState { owed, batch, .. } = &mut self[to].lanes[lane as usize];
        owed.add(cost);
        if owed.messages >= batch.messages || owed.bytes >= batch.bytes {
            let owed = std::mem::take(owed);
            self.queue(to, Header::Credit(lane, owed), &[]);
        }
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
