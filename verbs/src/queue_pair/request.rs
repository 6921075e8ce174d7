//! Describing work for a send queue.

#![forbid(unsafe_code)]

use std::marker::PhantomData;
use std::ops::RangeBounds;

use crate::{
    AddressHandle, Buffer, Buffers, ConnectedTransport, Datagram, ExposedRegion, MemoryWindow,
    Operation, Reliable, RemoteAccess, RemoteKey, RemoteRegion, Resources, Token, sys,
};

/// Work for the send queue of a queue pair with transport `T`.
///
/// ```no_run
/// # use farside_verbs::*;
/// # let (device, patience) = (Device::open()?, std::time::Duration::from_secs(10));
/// # let (domain, mut completions) = (device.protection_domain()?, device.completion_queue(512)?);
/// # let queue_pair = domain.queue_pair(&mut completions).remote_access(RemoteAccess::all()).reliable()?;
/// # let itself = queue_pair.address();
/// # let mut queue_pair = queue_pair.connect(&itself)?;
/// # let region = domain.expose(4096, RemoteAccess::all())?;
/// # let (table, flag) = (region.remote().get(8..).unwrap(), region.remote().get(..8).unwrap());
/// let rows = domain.register(vec![7_u8; 2048])?;
/// queue_pair.post(Request::write(rows, table).unsignaled())?;
/// queue_pair.post(Request::write(&1_u64.to_ne_bytes(), flag).token(Token(7)))?;
/// while completions.wait(patience)?.token() != Token(7) {} // `rows` comes back first.
/// # assert_eq!(region.words()[0].load(std::sync::atomic::Ordering::Acquire), 1);
/// # Ok::<(), Error>(())
/// ```
///
/// | Request | [`Reliable`] | [`Unreliable`](crate::Unreliable) | [`Datagram`] |
/// |---|---|---|---|
/// | `send`, `write` | yes | yes | |
/// | `read`, `fetch_add`, `compare_swap` | yes | | |
/// | `bind`, `invalidate`, `send_with_invalidate` | yes | | |
/// | `send_to` | | | yes |
///
/// Any other pairing does not compile.
#[derive(Debug)]
#[must_use = "a request does nothing until it is posted"]
#[doc(alias = "ibv_send_wr")]
pub struct Request<'a, T = Reliable> {
    pub(super) operation: Operation,
    pub(super) opcode: sys::ibv_wr_opcode,
    pub(super) local: Local<'a>,
    pub(super) target: Target<'a>,
    /// An immediate in network order, or a key to invalidate.
    pub(super) extra: u32,
    pub(super) token: Token,
    pub(super) is_signaled: bool,
    transport: PhantomData<T>,
}

/// What a request acts on.
#[derive(Clone, Copy, Debug)]
pub(super) enum Target<'a> {
    /// The peer's oldest receive. Only the peer knows how much fits there.
    Receive,
    Datagram(&'a AddressHandle),
    Region(RemoteRegion),
    Word {
        at: RemoteRegion,
        compare_add: u64,
        swap: u64,
    },
    /// The window that the request carries.
    Window,
}

impl<'a, T: ConnectedTransport> Request<'a, T> {
    /// Sends `payload` into the oldest receive that the peer has posted.
    #[inline]
    #[doc(alias = "IBV_WR_SEND")]
    pub fn send(payload: impl Into<Payload<'a>>) -> Self {
        Self::new(Operation::Send, sys::IBV_WR_SEND, payload.into(), Target::Receive)
    }

    /// Sends `payload`, and puts `immediate` in the peer's completion.
    #[inline]
    #[doc(alias = "IBV_WR_SEND_WITH_IMM")]
    pub fn send_with_immediate(payload: impl Into<Payload<'a>>, immediate: u32) -> Self {
        Self { opcode: sys::IBV_WR_SEND_WITH_IMM, extra: immediate.to_be(), ..Self::send(payload) }
    }

    /// Writes `payload`, which may be empty, at the start of `to`. The peer is not told.
    #[inline]
    #[doc(alias = "IBV_WR_RDMA_WRITE")]
    pub fn write(payload: impl Into<Payload<'a>>, to: RemoteRegion) -> Self {
        Self::new(Operation::Write, sys::IBV_WR_RDMA_WRITE, payload.into(), Target::Region(to))
    }

    /// Writes `payload`, and then uses up one of the peer's receives to hand it `immediate`.
    #[inline]
    #[doc(alias = "IBV_WR_RDMA_WRITE_WITH_IMM")]
    pub fn write_with_immediate(
        payload: impl Into<Payload<'a>>,
        to: RemoteRegion,
        immediate: u32,
    ) -> Self {
        Self {
            opcode: sys::IBV_WR_RDMA_WRITE_WITH_IMM,
            extra: immediate.to_be(),
            ..Self::write(payload, to)
        }
    }
}

impl<'a> Request<'a, Reliable> {
    /// Reads all of `from`, and replaces the contents of `into` with it.
    #[inline]
    #[doc(alias = "IBV_WR_RDMA_READ")]
    pub fn read(into: impl Into<Buffers>, from: RemoteRegion) -> Self {
        let into = Payload(Local::Owned(into.into().0));
        Self::new(Operation::Read, sys::IBV_WR_RDMA_READ, into, Target::Region(from))
    }

