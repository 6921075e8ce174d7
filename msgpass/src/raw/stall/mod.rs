//! Finding out why a wait does not end.
//!
//! A wait that lasts puts a description of itself on its endpoint's board. The node's control
//! thread reads the board out to any peer that asks, so the answer comes whatever the endpoint's
//! own threads are doing, and by a way that does not depend on the transport under suspicion.

mod board;
mod deadlock;
mod describe;
mod inquiry;
mod proof;

pub(super) use board::{Board, Wait};
pub(super) use describe::{batches, describe, describe_payload, near_misses};
pub(crate) use inquiry::report_on_request;
pub(super) use inquiry::{report, report_alone};
pub(super) use proof::{end_deadlock, prove_deadlock, vouch_for};
