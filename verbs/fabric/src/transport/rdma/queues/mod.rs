//! The queues and buffers that all links share, and what each completion means.

mod peers;

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;

use farside_verbs::{
    Buffer, CompletionQueue, ExposedRegion, Failure, Operation, QueuePair, RemoteRegion,
    SharedReceiveQueue, Token,
};

use super::bulk::{Destination, Pinner};
use super::connection::{Connection, Staging};
use super::credits::Kind;
use super::reads::{self, Serial};
use super::shape::Shape;
use super::{Events, Queued};
use crate::peer_map::PeerMap;
use crate::transport::{Event, Token as TransferToken};
use crate::{Attempt, Error, NodeId, Peer, Result};

#[derive(Debug)]
pub(super) struct SharedQueues {
    links: PeerMap<Connection>,
    offers: PeerMap<peers::PendingPeer>,
    /// Aborted queue pairs, oldest first. See `remove_peer`.
    retired: VecDeque<QueuePair>,
    /// Whose each queue pair for frames is, by its number.
    owners: BTreeMap<u32, NodeId>,
    receives: SharedReceiveQueue,
    /// The links that there are receive buffers for.
    provided: usize,
    pub(super) completions: CompletionQueue,
    staging: Staging,
    /// What peers' empty writes name. Some devices check the key even of those.
    write_target: ExposedRegion,
    events: Events,
    /// The frame that the last poll lent.
    current_frame: Option<(Peer, Buffer)>,
    /// Links whose failure is not yet among the events.
    failing: Vec<Peer>,
    /// How many queue pairs for reads there have been.
    serials: u32,
    pub(super) pinner: Pinner,
    shape: Shape,
}

/// Where the link to `peer` is in `links`, and not that to an earlier or later holder of its id.
#[inline]
fn position(links: &PeerMap<Connection>, peer: Peer) -> Option<usize> {
    links.position(peer.id()).filter(|&at| links[at].peer == peer)
}

impl SharedQueues {
    pub(super) fn link(&self, peer: Peer) -> Option<&Connection> {
        position(&self.links, peer).map(|at| &self.links[at])
    }

    #[inline]
    fn require(&self, peer: Peer) -> Result<usize> {
        let Some(at) = position(&self.links, peer) else {
            return Err(Error::UnknownNode(peer.id()));
        };
        self.links[at].check().map(|()| at)
    }

    #[inline]
    pub(super) fn try_send(
        &mut self,
        peer: Peer,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Attempt> {
        let at = self.require(peer)?;
        if !self.links[at].can_send(len, &self.staging) {
            self.catch_up();
            self.links[at].check()?;
            if !self.links[at].can_send(len, &self.staging) {
                return Ok(Attempt::Busy);
            }
        }
        let sent = self.links[at].send(Kind::Frame, len, fill, &mut self.staging);
        sent.map(|()| Attempt::Taken).inspect_err(|error| self.fail(at, error))
    }

    pub(super) fn drained(&mut self, peer: Peer) -> Result<bool> {
        self.catch_up();
        let at = self.require(peer)?;
        self.links[at].confirm(&mut self.staging).inspect_err(|error| self.fail(at, error))
    }

    pub(super) fn read(
        &mut self,
        peer: Peer,
        from: RemoteRegion,
        into: Destination,
        token: TransferToken,
    ) -> Result<()> {
        let at = self.require(peer)?;
        self.links[at].reads.start(&self.pinner, from, into, token)
    }

    pub(super) fn abort(&mut self, peer: Peer, token: TransferToken) {
        let Some(at) = position(&self.links, peer) else { return };
        if self.links[at].reads.forget(token) {
            self.renew_reads(at, "another read from the peer was aborted");
            self.send_due(at);
        }
        self.events.retain(|e| !matches!(*e, Queued::Finished(p, t, _) if (p, t) == (peer, token)));
        self.catch_up();
    }

    #[inline]
    pub(super) fn next_event(&mut self) -> Option<Event<'_>> {
        if let Some((peer, buffer)) = self.current_frame.take() {
            self.recycle(buffer);
            if let Some(at) = position(&self.links, peer) {
                self.links[at].credits.release();
                self.send_due(at);
            }
        }
        while self.events.is_empty() && self.take_completion() {}
        if !self.failing.is_empty() {
            self.report_failures();
        }
        Some(match self.events.pop_front()? {
            Queued::Frame(peer, buffer) => {
                Event::Frame(peer, &self.current_frame.insert((peer, buffer)).1)
            }
            Queued::Finished(peer, token, outcome) => {
                if outcome.is_err() {
                    // Its abandoned pieces are registered until they have been polled.
                    self.catch_up();
                }
                Event::Finished(peer, token, outcome.map_err(|error| error as _))
            }
            Queued::Broken(peer, error) => Event::Failed(peer, error),
        })
    }

