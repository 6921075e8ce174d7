//! Choosing a queue pair's sizes and manners.

#![forbid(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::marker::PhantomData;
use std::time::Duration;

use super::chain::MOST_ELEMENTS;
use super::handle::Receiving;
use super::{Datagram, Handle, QueuePair, Reliable, SharedReceiveQueue, Unconnected, Unreliable};
use crate::completion::Router;
use crate::device::NUMBER_MASK;
use crate::error::within;
use crate::{
    CompletionQueue, Mtu, ProtectionDomain, QueueKey, QueuePairAddress, Reader, RemoteAccess,
    Result, sys,
};

/// The settings of a new queue pair, from [`ProtectionDomain::queue_pair`].
#[derive(Debug)]
#[must_use]
#[doc(alias = "ibv_qp_init_attr")]
pub struct QueuePairBuilder<'a> {
    domain: &'a ProtectionDomain,
    sends: &'a mut Router,
    receives: Receiving<'a>,
    settings: Settings,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) send_depth: usize,
    pub(super) receive_depth: usize,
    pub(super) list_limit: usize,
    pub(super) inline_limit: Option<usize>,
    pub(super) remote_access: RemoteAccess,
    pub(super) mtu: Mtu,
    pub(super) ack_timeout: Duration,
    pub(super) retries: u8,
    pub(super) waits_for_receives: bool,
}

/// The field holds 7 too, but then soft-RoCE never gives up on a dead peer.
const MOST_RETRIES: u8 = 6;

impl ProtectionDomain {
    /// Starts to build a queue pair whose requests complete on `completions`.
    #[doc(alias = "ibv_create_qp")]
    pub fn queue_pair<'a>(
        &'a self,
        completions: &'a mut CompletionQueue<impl Reader>,
    ) -> QueuePairBuilder<'a> {
        QueuePairBuilder::new(self, completions.router())
    }
}

impl<'a> QueuePairBuilder<'a> {
    fn new(domain: &'a ProtectionDomain, completions: &'a mut Router) -> Self {
        let settings = Settings {
            send_depth: 64,
            receive_depth: 64,
            list_limit: 1,
            inline_limit: None,
            remote_access: RemoteAccess::empty(),
            mtu: domain.device().port().mtu,
            ack_timeout: Duration::from_millis(67),
            retries: MOST_RETRIES,
            waits_for_receives: false,
        };
        Self { domain, sends: completions, receives: Receiving::WithSends, settings }
    }

    /// How many [requests](crate::Request) can be in flight. The default is 64.
    #[doc(alias = "max_send_wr")]
    pub fn send_depth(mut self, depth: usize) -> Self {
        self.settings.send_depth = depth;
        self
    }

    /// How many receives can be posted. The default is 64.
    #[doc(alias = "max_recv_wr")]
    pub fn receive_depth(mut self, depth: usize) -> Self {
        self.settings.receive_depth = depth;
        self
    }

    /// Has receives complete on a queue of their own.
    #[doc(alias = "recv_cq")]
    pub fn receive_completions(
        mut self,
        completions: &'a mut CompletionQueue<impl Reader>,
    ) -> Self {
        self.receives = Receiving::Apart(completions.router());
        self
    }

    /// Has it take receives from `queue`, and have none of its own.
    ///
    /// They complete on the completion queue that `queue` was made with.
    #[doc(alias = "srq")]
    pub fn shared_receives(mut self, queue: &'a SharedReceiveQueue) -> Self {
        self.receives = Receiving::Shared(queue);
        self
    }

    /// How many buffers one request or receive can [list](crate::Buffers). The default is 1.
    #[doc(alias = "max_send_sge", alias = "max_recv_sge")]
    pub fn list_limit(mut self, buffers: usize) -> Self {
        self.settings.list_limit = buffers;
        self
    }

    /// Demands an [inline limit](QueuePair::inline_limit) of at least `bytes`.
    ///
    /// The default is about 220 bytes, or less where the device refuses that.
    pub fn inline_limit(mut self, bytes: usize) -> Self {
        self.settings.inline_limit = Some(bytes);
        self
    }

    /// Lets the peer reach the domain's [exposed regions](crate::ExposedRegion), each as far as it
    /// allows. The default is no access.
    #[doc(alias = "qp_access_flags")]
    pub fn remote_access(mut self, access: RemoteAccess) -> Self {
        self.settings.remote_access = access;
        self
    }

    /// Offers smaller packets than the port's, for a path with a narrower link in the middle.
    #[doc(alias = "path_mtu")]
    pub fn mtu(mut self, mtu: Mtu) -> Self {
        self.settings.mtu = mtu;
        self
    }

