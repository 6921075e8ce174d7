//! Choosing a queue pair's sizes and manners.

#![forbid(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::marker::PhantomData;
use std::time::Duration;

use super::address::NUMBER_MASK;
use super::{Handle, QueuePair, QueuePairAddress, Reliable, Unconnected};
use crate::completion::Router;
use crate::error::within;
use crate::{CompletionQueue, Mtu, ProtectionDomain, Reader, RemoteAccess, Result, sys};

/// The settings of a new queue pair, from [`ProtectionDomain::queue_pair`].
#[derive(Debug)]
#[must_use]
#[doc(alias = "ibv_qp_init_attr")]
pub struct QueuePairBuilder<'a> {
    domain: &'a ProtectionDomain,
    sends: &'a mut Router,
    receives: Option<&'a mut Router>,
    settings: Settings,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) send_depth: usize,
    pub(super) receive_depth: usize,
    pub(super) inline_limit: Option<usize>,
    pub(super) remote_access: RemoteAccess,
    pub(super) mtu: Mtu,
    pub(super) ack_timeout: Duration,
    pub(super) retries: u8,
    pub(super) waits_for_receives: bool,
}

/// The field holds 7 too, but then soft-RoCE never gives up on a dead peer.
const MOST_RETRIES: u8 = 6;

impl<'a> QueuePairBuilder<'a> {
    pub(crate) fn new(domain: &'a ProtectionDomain, completions: &'a mut Router) -> Self {
        let settings = Settings {
            send_depth: 64,
            receive_depth: 64,
            inline_limit: None,
            remote_access: RemoteAccess::empty(),
            mtu: domain.device().port().mtu,
            ack_timeout: Duration::from_millis(67),
            retries: MOST_RETRIES,
            waits_for_receives: false,
        };
        Self { domain, sends: completions, receives: None, settings }
    }

    /// How many sends, writes and reads can be in flight. The default is 64.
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
        self.receives = Some(completions.router());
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
        let Self { domain, sends, receives, settings } = self;
        let (device, port) = (domain.device(), domain.device().port());
        let limits = device.info().limits;
        within("the send depth", settings.send_depth, 1, limits.queue_depth)?;
        within("the receive depth", settings.receive_depth, 1, limits.queue_depth)?;
        within("the MTU", settings.mtu.bytes(), Mtu::Bytes256.bytes(), port.mtu.bytes())?;
        within("the number of retries", settings.retries.into(), 0, MOST_RETRIES.into())?;

        let mut handle = Handle::create(domain, sys::IBV_QPT_RC, &settings, sends, receives)?;
        let attributes = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_INIT,
            port_num: port.number,
            qp_access_flags: settings.remote_access.to_flags(),
            ..Default::default()
        };
        let mask = sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS;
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
