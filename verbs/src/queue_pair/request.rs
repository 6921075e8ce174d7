//! Describing a send, a write or a read.

#![forbid(unsafe_code)]

use std::marker::PhantomData;

use crate::{Buffer, Operation, Reliable, RemoteKey, RemoteRegion, Token, sys};

/// Work for the send queue of a queue pair with transport `T`.
///
/// ```
/// # use farside_verbs::*;
/// # fn f(queue_pair: &mut QueuePair, rows: Buffer, table: RemoteRegion, flag: RemoteRegion) -> Result<()> {
/// queue_pair.post(Request::write(rows, table).unsignaled())?;
/// queue_pair.post(Request::write(&1_u64.to_ne_bytes(), flag).token(Token(7)))?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a request does nothing until it is posted"]
#[doc(alias = "ibv_send_wr")]
pub struct Request<'a, T = Reliable> {
    pub(super) operation: Operation,
    pub(super) opcode: sys::ibv_wr_opcode,
    pub(super) local: Local<'a>,
    pub(super) remote: RemoteRegion,
    pub(super) immediate: u32,
    pub(super) token: Token,
    pub(super) is_signaled: bool,
    transport: PhantomData<T>,
}

/// A send lands wherever the peer's receive says, and only the peer knows how much fits there.
const ANYWHERE: RemoteRegion = RemoteRegion::new(0, usize::MAX, RemoteKey(0));

impl<'a> Request<'a, Reliable> {
    /// Sends `payload` into the oldest receive that the peer has posted.
    #[inline]
    #[doc(alias = "IBV_WR_SEND")]
    pub fn send(payload: impl Into<Payload<'a>>) -> Self {
        Self::new(Operation::Send, sys::IBV_WR_SEND, payload.into(), ANYWHERE)
    }

    /// Sends `payload`, and puts `immediate` in the peer's completion.
    #[inline]
    #[doc(alias = "IBV_WR_SEND_WITH_IMM")]
    pub fn send_with_immediate(payload: impl Into<Payload<'a>>, immediate: u32) -> Self {
        Self { opcode: sys::IBV_WR_SEND_WITH_IMM, immediate, ..Self::send(payload) }
    }

    /// Writes `payload`, which may be empty, at the start of `to`. The peer is not told.
    #[inline]
    #[doc(alias = "IBV_WR_RDMA_WRITE")]
    pub fn write(payload: impl Into<Payload<'a>>, to: RemoteRegion) -> Self {
        Self::new(Operation::Write, sys::IBV_WR_RDMA_WRITE, payload.into(), to)
    }

    /// Writes `payload`, and then uses up one of the peer's receives to hand it `immediate`.
    #[inline]
    #[doc(alias = "IBV_WR_RDMA_WRITE_WITH_IMM")]
    pub fn write_with_immediate(
        payload: impl Into<Payload<'a>>,
        to: RemoteRegion,
        immediate: u32,
    ) -> Self {
        Self { opcode: sys::IBV_WR_RDMA_WRITE_WITH_IMM, immediate, ..Self::write(payload, to) }
    }

    /// Reads all of `from`, and replaces the contents of `into` with it.
    #[inline]
    #[doc(alias = "IBV_WR_RDMA_READ")]
    pub fn read(into: Buffer, from: RemoteRegion) -> Self {
        Self::new(Operation::Read, sys::IBV_WR_RDMA_READ, into.into(), from)
    }
}

impl<'a, T> Request<'a, T> {
    #[inline]
    fn new(
        operation: Operation,
        opcode: sys::ibv_wr_opcode,
        Payload(local): Payload<'a>,
        remote: RemoteRegion,
    ) -> Self {
        let token = Token::default();
        Self {
            operation,
            opcode,
            local,
            remote,
            immediate: 0,
            token,
            is_signaled: true,
            transport: PhantomData,
        }
    }

    /// Sets the token that its completion will carry. The default is zero.
    #[inline]
    pub fn token(self, token: Token) -> Self {
        Self { token, ..self }
    }

    /// Spares the device a report of its success. A failure is always reported.
    ///
    /// The request keeps its place in the queue until a later one is reported; the library has that
    /// happen every half queue, so such requests never clog it. A buffer then comes back in a
    /// completion as usual. If you will wait for that buffer, follow with a signaled request.
    #[inline]
    #[doc(alias = "IBV_SEND_SIGNALED")]
    pub fn unsignaled(self) -> Self {
        Self { is_signaled: false, ..self }
    }
}

/// The bytes of a send or a write: a [`Buffer`], or any slice within the
/// [inline limit](crate::QueuePair::inline_limit), which is copied as it is posted.
#[derive(Debug)]
#[doc(alias = "IBV_SEND_INLINE")]
pub struct Payload<'a>(Local<'a>);

#[derive(Debug)]
pub(super) enum Local<'a> {
    Inline(&'a [u8]),
    Registered(Buffer),
}

impl Local<'_> {
    #[inline]
    pub(super) fn into_buffer(self) -> Option<Buffer> {
        match self {
            Self::Inline(_) => None,
            Self::Registered(buffer) => Some(buffer),
        }
    }
}

impl From<Buffer> for Payload<'_> {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self(Local::Registered(buffer))
    }
}

impl<'a> From<&'a [u8]> for Payload<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self(Local::Inline(bytes))
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Payload<'a> {
    #[inline]
    fn from(bytes: &'a [u8; N]) -> Self {
        Self(Local::Inline(bytes))
    }
}
