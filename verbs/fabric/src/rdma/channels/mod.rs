//! Frames and long messages to and from all of an endpoint's peers.
//!
//! They share one completion queue, one receive queue and one pool of staging buffers. A peer has
//! two queue pairs, so that frames go on flowing when a read fails.

mod budget;
mod credits;
mod hub;
mod link;
mod memory;
mod reads;
mod shape;

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroUsize;

use farside_verbs::{Buffer, ProtectionDomain, Segment};
use hub::Hub;
pub use memory::RdmaMemory;

use super::broken;
use crate::progress::{Interest, Poller};
use crate::{Attempt, Error, Node, Peer, Result, Sleep};

/// Frames as sends, and long messages as reads. Nothing blocks.
///
/// It locks 4,160 bytes for each of 64 staging buffers, and for `window + 2` receives a peer. The
/// window is 512 frames divided by the number of peers, at least 8 and at most 48. That makes 0.5
/// MiB for one peer, and 3 MiB for 63. A hardware device locks its own queues on top of that.
#[derive(Debug)]
pub struct RdmaChannels {
    /// Made for the first peer, so that a job on one host never loads libibverbs.
    hub: Option<Hub>,
    grants: HashMap<u64, Grant>,
    last_grant: u64,
    peers: usize,
    poller: Poller,
    node: Node,
}

/// What a poll of [`RdmaChannels`] found.
#[derive(Debug)]
pub enum RdmaEvent<'a> {
    /// A frame, lent until the next call.
    Frame(Peer, &'a [u8]),
    /// The read with this token is over.
    Finished(Peer, u64, Result<()>),
    /// The link to a peer broke. This comes after its last frame, and its last read.
    Broken(Peer, Error),
}

/// An event that has yet to be polled.
#[derive(Debug)]
enum Queued {
    Frame(Peer, Buffer),
    Finished(Peer, u64, Result<(), Box<Error>>),
    Broken(Peer, Box<Error>),
}

type Events = VecDeque<Queued>;

impl Queued {
    fn peer(&self) -> Peer {
        let (Self::Frame(peer, _) | Self::Finished(peer, ..) | Self::Broken(peer, _)) = self;
        *peer
    }
}

#[derive(Debug)]
struct Grant {
    peer: Peer,
    _segment: Segment,
}

impl RdmaChannels {
    /// The longest frame.
    pub const MAX_FRAME: usize = shape::MAX_FRAME;

    /// Sizes the queues for this many `peers`. It takes eight more, if the device has room.
    pub fn new(node: &Node, peers: usize) -> Result<Self> {
        let (grants, poller) = (HashMap::new(), Poller::new()?);
        Ok(Self { hub: None, grants, last_grant: 0, peers, poller, node: node.clone() })
    }

    /// What `peer` must pass to its `connect`. Any earlier link to its id is dropped.
    pub fn address(&mut self, peer: Peer) -> Result<Vec<u8>> {
        if let Some(earlier) = self.hub.as_ref().and_then(|hub| hub.holder(peer)) {
            self.disconnect(earlier);
        }
        if let Some(hub) = &mut self.hub {
            return hub.address(peer);
        }
        let mut hub = Hub::new(self.node.protection_domain()?, self.peers).map_err(broken)?;
        self.poller.watch(&hub.completions, Interest::Read)?;
        // In case `arm` came first.
        hub.completions.arm().map_err(broken)?;
        self.hub.insert(hub).address(peer)
    }

    /// Connects to `peer`. Neither may send until both have.
    pub fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        self.hub_of(peer)?.connect(peer, address)
    }

    /// Drops the link to `peer`, whatever its state, with its reads, grants and events.
    pub fn disconnect(&mut self, peer: Peer) {
        self.grants.retain(|_, grant| grant.peer != peer);
        if let Some(hub) = &mut self.hub {
            hub.disconnect(peer);
        }
    }

    /// Sends `parts` as one frame, which needs no further call on either side in order to arrive.
    #[inline]
    pub fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt> {
        let (len, most) = (parts.iter().map(|part| part.len()).sum(), Self::MAX_FRAME);
        if len > most {
            return Err(Error::Misuse(format!("a frame has at most {most} bytes, not {len}")));
        }
        self.hub_of(peer)?.try_send(peer, parts, len)
    }

    /// The next thing that has happened.
    #[inline]
    pub fn poll(&mut self) -> Option<RdmaEvent<'_>> {
        self.hub.as_mut()?.poll()
    }

    /// Whether all that was sent to `peer` would arrive even if this were dropped now.
    pub fn drained(&mut self, peer: Peer) -> Result<bool> {
        let hub = self.hub.as_mut().filter(|hub| hub.link(peer).is_some());
        hub.map_or(Ok(true), |hub| hub.drained(peer))
    }

    /// The device's protection domain, if `peer` and we can read each other's memory now.
    pub fn domain_for_reads(&self, peer: Peer) -> Option<&ProtectionDomain> {
        let hub = self.hub.as_ref()?;
        hub.link(peer)?.reads.is_ready().then_some(&hub.pinner.domain)
    }

    /// How much [ordinary](RdmaMemory::Ordinary) memory to grant at a time, once there is a peer.
    pub fn piece(&self) -> Option<NonZeroUsize> {
        NonZeroUsize::new(self.hub.as_ref()?.pinner.budget.source_piece())
    }

    /// Ends a [grant](Self::grant). A later read of ordinary memory fails.
    pub fn revoke(&mut self, grant: u64) {
        self.grants.remove(&grant);
    }

    /// Ends a [read](Self::read) now, with no event. Other reads from and by `peer` may fail.
    pub fn abort(&mut self, peer: Peer, token: u64) {
        if let Some(hub) = &mut self.hub {
            hub.abort(peer, token);
        }
    }

    /// From now on, whatever the next polls do not find wakes the poller.
    pub fn arm(&mut self) -> Sleep {
        self.poller.clear();
        match self.hub.as_mut().map(|hub| hub.completions.arm()) {
            // A queue that cannot be armed can still be polled.
            Some(Err(_)) => Sleep::NAP,
            Some(Ok(())) | None => Sleep::UntilWoken,
        }
    }

    /// What to sleep on.
    pub fn poller(&self) -> &Poller {
        &self.poller
    }

    #[inline]
    fn hub_of(&mut self, peer: Peer) -> Result<&mut Hub> {
        let Some(hub) = &mut self.hub else { return Err(Error::UnknownNode(peer.id())) };
        Ok(hub)
    }
}
