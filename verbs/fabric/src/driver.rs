//! The ways that bytes can reach a peer.

use std::fmt;

/// A way to reach a peer. Unless told otherwise, each pair of nodes takes the first that works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Driver {
    /// Shared memory, between processes on one host.
    Shm,
    /// InfiniBand or RoCE.
    Rdma,
    /// TCP, which reaches every peer.
    Tcp,
}

impl Driver {
    /// Every driver, fastest first.
    pub const ALL: &[Self] = &[Self::Shm, Self::Rdma, Self::Tcp];

    /// The driver's name in `FARSIDE_TRANSPORT`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::Rdma => "rdma",
            Self::Tcp => "tcp",
        }
    }
}

impl AsRef<str> for Driver {
    fn as_ref(&self) -> &str {
        self.name()
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The answer to a write or send that does not wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a busy link has taken nothing"]
pub enum Attempt {
    /// All of the bytes were copied, and will arrive unless the peer is lost.
    Taken,
    /// None of the bytes were taken. Try again later.
    Busy,
}

impl Attempt {
    /// Whether the bytes were taken.
    #[inline]
    pub fn is_taken(self) -> bool {
        self == Self::Taken
    }
}
