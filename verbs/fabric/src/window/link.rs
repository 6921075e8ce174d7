//! What a driver provides for a window.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU64;

use super::shm::ShmWindowLink;
use crate::progress::Poller;
use crate::transport::connecting::{BoxConnecting, Connecting};
use crate::{Attempt, Driver, Error, Node, Peer, Result, Sleep};

/// One peer's share of a window. Nothing blocks. An error means that the link is broken.
pub(super) trait WindowLink: Send {
    /// The words that the peer writes, exactly as many as the window has.
    fn inbox(&self) -> &[AtomicU64];

    /// Copies a write, which is in bounds and not empty. It may wait for `commit` to go out.
    fn push(&mut self, at: usize, words: &[u64]) -> Result<Attempt>;

    /// Sends what was pushed, and wakes the peer if it sleeps.
    fn commit(&mut self) -> Result<()>;

    /// True once all that was committed has landed.
    ///
    /// On a new link this is the test of whether the link works, so it must reach the peer.
    fn poll_flush(&mut self) -> Result<bool>;

    /// Stops the inbox from changing, and makes the peer's flush fail. Only `inbox` follows.
    fn fence(&mut self);

    /// Adds the descriptors that `arm` speaks of.
    fn register(&self, poller: &Poller) -> Result<()>;

    /// From now on the poller wakes when a write lands, a flush ends or a busy link has room.
    fn arm(&mut self) -> Result<Sleep>;

    /// The process's barrier, if `arm` takes effect only after that. One call serves all links.
    fn barrier(&self) -> Option<fn()> {
        None
    }

    /// Spares the peer the cost of waking us.
    fn disarm(&mut self);
}

/// On shared memory a write is a few instructions, so there the calls that it takes are inlined.
pub(super) enum AnyWindowLink {
    Shm(ShmWindowLink),
    Remote(Box<dyn WindowLink>),
}

/// Why a link is broken. It is boxed so that the outcome of a write fits in registers.
pub(super) type Fault = Box<Error>;

impl AnyWindowLink {
    #[inline(always)]
    pub(super) fn inbox(&self) -> &[AtomicU64] {
        match self {
            Self::Shm(link) => link.inbox(),
            Self::Remote(link) => link.inbox(),
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, at: usize, words: &[u64]) -> Result<Attempt, Fault> {
        match self {
            Self::Shm(link) => Ok(link.push(at, words)?),
            Self::Remote(link) => Ok(link.push(at, words)?),
        }
    }

    #[inline(always)]
    pub(super) fn commit(&mut self) -> Result<(), Fault> {
        match self {
            Self::Shm(link) => Ok(link.commit()?),
            Self::Remote(link) => Ok(link.commit()?),
        }
    }
}

impl Deref for AnyWindowLink {
    type Target = dyn WindowLink;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Shm(link) => link,
            Self::Remote(link) => &**link,
        }
    }
}

impl DerefMut for AnyWindowLink {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Shm(link) => link,
            Self::Remote(link) => &mut **link,
        }
    }
}

/// A link that is being opened, and that counts as working once it has been flushed.
pub(super) struct ConnectingLink {
    connecting: BoxConnecting<AnyWindowLink>,
    link: Option<AnyWindowLink>,
}

impl ConnectingLink {
    pub(super) fn new(driver: Driver, node: &Node, peer: Peer, words: usize) -> Result<Self> {
        let connecting = match driver {
            Driver::Shm => super::shm::open(node, peer, words),
            Driver::Rdma => super::rdma::open(node, peer, words),
            Driver::Tcp => super::tcp::open(node, peer, words),
        };
        Ok(Self { connecting: connecting?, link: None })
    }
}

impl Connecting<AnyWindowLink> for ConnectingLink {
    fn address(&self) -> Vec<u8> {
        self.connecting.address()
    }

    fn connect(&mut self, address: &[u8]) -> Result<()> {
        self.connecting.connect(address)
    }

    fn poll(&mut self) -> Result<Option<AnyWindowLink>> {
        if self.link.is_none() {
            self.link = self.connecting.poll()?;
        }
        let is_flushed = self.link.as_mut().map_or(Ok(false), |link| link.poll_flush())?;
        Ok(self.link.take_if(|_| is_flushed))
    }
}
