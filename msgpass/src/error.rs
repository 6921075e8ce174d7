//! What can go wrong.

use crate::{FabricError, HandlerId, NodeId, PeerLost, Rank, Tag};

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The endpoint stays usable after each of these.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields are")]
pub enum Error {
    /// A peer that the call needs is gone.
    #[error(transparent)]
    PeerLost(#[from] PeerLost),

    /// The deadline passed. A send that times out is never delivered; a receive loses nothing.
    #[error("timed out waiting for {waiting_for}")]
    #[non_exhaustive]
    TimedOut { waiting_for: String },

    /// The matching message does not fit the buffer. It stays queued.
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

    /// Joining the job or connecting to a peer failed.
    #[error(transparent)]
    Fabric(FabricError),
}

impl From<FabricError> for Error {
    fn from(error: FabricError) -> Self {
        match error {
            FabricError::PeerLost(lost) => Self::PeerLost(lost),
            FabricError::TimedOut { waiting_for, .. } => Self::TimedOut { waiting_for },
            other => Self::Fabric(other),
        }
    }
}
