//! The steps that lend the requests' buffers to a transport, and take them back.
//!
//! Whatever ends a request defers the aborts and revocations to here, and a flush follows before
//! its owner learns of that.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::arrival::{Arrival, ArrivalId, Incoming, Place};
use super::frame::{Header, Transfer};
use super::receive::Bytes;
use super::request::{Clearance, Failure, Kind, RequestId, State};
use super::session::Connection;
use super::{Member, Port, Protocol, Transports};
use crate::data::KeepAlive;
use crate::transport::{Access, Grant, Memory, Plan, Started, Token, TransportError};

#[derive(Debug)]
pub(super) enum Deferred {
    /// It is the receiver's turn: read what there is a key to, or ask for more.
    Fetch(Transfer, Option<RemoteKey>),
    /// It is the sender's turn.
    Answer(RequestId, Clearance),
    Write {
        send: RequestId,
        offset: usize,
        key: Bytes,
    },
    Abort(Token),
    Revoke(Grant),
    /// What waits for the aborts and revocations before it.
    Free(KeepAlive),
    Repost(RequestId, Failure),
}

/// A key to a message's bytes, from the first that is missing up to `end`.
#[derive(Debug)]
pub(super) struct RemoteKey {
    pub(super) key: Bytes,
    pub(super) end: usize,
}

/// A pending bulk transfer.
#[derive(Clone, Copy, Debug)]
pub(super) enum InBulk {
    Read { transfer: Transfer, end: usize },
    Write { send: RequestId, offset: usize },
}

const CONTIGUOUS: &str = "only contiguous data moves in bulk";

impl Protocol {
    /// True if there were any actions.
    #[inline(always)]
    pub(super) fn run_deferred(&mut self, transports: &mut Transports) -> bool {
        let any = !self.deferred.is_empty();
        if any {
            self.run_all_deferred(transports);
        }
        any
    }

    /// For an endpoint that is going away.
    pub(crate) fn abort_writes(&mut self, transports: &mut Transports) {
        for (member, session) in self.sessions.iter() {
            let writes = session.in_bulk.iter().filter(|it| matches!(it.1, InBulk::Write { .. }));
            self.deferred.extend(writes.map(|(&token, _)| (member, Deferred::Abort(token))));
        }
        self.run_deferred(transports);
    }

