//! Who is in the job, and how bytes reach them.
//!
//! A [`Node`] is this process's place in a job. It finds the other processes, makes them prove
//! that they hold the job's key, and notices when one dies. A [`Window`] is memory that those
//! peers write into, over shared memory, RDMA or TCP, whichever [`Driver`] reaches each best.
//! An [`RdmaLink`] is a connected queue pair to one peer, for requests of your own.
//!
//! ```
//! use farside_fabric::{Node, Window};
//! use std::sync::atomic::Ordering::Acquire;
//! use std::time::Duration;
//!
//! # fn main() -> farside_fabric::Result<()> {
//! let node = Node::from_env_or_spawn(2)?;
//! let other = node.peers()[0].id();
//! let mut window = Window::create(&node, "greeting", 1)?;
//!
//! assert!(window.write(other, 0, &[42])?.is_taken());
//! window.wait_until(Duration::from_secs(10), |window| {
//!     window.inbox(other).is_ok_and(|words| words[0].load(Acquire) == 42)
//! })?;
//! # drop(window);
//! # node.wait_for_copies(Duration::from_secs(10))
//! # }
//! ```
//!
//! Most programs use this crate through `farside-sst` or `farside-msgpass`.

mod channel;
mod control;
mod driver;
mod error;
mod link;
mod meeting;
mod node;
mod peer;
mod peer_map;
mod post;
mod presence;
mod process;
mod progress;
mod rdma;
mod settings;
mod shm;
mod tcp;
mod testing;
mod text;
mod window;

pub use farside_verbs as verbs;

pub use driver::{Attempt, Driver};
pub use error::{Error, Result};
pub use node::{Node, NodeBuilder};
pub use peer::{Departure, NodeId, Peer, PeerLost};
pub use progress::{Deadline, Sleep};
pub use rdma::{LinkBuffer, LinkPayload, Pending, PollingThread, RdmaLink, RdmaLinkBuilder};
pub use window::{Window, WindowBuilder};

/// What only Farside's own crates use. Outside the compatibility promise.
#[doc(hidden)]
pub mod internal {
    pub use crate::channel::{Bell, Broken, Channel, Channels};
    pub use crate::control::{Witness, decode, encode};
    pub use crate::link::Opening;
    pub use crate::meeting::{Candidate, Meeting};
    pub use crate::node::{name_nodes, worst};
    pub use crate::peer_map::PeerMap;
    pub use crate::post::Post;
    pub use crate::presence::Presence;
    pub use crate::process::{INHERITED, check_origin, exit};
    pub use crate::progress::{
        BiasedLock, Interest, Poller, Progress, ProgressThread, ReadGuard, Signal, Sleeper, Step,
        WeakBiasedLock, WriteGuard, is_only_thread, may_spin, wait, wait_a_while,
    };
    pub use crate::rdma::internal::*;
    pub use crate::shm::*;
    pub use crate::tcp::Channel as TcpChannel;
    pub use crate::testing::{imagined_peer, local_job, run_job};
    pub use crate::text::{debug_error, print_warning, printable, warn};
}

/// Locks a mutex that guards no invariant a panic could break.
fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
