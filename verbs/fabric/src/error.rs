//! What can go wrong, and the cure where there is one.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::{fmt, io};

use crate::peer::PeerLostExt;
use crate::text::{debug_error, printable};
use crate::{NodeId, PeerLost};

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields are")]
pub enum Error {
    /// A peer that the call needs is gone.
    #[error(transparent)]
    PeerLost(PeerLost),

    /// The deadline passed.
    #[error("timed out waiting for {waiting_for}")]
    #[non_exhaustive]
    TimedOut { waiting_for: String },

    /// An environment variable has a value that makes no sense.
    #[error("{name}={value:?}: {problem}")]
    #[non_exhaustive]
    Setting { name: &'static str, value: String, problem: String },

    /// A cluster file cannot be used.
    #[error("cluster file {}: {problem}", printable(&path.to_string_lossy()))]
    #[non_exhaustive]
    ClusterFile { path: PathBuf, problem: String },

    /// No launcher started this process.
    #[error(
        "no launcher's variables are set, other than any that a rank's child inherits; start this \
         program with mpirun, mpiexec, srun or torchrun, or set FARSIDE_RANK and FARSIDE_SIZE"
    )]
    NoLauncher,

    /// The job would reach beyond loopback without a key.
    #[error(
        "{0} is not a loopback address, so the job needs a key; set FARSIDE_KEY to the same \
         secret on every host"
    )]
    KeyRequired(SocketAddr),

    /// The process at an address would not have us, or is not who it should be.
    #[error("cannot join node {node} at {address}: {reason}")]
    #[non_exhaustive]
    Refused { node: NodeId, address: SocketAddr, reason: String },

    /// A node that is not a member was named.
    #[error("node {0} is not a member")]
    UnknownNode(NodeId),

    /// This node already has a window, table or endpoint of that name.
    #[error("{0} is already open on this node; give each its own name")]
    NameInUse(String),

    /// A peer opened something of the same name in another shape.
    #[error("node {node} disagrees about {what}: {difference}")]
    #[non_exhaustive]
    Mismatch { node: NodeId, what: String, difference: String },

    /// None of the allowed transports reaches a peer.
    #[error("no transport reaches node {node}: {reasons}")]
    #[non_exhaustive]
    NoTransport { node: NodeId, reasons: String },

    /// A write does not fit its window.
    #[error("a write of {words} words at word {at} does not fit a window of {window} words")]
    #[non_exhaustive]
    OutOfBounds { at: usize, words: usize, window: usize },

    /// The call can never work as it was made: an argument is past a limit, or makes no sense.
    #[error("{0}")]
    Misuse(String),

    /// A link broke, or carried something malformed.
    #[error("{0}")]
    Link(String),

    /// The RDMA device refused, or a request on an [`RdmaLink`](crate::RdmaLink) failed.
    #[error(transparent)]
    Verbs(#[from] farside_verbs::Error),

    /// A copy of the program that this node started did not end well.
    #[error("node {node} ended with {status}")]
    #[non_exhaustive]
    CopyFailed { node: NodeId, status: ExitStatus },

    /// The system refused.
    #[error("cannot {action}: {cause}{}", cure(cause))]
    #[non_exhaustive]
    System { action: String, cause: io::Error },
}

impl Error {
    pub(crate) fn timed_out(waiting_for: impl Into<String>) -> Self {
        Self::TimedOut { waiting_for: waiting_for.into() }
    }

    /// Whether the process may open no more files.
    pub(crate) fn is_out_of_descriptors(&self) -> bool {
        let (Self::System { cause, .. } | Self::Verbs(farside_verbs::Error::System { cause, .. })) =
            self
        else {
            return false;
        };
        cause.raw_os_error() == Some(nix::libc::EMFILE)
    }
}

impl From<PeerLost> for Error {
    fn from(lost: PeerLost) -> Self {
        Self::PeerLost(lost.reported())
    }
}

/// The message, since this is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        debug_error(self, f)
    }
}

fn cure(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(nix::libc::EMFILE) => "; raise RLIMIT_NOFILE with `ulimit -n`",
        _ => "",
    }
}

/// Says what a failed system call was for.
pub(crate) trait During<T> {
    fn during(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    #[inline]
    fn during(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::System { action: action.to_string(), cause: cause.into() })
    }
}