    /// Empties the completion queue. That ends, since only a poll gives back a frame's credit.
    fn catch_up(&mut self) {
        while self.take_completion() {}
    }

    /// False if there was none.
    #[inline]
    fn take_completion(&mut self) -> bool {
        let completion = match self.completions.poll() {
            Ok(Some(completion)) => completion,
            Ok(None) => return false,
            Err(error) => {
                self.fail_all(error);
                return false;
            }
        };
        let (status, operation) = (completion.status(), completion.operation());
        if operation == Operation::Read {
            let (serial, len) = (Serial(completion.token()), completion.byte_len());
            drop(completion);
            self.handle_read(serial, status.map(|()| len));
            return true;
        }
        let owner = self.owners.get(&completion.queue_pair().0);
        let at = owner.and_then(|&id| self.links.position(id));
        let (immediate, buffer) = (completion.immediate(), completion.into_buffer());
        if let (Some(at), Err(failure)) = (at, status) {
            self.fail(at, failure);
        }
        match (operation, at, buffer) {
            (Operation::Send, _, Some(buffer)) => {
                self.staging.free.push(buffer);
                at.into_iter().for_each(|at| self.links[at].staged -= 1);
            }
            (_, Some(at), Some(buffer)) if status.is_ok() && !self.links[at].is_reported => {
                self.handle_receive(at, immediate, buffer);
            }
            (_, _, Some(buffer)) => self.recycle(buffer),
            (_, _, None) => {}
        }
        at.into_iter().for_each(|at| self.send_due(at));
        true
    }

    #[inline]
    fn handle_receive(&mut self, at: usize, immediate: Option<u32>, buffer: Buffer) {
        let link = &mut self.links[at];
        match immediate.and_then(|immediate| link.credits.handle(immediate)) {
            Some(Kind::Frame) => return self.events.push_back(Queued::Frame(link.peer, buffer)),
            Some(Kind::Refund) => {}
            Some(Kind::Note) => {
                link.credits.release();
                if link.reads.is_ready() {
                    self.renew_reads(at, "a read by the peer failed, or was aborted");
                }
                self.links[at].reads.handle(&buffer);
            }
            None => self.fail(at, "the peer returned credits that it was never given"),
        }
        self.recycle(buffer);
    }

    fn handle_read(&mut self, serial: Serial, landed: Result<usize, Failure>) {
        let at = self.links.position(serial.node());
        let Some(at) = at.filter(|&at| self.links[at].reads.owns(serial)) else { return };
        match landed {
            Ok(len) => self.links[at].reads.landed(&self.pinner, len, &mut self.events),
            Err(failure) => {
                self.renew_reads(at, failure);
                self.send_due(at);
            }
        }
    }

    #[cold]
    fn renew_reads(&mut self, at: usize, cause: impl Display) {
        let peer = self.links[at].peer;
        let serial = self.next_serial(peer);
        let reads = &mut self.links[at].reads;
        reads.stop(&cause, &mut self.events);
        reads.offer(reads::queue_pair(&self.pinner.domain, &mut self.completions), serial);
        // Last, since a subscriber may panic, and the device must have stopped by then.
        tracing::debug!("replaced the queue pair for reads from {peer}: {cause}");
    }

    fn next_serial(&mut self, peer: Peer) -> Serial {
        self.serials = self.serials.wrapping_add(1);
        Serial::new(peer.id(), self.serials)
    }

    #[inline]
    fn send_due(&mut self, at: usize) {
        let link = &mut self.links[at];
        if link.fault.is_none()
            && let Err(error) = link.send_due(&mut self.staging)
        {
            self.fail(at, error);
        }
    }

    #[inline]
    fn recycle(&mut self, buffer: Buffer) {
        if let Err(refused) = self.receives.post_recv(buffer, Token::default()) {
            self.fail_all(refused);
        }
    }

    /// Breaks a link, unless it is broken already.
    #[cold]
    fn fail(&mut self, at: usize, cause: impl Display) {
        let link = &mut self.links[at];
        if link.fault.is_none() {
            link.fault = Some(cause.to_string());
            link.reads.stop(cause, &mut self.events);
            self.failing.push(link.peer);
        }
    }

    #[cold]
    fn fail_all(&mut self, cause: impl Display) {
        (0..self.links.len()).for_each(|at| self.fail(at, &cause));
    }

    /// Puts each failure behind the last frame that its link received.
    #[cold]
    fn report_failures(&mut self) {
        self.catch_up();
        for peer in self.failing.drain(..) {
            if let Some(link) = self.links.find_mut(peer.id())
                && let Err(error) = link.check()
            {
                link.is_reported = true;
                self.events.push_back(Queued::Broken(peer, Box::new(error)));
            }
        }
    }
}
