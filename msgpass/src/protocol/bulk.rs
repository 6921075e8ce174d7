//! The steps that lend callers' buffers to a transport, and take them back.
//!
//! A buffer is lent to the protocol until its operation is released. Whatever ends an operation
//! queues the aborts and revocations here, and a flush follows before the caller learns of it.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::inbound::{Arrival, Body, Bytes, InboundId, Taker};
use super::operation::{Failure, OperationId, Outcome, Stage, Tenure, Want};
use super::session::{InBulk, Link};
use super::{Header, Protocol};
use crate::buffer::{Keep, Loan, LoanMut};
use crate::matching::Member;
use crate::routes::Routes;
use crate::transport::Bulk;
use crate::transport::{Access, Grant, Plan, Started, Token, TransportError};

#[derive(Debug)]
pub(super) enum Chore {
    /// It is the receiver's turn: read what is lent, or ask for more.
    Fetch(InboundId, Option<Lent>),
    /// It is the sender's turn.
    Answer(OperationId, Want),
    Write {
        send: OperationId,
        offset: usize,
        key: Bytes,
    },
    Abort(Token),
    Revoke(Grant),
    /// What waits for the aborts and revocations before it.
    Free(Keep),
    Repost(OperationId, Failure),
}

/// A key to a message's bytes, from the first that is missing up to `end`.
#[derive(Debug)]
pub(super) struct Lent {
    pub(super) key: Bytes,
    pub(super) end: usize,
}

impl Protocol {
    /// True if there were any.
    #[inline(always)]
    pub(super) fn do_chores(&mut self, routes: &mut Routes) -> bool {
        let any = !self.chores.is_empty();
        if any {
            self.do_every_chore(routes);
        }
        any
    }

    /// For an endpoint that is going away.
    pub(crate) fn abort_writes(&mut self, routes: &mut Routes) {
        for (member, session) in self.sessions.iter() {
            let writes = session.in_bulk.iter().filter(|it| matches!(it.1, InBulk::Write { .. }));
            self.chores.extend(writes.map(|(&token, _)| (member, Chore::Abort(token))));
        }
        self.do_chores(routes);
    }

