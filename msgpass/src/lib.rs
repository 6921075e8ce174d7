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
//! | [`Handle`] | the same messages from other threads, as futures |
//! | [`Endpoint`] | active messages, which run a handler where they arrive; flow control |
//! | [`transport`] | moves frames, reliably and in order; [`conformance`] checks your own |
//! | [`stall`] | why a wait does not end |

mod buffer;
pub mod collective;
mod comm;
pub mod conformance;
mod data;
mod endpoint;
mod engine;
mod error;
mod handle;
mod matching;
mod protocol;
mod routes;
mod schedule;
pub mod stall;
pub mod topology;
pub mod transport;

pub use buffer::{Buffer, BufferMut, OwnedBuffer, SharedBuffer};
pub use bytemuck::Pod;
pub use collective::{
    BitAnd, BitOr, BitXor, Located, Max, MaxLoc, Min, MinLoc, Product, Reduction, Sum,
};
pub use comm::{Comm, Failed, Probed, Rank, Request, Scope, Source, Status, Tag, TagFilter};
pub use data::Layout;
pub use endpoint::{Endpoint, EndpointBuilder, HandlerId, Message, Reply};
pub use error::{Error, Result};
pub use farside_fabric::{
    Attempt, Deadline, Departure, Driver, Error as FabricError, Node, NodeBuilder, NodeId, Peer,
    PeerLost, Sleep,
};
pub use handle::{Handle, RequestFuture};
pub use schedule::Blocks;
use stall::StallReport;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
