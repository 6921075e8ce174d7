//! Taking a queue pair from initialised to ready to send.

#![forbid(unsafe_code)]

use std::marker::PhantomData;
use std::time::Duration;

use super::path::Path;
use super::{ConnectedTransport, QueuePair, Unconnected};
use crate::{Mtu, QueuePairAddress, Result, sys};

/// The code for 10.24 ms: how long we ask a sender to pause when we have no receive posted.
const RECEIVER_PAUSE: u8 = 20;
const RECEIVER_RETRIES: u8 = 6;
const RECEIVER_RETRIES_WITHOUT_END: u8 = 7;

impl<T: ConnectedTransport> QueuePair<T, Unconnected> {
    /// Connects to the queue pair at `peer`, which must connect to this one's
    /// [`address`](Self::address) in turn.
    ///
    /// No packet is sent, so success does not prove that the peer exists. It has until the retries
    /// of the first request run out. After an error, posted receives come back as abandoned.
    #[doc(alias = "ibv_modify_qp")]
    pub fn connect(mut self, peer: &QueuePairAddress) -> Result<QueuePair<T>> {
        let device = self.domain().device().clone();
        let (path, patience) = (Path::new(&device, peer.lid, peer.gid), self.patience());
        let if_reliable = |mask| if T::TYPE == sys::IBV_QPT_RC { mask } else { 0 };
        let address = QueuePairAddress { mtu: self.mtu().min(peer.mtu), ..self.address };

        let receiving = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_RTR,
            ah_attr: path.attributes()?,
            path_mtu: address.mtu as sys::ibv_mtu,
            dest_qp_num: peer.number.0,
            rq_psn: peer.first_packet,
            max_dest_rd_atomic: address.reads_served,
            min_rnr_timer: patience.receiver_pause,
            ..Default::default()
        };
        let mask = sys::IBV_QP_AV
            | sys::IBV_QP_PATH_MTU
            | sys::IBV_QP_DEST_QPN
            | sys::IBV_QP_RQ_PSN
            | if_reliable(sys::IBV_QP_MAX_DEST_RD_ATOMIC | sys::IBV_QP_MIN_RNR_TIMER);
        self.modify("find a path", receiving, mask).map_err(|error| path.explain(&error))?;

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
            | if_reliable(sys::IBV_QP_TIMEOUT | sys::IBV_QP_RETRY_CNT | sys::IBV_QP_RNR_RETRY)
            | if_reliable(sys::IBV_QP_MAX_QP_RD_ATOMIC);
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
    pub(crate) fn into_connected(self, mtu: Mtu) -> QueuePair<T> {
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
