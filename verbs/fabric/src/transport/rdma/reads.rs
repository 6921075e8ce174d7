//! Reads from one peer, on a queue pair of their own.
//!
//! A revoked key or an abort is the end of that queue pair. Either side then makes a new one and
//! sends its address in a note, and the other does the same. Once connected, each says so in a
//! second note. In between there are no reads.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fmt::Display;
use std::mem;

use farside_verbs::{
    CompletionQueue, ProtectionDomain, QueuePair, QueuePairAddress, Reliable, RemoteAccess,
    RemoteRegion, Request, Token, Unconnected,
};

use super::bulk::{Destination, Pinner};
use super::shape::READ_DEPTH;
use super::{Events, Queued};
use crate::transport::Token as TransferToken;
use crate::transport::rdma::broken;
use crate::transport::rdma::{ACK_TIMEOUT, RETRIES};
use crate::{NodeId, Peer, Result};

/// Names one queue pair for reads in its completions. Unlike its number, it is not used again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Serial(pub(super) Token);

impl Serial {
    pub(super) fn new(node: NodeId, count: u32) -> Self {
        Self(Token(u64::from(count) << 32 | u64::from(node.0)))
    }

    pub(super) fn node(self) -> NodeId {
        NodeId(self.0.0 as u32)
    }
}

#[derive(Debug)]
pub(super) struct Reads {
    peer: Peer,
    state: State,
    serial: Serial,
    /// They are posted, and finish, in this order. If there are any, a piece is in flight.
    transfers: VecDeque<Transfer>,
    /// What the peer has yet to be sent: an address, or nothing to say that we have connected.
    pub(super) notes: VecDeque<Vec<u8>>,
}

#[derive(Debug)]
enum State {
    Ready(QueuePair),
    /// We wait for the peer's address.
    Offered(QueuePair<Reliable, Unconnected>),
    /// We wait to hear that the peer has connected too.
    Connected(QueuePair),
    Stopped,
}

#[derive(Debug)]
struct Transfer {
    token: TransferToken,
    from: RemoteRegion,
    into: Destination,
    posted: usize,
    landed: usize,
}

pub(super) fn queue_pair(
    domain: &ProtectionDomain,
    completions: &mut CompletionQueue,
) -> farside_verbs::Result<QueuePair<Reliable, Unconnected>> {
    (domain.queue_pair(completions).send_depth(READ_DEPTH).receive_depth(1).inline_limit(0))
        .remote_access(RemoteAccess::READ)
        .ack_timeout(ACK_TIMEOUT)
        .retries(RETRIES)
        .reliable()
}

impl Reads {
    pub(super) fn new(peer: Peer, queue_pair: QueuePair, serial: Serial) -> Self {
        let (transfers, notes) = Default::default();
        Self { peer, state: State::Ready(queue_pair), serial, transfers, notes }
    }

    pub(super) fn is_ready(&self) -> bool {
        matches!(self.state, State::Ready(_))
    }

    pub(super) fn owns(&self, serial: Serial) -> bool {
        self.is_ready() && self.serial == serial
    }

    /// Starts to fill `into` from `from`, which is as long.
    pub(super) fn start(
        &mut self,
        pinner: &Pinner,
        from: RemoteRegion,
        into: Destination,
        token: TransferToken,
    ) -> Result<()> {
        assert_eq!(from.len(), into.len());
        self.transfers.push_back(Transfer { token, from, into, posted: 0, landed: 0 });
        self.post(pinner).inspect_err(|_| drop(self.transfers.pop_back()))
    }

    /// Takes in that the oldest piece, of `len` bytes, has landed and its buffer is dropped.
    pub(super) fn landed(&mut self, pinner: &Pinner, len: usize, events: &mut Events) {
        let Some(oldest) = self.transfers.front_mut() else { return };
        oldest.landed += len;
        if oldest.landed == oldest.from.len() {
            self.finish_oldest(Ok(()), events);
        }
        while let Err(error) = self.post(pinner) {
            self.finish_oldest(Err(error), events);
        }
    }

