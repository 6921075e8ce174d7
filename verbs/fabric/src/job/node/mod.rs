//! This process's place in a job.

mod builder;
mod cluster;
mod copies;
mod copy;
mod join;
mod launcher;
mod parent;
mod rendezvous;
mod turn;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

pub use builder::NodeBuilder;
use farside_verbs::ProcessBound;
use nix::libc::EMFILE;

use self::copies::Lead;
use crate::error::During;
use crate::job::control::{DialError, Member, Mesh, Purpose, Service, SyncKind};
use crate::job::device::LazyDevice;
use crate::job::tcp_thread::TcpThread;
use crate::peer::{name_nodes, worst};
use crate::process::check_origin;
use crate::settings::{self, Settings};
use crate::text::printable;
use crate::{Deadline, Error, NodeId, Peer, Result, Sleep, lock};

/// This process's place in a job: its id, its peers, and whether they are alive.
///
/// Clones are the same node. It leaves the job when the last clone, and the last window, table or
/// endpoint made from it, is dropped. [`NodeBuilder`] has the settings.
///
/// A node belongs to the process that made it. In a forked child its calls fail, and dropping it
/// does nothing.
///
/// ```
/// use farside_fabric::Node;
/// use std::time::Duration;
///
/// # fn main() -> farside_fabric::Result<()> {
/// let node = Node::builder().peer_timeout(Duration::from_secs(30)).from_env_or_spawn(3)?;
/// println!("node {} listens on {}", node.id(), node.address());
/// assert_eq!(node.peers().len(), 2);
/// node.barrier(Duration::from_secs(10))?;
/// node.wait_for_copies(Duration::from_secs(10))
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Node(Arc<ProcessBound<Shared>>);

#[derive(Debug)]
struct Shared {
    service: Service,
    settings: Settings,
    has_key: bool,
    open_names: Mutex<BTreeSet<String>>,
    tcp_thread: Mutex<Option<Arc<TcpThread>>>,
    rdma_device: LazyDevice,
    /// The names of the transports that its endpoints have brought.
    own_transports: Mutex<BTreeSet<String>>,
    /// After `service`, so that the copies hear us leave before we wait for them.
    lead: OnceLock<Lead>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        // We are about to wait for the copies, so we must first learn which of them are stopped.
        if self.lead.get().is_some() {
            self.service.linger = Deadline::NEVER;
        }
    }
}

impl Settings {
    /// Those that `node` runs with.
    pub fn of(node: &Node) -> &Self {
        node.settings()
    }
}

impl Node {
    /// The most nodes in a job. Each holds a connection to every other.
    pub const MAX_NODES: u32 = 4096;

    /// Starts from the default settings.
    pub fn builder() -> NodeBuilder {
        NodeBuilder::default()
    }

    /// [`NodeBuilder::from_env`] with the default settings.
    pub fn from_env() -> Result<Self> {
        Self::builder().from_env()
    }

    /// [`NodeBuilder::from_env_or_spawn`] with the default settings.
    pub fn from_env_or_spawn(size: u32) -> Result<Self> {
        Self::builder().from_env_or_spawn(size)
    }

    /// [`NodeBuilder::from_addresses`] with the default settings.
    pub fn from_addresses(
        id: NodeId,
        addresses: impl IntoIterator<Item = (NodeId, SocketAddr)>,
    ) -> Result<Self> {
        Self::builder().from_addresses(id, addresses)
    }

    /// [`NodeBuilder::from_cluster_file`] with the default settings.
    pub fn from_cluster_file(id: NodeId, path: impl AsRef<Path>) -> Result<Self> {
        Self::builder().from_cluster_file(id, path)
    }

    /// This node's id.
    pub fn id(&self) -> NodeId {
        self.as_peer().id()
    }

    /// This node as its peers know it.
    pub fn as_peer(&self) -> Peer {
        self.mesh().info.peer
    }

    /// This node's place among the members on its host, from 0 in the order of their ids.
    ///
    /// Use it to give each a GPU or a core of its own. A host is one running kernel, so containers
    /// share theirs whatever they are called, and each virtual machine is one. The place changes
    /// only when a member is added or removed.
    ///
    /// ```
    /// # let node = farside_fabric::Node::builder().alone(farside_fabric::NodeId(5))?;
    /// # let gpus = 4;
    /// let gpu = node.local_rank() % gpus;
    /// let threads = std::thread::available_parallelism()?.get() / node.local_size() as usize;
    /// # assert_eq!((gpu, node.local_size()), (0, 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(alias = "LOCAL_RANK", alias = "SLURM_LOCALID", alias = "MPI_COMM_TYPE_SHARED")]
    pub fn local_rank(&self) -> u32 {
        self.neighbours().filter(|&id| id < self.id()).count() as u32
    }

