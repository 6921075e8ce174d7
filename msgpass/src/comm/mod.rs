//! Tagged messages between ranks.

mod blocking;
mod collectives;
mod nonblocking;
#[allow(unsafe_code, reason = "it keeps a collective whose type is erased")]
mod persistent;
mod probe;
#[allow(unsafe_code, reason = "it lends the engine a buffer that it holds")]
mod request;
#[allow(unsafe_code, reason = "it lends the engine borrowed buffers")]
mod scope;
mod split;
mod topologies;

use std::sync::Arc;

pub use nonblocking::Waitable;
pub use persistent::Persistent;
pub use probe::Probed;
pub use request::Request;
pub use scope::Scope;

use crate::raw::{Communicator, ContextGuard, Locked};
use crate::stall::Traffic;
use crate::{Deadline, Endpoint, Node, NodeId, Peer, Rank, Result};

/// A fixed group of processes, with ranks from 0, that send each other tagged messages.
///
/// As in MPI, a receive takes the earliest message that matches its source and tag, and a message
/// goes to the earliest receive, so none overtakes another that the same receive would accept.
///
/// Any number of threads can call one communicator at once. Their collectives take their places in
/// the order in which they begin, so threads that do not agree on an order need a
/// [`duplicate`](Self::duplicate) each.
///
/// | To | Call |
/// |---|---|
/// | send or receive, and wait | [`send`](Self::send), [`recv`](Self::recv), [`send_recv`](Self::send_recv) |
/// | look before receiving | [`probe`](Self::probe), [`probe_matched`](Self::probe_matched) |
/// | overlap with computing | [`scope`](Self::scope), [`start_send`](Self::start_send), [`start_recv`](Self::start_recv) |
/// | overlap a collective | [`start`](Self::start), [`Scope::start`] |
/// | repeat a call | [`persistent_send`](Self::persistent_send), [`persistent_recv`](Self::persistent_recv), [`persistent`](Self::persistent) |
/// | use `async` | [`handle`](Self::handle) |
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
    pub(crate) communicator: Arc<Communicator>,
    /// Before `endpoint`, which waits for peers that may be waiting for us to receive.
    pub(crate) context: Arc<ContextGuard>,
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
        let communicator = endpoint.facts.everyone.clone();
        let (context, commands) = (communicator.context, endpoint.raw.commands.clone());
        Self { communicator, context: Arc::new(ContextGuard { context, commands }), endpoint }
    }

    #[inline(always)]
    fn lock(&self) -> Result<Locked<'_>> {
        self.endpoint.raw.lock()
    }

    /// Our rank.
    #[inline]
    #[doc(alias = "MPI_Comm_rank")]
    pub fn rank(&self) -> Rank {
        self.communicator.rank
    }

    /// The number of ranks.
    #[inline]
    #[doc(alias = "MPI_Comm_size")]
    pub fn size(&self) -> u32 {
        self.communicator.size()
    }

    /// Whether its collectives check their arguments across ranks. They do, unless it comes from
    /// [`duplicate_unchecked`](Self::duplicate_unchecked).
    pub fn is_checked(&self) -> bool {
        self.communicator.is_checked
    }

    /// The peer that has a rank.
    pub fn peer(&self, rank: impl Into<Rank>) -> Result<Peer> {
        let (rank, communicator) = (rank.into(), &self.communicator);
        let (member, _) = communicator.member(rank).ok_or_else(|| communicator.unknown(rank))?;
        Ok(self.endpoint.members()[member.index()])
    }

    /// The rank of a node, such as one that an error names, if it has one here.
    pub fn rank_of(&self, node: NodeId) -> Option<Rank> {
        self.communicator.rank_of(self.endpoint.member(node).ok()?)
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

    /// The same communicator under another deadline, for one call or for a few.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use farside_msgpass::{Error, Tag};
    /// farside_msgpass::run(2, |world| {
    ///     let patience = Duration::from_millis(1);
    ///     let news = world.with_deadline(patience).recv_one::<u32>(1 - world.rank().0, Tag(0));
    ///     assert!(matches!(news, Err(Error::TimedOut { .. })));
    ///     world.barrier()
    /// })?;
    /// # Ok::<_, Error>(())
    /// ```
    #[must_use = "the deadline holds only for calls on what this returns"]
    pub fn with_deadline(&self, deadline: impl Into<Deadline>) -> Self {
        let (communicator, context) = (self.communicator.clone(), self.context.clone());
        let endpoint = self.endpoint.through(self.endpoint.raw.with_deadline(deadline.into()));
        Self { communicator, context, endpoint }
    }

    /// Waits until all that was sent has reached the peers that are still there.
    ///
    /// The endpoint closes with the last of its communicators and handles.
    #[doc(alias = "MPI_Comm_free", alias = "MPI_Finalize")]
    pub fn close(self, deadline: impl Into<Deadline>) -> Result<()> {
        drop(self.context);
        self.endpoint.close(deadline)
    }

    pub(crate) fn close_by_its_deadline(self) -> Result<()> {
        let deadline = self.endpoint.raw.deadline();
        self.close(deadline)
    }
}
