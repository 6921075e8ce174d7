//! Frames and long messages to and from all of an endpoint's peers.
//!
//! They share one completion queue, one receive queue and one pool of staging buffers. A peer has
//! two queue pairs, so that frames go on flowing when a read fails.

mod budget;
mod bulk;
mod connection;
mod credits;
mod pair;
mod queues;
mod reads;
mod shape;

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use farside_verbs::{Buffer, Segment};

pub(crate) use self::pair::ConnectingQueuePair;
use self::queues::SharedQueues;
use self::shape::MAX_FRAME;
use super::{Event, Grant, Token, Transport, TransportError, too_long};
use crate::progress::{Interest, Poller};
use crate::{Attempt, Error, Node, Peer, Result, Sleep};

/// With [`RETRIES`], how long each of the fabric's queue pairs waits before it gives up on a peer.
pub(crate) const ACK_TIMEOUT: Duration = Duration::from_millis(67);
pub(crate) const RETRIES: u8 = 6;

/// InfiniBand or RoCE as a transport: frames are sends, and the receiver reads a long message.
///
/// It locks 4,160 bytes for each of 64 staging buffers, and for `window + 2` receives a peer. The
/// window is 512 frames divided by the number of peers, at least 8 and at most 48. That makes 0.5
/// MiB for one peer, and 3 MiB for 63. A hardware device locks its own queues on top of that.
#[derive(Debug)]
pub struct RdmaTransport {
    /// Made for the first peer, so that a job on one host never loads libibverbs.
    queues: Option<SharedQueues>,
    /// What each grant keeps registered, and for whom.
    grants: HashMap<Grant, (Peer, Segment)>,
    last_grant: Grant,
    peers: usize,
    poller: Poller,
    node: Node,
}

/// An event that has yet to be polled.
#[derive(Debug)]
enum Queued {
    Frame(Peer, Buffer),
    Finished(Peer, Token, Result<(), Box<Error>>),
    Broken(Peer, Box<Error>),
}

type Events = VecDeque<Queued>;

impl Queued {
    fn peer(&self) -> Peer {
        let (Self::Frame(peer, _) | Self::Finished(peer, ..) | Self::Broken(peer, _)) = self;
        *peer
    }
}

impl RdmaTransport {
    /// Makes one that is connected to nobody, with queues for all of the node's peers.
    pub fn new(node: &Node) -> Result<Self> {
        Self::for_peers(node, node.peers().len())
    }

    /// Sizes the queues for this many `peers`. It takes eight more, if the device has room.
    pub fn for_peers(node: &Node, peers: usize) -> Result<Self> {
        let (grants, poller) = (HashMap::new(), Poller::new()?);
        Ok(Self { queues: None, grants, last_grant: Grant(0), peers, poller, node: node.clone() })
    }

    fn open_queues(&self) -> Result<SharedQueues> {
        let mut queues = SharedQueues::new(self.node.protection_domain()?, self.peers)?;
        self.poller.watch(&queues.completions, Interest::Read)?;
        // In case `arm` came first.
        queues.completions.arm()?;
        Ok(queues)
    }

    #[inline]
    fn queues_for(&mut self, peer: Peer) -> Result<&mut SharedQueues> {
        let Some(queues) = &mut self.queues else { return Err(Error::UnknownNode(peer.id())) };
        Ok(queues)
    }

    #[inline]
    fn send(
        &mut self,
        peer: Peer,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Attempt, TransportError> {
        if length > MAX_FRAME {
            return Err(too_long(length, MAX_FRAME));
        }
        Ok(self.queues_for(peer)?.try_send(peer, length, fill)?)
    }
}

impl Transport for RdmaTransport {
    fn frame_limit(&self) -> usize {
        MAX_FRAME
    }

    /// Any earlier connection to the id of `peer` is dropped.
    fn address(&mut self, peer: Peer) -> Result<Vec<u8>, TransportError> {
        if let Some(earlier) = self.queues.as_ref().and_then(|queues| queues.holder(peer)) {
            self.disconnect(earlier);
        }
        if self.queues.is_none() {
            self.queues = Some(self.open_queues()?);
        }
        Ok(self.queues_for(peer)?.offer(peer)?)
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), TransportError> {
        Ok(self.queues_for(peer)?.add_peer(peer, address)?)
    }

    fn disconnect(&mut self, peer: Peer) {
        self.grants.retain(|_, (holder, _)| *holder != peer);
        if let Some(queues) = &mut self.queues {
            queues.remove_peer(peer);
        }
    }

    #[inline]
    fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt, TransportError> {
        self.send(peer, parts.iter().map(|part| part.len()).sum(), |frame| {
            let mut filled = 0;
            for part in parts {
                frame[filled..][..part.len()].copy_from_slice(part);
                filled += part.len();
            }
        })
    }

    #[inline]
    fn try_send_with(
        &mut self,
        peer: Peer,
        length: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Attempt, TransportError> {
        self.send(peer, length, fill)
    }

    /// A peer's failure also comes after the last of its reads has finished.
    #[inline]
    fn poll(&mut self) -> Option<Event<'_>> {
        self.queues.as_mut()?.next_event()
    }

    fn drained(&mut self, peer: Peer) -> Result<bool, TransportError> {
        let queues = self.queues.as_mut().filter(|queues| queues.link(peer).is_some());
        Ok(queues.map_or(Ok(true), |queues| queues.drained(peer))?)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.as_fd())
    }

    fn arm(&mut self) -> Sleep {
        self.poller.clear();
        match self.queues.as_mut().map(|queues| queues.completions.arm()) {
            // A queue that cannot be armed can still be polled.
            Some(Err(_)) => Sleep::NAP,
            Some(Ok(())) | None => Sleep::UntilWoken,
        }
    }
}

#[cold]
pub(crate) fn broken(cause: impl std::fmt::Display) -> Error {
    Error::Link(cause.to_string())
}
