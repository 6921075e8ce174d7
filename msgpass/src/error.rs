//! What can go wrong.

use std::{fmt, io};

use farside_fabric::internal::job::PeerLostExt;

use crate::stall::StallReport;
use crate::{FabricError, HandlerId, NodeId, PeerLost, Rank, Tag};

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The endpoint stays usable after each of these.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields are")]
pub enum Error {
    /// A peer that the call needs is gone.
    #[error(transparent)]
    PeerLost(PeerLost),

    /// The deadline passed. A send that times out is never delivered; a receive loses nothing.
    ///
    /// There is a report unless the endpoint was still being opened.
    #[error(
        "timed out waiting for {waiting_for}{}",
        .report.as_ref().map(|report| report.details().to_string()).unwrap_or_default()
    )]
    #[non_exhaustive]
    TimedOut { waiting_for: String, report: Option<Box<StallReport>> },

    /// No rank could ever end the wait, since those that it needs wait too. It is given up, as at
    /// a deadline.
    #[error("deadlocked waiting for {}{}", .report.waiting_for(), .report.details())]
    #[non_exhaustive]
    Deadlock { report: Box<StallReport> },

    /// A collective has failed at another rank, and so fails here too.
    #[error("{call} failed at rank {at}: {reason}")]
    #[non_exhaustive]
    Collective { call: String, at: Rank, reason: String },

    /// A send waited for a receive that will never be posted.
    #[error("node {node} dropped its communicator without receiving {what}")]
    #[non_exhaustive]
    Refused { node: NodeId, what: String },

    /// A message was taken back between a matched probe and its receive.
    #[error("node {node} cancelled the message that was probed")]
    #[non_exhaustive]
    Cancelled { node: NodeId },

    /// The matching message does not fit the buffer, in its length or its type. It stays queued.
    #[error("the message of {bytes} bytes from rank {from} with {tag} {problem}")]
    #[non_exhaustive]
    Misfit { from: Rank, tag: Tag, bytes: usize, problem: String },

    /// A rank is not in the communicator.
    #[error("there is no rank {rank} in a communicator of {size}")]
    #[non_exhaustive]
    UnknownRank { rank: Rank, size: u32 },

    /// The receiver has not registered that handler.
    #[error("node {node} has no {handler}")]
    #[non_exhaustive]
    UnknownHandler { node: NodeId, handler: HandlerId },

    /// A handler here returned an error or panicked.
    #[error("{handler} failed on a message from node {from}: {problem}")]
    #[non_exhaustive]
    Handler { handler: HandlerId, from: NodeId, problem: String },

    /// A transport could not be made, or broke its contract.
    #[error("transport `{name}` {problem}")]
    #[non_exhaustive]
    Transport { name: String, problem: String },

    /// The call can never work as it was made.
    #[error("{0}")]
    Misuse(String),

    /// An error of your own, as from a handler. See [`Error::other`].
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),

    /// Joining the job, connecting to a peer or finding one failed.
    #[error(transparent)]
    Fabric(FabricError),
}

impl Error {
    /// Wraps any error, so that a handler can return it: `text.parse().map_err(Error::other)`.
    /// An [`io::Error`] needs only `?`.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into())
    }

    pub(crate) fn stalled(report: StallReport) -> Self {
        Self::TimedOut { waiting_for: report.waiting_for(), report: Some(Box::new(report)) }
    }

    /// A collective's long form starts with an empty message, so a zero is not always a length.
    #[cold]
    pub(crate) fn lengths_differ(from: Rank, sent: usize, wanted: usize) -> Self {
        Self::Misuse(match sent.min(wanted) {
            0 => format!("the ranks disagree on a length: that of rank {from} is not ours"),
            _ => format!(
                "the ranks disagree on a length: rank {from} sent {sent} bytes, not {wanted}"
            ),
        })
    }

    #[cold]
    pub(crate) fn types_differ(
        from: Rank,
        sent: impl fmt::Display,
        wanted: impl fmt::Display,
    ) -> Self {
        Self::Misuse(format!(
            "the ranks disagree on the elements' type: rank {from} has {sent}, not {wanted}"
        ))
    }

    /// What a call that timed out or deadlocked was waiting for, and why it did not come.
    pub fn stall_report(&self) -> Option<&StallReport> {
        match self {
            Self::TimedOut { report, .. } => report.as_deref(),
            Self::Deadlock { report } => Some(report),
            _ => None,
        }
    }
}

/// The message, since this is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        farside_fabric::internal::text::debug_error(self, f)
    }
}

impl From<PeerLost> for Error {
    fn from(lost: PeerLost) -> Self {
        Self::PeerLost(lost.reported())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::other(error)
    }
}

impl From<FabricError> for Error {
    fn from(error: FabricError) -> Self {
        match error {
            FabricError::PeerLost(lost) => Self::PeerLost(lost),
            FabricError::Misuse(problem) => Self::Misuse(problem),
            FabricError::TimedOut { waiting_for, .. } => {
                Self::TimedOut { waiting_for, report: None }
            }
            other => Self::Fabric(other),
        }
    }
}