    /// How many members run on this host, this node included. See [`local_rank`](Self::local_rank).
    #[doc(alias = "LOCAL_WORLD_SIZE")]
    pub fn local_size(&self) -> u32 {
        self.neighbours().count() as u32 + 1
    }

    fn neighbours(&self) -> impl Iterator<Item = NodeId> {
        let is_near = |member: &Arc<Member>| member.info.shares_host_with(&self.mesh().info);
        self.mesh().members().into_iter().filter(is_near).map(|member| member.peer().id())
    }

    /// Where this node listens, for others to pass to [`add_node`](Self::add_node).
    pub fn address(&self) -> SocketAddr {
        self.mesh().info.address
    }

    /// The other members, by id. One that is gone stays listed until it is
    /// [removed](Self::remove_node), so that no failure passes unnoticed.
    pub fn peers(&self) -> Vec<Peer> {
        self.mesh().members().iter().map(|member| member.peer()).collect()
    }

    /// The member that holds `id`, or why it is gone.
    pub fn peer(&self, id: NodeId) -> Result<Peer> {
        let member = self.mesh().member(id)?;
        member.fate().map_or(Ok(member.peer()), |lost| Err(lost.clone().into()))
    }

    /// Makes the node at `address` a member, and us one of its own.
    ///
    /// Either side may call this, or both. It keeps trying until the other is listening. Windows,
    /// tables and endpoints that are already open keep the members that they have.
    pub fn add_node(
        &self,
        id: NodeId,
        address: SocketAddr,
        deadline: impl Into<Deadline>,
    ) -> Result<Peer> {
        self.dial((id, address), Purpose::Join, deadline.into(), || Ok(()))
    }

    /// As `add_node`, but gives up as soon as `check` fails.
    fn dial(
        &self,
        (id, address): (NodeId, SocketAddr),
        purpose: Purpose,
        mut deadline: Deadline,
        check: impl Fn() -> Result<()>,
    ) -> Result<Peer> {
        const REDIAL: Duration = Duration::from_millis(20);
        if id == self.id() {
            return Err(Error::Misuse(format!("node {id} cannot add itself")));
        }
        builder::check_key(self.0.has_key, address)?;
        let mesh = self.mesh();
        let before = mesh.member(id).ok().filter(|member| member.fate().is_some());
        let (mut call, mut trouble, mut redial) = (None, None, Instant::now());

        let mut attempt = || -> Result<bool, DialError> {
            if call.is_none() && Instant::now() >= redial {
                redial = Instant::now() + REDIAL;
                call = mesh.call(id, address, purpose)?;
            }
            let Some(mut ongoing) = call.take() else { return Ok(true) };
            let ended = ongoing.poll()?;
            call = Some(ongoing).filter(|_| !ended);
            Ok(ended)
        };
        let added = mesh.wait(&mut deadline, Sleep::NAP, || {
            check()?;
            match attempt() {
                Ok(false) => return Ok(None),
                Ok(true) => {}
                Err(DialError::Unanswered(error)) if error.raw_os_error() == Some(EMFILE) => {
                    return Err(error).during(format_args!("connect to node {id}"));
                }
                Err(DialError::Unanswered(error)) => trouble = Some(error),
                Err(DialError::Refused(reason)) => {
                    return Err(Error::Refused { node: id, address, reason });
                }
            }
            let is_new = |now: &_| !before.as_ref().is_some_and(|old| Arc::ptr_eq(old, now));
            Ok(mesh.member(id).ok().filter(is_new).map(|member| member.peer()))
        })?;
        added.ok_or_else(|| {
            let trouble = trouble.map(|error| format!(" ({error})")).unwrap_or_default();
            Error::timed_out(format!("node {id} to answer at {address}{trouble}"))
        })
    }

    /// Ends our connection to a member, live or not, and forgets it.
    ///
    /// On both sides, calls that need the other fail with [`Departure::Removed`]. The other
    /// members keep it until they remove it too. Once a member that has failed is removed, it no
    /// longer fails barriers, or an endpoint's waits for a message from anyone.
    ///
    /// [`Departure::Removed`]: crate::Departure::Removed
    pub fn remove_node(&self, id: NodeId) -> Result<()> {
        self.mesh().remove(id)
    }

    /// Waits until `id` calls `sync` with us. After a time-out, calling again resumes the wait.
    pub fn sync(&self, id: NodeId, deadline: impl Into<Deadline>) -> Result<()> {
        self.synchronize(&[self.mesh().member(id)?], SyncKind::Sync, deadline.into())
    }

