//! Shared memory between two processes on one host.
//!
//! Each link is one memfd, passed over a Unix socket, so nothing outlives a killed job. The socket
//! stays open as the doorbell. Frames go through rings in the memfd, and long messages go straight
//! from one process's memory to the other's.

mod barrier;
mod bulk;
mod cache;
mod channel;
mod doorbell;
mod imports;
mod key;
mod limits;
mod memory;
#[cfg(test)]
mod model;
mod peer_memory;
mod process;
mod ready;
mod ring;
mod segment;
mod span;
#[cfg(test)]
mod tests;
mod transport;
mod word;

pub(crate) use barrier::heavy_barrier;
pub(crate) use cache::prefetch_for_write;
pub use cache::{between_polls, copy_short};
pub(super) use memory::SharedMemory;
pub(crate) use segment::{ConnectingSegment, SharedSegment};
pub use transport::ShmTransport;
