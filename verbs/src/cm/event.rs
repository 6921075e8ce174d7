//! What the connection manager reports.

#![forbid(unsafe_code)]

use std::io;
use std::net::SocketAddr;

use super::Error;
use super::identifier::Identifier;
use crate::sys;

/// Reasons for a rejection, as the InfiniBand specification numbers them.
const PEER_TIMED_OUT: i32 = 4;
const INVALID_SERVICE_ID: i32 = 8;
const CONSUMER_REJECT: i32 = 28;

/// A copy of an event. The original has been acknowledged.
#[derive(Debug)]
pub(super) struct Event {
    pub(super) kind: sys::rdma_cm_event_type,
    /// The reason of a rejection. Otherwise zero, or an error number with its sign turned.
    pub(super) status: i32,
    pub(super) private_data: Vec<u8>,
    /// The identifier that a connection request brings with it.
    pub(super) newcomer: Option<Identifier>,
}

impl Event {
    pub(super) fn cause(&self) -> io::Error {
        io::Error::from_raw_os_error(self.status.saturating_abs())
    }

    /// What it means to get this in place of the next step of a handshake with `peer`.
    pub(super) fn into_failure(self, peer: SocketAddr) -> Error {
        let reason = match (self.kind, self.status) {
            (sys::RDMA_CM_EVENT_DEVICE_REMOVAL, _) => return Error::DeviceRemoved,
            (sys::RDMA_CM_EVENT_REJECTED, INVALID_SERVICE_ID) => {
                return Error::NobodyListening(peer);
            }
            (sys::RDMA_CM_EVENT_REJECTED, CONSUMER_REJECT) => {
                return Error::Rejected { peer, private_data: self.private_data };
            }
            (sys::RDMA_CM_EVENT_REJECTED, PEER_TIMED_OUT) => return gave_up(peer),
            (sys::RDMA_CM_EVENT_REJECTED, reason) => {
                format!("its kernel refused with reason {reason}; see `enum ib_cm_rej_reason`")
            }
            (sys::RDMA_CM_EVENT_DISCONNECTED, _) => "it disconnected".into(),
            (sys::RDMA_CM_EVENT_UNREACHABLE, _) => "it does not answer; it needs an RDMA device \
                at that address, and on RoCE a path that lets UDP port 4791 through"
                .into(),
            (kind, _) => format!("{} (event {kind} of `enum rdma_cm_event_type`)", self.cause()),
        };
        Error::BrokenOff { peer, reason }
    }
}

pub(super) fn gave_up(peer: SocketAddr) -> Error {
    let reason = "it gave up waiting; answer sooner, or give it a later deadline".into();
    Error::BrokenOff { peer, reason }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_that_the_lab_cannot_cause_is_still_explained() {
        let message = |kind, status| {
            let event = Event { kind, status, private_data: Vec::new(), newcomer: None };
            event.into_failure(([192, 0, 2, 1], 7).into()).to_string()
        };
        assert!(message(sys::RDMA_CM_EVENT_UNREACHABLE, -110).contains("UDP port 4791"));
        assert!(message(sys::RDMA_CM_EVENT_REJECTED, 10).contains("reason 10"));
        assert!(message(sys::RDMA_CM_EVENT_CONNECT_ERROR, -22).contains("os error 22"));
    }
}
