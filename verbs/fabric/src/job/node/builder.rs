//! A node's settings, and the ways to start one.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use farside_verbs::ProcessBound;

use super::cluster::Cluster;
use super::launcher::Launch;
use super::turn::Turn;
use super::{Node, Shared, join};
use crate::job::control::{JobId, Key, Service};
use crate::job::device::LazyDevice;
use crate::settings::{self, Settings, variable};
use crate::{Error, NodeId, Result};

/// Settings for a [`Node`]. One that is not set here comes from its environment variable.
///
/// The rdma driver chooses its device, port and GID, unless `FARSIDE_RDMA_DEVICE` (a name),
/// `FARSIDE_RDMA_PORT` (from 1) or `FARSIDE_RDMA_GID` (an index) does.
///
/// Each way of starting returns once all of the others have joined.
#[derive(Clone, Default)]
#[must_use]
pub struct NodeBuilder {
    key: Option<String>,
    listen: Option<SocketAddr>,
    transports: Option<Vec<String>>,
    peer_timeout: Option<Duration>,
    join_timeout: Option<Duration>,
    job: Option<JobId>,
}

#[allow(clippy::wrong_self_convention, reason = "named after the constructors of `Node`")]
impl NodeBuilder {
    /// The secret that a node must prove it knows (`FARSIDE_KEY`).
    ///
    /// A job that reaches beyond loopback needs one; a local launch makes its own. Without one,
    /// only this user's processes on this host can join.
    pub fn key(mut self, secret: impl Into<String>) -> Self {
        self.key = Some(secret.into());
        self
    }

