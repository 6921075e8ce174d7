//! A state table that the members of a job replicate by one-sided writes.
//!
//! Each member writes its own row and reads all rows, from local memory. A [`Schema`] lists the
//! columns: [`Counter`]s, which only grow, [`Flag`]s, [`Value`]s of any plain-data type, which are
//! never read torn, and [`Vector`]s of them. Whoever sees a counter or a flag also sees the values
//! that were set before it was put.
//!
//! ```
//! use farside_sst::{Node, Schema, Table};
//! use std::time::Duration;
//!
//! # fn main() -> farside_sst::Result<()> {
//! let node = Node::from_env_or_spawn(3)?;
//! let mut schema = Schema::new();
//! let step = schema.counter("step");
//! let share = schema.value::<f64>("share");
//! let mut table = Table::create(&node, "solver", schema)?;
//!
//! table.set(share, f64::from(node.id().0));
//! table.advance_to(step, 1);
//! table.put()?;
//! table.wait_until(Duration::from_secs(10), |rows| rows.min(step) >= 1)?;
//!
//! let total: f64 = table.rows().iter(share).map(|(_, share)| share).sum();
//! assert_eq!(total, 0.0 + 1.0 + 2.0);
//! # Ok(node.wait_for_copies(Duration::from_secs(10))?)
//! # }
//! ```
//!
//! A member can wait for a predicate, as here, or have it run a [trigger](Table::when). The
//! [`group`] module has totally ordered multicast. All state lives in memory only.

#![forbid(unsafe_code)]

mod error;
pub mod group;
mod table;

pub use bytemuck::Pod;
pub use error::{Error, Result};
pub use farside_fabric::{
    Deadline, Departure, Driver, Error as FabricError, Node, NodeBuilder, NodeId, Peer, PeerLost,
    Sleep,
};
pub use table::{
    Column, Columns, Confirmation, Counter, Firing, Flag, PredicateId, Rows, Schema, Selection,
    Table, TableBuilder, Trigger, Value, Vector,
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
