//! Long messages, moved straight from one buffer to the other.

#![allow(unsafe_code)]

use std::num::NonZeroUsize;

use super::{Memory, Transport, TransportError};
use crate::Peer;

/// A [`Transport`] that can also copy between the memories of two processes.
///
/// The sender [registers](Self::register) its buffer and sends the key in a frame. The receiver
/// [reads](Self::read), and the message counts once the sender has confirmed that it was still
/// sending. An error from any of these methods harms nothing: the bytes travel as frames instead,
/// so frames must go on flowing after it. Add yours with `EndpointBuilder::bulk_transport` of
/// `farside-msgpass`, once it passes that crate's `conformance::check_bulk`.
///
/// # Safety
///
/// - A transfer touches only the memory that it was given, and only until it is over: it has
///   answered [`Started::Finished`] or an error, has panicked, has been reported by
///   [`Event::Finished`], or has been [aborted](Self::abort).
/// - A peer changes registered memory only if it has [`Access::Write`], only inside it, and only
///   while a transfer that it started with [`write`](Self::write) is not over.
/// - [`Transport::disconnect`] aborts the transfers with that peer and revokes its grants. So does
///   dropping the transport, for every peer.
/// - Once [`may_still_write`](Self::may_still_write) has answered false, that peer changes no
///   registered memory.
/// - Aborting, revoking and disconnecting have done their work even if they panic.
///
/// [`Event::Finished`]: super::Event::Finished
pub unsafe trait Bulk: Transport {
    /// How best to move a long message between `memory` and `peer`, in either direction.
    fn plan(&self, peer: Peer, memory: Memory<'_>) -> Plan;

    /// Lets `peer` reach `memory`, and appends what it needs for that to `key`.
    ///
    /// A key is of use only if it is 32 bytes shorter than a frame.
    ///
    /// # Safety
    ///
    /// `memory` stays allocated until the grant is revoked. For [`Access::Write`], nothing else
    /// uses or frees it until the peer has said that its transfer is over, or has left.
    unsafe fn register(
        &mut self,
        peer: Peer,
        memory: Memory<'_>,
        access: Access,
        key: &mut Vec<u8>,
    ) -> Result<Grant, TransportError>;

    /// Ends a grant, after which the device holds none of its memory. Memory that was granted for
    /// reading may be freed at once.
    ///
    /// A read that the peer starts later may fail or get any bytes, but must harm neither side.
    fn revoke(&mut self, peer: Peer, grant: Grant);

    /// Starts to fill `into` from the memory behind a key of `peer`'s, from `offset` on.
    ///
    /// A key that makes no sense, or a range that reaches outside its memory, is an error.
    ///
    /// # Safety
    ///
    /// `into` stays allocated, and nothing else uses it, until the transfer is over.
    unsafe fn read(
        &mut self,
        peer: Peer,
        key: &[u8],
        offset: usize,
        into: Memory<'_>,
        token: Token,
    ) -> Result<Started, TransportError>;

    /// Starts to fill the memory behind a key of `peer`'s with `from`, which is as long. Only a
    /// transport that plans [`Plan::Halves`] needs this.
    ///
    /// A key that makes no sense, or whose memory is shorter, is an error.
    ///
    /// # Safety
    ///
    /// `from` stays allocated and unchanged until the transfer is over.
    unsafe fn write(
        &mut self,
        peer: Peer,
        key: &[u8],
        from: Memory<'_>,
        token: Token,
    ) -> Result<Started, TransportError> {
        let _ = (peer, key, from, token);
        Err("it cannot write".into())
    }

    /// Ends a pending transfer now. Its memory is not touched again, and no event names it. Other
    /// transfers with that peer may fail as a result.
    fn abort(&mut self, peer: Peer, token: Token);

    /// False only if it is certain that `peer` will never again write to granted memory.
    ///
    /// A peer that seems to have died may only have lost its control connection. The endpoint asks
    /// this before it disconnects one, and on true it leaks what the peer was still writing.
    fn may_still_write(&self, peer: Peer) -> bool {
        let _ = peer;
        true
    }
}

/// How a long message should travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Plan {
    /// As frames.
    Frames,
    /// Registering is cheap, so the key goes with the first frame and the receiver reads it all.
    Whole,
    /// As `Whole`, but the processors do the copying, so the sender writes half where it can.
    Halves,
    /// Registering pins memory, so it waits for the receive and covers this many bytes at a time.
    Pieces(NonZeroUsize),
}

/// What a grant lets a peer do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// [`Bulk::read`].
    Read,
    /// [`Bulk::write`].
    Write,
}

/// A transport's own name for one registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grant(pub u64);

/// The endpoint's name for one transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(pub u64);

/// How far a transfer got in the call that started it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a pending transfer still uses its memory"]
pub enum Started {
    /// All of the bytes have been copied.
    Finished,
    /// A later poll gives [`Event::Finished`](super::Event::Finished), which wakes a sleeper.
    Pending,
}