    /// How long the device waits for an acknowledgement before it sends again.
    ///
    /// It is rounded up to 4.096 µs times a power of two, and a device may take up to four times
    /// as long. The default is 67 ms.
    #[doc(alias = "timeout")]
    pub fn ack_timeout(mut self, timeout: Duration) -> Self {
        self.settings.ack_timeout = timeout;
        self
    }

    /// How often it sends again before the request fails as
    /// [`PeerUnreachable`](crate::Failure::PeerUnreachable). The default, 6, is the most.
    #[doc(alias = "retry_cnt")]
    pub fn retries(mut self, retries: u8) -> Self {
        self.settings.retries = retries;
        self
    }

    /// Has a send wait for as long as the peer takes to post a receive.
    ///
    /// By default it fails as [`ReceiverNotReady`](crate::Failure::ReceiverNotReady) after about
    /// 60 ms, if the peer uses this crate too.
    #[doc(alias = "rnr_retry")]
    pub fn wait_for_receives(mut self) -> Self {
        self.settings.waits_for_receives = true;
        self
    }

    /// Creates a reliable queue pair, ready to take receives and to connect.
    pub fn reliable(self) -> Result<QueuePair<Reliable, Unconnected>> {
        let qp_access_flags = self.settings.remote_access.to_flags();
        let attributes = sys::ibv_qp_attr { qp_access_flags, ..Default::default() };
        self.initialise(sys::IBV_QPT_RC, attributes, sys::IBV_QP_ACCESS_FLAGS)
    }

    /// Creates an unreliable queue pair, ready to take receives and to connect.
    ///
    /// It never waits or sends again, so the settings for that have no effect.
    pub fn unreliable(self) -> Result<QueuePair<Unreliable, Unconnected>> {
        let qp_access_flags = (self.settings.remote_access & RemoteAccess::WRITE).to_flags();
        let attributes = sys::ibv_qp_attr { qp_access_flags, ..Default::default() };
        self.initialise(sys::IBV_QPT_UC, attributes, sys::IBV_QP_ACCESS_FLAGS)
    }

    /// Creates a queue pair that is ready to send datagrams, and to receive those that carry `key`.
    ///
    /// It never waits, sends again or gives remote access, so the settings for that have no effect.
    pub fn datagram(self, key: QueueKey) -> Result<QueuePair<Datagram>> {
        within("the queue key", key.0 as usize, 0, i32::MAX as usize)?;
        let attributes = sys::ibv_qp_attr { qkey: key.0, ..Default::default() };
        let mut queue_pair = self.initialise(sys::IBV_QPT_UD, attributes, sys::IBV_QP_QKEY)?;
        queue_pair.start(key)?;
        Ok(queue_pair)
    }

    /// Creates the queue pair, and sets the `attributes` in `mask`, which only its transport has.
    fn initialise<T, S>(
        self,
        transport: sys::ibv_qp_type,
        attributes: sys::ibv_qp_attr,
        mask: sys::ibv_qp_attr_mask,
    ) -> Result<QueuePair<T, S>> {
        let Self { domain, sends, receives, settings } = self;
        let (device, port) = (domain.device(), domain.device().port());
        let limits = device.info().limits;
        let headers = usize::from(transport == sys::IBV_QPT_UD);
        let longest_list = limits.buffers_per_request.min(MOST_ELEMENTS).saturating_sub(headers);
        within("the send depth", settings.send_depth, 1, limits.queue_depth)?;
        if !matches!(receives, Receiving::Shared(_)) {
            within("the receive depth", settings.receive_depth, 1, limits.queue_depth)?;
        }
        within("the list limit", settings.list_limit, 1, longest_list)?;
        within("the MTU", settings.mtu.bytes(), Mtu::Bytes256.bytes(), port.mtu.bytes())?;
        within("the number of retries", settings.retries.into(), 0, MOST_RETRIES.into())?;

        let mut handle = Handle::create(domain, transport, &settings, sends, receives)?;
        let attributes =
            sys::ibv_qp_attr { qp_state: sys::IBV_QPS_INIT, port_num: port.number, ..attributes };
        let mask = mask | sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT;
        handle.modify("initialise a queue pair", attributes, mask)?;

        let address = QueuePairAddress {
            number: handle.number,
            // Random, so that stray packets for an earlier owner of the number are not accepted.
            first_packet: RandomState::new().hash_one(handle.number) as u32 & NUMBER_MASK,
            lid: port.lid,
            gid: device.gid().gid,
            mtu: settings.mtu,
            reads_served: limits.reads_served,
        };
        let message_limit = port.message_limit;
        Ok(QueuePair {
            handle,
            address,
            settings,
            message_limit,
            unreported: 0,
            marker: PhantomData,
        })
    }
}