    /// Also past one that panics, as a user's log may: callers take buffers back after a flush.
    #[inline(never)]
    fn do_every_chore(&mut self, routes: &mut Routes) {
        let mut outcome = Ok(());
        while let Some((member, chore)) = self.chores.pop_front() {
            let transport = routes.for_sending(self.sessions[member].link.route);
            let done = catch_unwind(AssertUnwindSafe(|| self.do_chore(member, chore, transport)));
            // Even dropping a second panic would run users' code.
            if outcome.is_ok() { outcome = done } else { std::mem::forget(done) }
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    fn do_chore(&mut self, member: Member, chore: Chore, transport: &mut dyn Bulk) {
        let session = &mut self.sessions[member];
        match chore {
            Chore::Abort(_) | Chore::Revoke(_) if !session.link.is_connected => {}
            Chore::Abort(token) => {
                if session.in_bulk.remove(&token).is_some() {
                    transport.abort(session.link.peer, token);
                }
            }
            Chore::Revoke(grant) => transport.revoke(session.link.peer, grant),
            Chore::Free(keep) => drop(keep),
            Chore::Repost(receive, otherwise) => self.repost(receive, otherwise),
            // The peer's loss will end these.
            _ if !session.link.is_open => {}
            Chore::Fetch(inbound, lent) => self.fetch(member, inbound, lent, transport),
            Chore::Answer(send, want) => self.answer(send, want, transport),
            Chore::Write { send, offset, key } => self.write(send, offset, &key, transport),
        }
    }

    /// Registers all of a long message before it is offered, if that is cheap.
    pub(super) fn lend_whole(&mut self, id: OperationId, transport: &mut dyn Bulk) {
        let send = self.operations[id].send();
        let (session, all) = (&self.sessions[send.to], 0..send.payload.len());
        if send.bulk.is_none() && all.end > session.limits.eager && session.link.is_open {
            let lending = send.bulk.insert(Box::default());
            let plan = transport.plan(session.link.peer, send.payload.memory(all.clone()));
            if matches!(plan, Plan::Whole | Plan::Halves) {
                let part = (&send.payload, all, Access::Read);
                lending.grant = register(&session.link, transport, part, &mut lending.key);
            }
        }
    }

    fn answer(&mut self, id: OperationId, want: Want, transport: &mut dyn Bulk) {
        let send = self.operations[id].send();
        let (to, length, transfer) = (send.to, send.payload.len(), id.into());
        let link = &self.sessions[to].link;
        let written_from = send.bulk.as_ref().and_then(|lending| lending.written_from);
        if want.offset >= written_from.unwrap_or(length) {
            self.sessions.queue(to, Header::Commit(transfer), &[]);
            return self.finish_send(id, Outcome::Sent);
        }

        // Only a long message has this.
        if let Some(lending) = &mut send.bulk {
            lending.grant.take().inspect(|&grant| transport.revoke(link.peer, grant));
            let rest = send.payload.memory(want.offset..length);
            if want.bulk
                && let Plan::Pieces(piece) = transport.plan(link.peer, rest)
            {
                let length = piece.get().min(length - want.offset);
                let part = (&send.payload, want.offset..want.offset + length, Access::Read);
                lending.grant = register(link, transport, part, &mut lending.key);
                if lending.grant.is_some() {
                    let header = Header::Lend { transfer, length };
                    return self.sessions.queue(to, header, &lending.key);
                }
            }
        }
        send.stage = Stage::Streaming(want.offset);
        self.sessions.touch(to).streams.push_back(id);
    }

    fn write(&mut self, id: OperationId, offset: usize, key: &[u8], transport: &mut dyn Bulk) {
        let token = self.new_token();
        let send = self.operations[id].send();
        let (to, from) = (send.to, send.payload.memory(offset..send.payload.len()));
        // SAFETY: the payload is lent until the send ends, which aborts this first.
        let started = unsafe { transport.write(self.sessions[to].link.peer, key, from, token) };
        send.bulk.get_or_insert_default().writing = Some(token);
        self.follow(to, token, InBulk::Write { send: id, offset }, started);
    }

    fn fetch(&mut self, from: Member, id: InboundId, lent: Option<Lent>, transport: &mut dyn Bulk) {
        let Some((lent, target)) = lent.zip(self.arrival(id).target()) else {
            return self.want_the_rest(from, id);
        };
        let end = self.share_the_copying(from, id, target, lent.end, transport).unwrap_or(lent.end);
        let (token, peer) = (self.new_token(), self.sessions[from].link.peer);
        let arrival = self.arrival(id);
        if arrival.filled == end {
            return self.want_the_rest(from, id);
        }
        let into = target.memory(arrival.filled..end);
        // SAFETY: the buffer is lent until its receive ends, which aborts this or parks the buffer
        // first. No data is taken from frames while `reading` is set.
        let started = unsafe { transport.read(peer, &lent.key, 0, into, token) };
        arrival.reading = Some(token);
        self.follow(from, token, InBulk::Read { inbound: id, end }, started);
    }

    /// Asks the sender to write the second half, if the buffer can be kept alive for as long as
    /// that may take. Gives where that half starts.
    fn share_the_copying(
        &mut self,
        from: Member,
        id: InboundId,
        target: LoanMut,
        lent: usize,
        transport: &mut dyn Bulk,
    ) -> Option<usize> {
        const CACHE_LINE: usize = 64;
        let length = self.inbounds[id].receipt.length;
        let &mut Arrival { transfer, taker: Taker::Receive(receive), filled: 0, .. } =
            self.arrival(id)
        else {
            return None;
        };
        let (link, offset) = (&self.sessions[from].link, length / 2 / CACHE_LINE * CACHE_LINE);
        if matches!(self.operations[receive].receive().space.tenure, Tenure::Borrowed)
            || lent != length
            || offset == 0
            || transport.plan(link.peer, target.memory(0..length)) != Plan::Halves
        {
            return None;
        }
        let mut key = Vec::new();
        let grant = register(link, transport, (&target, offset..length, Access::Write), &mut key)?;
        self.arrival(id).push = Some((grant, offset));
        self.sessions.queue(from, Header::Push { transfer, offset }, &key);
        // The sender should start before we do.
        self.send_outbox(from, transport);
        Some(offset)
    }

    fn want_the_rest(&mut self, from: Member, id: InboundId) {
        let arrival = self.arrival(id);
        let bulk = arrival.target().is_some() && arrival.push.is_none();
        let want = Header::Want { transfer: arrival.transfer, offset: arrival.filled, bulk };
        self.sessions.queue(from, want, &[]);
    }

    fn follow(
        &mut self,
        member: Member,
        token: Token,
        transfer: InBulk,
        started: Result<Started, TransportError>,
    ) {
        match started {
            Ok(Started::Pending) => drop(self.sessions[member].in_bulk.insert(token, transfer)),
            over => self.end_transfer(member, transfer, over.map(drop)),
        }
    }

    pub(crate) fn handle_finished(
        &mut self,
        member: Member,
        token: Token,
        result: Result<(), TransportError>,
    ) {
        if let Some(transfer) = self.sessions[member].in_bulk.remove(&token) {
            self.end_transfer(member, transfer, result);
        }
    }

    fn end_transfer(&mut self, with: Member, ended: InBulk, result: Result<(), TransportError>) {
        let peer = self.sessions[with].link.peer;
        let done = result.inspect_err(|e| tracing::debug!("no bulk transfer with {peer}: {e}"));
        let bytes = match ended {
            InBulk::Read { inbound, end } => {
                let arrival = self.arrival(inbound);
                let start = arrival.filled;
                (arrival.reading, arrival.trusts_bulk) = (None, done.is_ok());
                arrival.filled = if done.is_ok() { end } else { start };
                self.want_the_rest(with, inbound);
                end - start
            }
            InBulk::Write { send: id, offset } => {
                let send = self.operations[id].send();
                let lending = send.bulk.get_or_insert_default();
                (lending.writing, lending.written_from) = (None, done.is_ok().then_some(offset));
                self.chores.extend(lending.wanted.take().map(|w| (with, Chore::Answer(id, w))));
                send.payload.len() - offset
            }
        };
        if done.is_ok() {
            self.sessions[with].link.counters.bulk_bytes.add(bytes as u64);
        }
    }

    pub(super) fn arrival(&mut self, id: InboundId) -> &mut Arrival {
        let Body::Arriving(arrival) = &mut self.inbounds[id].body else {
            unreachable!("it has matched a receive, and is not complete");
        };
        arrival
    }

    fn new_token(&mut self) -> Token {
        self.tokens_issued += 1;
        Token(self.tokens_issued)
    }
}

/// `None`, with an empty key, if the transport declines or its key does not fit a frame.
fn register(
    link: &Link,
    transport: &mut dyn Bulk,
    (loan, range, access): (&Loan, Range<usize>, Access),
    key: &mut Vec<u8>,
) -> Option<Grant> {
    key.clear();
    // SAFETY: the buffer is lent until its operation ends, which revokes the grant first. Only an
    // owned buffer is opened to writes, and that is parked or leaked until the peer is done.
    let granted = unsafe { transport.register(link.peer, loan.memory(range), access, key) };
    match granted {
        Ok(grant) if (1..=link.frame_limit - Header::LONGEST).contains(&key.len()) => {
            return Some(grant);
        }
        Ok(grant) => transport.revoke(link.peer, grant),
        Err(error) => tracing::debug!("no bulk transfer with {}: {error}", link.peer),
    }
    key.clear();
    None
}