    /// Where to listen (`FARSIDE_LISTEN`). With port 0 the port is chosen as usual.
    ///
    /// By default this is the node's own entry in an address map or cluster file, the interface
    /// that leads to `FARSIDE_ROOT`, or else loopback.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.listen = Some(address);
        self
    }

    /// The transports that may be used, best first (`FARSIDE_TRANSPORT`): [`Driver`]s, or names.
    ///
    /// [`Driver`]: crate::Driver
    pub fn transports(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.transports = Some(names.into_iter().map(|name| name.as_ref().to_owned()).collect());
        self
    }

    /// How long a peer may be silent before it is suspected (`FARSIDE_PEER_TIMEOUT`; 10 s).
    ///
    /// A thread of its own answers for a peer that is computing.
    pub fn peer_timeout(mut self, timeout: Duration) -> Self {
        self.peer_timeout = Some(timeout);
        self
    }

    /// How long to wait for the others to start, or to open a window, table or endpoint
    /// (`FARSIDE_JOIN_TIMEOUT`; 60 s).
    pub fn join_timeout(mut self, timeout: Duration) -> Self {
        self.join_timeout = Some(timeout);
        self
    }

    /// Joins the job that `mpirun`, `mpiexec`, `srun`, `torchrun` or the variables `FARSIDE_RANK`
    /// and `FARSIDE_SIZE` describe.
    ///
    /// On one host that takes no settings. On several, set `FARSIDE_ROOT` to a host and port
    /// where rank 0 can listen, and `FARSIDE_KEY`. Ranks that you start one by one, from different
    /// shells or containers, find each other on one host by a name in `FARSIDE_JOB`.
    pub fn from_env(self) -> Result<Node> {
        join::launched(self, &Launch::from_env()?.ok_or(Error::NoLauncher)?)
    }

    /// As [`from_env`](Self::from_env) under a launcher. Otherwise becomes node 0 of `size`, and
    /// starts the others as copies of this program with the same arguments.
    ///
    /// The copies run `main` from its start, so call this early. They go on to the program's next
    /// job, if it has one of the same size. All calls must come from one thread, so a test that
    /// calls this needs a process of its own.
    ///
    /// When this process exits it waits for the copies, and it fails if one has failed without
    /// the program being told.
    pub fn from_env_or_spawn(self, size: u32) -> Result<Node> {
        let launch = Launch::from_env()?;
        let _turn = Turn::take(launch.as_ref().and_then(|launch| launch.parent.as_ref()))?;
        match launch {
            Some(launch) => join::launched(self, &launch),
            None => join::spawned(self, size),
        }
    }

    /// Joins the nodes of an address map, which includes this one.
    pub fn from_addresses(
        self,
        id: NodeId,
        addresses: impl IntoIterator<Item = (NodeId, SocketAddr)>,
    ) -> Result<Node> {
        let mut map = BTreeMap::new();
        for (node, address) in addresses {
            if map.insert(node, address).is_some() {
                return Err(Error::Misuse(format!("node {node} has two addresses")));
            }
        }
        join::mapped(self, id, &map)
    }

    /// Joins the nodes of a cluster file, which includes this one.
    ///
    /// ```toml
    /// key = "a long random secret"  # optional; FARSIDE_KEY comes first
    ///
    /// [nodes]
    /// 0 = "alpha.example:7000"
    /// 1 = "[2001:db8::2]:7000"
    /// ```
    pub fn from_cluster_file(mut self, id: NodeId, path: impl AsRef<Path>) -> Result<Node> {
        let cluster = Cluster::read(path.as_ref())?;
        self.key = self.secret()?.or(cluster.key);
        join::mapped(self, id, &cluster.nodes)
    }

    /// Starts a job of one, to grow with [`Node::add_node`].
    pub fn alone(self, id: NodeId) -> Result<Node> {
        self.start(id, (Ipv4Addr::LOCALHOST, 0).into())
    }

    /// Makes the node refuse those of any other named job.
    pub(super) fn in_job(self, job: Option<JobId>) -> Self {
        Self { job, ..self }
    }

    /// Leaves the root's port to the root, which may have run this same builder on this host.
    pub(super) fn beside(mut self, root: SocketAddr) -> Self {
        if let Some(listen) = self.listen.as_mut().filter(|listen| listen.port() == root.port()) {
            listen.set_port(0);
        }
        self
    }

    /// Listens at `usual`, or where the settings say instead.
    pub(super) fn start(self, id: NodeId, usual: SocketAddr) -> Result<Node> {
        let mut address =
            or_variable(self.listen, settings::LISTEN, settings::interface)?.unwrap_or(usual);
        if address.port() == 0 {
            address.set_port(usual.port());
        }
        let secret = self.secret()?;
        check_key(secret.is_some(), address)?;
        let settings = self.settings()?;
        crate::membarrier::register_process();
        crate::progress::prepare_threads();
        let key = Key::from_phrase(secret.as_deref().unwrap_or_default());
        Ok(Node(Arc::new(ProcessBound::new(Shared {
            rdma_device: LazyDevice::new(settings.rdma.as_ref())?,
            service: Service::start((id, self.job), address, key, settings.peer_timeout)?,
            settings,
            has_key: secret.is_some(),
            open_names: Mutex::default(),
            tcp_thread: Mutex::default(),
            own_transports: Mutex::default(),
            lead: OnceLock::new(),
        }))))
    }

    /// Spaces around a key are not part of it, and a blank key is none.
    pub(super) fn secret(&self) -> Result<Option<String>> {
        let secret = or_variable(self.key.clone(), settings::KEY, settings::text)?;
        Ok(secret.map(|secret| secret.trim().to_owned()).filter(|secret| !secret.is_empty()))
    }

    pub(super) fn settings(&self) -> Result<Settings> {
        settings::check_names()?;
        let timeout = |set, name, usual| {
            let timeout = or_variable(set, name, settings::seconds)?;
            match timeout.unwrap_or(Duration::from_secs(usual)) {
                Duration::ZERO => Err(Error::Misuse(format!("{name} cannot be zero"))),
                timeout => Ok(timeout),
            }
        };
        Ok(Settings {
            transports: or_variable(self.transports.clone(), settings::TRANSPORT, settings::names)?,
            peer_timeout: timeout(self.peer_timeout, settings::PEER_TIMEOUT, 10)?,
            join_timeout: timeout(self.join_timeout, settings::JOIN_TIMEOUT, 60)?,
            stall_time: timeout(None, settings::STALL_TIME, 10)?,
            rdma: settings::rdma_options()?,
        })
    }
}

impl fmt::Debug for NodeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Not derived, to keep the key out of logs.
        f.debug_struct("NodeBuilder")
            .field("listen", &self.listen)
            .field("transports", &self.transports)
            .finish_non_exhaustive()
    }
}

fn or_variable<T>(
    set: Option<T>,
    name: &'static str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>> {
    if set.is_some() { Ok(set) } else { variable(name, parse) }
}

pub(super) fn check_key(has_key: bool, address: SocketAddr) -> Result<()> {
    if has_key || address.ip().to_canonical().is_loopback() {
        Ok(())
    } else {
        Err(Error::KeyRequired(address))
    }
}
