//! Connecting a link.

use std::sync::Arc;

use farside_verbs::{QueuePairAddress, RemoteAccess, RemoteRegion};

use super::RdmaLink;
use super::board::Board;
use crate::presence::Presence;
use crate::rdma::staged::{ACK_TIMEOUT, RETRIES};
use crate::{Deadline, Error, Node, Peer, Result};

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
        let (presence, (queue_pair, completions, exposed, remote)) =
            Presence::establish(node, (&kind, &name), Some(&[peer]), deadline, |meeting| {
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

                let (address, region) = (queue_pair.address(), exposed.remote());
                let ours = (address.to_bytes().to_vec(), region.to_bytes().to_vec());
                let (_, (address, region)) = meeting.gather(&ours)?.remove(0);
                let queue_pair = queue_pair.connect(&QueuePairAddress::from_bytes(&address)?)?;
                Ok::<_, Error>((
                    queue_pair,
                    completions,
                    exposed,
                    RemoteRegion::from_bytes(&region)?,
                ))
            })?;
        let board = Arc::new(Board::new(presence, peer, queue_pair, completions)?);
        Ok(RdmaLink { board, peer, exposed, remote })
    }
}
