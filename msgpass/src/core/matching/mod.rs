//! MPI's matching rules, in constant time.
//!
//! A message goes to the earliest receive that accepts it, and a receive takes the earliest
//! message. Both mostly come in the same order, so each stands in a line, and the front of that is
//! tried first. Only what is passed over is filed by pattern. A pattern has one of four shapes, by
//! which of source and tag it leaves open, so a message fits at most four patterns.

mod chains;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

pub(super) use posted::Posted;
pub(super) use unexpected::{Position, Unexpected};
