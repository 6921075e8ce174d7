//! Peers coming and going.
//!
//! An address is two queue pairs' (frames, then reads), a region's for empty writes, and a byte of
//! window.

use farside_verbs::{
    ProtectionDomain, QueuePair, QueuePairAddress, Reliable, RemoteAccess, RemoteRegion, Token,
    Unconnected,
};

use super::{SharedQueues, position};
use crate::transport::rdma::broken;
use crate::transport::rdma::budget::Budget;
use crate::transport::rdma::bulk::Pinner;
use crate::transport::rdma::connection::{Connection, Staging};
use crate::transport::rdma::credits::Credits;
use crate::transport::rdma::reads::{self, Reads};
use crate::transport::rdma::shape::{MAX_FRAME, STAGING_BUFFERS, Shape};
use crate::transport::rdma::{ACK_TIMEOUT, RETRIES};
use crate::transport::rdma::{Events, Queued};
use crate::{Error, Peer, Result};

/// A link whose address has been given out.
#[derive(Debug)]
pub(super) struct PendingPeer {
    peer: Peer,
    frames: QueuePair<Reliable, Unconnected>,
    reads: QueuePair<Reliable, Unconnected>,
}

impl SharedQueues {
    pub(crate) fn new(domain: ProtectionDomain, peers: usize) -> farside_verbs::Result<Self> {
        let shape = Shape::new(peers, &domain.device().info().limits);
        let capacity = shape.most_links * shape.completions_per_link();
        let mut completions = domain.device().completion_queue(capacity)?;
        let depth = shape.most_links * shape.receives_per_link();
        let receives =
            domain.shared_receive_queue(&mut completions).depth(depth).for_connections()?;
        let free = domain.buffers(STAGING_BUFFERS, MAX_FRAME)?;
        Ok(Self {
            links: Default::default(),
            offers: Default::default(),
            retired: Default::default(),
            owners: Default::default(),
            receives,
            provided: 0,
            completions,
            staging: Staging { free, inline: vec![0; MAX_FRAME].into() },
            write_target: domain.expose(1, RemoteAccess::WRITE)?,
            events: Events::with_capacity(depth),
            current_frame: None,
            failing: Vec::new(),
            serials: 0,
            pinner: Pinner { domain, budget: Budget::new() },
            shape,
        })
    }

    /// Whoever has the id of `peer` now, connected or not.
    pub(crate) fn holder(&self, peer: Peer) -> Option<Peer> {
        let offered = self.offers.find(peer.id()).map(|offer| offer.peer);
        offered.or(self.links.find(peer.id()).map(|link| link.peer))
    }

    /// Nobody may hold the id of `peer`.
    pub(crate) fn offer(&mut self, peer: Peer) -> Result<Vec<u8>> {
        let (links, most) = (self.links.len() + self.offers.len() + 1, self.shape.most_links);
        if links > most {
            return Err(broken(format_args!("this endpoint's queues are sized for {most} peers")));
        }
        self.catch_up();
        if links + self.retired.len() > most {
            self.retired.pop_front();
            // Its number is free now, so nothing that bears it may be left.
            self.catch_up();
        }
        let offer = self.make_queue_pairs(peer, links)?;
        let (frames, reads) = (offer.frames.address().to_bytes(), offer.reads.address().to_bytes());
        self.offers.insert(peer.id(), offer);
        Ok([&frames[..], &reads, &self.write_target.remote().to_bytes(), &[self.shape.window]]
            .concat())
    }

    fn make_queue_pairs(&mut self, peer: Peer, links: usize) -> farside_verbs::Result<PendingPeer> {
        let domain = &self.pinner.domain;
        if links > self.provided {
            let buffers = domain.buffers(self.shape.receives_per_link(), MAX_FRAME)?;
            self.receives.post_recv_batch(buffers.into_iter().map(|b| (b, Token::default())))?;
            self.provided += 1;
        }
        let frames = (domain.queue_pair(&mut self.completions).shared_receives(&self.receives))
            .send_depth(self.shape.send_depth())
            .remote_access(RemoteAccess::WRITE)
            .ack_timeout(ACK_TIMEOUT)
            .retries(RETRIES)
            // Credits see to it that a receive is there, unless a device has mislaid one.
            .wait_for_receives()
            .reliable()?;
        Ok(PendingPeer { peer, frames, reads: reads::queue_pair(domain, &mut self.completions)? })
    }

    pub(crate) fn add_peer(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        let offer = self.offers.remove(peer.id()).filter(|offer| offer.peer == peer);
        let offer = offer.ok_or(Error::UnknownNode(peer.id()))?;
        let (frames, reads, write_target, window) =
            parse(address).ok_or_else(|| broken("the peer's address is malformed"))?;
        let reads = offer.reads.connect(&reads)?;
        let frames = offer.frames.connect(&frames)?;
        let reads = Reads::new(peer, reads, self.next_serial(peer));
        let credits = Credits::new(self.shape.window, window);
        self.owners.insert(frames.number().0, peer.id());
        self.links.insert(peer.id(), Connection::new(peer, frames, credits, reads, write_target));
        Ok(())
    }

    /// Some devices discard the completions of a destroyed queue pair, and with them any receive
    /// that it was filling. So that for frames is only aborted, and kept until its room is needed.
    pub(crate) fn remove_peer(&mut self, peer: Peer) {
        if self.holder(peer) == Some(peer) {
            self.offers.remove(peer.id());
        }
        let link = position(&self.links, peer).and_then(|_| self.links.remove(peer.id()));
        let Some(Connection { mut queue_pair, reads, .. }) = link else { return };
        drop(reads);
        self.owners.remove(&queue_pair.number().0);
        queue_pair.abort().unwrap_or_else(|error| tracing::warn!("{error}"));
        self.retired.push_back(queue_pair);
        self.failing.retain(|&failing| failing != peer);

        if let Some((_, buffer)) = self.current_frame.take_if(|(from, _)| *from == peer) {
            self.recycle(buffer);
        }
        for _ in 0..self.events.len() {
            match self.events.pop_front() {
                Some(event) if event.peer() != peer => self.events.push_back(event),
                Some(Queued::Frame(_, buffer)) => self.recycle(buffer),
                _ => {}
            }
        }
        self.catch_up();
    }
}

fn parse(address: &[u8]) -> Option<(QueuePairAddress, QueuePairAddress, RemoteRegion, u8)> {
    let (frames, rest) = address.split_at_checked(QueuePairAddress::BYTES)?;
    let (reads, rest) = rest.split_at_checked(QueuePairAddress::BYTES)?;
    let (&window, write_target) = rest.split_last().filter(|&(&window, _)| window > 0)?;
    let [frames, reads] = [frames, reads].map(|bytes| QueuePairAddress::from_bytes(bytes).ok());
    Some((frames?, reads?, RemoteRegion::from_bytes(write_target).ok()?, window))
}
