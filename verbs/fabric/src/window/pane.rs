//! What a driver provides for a window.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU64;

use crate::link::Opening;
use crate::progress::Poller;
use crate::shm::ShmPane;
use crate::{Attempt, Driver, Error, Node, Peer, Result, Sleep};

/// One peer's share of a window. Nothing blocks. An error means that the link is broken.
pub(crate) trait Pane: Send {
    /// The words that the peer writes, exactly as many as the window has.
    fn inbox(&self) -> &[AtomicU64];

    /// Copies a write, which is in bounds and not empty. It may wait for `commit` to go out.
    fn push(&mut self, at: usize, words: &[u64]) -> Result<Attempt>;

    /// Sends what was pushed, and wakes the peer if it sleeps.
    fn commit(&mut self) -> Result<()>;

    /// True once all that was committed has landed.
    ///
    /// On a new pane this is the test of whether the link works, so it must reach the peer.
    fn poll_flush(&mut self) -> Result<bool>;

    /// Stops the inbox from changing, and makes the peer's flush fail. Only `inbox` follows.
    fn fence(&mut self);

    /// Adds the descriptors that `arm` speaks of.
    fn register(&self, poller: &Poller) -> Result<()>;

    /// From now on the poller wakes when a write lands, a flush ends or a busy pane has room.
    fn arm(&mut self) -> Result<Sleep>;

    /// Spares the peer the cost of waking us.
    fn disarm(&mut self);
}

/// On shared memory a write is a few instructions, so there the calls that it takes are inlined.
pub(crate) enum AnyPane {
    Shm(ShmPane),
    Remote(Box<dyn Pane>),
}

/// Why a link is broken. It is boxed so that the outcome of a write fits in registers.
pub(super) type Fault = Box<Error>;

impl AnyPane {
    #[inline(always)]
    pub(super) fn inbox(&self) -> &[AtomicU64] {
        match self {
            Self::Shm(pane) => pane.inbox(),
            Self::Remote(pane) => pane.inbox(),
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, at: usize, words: &[u64]) -> Result<Attempt, Fault> {
        match self {
            Self::Shm(pane) => Ok(pane.push(at, words)?),
            Self::Remote(pane) => Ok(pane.push(at, words)?),
        }
    }

    #[inline(always)]
    pub(super) fn commit(&mut self) -> Result<(), Fault> {
        match self {
            Self::Shm(pane) => Ok(pane.commit()?),
            Self::Remote(pane) => Ok(pane.commit()?),
        }
    }
}

impl Deref for AnyPane {
    type Target = dyn Pane;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Shm(pane) => pane,
            Self::Remote(pane) => &**pane,
        }
    }
}

impl DerefMut for AnyPane {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Shm(pane) => pane,
            Self::Remote(pane) => &mut **pane,
        }
    }
}

pub(super) fn open(
    driver: Driver,
    node: &Node,
    peer: Peer,
    words: usize,
) -> Result<Box<dyn Opening<AnyPane>>> {
    match driver {
        Driver::Shm => crate::shm::open_pane(node, peer, words),
        Driver::Rdma => crate::rdma::open_pane(node, peer, words),
        Driver::Tcp => crate::tcp::open_pane(node, peer, words),
    }
}
