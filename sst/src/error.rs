//! What can go wrong.

use std::fmt;

use farside_fabric::internal::job::PeerLostExt;

use crate::{FabricError, NodeId, PeerLost};

/// What [`Error::TooLong`] is about.
pub(crate) const MAX_MESSAGE: usize = 256 << 20;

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

    /// The deadline passed. The table or group stays usable.
    #[error("timed out waiting for {waiting_for}")]
    #[non_exhaustive]
    TimedOut { waiting_for: String },

    /// A table's predicate, trigger or failure callback panicked, and has been removed.
    #[error("{problem}")]
    #[non_exhaustive]
    Trigger { problem: String },

    /// This member has stopped for good. It may join again, if the others have gone on.
    #[error(
        "group `{group}` has stopped here, in a minority: only {reached} of the {size} members of \
         view {view} can be reached{}",
        after(.cause.as_ref())
    )]
    #[non_exhaustive]
    Minority { group: String, view: u64, reached: usize, size: usize, cause: Option<PeerLost> },

    /// This member has stopped for good, because it could not reach all that the others kept, or
    /// nobody was left to give it the state. It may join again.
    #[error("group `{group}` has gone on to view {view} without this member{}", after(.cause.as_ref()))]
    #[non_exhaustive]
    Excluded { group: String, view: u64, cause: Option<PeerLost> },

    /// The [`Group`](crate::group::Group) has been left or dropped.
    #[error("this member has left group `{group}`")]
    #[non_exhaustive]
    Left { group: String },

    /// A joiner's state will never be complete. It should leave, and may join again.
    #[error(
        "node {donor} gave up sending the state of group `{group}`: it dropped its `StateWriter` \
         without calling `finish`"
    )]
    #[non_exhaustive]
    NoState { group: String, donor: NodeId },

    /// A message or chunk is over [`Group::MAX_MESSAGE`](crate::group::Group::MAX_MESSAGE).
    #[error("a group carries at most {MAX_MESSAGE} bytes at once, not {bytes}")]
    #[non_exhaustive]
    TooLong { bytes: usize },

    /// The call can never work as it was made.
    #[error("{0}")]
    Misuse(String),

    /// Joining the job, connecting to a peer or finding one failed.
    #[error(transparent)]
    Fabric(FabricError),
}

impl Error {
    pub(crate) fn timed_out(waiting_for: String) -> Self {
        Self::TimedOut { waiting_for }
    }
}

fn after(cause: Option<&PeerLost>) -> String {
    cause.map(|cause| format!(", after {cause}")).unwrap_or_default()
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

impl From<FabricError> for Error {
    fn from(error: FabricError) -> Self {
        match error {
            FabricError::PeerLost(lost) => Self::PeerLost(lost),
            FabricError::Misuse(problem) => Self::Misuse(problem),
            FabricError::TimedOut { waiting_for, .. } => Self::TimedOut { waiting_for },
            other => Self::Fabric(other),
        }
    }
}
