//! What can go wrong.

use std::fmt;

use crate::{CallSite, Kind};

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields are")]
pub enum Error {
    /// There is no GPU to use.
    #[error("{0}")]
    NoDevice(String),

    /// Memory ran out, even after waiting for pending frees and releasing what was cached.
    #[error(transparent)]
    OutOfMemory(Box<OutOfMemory>),

    /// Buffers are still alive, by where they were allocated, the most bytes first.
    #[error("memory is still allocated:{}", lines(.0))]
    Leaks(Vec<CallSite>),

    /// An environment variable has a value that makes no sense.
    #[error("{name}={value:?}: expected on, off, true, false, 1 or 0")]
    #[non_exhaustive]
    Setting { name: &'static str, value: String },

    /// The call can never work as it was made.
    #[error("{0}")]
    Misuse(String),

    /// The driver or the system refused.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Driver { action: String, cause: String },
}

/// The message, since this is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    pub(crate) fn driver(action: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::Driver { action: action.to_string(), cause: cause.to_string() }
    }
}

/// Where the memory has gone. Sizes are in bytes, and of all the kinds that compete with this one:
/// those on the device, or those that are page-locked, or those that are managed.
#[derive(Clone)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// What was asked for.
    pub kind: Kind,
    /// How much.
    pub asked: usize,
    /// What buffers hold.
    pub live: usize,
    /// What pools hold besides, and could not release because live buffers lie in between.
    pub cached: usize,
    /// The most of that in one piece.
    pub largest_free: usize,
    /// The five places that hold the most.
    pub top: Vec<CallSite>,
    /// The limit that was met.
    pub cause: String,
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, asked, live, cached, largest_free, top, cause } = self;
        write!(
            f,
            "cannot allocate {asked} bytes of {kind} memory: {cause}; {live} bytes are live and \
             {cached} cached, and the largest free block has {largest_free}{}",
            lines(top)
        )
    }
}

/// The message, since this is what a `main` that returns the error prints.
impl fmt::Debug for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for OutOfMemory {}

fn lines(sites: &[CallSite]) -> String {
    sites.iter().map(|site| format!("\n  {site}")).collect()
}
