//! What a node tells its peers about itself.

use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net as unix;
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

use super::key::random;
use super::wire::encode;
use crate::error::During;
use crate::{NodeId, Peer, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NodeInfo {
    pub(crate) peer: Peer,
    pub(crate) address: SocketAddr,
    /// Set if a launch has named the job.
    pub(super) job: Option<JobId>,
    pub(super) pid: u32,
    /// For messages only: containers on one host differ in it, and cloned hosts do not.
    pub(super) host: String,
    /// The id that its kernel drew at boot.
    kernel: String,
    /// A random name for its Unix socket. Whoever can connect to it can share memory with it.
    local_name: u128,
}

impl NodeInfo {
    pub(super) fn new(id: NodeId, job: Option<JobId>, address: SocketAddr) -> Result<Self> {
        let host = nix::unistd::gethostname().during("read the host's name")?;
        let host = host.to_string_lossy().into_owned();
        let kernel = match fs::read_to_string("/proc/sys/kernel/random/boot_id") {
            // A sandbox may hide it, and then the name is all that there is to go by.
            Err(error) if is_hidden(&error) => host.clone(),
            read => read.during("read the kernel's boot id")?,
        };
        Ok(Self {
            peer: Peer::new(id, u32::from_le_bytes(random()?)),
            address,
            job,
            pid: std::process::id(),
            host,
            kernel,
            local_name: u128::from_le_bytes(random()?),
        })
    }

    /// Whether both run under one kernel, and so on the same cores and devices.
    pub(crate) fn shares_host_with(&self, other: &Self) -> bool {
        self.kernel == other.kernel
    }

    pub(super) fn shares_process_with(&self, other: &Self) -> bool {
        self.shares_host_with(other) && self.pid == other.pid
    }

    pub(super) fn is_of_another_job_than(&self, other: &Self) -> bool {
        self.job.zip(other.job).is_some_and(|(ours, theirs)| ours != theirs)
    }

    pub(super) fn local_address(&self) -> io::Result<unix::SocketAddr> {
        unix::SocketAddr::from_abstract_name(format!("farside-node-{:032x}", self.local_name))
    }
}

fn is_hidden(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied)
}

/// A digest of whatever tells one job from another. It is no secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JobId([u8; 32]);

impl JobId {
    pub(crate) fn of(marks: &impl Serialize) -> Self {
        Self(blake3::hash(&encode(marks)).into())
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}
