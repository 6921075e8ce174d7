//! Why a wait does not end.
//!
//! A wait that lasts puts a description of itself on its endpoint's board. The node's control
//! thread reads the board out to any peer that asks, so the answer comes whatever the endpoint's
//! own thread is doing, and by a way that does not depend on the transport under suspicion.

#![forbid(unsafe_code)]

mod board;
mod deadlock;
mod describe;
mod inquiry;
mod proof;
mod report;

pub(crate) use board::{Board, Counters, Wait};
pub use report::{Activity, Awaited, Finding, PeerReport, StallReport, Traffic};
