//! Shared memory between two processes on one host.
//!
//! Each link is one memfd, passed over a Unix socket, so nothing outlives a killed job. The socket
//! stays open as the doorbell. Frames go through rings in the memfd, and long messages go straight
//! from one process's memory to the other's.

mod barrier;
mod bell;
mod cache;
mod channel;
mod doorbell;
mod key;
mod link;
mod loans;
mod memory;
#[cfg(test)]
mod model;
mod pane;
mod parcel;
mod peer_memory;
mod process;
mod ring;
mod room;
mod sender;
mod span;
mod word;

pub(crate) use barrier::{heavy_barrier, membarrier, prepare_process};
pub use cache::copy_short;
pub use channel::Channel as ShmChannel;
pub use key::Permit;
pub use memory::SharedMemory;
pub(crate) use pane::{ShmPane, open_pane};
pub use peer_memory::PeerMemory;
pub use sender::Sender as ShmSender;