    /// Adds `addend`, wrapping, to the aligned word at the start of `at`.
    ///
    /// The word's [`previous`](crate::Completion::previous) value replaces the contents of `into`.
    /// [`Atomicity`](crate::Atomicity) says which other accesses cannot come in between.
    #[inline]
    #[doc(alias = "IBV_WR_ATOMIC_FETCH_AND_ADD")]
    pub fn fetch_add(into: Buffer, at: RemoteRegion, addend: u64) -> Self {
        let word = Target::Word { at, compare_add: addend, swap: 0 };
        Self::atomic(Operation::FetchAdd, sys::IBV_WR_ATOMIC_FETCH_AND_ADD, into, word)
    }

    /// Stores `new` in the aligned word at the start of `at`, if that holds `expected`.
    ///
    /// The request succeeds either way. Otherwise it is like [`fetch_add`](Self::fetch_add).
    #[inline]
    #[doc(alias = "IBV_WR_ATOMIC_CMP_AND_SWP")]
    pub fn compare_swap(into: Buffer, at: RemoteRegion, expected: u64, new: u64) -> Self {
        let word = Target::Word { at, compare_add: expected, swap: new };
        Self::atomic(Operation::CompareSwap, sys::IBV_WR_ATOMIC_CMP_AND_SWP, into, word)
    }

    /// Opens `range` of `region` to the peer as `access` allows, under a new key.
    ///
    /// The region must come from
    /// [`expose_for_windows`](crate::ProtectionDomain::expose_for_windows).
    #[doc(alias = "IBV_WR_BIND_MW", alias = "ibv_bind_mw")]
    pub fn bind(
        mut window: MemoryWindow,
        region: &ExposedRegion,
        range: impl RangeBounds<usize>,
        access: RemoteAccess,
    ) -> Self {
        window.plan(region, range, access);
        let window = Payload(Local::Owned(Resources::Window(window)));
        Self::new(Operation::Bind, sys::IBV_WR_BIND_MW, window, Target::Window)
    }

    /// Revokes the key of a bound window, which can then be bound again.
    #[doc(alias = "IBV_WR_LOCAL_INV")]
    pub fn invalidate(window: MemoryWindow) -> Self {
        let extra = window.key().0;
        let window = Payload(Local::Owned(Resources::Window(window)));
        let opcode = sys::IBV_WR_LOCAL_INV;
        Self { extra, ..Self::new(Operation::Invalidate, opcode, window, Target::Window) }
    }

    /// Sends `payload`, and revokes `key`, that of a window of the peer's, before the peer hears.
    #[inline]
    #[doc(alias = "IBV_WR_SEND_WITH_INV")]
    pub fn send_with_invalidate(payload: impl Into<Payload<'a>>, key: RemoteKey) -> Self {
        Self { opcode: sys::IBV_WR_SEND_WITH_INV, extra: key.0, ..Self::send(payload) }
    }

    #[inline]
    fn atomic(
        operation: Operation,
        opcode: sys::ibv_wr_opcode,
        mut into: Buffer,
        word: Target<'a>,
    ) -> Self {
        // In view from the start, so that a completion can read it without giving it back.
        into.set_len(size_of::<u64>().min(into.capacity()));
        Self::new(operation, opcode, into.into(), word)
    }
}

impl<'a> Request<'a, Datagram> {
    /// Sends `payload`, which must fit one packet. Success says only that it left.
    #[inline]
    pub fn send_to(payload: impl Into<Payload<'a>>, to: &'a AddressHandle) -> Self {
        Self::new(Operation::Send, sys::IBV_WR_SEND, payload.into(), Target::Datagram(to))
    }

    /// Sends `payload`, and puts `immediate` in the receiver's completion.
    #[inline]
    pub fn send_to_with_immediate(
        payload: impl Into<Payload<'a>>,
        to: &'a AddressHandle,
        immediate: u32,
    ) -> Self {
        let extra = immediate.to_be();
        Self { opcode: sys::IBV_WR_SEND_WITH_IMM, extra, ..Self::send_to(payload, to) }
    }
}

impl<'a, T> Request<'a, T> {
    #[inline]
    fn new(
        operation: Operation,
        opcode: sys::ibv_wr_opcode,
        Payload(local): Payload<'a>,
        target: Target<'a>,
    ) -> Self {
        let token = Token::default();
        Self {
            operation,
            opcode,
            local,
            target,
            extra: 0,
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

/// The bytes of a send or a write: a [`Buffer`], a [list](Buffers) of them, or any slice within the
/// [inline limit](crate::QueuePair::inline_limit), which is copied as it is posted.
#[derive(Debug)]
#[doc(alias = "IBV_SEND_INLINE")]
pub struct Payload<'a>(Local<'a>);

#[derive(Debug)]
pub(super) enum Local<'a> {
    Inline(&'a [u8]),
    Owned(Resources),
}

impl Local<'_> {
    #[inline]
    pub(super) fn into_resources(self) -> Resources {
        match self {
            Self::Inline(_) => Resources::Nothing,
            Self::Owned(resources) => resources,
        }
    }
}

impl From<Buffer> for Payload<'_> {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self(Local::Owned(Resources::Buffer(buffer)))
    }
}

impl From<Vec<Buffer>> for Payload<'_> {
    #[inline]
    fn from(list: Vec<Buffer>) -> Self {
        Self(Local::Owned(Resources::List(list)))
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
