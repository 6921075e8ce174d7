//! What passes from a posted request to its completion: its token, its operation, and what it owns.

mod resources;
mod window;

pub use resources::Buffers;
pub(crate) use resources::{Extent, Resources};
pub use window::MemoryWindow;
pub(crate) use window::Windows;

/// A value of your choice, which comes back with a request's completion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[doc(alias = "wr_id")]
pub struct Token(pub u64);

/// What a request did, or would have done. Unlike in C, it is known after a failure too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_wc_opcode")]
pub enum Operation {
    /// A send.
    Send,
    /// A write to the peer's memory.
    Write,
    /// A read of the peer's memory.
    Read,
    /// A receive, which a send from the peer fills.
    Receive,
    /// A receive that a write with an immediate used up. Its buffer comes back empty.
    WriteNotice,
    /// An atomic addition to a word of the peer's.
    FetchAdd,
    /// An atomic comparison and exchange of a word of the peer's.
    CompareSwap,
    /// The binding of a memory window.
    Bind,
    /// The invalidation of a memory window by its owner.
    Invalidate,
}
