//! Active messages and MPI-style tagged messages, over shared memory, RDMA, TCP or your own NIC.
//!
//! ```
//! use farside_msgpass::{Comm, Node, Source, Tag};
//!
//! # fn main() -> farside_msgpass::Result<()> {
//! let node = Node::from_env_or_spawn(2)?;
//! let world = Comm::world(&node)?;
//! if world.rank() == 0 {
//!     world.send(1, Tag(0), &[2_i32, 3])?;
//! } else {
//!     let (numbers, status) = world.recv_vec::<i32>(Source::Any, Tag(0))?;
//!     assert_eq!(numbers, [2, 3]);
//!     assert_eq!(status.source(), 0);
//! }
//! # Ok(node.wait_for_copies(std::time::Duration::from_secs(10))?)
//! # }
//! ```
//!
//! | Layer | What it does |
//! |---|---|
//! | [`Comm`] | ranks; sends matched to receives by source and tag; collectives |
//! | [`collective`] | the collectives as values, to start, to repeat or to await |
//! | [`Layout`], [`topology`] | strided data; grids and graphs of ranks |
//! | [`Handle`] | the same calls as futures |
//! | [`Endpoint`] | active messages, which run a handler where they arrive; flow control |
//! | [`transport`] | moves frames, reliably and in order; [`conformance`] checks your own |
//! | [`stall`] | why a wait does not end |
//!
//! [`run`] runs a whole job, for a program or a test. With the feature `ndarray`, that crate's
//! arrays and views are [buffers](Buffer).

#![deny(unsafe_code)]

// Each of these uses only those above it.
mod names;

pub mod stall;

mod error;
mod failed;
pub mod transport;

#[allow(unsafe_code, reason = "it lends memory to the transport that it checks")]
pub mod conformance;
mod data;
pub mod topology;

mod core;
mod schedule;

pub mod collective;

mod raw;

mod endpoint;

mod comm;

mod handle;
mod run;

pub use bytemuck::Pod;
pub use collective::{
    BitAnd, BitOr, BitXor, Located, Max, MaxLoc, Min, MinLoc, Product, Reduction, Sum,
};
pub use comm::{Comm, Persistent, Probed, Request, Scope, Waitable};
pub use data::{Buffer, BufferMut, Layout, OwnedBuffer, Selection, SelectionMut, SharedBuffer};
pub use endpoint::{Endpoint, EndpointBuilder};
pub use error::{Error, Result};
pub use failed::Failed;
pub use farside_fabric::{
    Attempt, Deadline, Departure, Driver, Error as FabricError, Node, NodeBuilder, NodeId, Peer,
    PeerLost, Sleep,
};
pub use handle::{Handle, RequestFuture};
pub use names::{HandlerId, Rank, Source, Status, Tag, TagFilter};
pub use raw::{Message, Reply, ThreadLevel};
pub use run::run;
pub use schedule::Blocks;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
