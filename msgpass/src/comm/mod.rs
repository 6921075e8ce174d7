//! Tagged messages between ranks.

mod blocking;
mod collectives;
mod failed;
mod names;
mod probe;
mod request;
mod roster;
mod round;
mod scope;
mod split;
mod topologies;

use std::sync::Arc;

pub use failed::Failed;
pub use names::{Rank, Source, Status, Tag, TagFilter};
pub use probe::Probed;
pub use request::Request;
pub(crate) use roster::{Lease, Roster};
pub use scope::Scope;

use crate::stall::Traffic;
use crate::{Deadline, Endpoint, Node, NodeId, Peer, Result};

/// A fixed group of processes, with ranks from 0, that send each other tagged messages.
///
/// As in MPI, a receive takes the earliest message that matches its source and tag, and a message
/// goes to the earliest receive, so none overtakes another that the same receive would accept.
///
/// | To | Call |
/// |---|---|
/// | send or receive, and wait | [`send`](Self::send), [`recv`](Self::recv), [`send_recv`](Self::send_recv) |
/// | look before receiving | [`probe`](Self::probe), [`probe_matched`](Self::probe_matched) |
/// | overlap with computing | [`scope`](Self::scope), [`start_send`](Self::start_send), [`start_recv`](Self::start_recv) |
/// | use other threads, or `async` | [`handle`](Self::handle) |
/// | make other communicators | [`duplicate`](Self::duplicate), [`split`](Self::split), [`from_peers`](Self::from_peers) |
/// | give ranks neighbours | [`cartesian`](Self::cartesian), [`graph`](Self::graph) |
///
/// ```
/// use farside_msgpass::{Comm, Node, Sum, Tag};
///
/// # fn main() -> farside_msgpass::Result<()> {
/// let node = Node::from_env_or_spawn(3)?;
/// let world = Comm::world(&node)?;
/// let (rank, size) = (world.rank().0, world.size());
/// let (right, left) = ((rank + 1) % size, (rank + size - 1) % size);
///
/// let mut heard = [0];
/// world.send_recv((right, Tag(0), &[rank]), (left, Tag(0), &mut heard))?;
/// assert_eq!(heard, [left]);
/// assert_eq!(world.allreduce_one(rank, Sum)?, 0 + 1 + 2);
/// # Ok(node.wait_for_copies(std::time::Duration::from_secs(10))?)
/// # }
/// ```
#[derive(Debug)]
#[doc(alias = "MPI_Comm")]
pub struct Comm {
    pub(crate) roster: Arc<Roster>,
    /// Before `endpoint`, which waits for peers that may be waiting for us to receive.
    pub(crate) lease: Arc<Lease>,
    pub(crate) endpoint: Endpoint,
}

impl Comm {
    /// Connects every member of the job, each of which must make the same call.
    #[doc(alias = "MPI_COMM_WORLD")]
    pub fn world(node: &Node) -> Result<Self> {
        Endpoint::builder("world").create(node).map(Self::new)
    }

    /// Connects some members, each of which must list the others and give the same name.
    ///
    /// Nobody else takes part, so this is how survivors go on, and how newcomers join in. Ranks are
    /// in the order of the node ids.
    #[doc(alias = "MPI_Comm_create_group", alias = "MPIX_Comm_shrink")]
    pub fn from_peers(
        node: &Node,
        name: &str,
        peers: impl IntoIterator<Item = Peer>,
    ) -> Result<Self> {
        Endpoint::builder(name).peers(peers).create(node).map(Self::new)
    }

    /// Ranks the members of an endpoint, which may have handlers or transports, by their ids.
    pub fn new(endpoint: Endpoint) -> Self {
        let roster = endpoint.facts.everyone.clone();
        let lease = Lease { context: roster.context, inbox: endpoint.facts.inbox.clone() };
        Self { roster, lease: Arc::new(lease), endpoint }
    }

    /// Our rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.roster.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> u32 {
        self.roster.size()
    }

    /// Whether its collectives check their arguments across ranks. They do, unless it comes from
    /// [`duplicate_unchecked`](Self::duplicate_unchecked).
    pub fn is_checked(&self) -> bool {
        self.roster.is_checked
    }

    /// The peer that has a rank.
    pub fn peer(&self, rank: impl Into<Rank>) -> Result<Peer> {
        Ok(self.endpoint.members()[self.roster.member(rank.into())?.0.index()])
    }

    /// The rank of a node, such as one that an error names, if it has one here.
    pub fn rank_of(&self, node: NodeId) -> Option<Rank> {
        self.roster.rank_of(self.endpoint.member(node).ok()?)
    }

    /// The name of the transport that reaches a rank: `shm`, `rdma`, `tcp`, `self` or your own.
    pub fn transport(&self, rank: impl Into<Rank>) -> Result<&str> {
        self.endpoint.transport(self.peer(rank)?.id())
    }

    /// What has passed between us and a rank so far, on all the communicators of the endpoint.
    pub fn traffic(&self, rank: impl Into<Rank>) -> Result<Traffic> {
        self.endpoint.traffic(self.peer(rank)?.id())
    }

    /// The endpoint underneath, for active messages and stall reports.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Limits each later wait on this communicator, as [`Endpoint::set_deadline`] does. Those that
    /// are made from it later start with the same.
    pub fn set_deadline(&self, deadline: impl Into<Deadline>) {
        self.endpoint.set_deadline(deadline);
    }

    /// Waits until all that was sent has reached the peers that are still there.
    ///
    /// The endpoint closes with the last of its communicators and handles.
    #[doc(alias = "MPI_Comm_free", alias = "MPI_Finalize")]
    pub fn close(self, deadline: impl Into<Deadline>) -> Result<()> {
        drop(self.lease);
        self.endpoint.close(deadline)
    }
}
