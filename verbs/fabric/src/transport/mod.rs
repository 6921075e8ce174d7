//! What an endpoint of `farside-msgpass` needs of a network.
//!
//! A [`Transport`] moves frames. One that is also [`Bulk`] copies long messages straight from one
//! process's memory to another's. Shared memory, TCP and RDMA implement both.

mod bulk;
mod channel;
pub(crate) mod connecting;
pub(crate) mod rdma;
pub(crate) mod region;
pub(crate) mod shm;
pub(crate) mod tcp;

use std::os::fd::BorrowedFd;

pub use bulk::{Access, Bulk, Grant, Plan, Started, Token};
pub use region::{Memory, Region};

use crate::{Attempt, Peer, Sleep};

/// Why a transport cannot reach a peer.
pub type TransportError = Box<dyn std::error::Error + Send + Sync>;

/// Moves opaque frames between endpoints: whole, once and in order. No method may block.
///
/// To connect two endpoints, each calls [`address`](Self::address) and passes the result to the
/// other's [`connect`](Self::connect). Once both have connected, each sends the other a frame. If
/// any of this fails on either side, both [`disconnect`](Self::disconnect) and try their next
/// transport. Add yours with `EndpointBuilder::transport` of `farside-msgpass`, once it passes that
/// crate's `conformance::check`.
///
/// Its example `datagram` is a whole transport, which it checks and then runs a job on.
pub trait Transport: Send + 'static {
    /// The longest frame that this can carry, which is at least 64 bytes.
    fn frame_limit(&self) -> usize;

    /// The longest message from ordinary memory that is cheaper as frames than by a rendezvous, in
    /// which the sender waits for the receive. Both ends must give the same.
    ///
    /// The default of 32 KiB suits a device that moves long messages by itself. Shared memory and
    /// TCP, where the processors copy either way, give 256 KiB.
    fn eager_limit(&self) -> usize {
        32 << 10
    }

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

    /// As [`try_send`](Self::try_send), if that takes next to nothing. True if it took the frame.
    ///
    /// Short messages try this first, with a header whose length is known when it is compiled. It
    /// may decline any frame, and `try_send` is then called. The default declines them all.
    #[inline]
    fn try_send_at_once(&mut self, _peer: Peer, _parts: &[&[u8]]) -> bool {
        false
    }

    /// As [`try_send`](Self::try_send), for a frame of `length` bytes that `fill` writes.
    ///
    /// `fill` is given exactly `length` bytes, which may hold anything, and writes all of them. It
    /// has been called once if the frame is taken, and may have been if it is not.
    ///
    /// The default packs into a vector, and sends that. A transport with a buffer of its own saves
    /// a copy of strided data by lending that instead.
    fn try_send_with(
        &mut self,
        peer: Peer,
        length: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Attempt, TransportError> {
        let mut frame = vec![0; length];
        fill(&mut frame);
        self.try_send(peer, &[&frame])
    }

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

#[cold]
fn too_long(length: usize, limit: usize) -> TransportError {
    crate::Error::Misuse(format!("a frame has at most {limit} bytes, not {length}")).into()
}
