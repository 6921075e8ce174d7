//! Request, reply and confirmation, and the queue pair's states along the way.

#![forbid(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use nix::errno::Errno;

use super::event::gave_up;
use super::identifier::Identifier;
use super::{Connection, Error, Incoming, Result, Route};
use crate::error::within;
use crate::{Deadline, Mtu, QueuePair, Reliable, Unconnected, sys};

/// A connection that awaits the peer's answer. Dropping it calls the connection off.
///
/// A server's handshake can finish only after the client's has.
#[derive(Debug)]
#[must_use = "dropping a handshake calls the connection off"]
pub struct Handshake {
    stage: Stage,
    identifier: Identifier,
}

#[derive(Debug)]
enum Stage {
    Requested(QueuePair<Reliable, Unconnected>),
    Replied { queue_pair: QueuePair, request_data: Vec<u8> },
}

impl Handshake {
    pub(super) fn request(
        mut identifier: Identifier,
        queue_pair: QueuePair<Reliable, Unconnected>,
        private_data: &[u8],
    ) -> Result<Self> {
        within("the length of private data", private_data.len(), 0, Route::MAX_CONNECT_DATA)?;
        check_port(&identifier, &queue_pair)?;
        identifier
            .connect(best_terms(&queue_pair), private_data)
            .map_err(|errno| Error::system("ask for a connection", errno))?;
        Ok(Self { stage: Stage::Requested(queue_pair), identifier })
    }

    pub(super) fn reply(
        mut identifier: Identifier,
        request_data: Vec<u8>,
        queue_pair: QueuePair<Reliable, Unconnected>,
        private_data: &[u8],
    ) -> Result<Self> {
        within("the length of private data", private_data.len(), 0, Incoming::MAX_ACCEPT_DATA)?;
        check_port(&identifier, &queue_pair)?;
        let (queue_pair, terms) = make_ready(&mut identifier, queue_pair)?;
        identifier.accept(terms, private_data).map_err(|errno| stalled(&identifier, errno))?;
        Ok(Self { stage: Stage::Replied { queue_pair, request_data }, identifier })
    }

    /// Waits for the peer's answer. Once the descriptor is readable, the answer is there.
    #[doc(alias = "rdma_establish", alias = "RDMA_CM_EVENT_ESTABLISHED")]
    pub fn finish(mut self, deadline: impl Into<Deadline>) -> Result<Connection> {
        let peer = self.identifier.peer_address();
        let event = self.identifier.wait(deadline.into())?.ok_or_else(|| Error::TimedOut {
            waiting_for: format!("{peer} to answer; is its program stalled, or its device down?"),
        })?;
        let (queue_pair, private_data) = match (self.stage, event.kind) {
            (Stage::Requested(queue_pair), sys::RDMA_CM_EVENT_CONNECT_RESPONSE) => {
                let (queue_pair, _) = make_ready(&mut self.identifier, queue_pair)?;
                self.identifier.establish().map_err(|errno| stalled(&self.identifier, errno))?;
                (queue_pair, event.private_data)
            }
            (Stage::Replied { queue_pair, request_data }, sys::RDMA_CM_EVENT_ESTABLISHED) => {
                (queue_pair, request_data)
            }
            _ => return Err(event.into_failure(peer)),
        };
        tracing::debug!(%peer, "established a connection");
        Ok(Connection::new(queue_pair, self.identifier, private_data))
    }
}

/// Readable once the peer has answered. It never blocks, and the [`Connection`] inherits it.
impl AsFd for Handshake {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.identifier.as_fd()
    }
}

impl AsRawFd for Handshake {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

/// The kernel takes a queue pair's number on trust, and on another device it names a stranger.
fn check_port(
    identifier: &Identifier,
    queue_pair: &QueuePair<Reliable, Unconnected>,
) -> Result<()> {
    let needed = identifier.binding().ok_or(Error::DeviceRemoved)?;
    let device = queue_pair.domain().device();
    let (name, port) = (&device.info().name, device.port().number);
    if (name, port) == (&needed.device, needed.port) {
        return Ok(());
    }
    Err(Error::WrongDevice {
        found: format!("{name} port {port}"),
        needed: format!("{} port {}", needed.device, needed.port),
    })
}

/// The most that the queue pair can offer.
fn best_terms(queue_pair: &QueuePair<Reliable, Unconnected>) -> sys::rdma_conn_param {
    let (limits, patience) = (queue_pair.domain().device().info().limits, queue_pair.patience());
    sys::rdma_conn_param {
        qp_num: queue_pair.number().0,
        responder_resources: limits.reads_served,
        initiator_depth: limits.reads_issued,
        retry_count: patience.retries,
        rnr_retry_count: patience.receiver_retries,
        ..Default::default()
    }
}

/// Connects the queue pair by the path and numbers that were agreed, and gives the terms it got.
///
/// Access rights and patience stay as they were built. The connection manager's would allow remote
/// writes unasked, and let the peer decide how long we retry.
fn make_ready(
    identifier: &mut Identifier,
    mut queue_pair: QueuePair<Reliable, Unconnected>,
) -> Result<(QueuePair, sys::rdma_conn_param)> {
    let (mut terms, patience) = (best_terms(&queue_pair), queue_pair.patience());
    let mut agreed =
        |state| identifier.attributes(state).map_err(|errno| stalled(identifier, errno));

    let (initial, _) = agreed(sys::IBV_QPS_INIT)?;
    queue_pair.modify("join the connection's partition", initial, sys::IBV_QP_PKEY_INDEX)?;

    let (mut receiving, mask) = agreed(sys::IBV_QPS_RTR)?;
    // The client's route fixes the packet size, and the protocol cannot lower it.
    let mtu = Mtu::from_code(receiving.path_mtu).unwrap_or(Mtu::Bytes4096);
    let setting = "the MTU of a queue pair on this route";
    within(setting, queue_pair.mtu().bytes(), mtu.bytes(), Mtu::Bytes4096.bytes())?;
    terms.responder_resources = terms.responder_resources.min(receiving.max_dest_rd_atomic);
    receiving.max_dest_rd_atomic = terms.responder_resources;
    receiving.min_rnr_timer = patience.receiver_pause;
    queue_pair.modify("make a queue pair ready to receive", receiving, mask)?;

    let (mut sending, mask) = agreed(sys::IBV_QPS_RTS)?;
    terms.initiator_depth = terms.initiator_depth.min(sending.max_rd_atomic);
    sending.max_rd_atomic = terms.initiator_depth;
    sending.timeout = patience.timeout;
    sending.retry_cnt = patience.retries;
    sending.rnr_retry = patience.receiver_retries;
    queue_pair.modify("make a queue pair ready to send", sending, mask)?;

    Ok((queue_pair.into_connected(mtu), terms))
}

/// A step is invalid once the peer has withdrawn.
fn stalled(identifier: &Identifier, errno: Errno) -> Error {
    match errno {
        Errno::EINVAL => gave_up(identifier.peer_address()),
        _ => Error::system("go on with a handshake", errno),
    }
}
