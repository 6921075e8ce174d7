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
//! Most programs use this crate through `farside-sst` or `farside-msgpass`. The latter runs on
//! anything that implements the traits in [`transport`].

#![deny(unsafe_code)]

// What the layers are made of.
mod driver;
mod error;
mod membarrier;
mod peer;
mod peer_map;
mod settings;
mod socket;
mod sync;
mod text;

// The layers. Each uses only those above it.
mod progress;

mod process;

mod job;

pub mod transport;

mod connect;

mod rdma_link;
mod window;

#[doc(hidden)]
pub mod internal;
mod testing;

pub use farside_verbs as verbs;

pub use driver::{Attempt, Driver};
pub use error::{Error, Result};
pub use job::{Node, NodeBuilder};
pub use peer::{Departure, NodeId, Peer, PeerLost};
pub use progress::{Deadline, Sleep};
pub use rdma_link::{LinkBuffer, LinkPayload, Pending, PollingThread, RdmaLink, RdmaLinkBuilder};
use sync::lock;
pub use window::{Window, WindowBuilder};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
