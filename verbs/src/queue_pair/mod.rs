//! Queue pairs: building one, connecting it, and posting to it.

mod builder;
mod chain;
mod connect;
mod datagram;
mod handle;
mod path;
mod post;
mod post_error;
mod receive;
mod request;
mod shared;
mod transport;
mod window;

use std::fmt;
use std::marker::PhantomData;

pub use builder::QueuePairBuilder;
use builder::Settings;
pub use datagram::AddressHandle;
use handle::Handle;
pub use post_error::PostError;
pub use request::{Payload, Request};
pub use shared::{SharedReceiveQueue, SharedReceiveQueueBuilder};
pub use transport::{ConnectedTransport, Datagram, Reliable, Unreliable};

use crate::{Mtu, ProtectionDomain, QueuePairAddress, QueuePairNumber, Result, sys};

/// The state of a queue pair that has no peer yet. It takes receives, and nothing else.
#[derive(Debug)]
#[doc(alias = "IBV_QPS_INIT")]
pub enum Unconnected {}

/// The state of a queue pair that can send: it has a peer, or is for datagrams and needs none.
#[derive(Debug)]
#[doc(alias = "IBV_QPS_RTS")]
pub enum Connected {}

/// A send queue and a receive queue, with transport `T` and in state `S`.
///
/// It can be dropped or forgotten with requests in flight. Dropped, it stops the device first, and
/// its buffers come back through the completion queue. Forgotten, it keeps them for ever.
///
/// ```no_run
/// # use farside_verbs::*;
/// # let (device, patience) = (Device::open()?, std::time::Duration::from_secs(10));
/// # let (domain, mut completions) = (device.protection_domain()?, device.completion_queue(512)?);
/// let ours = domain.queue_pair(&mut completions).send_depth(16).reliable()?;
/// # let mut theirs = domain.queue_pair(&mut completions).reliable()?;
/// # theirs.post_recv(domain.buffer(64)?, Token(0))?;
/// # let from_the_peer = theirs.address().to_bytes();
/// let for_the_peer = ours.address().to_bytes();
/// let mut ours = ours.connect(&QueuePairAddress::from_bytes(&from_the_peer)?)?;
/// # let _theirs = theirs.connect(&QueuePairAddress::from_bytes(&for_the_peer)?)?;
/// ours.post(Request::send(b"hello"))?;
/// completions.wait(patience)?.status()?;
/// # Ok::<(), Error>(())
/// ```
///
/// It sends nothing before it is connected:
///
/// ```compile_fail,E0599
/// # use farside_verbs::*;
/// # fn f(domain: ProtectionDomain, mut completions: CompletionQueue) -> Result<()> {
/// let mut queue_pair = domain.queue_pair(&mut completions).reliable()?;
/// queue_pair.post(Request::send(b"too early"))?; // It is not connected.
/// # Ok(()) }
/// ```
#[doc(alias = "ibv_qp")]
pub struct QueuePair<T = Reliable, S = Connected> {
    handle: Handle,
    address: QueuePairAddress,
    settings: Settings,
    /// The longest request, which verbs keep to 32 bits.
    message_limit: usize,
    /// Requests posted since the last one that the device will report.
    unreported: usize,
    marker: PhantomData<(T, S)>,
}

impl<T, S> QueuePair<T, S> {
    /// Its number, which completions carry too.
    pub fn number(&self) -> QueuePairNumber {
        self.address.number
    }

    /// The protection domain that it was made from.
    pub fn domain(&self) -> &ProtectionDomain {
        &self.handle.held.domain
    }

    /// Its packet size: once connected, the smaller of what the two ends offered.
    ///
    /// No datagram can be longer.
    pub fn mtu(&self) -> Mtu {
        self.address.mtu
    }

    /// The longest slice that a request can carry without a [`Buffer`](crate::Buffer).
    #[inline]
    #[doc(alias = "max_inline_data")]
    pub fn inline_limit(&self) -> usize {
        self.handle.inline_limit
    }

    /// How many more requests the send queue takes. Polling completions makes room.
    #[inline]
    pub fn send_room(&self) -> usize {
        self.handle.held.sends.room()
    }

    /// How many more receives it takes: none if it shares a queue. Polling completions makes room.
    #[inline]
    pub fn receive_room(&self) -> usize {
        self.handle.held.receives.own().map_or(0, |receives| receives.ledger.room())
    }

    /// How many requests of the send queue are not yet known to have finished.
    #[inline]
    pub fn sends_in_flight(&self) -> usize {
        self.handle.held.sends.len()
    }

    /// Whether it was aborted, or a failed request of its own has been polled.
    #[inline]
    pub fn has_failed(&self) -> bool {
        let held = &self.handle.held;
        held.sends.has_failed() || held.receives.own().is_some_and(|own| own.ledger.has_failed())
    }

    /// Moves it to the error state, for good.
    ///
    /// Requests in flight complete as [`Flushed`](crate::Failure::Flushed), new ones are refused,
    /// and the peer's requests fail. A packet that the device is already placing may still land;
    /// after the queue pair is dropped, none does.
    #[doc(alias = "IBV_QPS_ERR")]
    pub fn abort(&mut self) -> Result<()> {
        self.handle.abort()
    }

    /// The C queue pair, which stays owned by this value.
    ///
    /// Its completion queues trust every `wr_id`, so do not poll them after posting through this.
    pub fn as_raw(&self) -> *mut sys::ibv_qp {
        self.handle.as_raw()
    }
}

impl<T: ConnectedTransport, S> QueuePair<T, S> {
    /// What the peer needs in order to connect to it.
    pub fn address(&self) -> QueuePairAddress {
        self.address
    }
}

impl<T, S> fmt::Debug for QueuePair<T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueuePair")
            .field("address", &self.address)
            .field("sends_in_flight", &self.sends_in_flight())
            .field("has_failed", &self.has_failed())
            .finish_non_exhaustive()
    }
}