    fn finish_oldest(&mut self, outcome: Result<()>, events: &mut Events) {
        if let Some(Transfer { token, .. }) = self.transfers.pop_front() {
            events.push_back(Queued::Finished(self.peer, token, outcome.map_err(Box::new)));
        }
    }

    /// Posts what pieces it can. An error is the oldest transfer's, and none of it is in flight.
    fn post(&mut self, pinner: &Pinner) -> Result<()> {
        let State::Ready(queue_pair) = &mut self.state else {
            return Err(broken("the queue pair for reads has failed, and has no successor yet"));
        };
        let longest = pinner.budget.read_piece().min(pinner.domain.device().port().message_limit);
        for transfer in &mut self.transfers {
            while let Some(rest) = transfer.from.get(transfer.posted..).filter(|r| !r.is_empty()) {
                if queue_pair.send_room() == 0 {
                    return Ok(());
                }
                let from = rest.get(..longest).unwrap_or(rest);
                let piece = transfer.posted..transfer.posted + from.len();
                // SAFETY: `from` is as long as `into`, and `posted` passes each piece that the
                // device takes. A transfer ends only when all of those have landed, or after `stop`
                // has destroyed the queue pair.
                let into = unsafe { transfer.into.buffer(pinner, piece) };
                let posted = into.and_then(|into| {
                    queue_pair.post(Request::read(into, from).token(self.serial.0)).map_err(broken)
                });
                match posted {
                    Ok(()) => transfer.posted += from.len(),
                    // What lands gives back locked memory, and leads here again.
                    Err(_) if queue_pair.sends_in_flight() > 0 => return Ok(()),
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// Drops a transfer. True if the device still has some of it, so that `stop` must follow.
    pub(super) fn forget(&mut self, token: TransferToken) -> bool {
        let position = self.transfers.iter().position(|transfer| transfer.token == token);
        let forgotten = position.and_then(|position| self.transfers.remove(position));
        forgotten.is_some_and(|transfer| transfer.posted > transfer.landed)
    }

    /// Fails every transfer. Their buffers come back once the completion queue has been emptied.
    pub(super) fn stop(&mut self, cause: impl Display, events: &mut Events) {
        // In the error state a packet may still land. Only destroying the queue pair waits for it.
        self.state = State::Stopped;
        while !self.transfers.is_empty() {
            self.finish_oldest(Err(broken(&cause)), events);
        }
    }

    /// Follows `stop` with a new queue pair.
    pub(super) fn offer(
        &mut self,
        made: farside_verbs::Result<QueuePair<Reliable, Unconnected>>,
        serial: Serial,
    ) {
        match made {
            Ok(queue_pair) => {
                self.notes.push_back(queue_pair.address().to_bytes().into());
                (self.state, self.serial) = (State::Offered(queue_pair), serial);
            }
            Err(error) => self.give_up(error),
        }
    }

    /// Takes in a note. If the old queue pair was still ready, `offer` must have replaced it.
    pub(super) fn handle(&mut self, note: &[u8]) {
        match (mem::replace(&mut self.state, State::Stopped), note) {
            (State::Stopped, _) => {}
            (State::Connected(queue_pair), []) => self.state = State::Ready(queue_pair),
            (State::Offered(ours), address) => {
                match QueuePairAddress::from_bytes(address).and_then(|peer| ours.connect(&peer)) {
                    Ok(queue_pair) => {
                        self.notes.push_back(Vec::new());
                        self.state = State::Connected(queue_pair);
                    }
                    Err(error) => self.give_up(error),
                }
            }
            _ => self.give_up("it sent a note out of turn"),
        }
    }

    fn give_up(&self, cause: impl Display) {
        tracing::warn!("long messages to and from {} now travel as frames: {cause}", self.peer);
    }
}