    /// Waits until every member calls `barrier`. After an error, calling again resumes the wait.
    ///
    /// One thread of a node at a time may be in a barrier.
    pub fn barrier(&self, deadline: impl Into<Deadline>) -> Result<()> {
        self.synchronize(&self.mesh().members(), SyncKind::Barrier, deadline.into())
    }

    fn synchronize(
        &self,
        with: &[Arc<Member>],
        kind: SyncKind,
        mut deadline: Deadline,
    ) -> Result<()> {
        check_origin(self.0.origin())?;
        with.iter().for_each(|member| member.arrive(kind));
        let absent = || with.iter().filter(|member| !member.has_arrived(kind));
        let met = self.mesh().wait(&mut deadline, Sleep::UntilWoken, || {
            // Its fate first: a member may arrive and leave between the two looks.
            let lost = with.iter().filter_map(|m| m.fate().filter(|_| !m.has_arrived(kind)));
            match worst(lost.cloned()) {
                Some(lost) => Err(lost.into()),
                None => Ok(absent().next().is_none().then_some(())),
            }
        })?;
        met.ok_or_else(|| {
            let call = match kind {
                SyncKind::Sync => "sync",
                SyncKind::Barrier => "barrier",
            };
            let absent = name_nodes(absent().map(|member| member.peer().id()));
            Error::timed_out(format!("{absent} to call `{call}`"))
        })?;
        with.iter().for_each(|member| member.complete(kind));
        Ok(())
    }

    /// Waits for the copies that [`from_env_or_spawn`](Self::from_env_or_spawn) started here to
    /// exit or go on to the next job, and fails if one did not succeed. After such an error,
    /// calling again waits for the rest. On other nodes it returns at once.
    ///
    /// Dropping the node waits for them too, but only for 5 s.
    pub fn wait_for_copies(&self, deadline: impl Into<Deadline>) -> Result<()> {
        let running = || self.0.lead.get().map_or(Ok(Vec::new()), |_| copies::check());
        let ended = (self.mesh())
            .wait(&mut deadline.into(), Sleep::NAP, || Ok(running()?.is_empty().then_some(())))?;
        match ended {
            Some(()) => Ok(()),
            None => Err(Error::timed_out(format!("{} to exit", name_nodes(running()?)))),
        }
    }

    /// Where to register the buffers for this node's RDMA links. It opens the device on first use.
    pub fn protection_domain(&self) -> Result<farside_verbs::ProtectionDomain> {
        check_origin(self.0.origin())?;
        self.0.rdma_device.domain()
    }

    /// Of the `known` transports, the positions of those that the settings allow, best first.
    pub(crate) fn allowed_transports(&self, known: &[&str]) -> Result<Vec<usize>> {
        let Some(allowed) = &self.settings().transports else {
            return Ok((0..known.len()).collect());
        };
        let position = |name: &String| known.iter().position(|k| k.eq_ignore_ascii_case(name));
        let positions: Vec<_> = allowed.iter().filter_map(position).collect();
        let refusal = |problem| {
            Err(Error::Setting { name: settings::TRANSPORT, value: allowed.join(","), problem })
        };
        if positions.is_empty() {
            return refusal(format!("expected one or more of {}", known.join(", ")));
        }
        let mut provided = lock(&self.0.own_transports);
        provided.extend(known.iter().map(|name| name.to_ascii_lowercase()));
        let Some(unknown) = allowed.iter().find(|it| !provided.contains(&it.to_ascii_lowercase()))
        else {
            return Ok(positions);
        };
        let (meant, unknown) = (settings::misspelt(unknown, known), printable(unknown));
        refusal(match meant.filter(|&meant| !unknown.contains(meant)) {
            Some(meant) => format!("did you mean {meant} by {unknown}?"),
            None => format!(
                "no transport is named {unknown}; there are {}, and those of the endpoints that \
                 this node has opened so far",
                known.join(", ")
            ),
        })
    }

    pub(crate) fn mesh(&self) -> &Arc<Mesh> {
        &self.0.service.mesh
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn open_names(&self) -> &Mutex<BTreeSet<String>> {
        &self.0.open_names
    }

    /// The thread behind the tcp driver, started on first use.
    pub(crate) fn tcp_thread(&self) -> Result<Arc<TcpThread>> {
        let mut tcp_thread = lock(&self.0.tcp_thread);
        Ok(match &*tcp_thread {
            Some(running) => running.clone(),
            None => tcp_thread.insert(Arc::new(TcpThread::start()?)).clone(),
        })
    }
}
