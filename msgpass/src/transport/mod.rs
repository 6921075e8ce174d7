//! What an endpoint needs of a network.

mod builtin;
mod bulk;
mod channels;
mod frames_only;
mod loopback;
mod rdma;
mod region;
mod shm;

use std::os::fd::BorrowedFd;

pub(crate) use builtin::builtin;
pub use bulk::{Access, Bulk, Grant, Memory, Plan, Started, Token};
pub(crate) use frames_only::FramesOnly;
pub(crate) use loopback::Loopback;
pub use region::Region;
pub(crate) use shm::Shm;

use crate::{Attempt, Peer, Sleep};

/// Why a transport cannot reach a peer.
pub type TransportError = Box<dyn std::error::Error + Send + Sync>;

/// Moves opaque frames between endpoints: whole, once and in order. No method may block.
///
/// To connect two endpoints, each calls [`address`](Self::address) and passes the result to the
/// other's [`connect`](Self::connect). Once both have connected, each sends the other a frame. If
/// any of this fails on either side, both [`disconnect`](Self::disconnect) and try their next
/// transport. Add yours with [`EndpointBuilder::transport`](crate::EndpointBuilder::transport),
/// once it passes [`conformance::check`](crate::conformance::check).
///
/// The package's example `datagram` is a whole transport, which it checks and then runs a job on.
pub trait Transport: Send + 'static {
    /// The longest frame that this can carry, which is at least 64 bytes.
    fn frame_limit(&self) -> usize;

    /// What `peer` needs in order to reach us. An error declines the peer.
    fn address(&mut self, peer: Peer) -> Result<Vec<u8>, TransportError>;

    /// Starts to connect to `peer`. An error declines it. Sends may be busy for a while after.
    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), TransportError>;

    /// Forgets `peer`, connected or not, and disturbs no other.
    ///
    /// No event may name it until it is connected anew, and then none from the old connection.
    fn disconnect(&mut self, peer: Peer);

    /// Copies `parts`, one after the other, into one frame; or takes nothing and answers busy.
    ///
    /// A part may be empty, but a frame is not. A busy peer has room again once both sides have
    /// polled. An error means that the peer cannot be reached any more.
    fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt, TransportError>;

    /// The next event, or `None` if no frame has arrived from any peer.
    fn poll(&mut self) -> Option<Event<'_>>;

    /// Whether every frame taken for `peer` has got to where its next polls will find it, even
    /// if this side disconnects or is dropped now.
    fn drained(&mut self, peer: Peer) -> Result<bool, TransportError>;

    /// A descriptor that [`arm`](Self::arm) can make readable. It is asked for once.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Called before the endpoint polls and retries its sends one last time, and sleeps.
    ///
    /// To answer [`Sleep::UntilWoken`], make the descriptor readable anew at each later event, and
    /// when a busy peer has room. By default the endpoint wakes every millisecond.
    /// An event loop calls this again and again, with no `disarm` in between.
    fn arm(&mut self) -> Sleep {
        Sleep::NAP
    }

    /// Called when the endpoint is awake again.
    fn disarm(&mut self) {}
}

/// What a [`Transport`] reports.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A frame from a peer, lent until the next call.
    Frame(Peer, &'a [u8]),
    /// A peer cannot be reached any more. This comes after its last frame.
    Failed(Peer, TransportError),
    /// A pending [`Bulk`] transfer is over.
    Finished(Peer, Token, Result<(), TransportError>),
}
