//! Taking a queue pair from initialised to ready to send.

#![forbid(unsafe_code)]

use std::marker::PhantomData;
use std::time::Duration;

use super::{QueuePair, QueuePairAddress, Reliable, Unconnected};
use crate::{Device, Error, Gid, Lid, LinkLayer, Mtu, Result, sys};

/// The code for 10.24 ms: how long we ask a sender to pause when we have no receive posted.
const RECEIVER_PAUSE: u8 = 20;
const RECEIVER_RETRIES: u8 = 6;
const RECEIVER_RETRIES_WITHOUT_END: u8 = 7;
/// As for IP, whose time to live it becomes on RoCE v2.
const HOP_LIMIT: u8 = 64;

impl QueuePair<Reliable, Unconnected> {
    /// Connects to the queue pair at `peer`, which must connect to this one's
    /// [`address`](Self::address) in turn.
    ///
    /// No packet is sent, so success does not prove that the peer exists. It has until the retries
    /// of the first request run out. After an error, posted receives come back as abandoned.
    #[doc(alias = "ibv_modify_qp")]
    pub fn connect(mut self, peer: &QueuePairAddress) -> Result<QueuePair<Reliable>> {
        let device = self.handle.held.domain.device().clone();
        let address = QueuePairAddress { mtu: self.mtu().min(peer.mtu), ..self.address };

        let receiving = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_RTR,
            ah_attr: path(&device, peer)?,
            path_mtu: address.mtu as sys::ibv_mtu,
            dest_qp_num: peer.number.0,
            rq_psn: peer.first_packet,
            max_dest_rd_atomic: address.reads_served,
            min_rnr_timer: self.patience().receiver_pause,
            ..Default::default()
        };
        let mask = sys::IBV_QP_AV
            | sys::IBV_QP_PATH_MTU
            | sys::IBV_QP_DEST_QPN
            | sys::IBV_QP_RQ_PSN
            | sys::IBV_QP_MAX_DEST_RD_ATOMIC
            | sys::IBV_QP_MIN_RNR_TIMER;
        self.modify("find a path", receiving, mask).map_err(|error| {
            unreachable(
                &device,
                peer,
                &format!("{error}; check the route, or choose a GID on the peer's network"),
            )
        })?;

        let patience = self.patience();
        let sending = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_RTS,
            sq_psn: address.first_packet,
            timeout: patience.timeout,
            retry_cnt: patience.retries,
            rnr_retry: patience.receiver_retries,
            max_rd_atomic: device.info().limits.reads_issued.min(peer.reads_served),
            ..Default::default()
        };
        let mask = sys::IBV_QP_SQ_PSN
            | sys::IBV_QP_TIMEOUT
            | sys::IBV_QP_RETRY_CNT
            | sys::IBV_QP_RNR_RETRY
            | sys::IBV_QP_MAX_QP_RD_ATOMIC;
        self.modify("make a queue pair ready to send", sending, mask)?;

        tracing::debug!(?address, ?peer, "connected a queue pair");
        Ok(self.into_connected(address.mtu))
    }

    /// Moves to the state in `attributes`, and sets the others that `mask` names.
    pub(crate) fn modify(
        &mut self,
        action: &'static str,
        attributes: sys::ibv_qp_attr,
        mask: sys::ibv_qp_attr_mask,
    ) -> Result<()> {
        self.handle.modify(action, attributes, mask)
    }

    pub(crate) fn patience(&self) -> Patience {
        let waits = self.settings.waits_for_receives;
        Patience {
            timeout: timeout_code(self.settings.ack_timeout),
            retries: self.settings.retries,
            receiver_retries: if waits { RECEIVER_RETRIES_WITHOUT_END } else { RECEIVER_RETRIES },
            receiver_pause: RECEIVER_PAUSE,
        }
    }

    /// Records that [`modify`](Self::modify) has made it ready to send packets of `mtu`.
    pub(crate) fn into_connected(self, mtu: Mtu) -> QueuePair<Reliable> {
        let Self { handle, address, settings, message_limit, unreported, marker: _ } = self;
        let address = QueuePairAddress { mtu, ..address };
        QueuePair { handle, address, settings, message_limit, unreported, marker: PhantomData }
    }
}

/// How long a reliable queue pair keeps trying, in the codes of `ibv_qp_attr`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    /// `timeout`
    pub(crate) timeout: u8,
    /// `retry_cnt`
    pub(crate) retries: u8,
    /// `rnr_retry`
    pub(crate) receiver_retries: u8,
    /// `min_rnr_timer`
    pub(crate) receiver_pause: u8,
}

fn path(device: &Device, peer: &QueuePairAddress) -> Result<sys::ibv_ah_attr> {
    let (port, local) = (device.port(), device.gid());
    let refuse = |why| Err(unreachable(device, peer, why));
    let has_gid = peer.gid != Gid([0; 16]);
    let is_global = match port.link_layer {
        LinkLayer::InfiniBand if peer.lid == Lid(0) => {
            return refuse("the peer has no LID; choose an InfiniBand port at both ends");
        }
        LinkLayer::InfiniBand => {
            port.needs_global_route || has_gid && !peer.gid.shares_subnet_with(local.gid)
        }
        LinkLayer::Ethernet if !has_gid => {
            return refuse("RoCE needs a GID; have the peer choose one");
        }
        LinkLayer::Ethernet if peer.gid.to_ip().is_ipv4() != local.gid.to_ip().is_ipv4() => {
            return refuse("one is IPv4 and the other IPv6; choose GIDs of one kind");
        }
        LinkLayer::Ethernet => true,
    };
    Ok(sys::ibv_ah_attr {
        grh: sys::ibv_global_route {
            dgid: sys::ibv_gid { raw: peer.gid.0 },
            sgid_index: local.index,
            hop_limit: HOP_LIMIT,
            ..Default::default()
        },
        dlid: peer.lid.0,
        is_global: is_global.into(),
        port_num: port.number,
        ..Default::default()
    })
}

fn unreachable(device: &Device, peer: &QueuePairAddress, why: &str) -> Error {
    Error::Unreachable { reason: format!("{device} does not reach {}: {why}", peer.gid) }
}

/// Code `n` stands for 4.096 µs times 2ⁿ, except that 0 stands for waiting without end.
fn timeout_code(timeout: Duration) -> u8 {
    (1..31).find(|code| Duration::from_nanos(4096 << code) >= timeout).unwrap_or(31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_rounded_up_and_never_becomes_endless() {
        let timeouts =
            [Duration::ZERO, Duration::from_millis(67), Duration::from_millis(68), Duration::MAX];
        assert_eq!(timeouts.map(timeout_code), [1, 14, 15, 31]);
    }
}