    /// Also past one that panics, as a user's log may: callers take buffers back after a flush.
    #[inline(never)]
    fn run_all_deferred(&mut self, transports: &mut Transports) {
        let mut outcome = Ok(());
        while let Some((member, action)) = self.deferred.pop_front() {
            let transport = transports.for_sending(self.sessions[member].connection.transport);
            let done = catch_unwind(AssertUnwindSafe(|| self.run(member, action, transport)));
            // Even dropping a second panic would run users' code.
            if outcome.is_ok() { outcome = done } else { std::mem::forget(done) }
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    fn run(&mut self, member: Member, action: Deferred, transport: &mut dyn Port) {
        let session = &mut self.sessions[member];
        let connection = &session.connection;
        match action {
            Deferred::Abort(_) | Deferred::Revoke(_) if !connection.is_connected() => {}
            Deferred::Abort(token) => {
                if session.in_bulk.remove(&token).is_some() {
                    transport.abort(connection.peer, token);
                }
            }
            Deferred::Revoke(grant) => transport.revoke(connection.peer, grant),
            Deferred::Free(buffer) => drop(buffer),
            Deferred::Repost(receive, otherwise) => self.repost(receive, otherwise),
            // The peer's loss will end these.
            _ if !connection.is_open() => {}
            Deferred::Fetch(transfer, key) => self.fetch((member, transfer), key, transport),
            Deferred::Answer(send, clearance) => self.answer(send, clearance, transport),
            Deferred::Write { send, offset, key } => self.write(send, offset, &key, transport),
        }
    }

    /// Registers all of a long message before it is announced, if that is cheap.
    pub(super) fn register_whole(&mut self, id: RequestId, transport: &mut dyn Port) {
        let send = &mut self.requests[id];
        let session = &self.sessions[send.key.envelope().member()];
        let (to, length) = (&session.connection, send.data.len());
        if let Some(memory) = send.data.memory(0..length)
            && length > session.limits.eager
            && to.is_open()
            && let rendezvous @ None = &mut send.cold.get_or_insert_default().rendezvous
        {
            let rendezvous = rendezvous.insert(Default::default());
            if matches!(transport.plan(to.peer, memory), Plan::Whole | Plan::Halves) {
                rendezvous.grant =
                    register(to, transport, (memory, Access::Read), &mut rendezvous.key);
            }
        }
    }

    fn answer(&mut self, id: RequestId, clearance: Clearance, transport: &mut dyn Port) {
        let (send, Clearance { offset, bulk }) = (&mut self.requests[id], clearance);
        let (to, length, transfer) = (send.key.envelope().member(), send.data.len(), id.into());
        let connection = &self.sessions[to].connection;
        if offset >= send.rendezvous().and_then(|it| it.written_from).unwrap_or(length) {
            self.sessions.queue(to, Header::Finished(transfer), &[]);
            return self.complete_send(id);
        }

        // Only a long message has this.
        if let Some(rendezvous) = send.cold.as_mut().and_then(|cold| cold.rendezvous.as_mut()) {
            rendezvous.grant.take().inspect(|&grant| transport.revoke(connection.peer, grant));
            let rest = send.data.memory(offset..length).expect(CONTIGUOUS);
            if bulk && let Plan::Pieces(piece) = transport.plan(connection.peer, rest) {
                let length = piece.get().min(length - offset);
                let piece = send.data.memory(offset..offset + length).expect(CONTIGUOUS);
                let key = &mut rendezvous.key;
                rendezvous.grant = register(connection, transport, (piece, Access::Read), key);
                if rendezvous.grant.is_some() {
                    return self.sessions.queue(to, Header::RemoteKey { transfer, length }, key);
                }
            }
        }
        (send.state, send.cold().sent) = (State::Streaming, offset);
        self.sessions.touch(to).streams.push_back(id);
    }

    fn write(&mut self, id: RequestId, offset: usize, key: &[u8], transport: &mut dyn Port) {
        let token = self.new_token();
        let send = &mut self.requests[id];
        let to = send.key.envelope().member();
        let from = send.data.memory(offset..send.data.len()).expect(CONTIGUOUS);
        // SAFETY: the data is borrowed until the send ends, which aborts this first.
        let started =
            unsafe { transport.write(self.sessions[to].connection.peer, key, from, token) };
        send.cold().rendezvous.get_or_insert_default().writing = Some(token);
        self.follow(to, token, InBulk::Write { send: id, offset }, started);
    }

    fn fetch(&mut self, id: ArrivalId, key: Option<RemoteKey>, transport: &mut dyn Port) {
        let Some(RemoteKey { key, end }) = key.filter(|_| self.may_read(id)) else {
            return self.clear_the_rest(id);
        };
        let end = self.share_the_copying(id, end, transport).unwrap_or(end);
        let (token, (from, transfer)) = (self.new_token(), id);
        let arrival = self.arrival_ref(id);
        if arrival.filled == end {
            return self.clear_the_rest(id);
        }
        let target = arrival.target(&self.requests).expect("it may read");
        let into = target.memory(arrival.filled..end).expect(CONTIGUOUS);
        // SAFETY: the buffer is borrowed until its receive ends, which aborts this or parks the
        // buffer first. No fragment is taken while `reading` is set.
        let started =
            unsafe { transport.read(self.sessions[from].connection.peer, &key, 0, into, token) };
        self.arrival(id).reading = Some(token);
        self.follow(from, token, InBulk::Read { transfer, end }, started);
    }

    /// Asks the sender to write the second half, if the buffer can be kept alive for as long as
    /// that may take. Gives where that half starts.
    fn share_the_copying(
        &mut self,
        id @ (from, transfer): ArrivalId,
        end: usize,
        transport: &mut dyn Port,
    ) -> Option<usize> {
        const CACHE_LINE: usize = 64;
        let arrival @ &Arrival { receipt, place: Place::Receive(receive), filled: 0, .. } =
            self.arrival_ref(id)
        else {
            return None;
        };
        let (target, length) = (arrival.target(&self.requests)?, receipt.length);
        let (connection, offset) =
            (&self.sessions[from].connection, length / 2 / CACHE_LINE * CACHE_LINE);
        if self.requests[receive].kind != Kind::OwningReceive
            || end != length
            || offset == 0
            || transport.plan(connection.peer, target.memory(0..length)?) != Plan::Halves
        {
            return None;
        }
        let (half, mut key) = (target.memory(offset..length)?, Vec::new());
        let grant = register(connection, transport, (half, Access::Write), &mut key)?;
        self.arrival(id).write_grant = Some((grant, offset));
        self.sessions.queue(from, Header::ClearToWrite { transfer, offset }, &key);
        // The sender should start before we do.
        self.send_outbox(from, transport);
        Some(offset)
    }

    fn clear_the_rest(&mut self, id @ (from, transfer): ArrivalId) {
        let arrival = self.arrival_ref(id);
        let (offset, bulk) = (arrival.filled, self.may_read(id) && arrival.write_grant.is_none());
        self.sessions.queue(from, Header::ClearToSend { transfer, offset, bulk }, &[]);
    }

    fn may_read(&self, id: ArrivalId) -> bool {
        self.arrival_ref(id).target(&self.requests).is_some()
    }

    pub(super) fn arrival_ref(&self, (from, transfer): ArrivalId) -> &Arrival {
        match self.sessions[from].incoming.get(&transfer) {
            Some(Incoming::Matched(arrival)) => arrival,
            _ => unreachable!("it is named only while it is arriving"),
        }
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

    pub(super) fn handle_bulk_end(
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
        let peer = self.sessions[with].connection.peer;
        let done = result.inspect_err(|e| tracing::debug!("no bulk transfer with {peer}: {e}"));
        let bytes = match ended {
            InBulk::Read { transfer, end } => {
                let arrival = self.arrival((with, transfer));
                let start = arrival.filled;
                (arrival.reading, arrival.trusts_bulk) = (None, done.is_ok());
                arrival.filled = if done.is_ok() { end } else { start };
                self.clear_the_rest((with, transfer));
                end - start
            }
            InBulk::Write { send: id, offset } => {
                let send = &mut self.requests[id];
                let it = send.cold().rendezvous.get_or_insert_default();
                (it.writing, it.written_from) = (None, done.is_ok().then_some(offset));
                self.deferred
                    .extend(it.clearance.take().map(|it| (with, Deferred::Answer(id, it))));
                send.data.len() - offset
            }
        };
        if done.is_ok() {
            self.sessions[with].connection.counters.bulk_bytes.add(bytes as u64);
        }
    }

    fn new_token(&mut self) -> Token {
        self.tokens_issued += 1;
        Token(self.tokens_issued)
    }
}

/// `None`, with an empty key, if the transport declines or its key does not fit a frame.
fn register(
    to: &Connection,
    transport: &mut dyn Port,
    (memory, access): (Memory<'_>, Access),
    key: &mut Vec<u8>,
) -> Option<Grant> {
    key.clear();
    // SAFETY: in this file the memory is always a request's, whose end revokes the grant first. Only
    // an owned buffer is opened to writes, and that is parked or leaked until the peer is done.
    match unsafe { transport.register(to.peer, memory, access, key) } {
        Ok(grant) if (1..=to.frame_limit - Header::LONGEST).contains(&key.len()) => {
            return Some(grant);
        }
        Ok(grant) => transport.revoke(to.peer, grant),
        Err(error) => tracing::debug!("no bulk transfer with {}: {error}", to.peer),
    }
    key.clear();
    None
}
