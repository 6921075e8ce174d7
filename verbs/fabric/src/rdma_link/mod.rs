//! An RDMA connection to one peer, for programs that post their own requests.

mod builder;
mod payload;
mod pending;
mod router;
mod thread;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use builder::RdmaLinkBuilder;
use farside_verbs::{ExposedRegion, PostError, QueuePair, RemoteRegion, Request, Token};
pub use payload::{LinkBuffer, LinkPayload};
pub use pending::Pending;
pub use thread::PollingThread;

use self::payload::Source;
use self::router::Router;
use crate::{Error, Node, Peer, Result};

/// A connected queue pair to one peer, and memory on each side that the other reads and writes at
/// offsets.
///
/// Any number of threads may post. Each request gives a [`Pending`], and its completion goes there
/// whoever polls it: a thread that waits on this link, or a [`PollingThread`]. That routing takes a
/// lock, which [`Window`](crate::Window)s and `farside-verbs` itself do without.
///
/// A request that fails gives its buffer back through [`Pending::take_buffer`]. To keep the buffer
/// of one that is refused, as by a full queue or a lost peer, pass `&mut Some(buffer)` in its place:
/// the option is emptied only if the request is posted.
///
/// ```no_run
/// use farside_fabric::{Node, RdmaLink};
/// use std::time::Duration;
///
/// let (node, patience) = (Node::from_env_or_spawn(2)?, Duration::from_secs(10));
/// let link = RdmaLink::create(&node, "scratch", node.peers()[0], 4096)?;
///
/// link.write(64, b"over there")?.wait(patience)?;
/// let buffer = node.protection_domain()?.buffer(10)?;
/// let read_back = link.read(64, 10, buffer)?.wait(patience)?;
/// assert_eq!(read_back.as_deref(), Some(&b"over there"[..]));
/// node.barrier(patience)?;
/// # Ok::<(), farside_fabric::Error>(())
/// ```
#[derive(Debug)]
pub struct RdmaLink {
    router: Arc<Router>,
    peer: Peer,
    exposed: ExposedRegion,
    remote: RemoteRegion,
}

impl RdmaLink {
    /// Connects to `peer`, which must make the same call, and lets it reach `len` zero bytes here.
    pub fn create(node: &Node, name: &str, peer: Peer, len: usize) -> Result<Self> {
        Self::builder(name, peer, len).create(node)
    }

    /// As [`create`](Self::create), with a choice of depth and deadline.
    pub fn builder(name: &str, peer: Peer, len: usize) -> RdmaLinkBuilder {
        RdmaLinkBuilder::new(name, peer, len)
    }

    /// The other end.
    pub fn peer(&self) -> Peer {
        self.peer
    }

    /// The memory that the peer reads and writes. It stays readable after the peer is lost.
    pub fn exposed(&self) -> &[AtomicU64] {
        self.exposed.words()
    }

    /// How many more writes, reads and sends can be posted now.
    pub fn send_room(&self) -> Result<usize> {
        Ok(self.router.room()?.1)
    }

    /// How many more receives can be posted now.
    pub fn receive_room(&self) -> Result<usize> {
        Ok(self.router.room()?.0)
    }

    /// Writes `payload` at `offset` of the peer's memory.
    pub fn write<'a>(&self, offset: usize, payload: impl LinkPayload<'a>) -> Result<Pending> {
        // The request itself is refused if the payload runs past the end.
        let to = self.part(offset, self.remote.len().saturating_sub(offset))?;
        self.post(payload, |pair, from, token| pair.post(Request::write(from, to).token(token)))
    }

    /// Replaces the contents of `buffer` with `len` bytes from `offset` of the peer's memory.
    pub fn read<'a>(
        &self,
        offset: usize,
        len: usize,
        buffer: impl LinkBuffer<'a>,
    ) -> Result<Pending> {
        let from = self.part(offset, len)?;
        self.post(buffer, |pair, into, token| pair.post(Request::read(into, from).token(token)))
    }

    /// Sends `payload`. It completes once the peer has posted a receive for it.
    pub fn send<'a>(&self, payload: impl LinkPayload<'a>) -> Result<Pending> {
        self.post(payload, |pair, from, token| pair.post(Request::send(from).token(token)))
    }

    /// Posts `buffer` for one of the peer's sends. Receives are filled in the order posted.
    pub fn recv<'a>(&self, buffer: impl LinkBuffer<'a>) -> Result<Pending> {
        self.post(buffer, |pair, into, token| pair.post_recv(into, token))
    }

    fn post<'a, S: Source<'a>>(
        &self,
        source: S,
        post: impl FnOnce(&mut QueuePair, S::Memory, Token) -> Result<(), PostError>,
    ) -> Result<Pending> {
        // Freed after the router is unlocked: that may run a `Drop` which uses the link.
        let mut unwanted = None;
        let token = self.router.post(|queue_pair, token| {
            let (Some(memory), home) = source.split() else {
                return Err(Error::Misuse("the request's `Option` holds no buffer".to_owned()));
            };
            post(queue_pair, memory, token).map_err(|refused| {
                let error = farside_verbs::Error::from(refused.refusal());
                *home.unwrap_or(&mut unwanted) = refused.into_buffer();
                error.into()
            })
        })?;
        Ok(Pending::new(self.router.clone(), token))
    }

    fn part(&self, offset: usize, len: usize) -> Result<RemoteRegion> {
        (offset.checked_add(len).and_then(|end| self.remote.get(offset..end))).ok_or_else(|| {
            let (peer, exposed) = (self.peer, self.remote.len());
            Error::Misuse(format!("{peer} exposes {exposed} bytes, not {len} at offset {offset}"))
        })
    }
}

/// Requests in flight fail, and the peer is told.
impl Drop for RdmaLink {
    fn drop(&mut self) {
        self.router.close();
    }
}
