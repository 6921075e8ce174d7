//! Names for the other processes, and how they can end.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A place in a job. Under a launcher it is the rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One holder of a [`NodeId`]. A process that rejoins under the same id is a different peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Peer {
    id: NodeId,
    incarnation: u32,
}

impl Peer {
    pub(crate) fn new(id: NodeId, incarnation: u32) -> Self {
        Self { id, incarnation }
    }

    /// The peer's place in the job.
    #[inline]
    pub fn id(self) -> NodeId {
        self.id
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {}", self.id)
    }
}

/// How a peer came to be gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Departure {
    /// It dropped its node, or its end of the window, table or endpoint.
    Left,
    /// It was taken out with [`Node::remove_node`](crate::Node::remove_node) or
    /// [`Window::fence`](crate::Window::fence), by either side.
    Removed,
    /// It panicked, was killed, or exited without dropping its node. A control connection that is
    /// reset from outside looks the same.
    Exited,
    /// It fell silent or its link broke. It may still be running.
    Suspected,
}

impl Departure {
    /// Whether nobody meant this to happen.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Exited | Self::Suspected)
    }
}

/// A peer is gone. The message names its process, and the failure that made it go, if any.
#[derive(Clone, Debug)]
pub struct PeerLost(Box<(Loss, Option<Loss>)>);

/// One departure, in a form that can be passed on to other nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Loss {
    pub(crate) peer: Peer,
    pub(crate) departure: Departure,
    pub(crate) story: String,
}

impl PeerLost {
    pub(crate) fn new(loss: Loss, after: Option<Loss>) -> Self {
        Self(Box::new((loss, after)))
    }

    /// Who is gone.
    pub fn peer(&self) -> Peer {
        self.0.0.peer
    }

    /// How it went.
    pub fn departure(&self) -> Departure {
        self.0.0.departure
    }

    /// The failure at the start of the chain, so that every survivor can name the same one.
    pub(crate) fn first_failure(&self) -> Option<&Loss> {
        let (loss, after) = &*self.0;
        after.as_ref().or(Some(loss).filter(|loss| loss.departure.is_failure()))
    }
}

impl fmt::Display for PeerLost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            (loss, None) => f.write_str(&loss.story),
            (loss, Some(after)) => write!(f, "{}, after {}", loss.story, after.story),
        }
    }
}

impl std::error::Error for PeerLost {}
