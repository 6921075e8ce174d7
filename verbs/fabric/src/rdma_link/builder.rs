//! Connecting a link.

use std::sync::Arc;

use farside_verbs::RemoteAccess;

use super::RdmaLink;
use super::router::Router;
use crate::connect::WireUp;
use crate::transport::rdma::{ACK_TIMEOUT, ConnectingQueuePair, RETRIES};
use crate::{Deadline, Driver, Error, Node, Peer, Result};

/// Settings for an [`RdmaLink`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RdmaLinkBuilder {
    name: String,
    peer: Peer,
    len: usize,
    depth: usize,
    deadline: Option<Deadline>,
}

impl RdmaLinkBuilder {
    pub(super) fn new(name: &str, peer: Peer, len: usize) -> Self {
        Self { name: name.to_owned(), peer, len, depth: 128, deadline: None }
    }

    /// How many receives, and how many other requests, can be in flight. The default is 128.
    pub fn depth(self, depth: usize) -> Self {
        Self { depth, ..self }
    }

    /// How long to wait for the peer. By default, the node's join timeout.
    pub fn deadline(self, deadline: impl Into<Deadline>) -> Self {
        Self { deadline: Some(deadline.into()), ..self }
    }

    /// Connects, once the peer has called this with the same name. Its settings may differ.
    pub fn create(self, node: &Node) -> Result<RdmaLink> {
        let Self { name, peer, len, depth, deadline } = self;
        let (us, them) = (node.id(), peer.id());
        if us == them {
            return Err(Error::Misuse(format!("node {us} cannot link to itself")));
        }
        // One name may serve for a link to each peer.
        let kind = format!("nodes {} and {}'s RDMA link", us.min(them), us.max(them));
        let (membership, (queue_pair, completions, exposed, remote)) =
            WireUp::run(node, (&kind, &name), Some(&[peer]), deadline, |wire_up| {
                let (domain, access) =
                    (node.protection_domain()?, RemoteAccess::READ | RemoteAccess::WRITE);
                let mut completions = domain.device().completion_queue(depth.saturating_mul(2))?;
                let queue_pair = (domain.queue_pair(&mut completions))
                    .send_depth(depth)
                    .receive_depth(depth)
                    .remote_access(access)
                    .ack_timeout(ACK_TIMEOUT)
                    .retries(RETRIES)
                    .wait_for_receives()
                    .reliable()?;
                let exposed = domain.expose(len, access)?;

                let mut ours = Some(ConnectingQueuePair::new(queue_pair, exposed.remote()));
                let (_, (queue_pair, remote)) =
                    wire_up.open_link(peer, &[Driver::Rdma.name()], |_| {
                        Ok(Box::new(ours.take().expect("a transport is started once")))
                    })?;
                Ok::<_, Error>((queue_pair, completions, exposed, remote))
            })?;
        let router = Arc::new(Router::new(membership, peer, queue_pair, completions)?);
        Ok(RdmaLink { router, peer, exposed, remote })
    }
}
