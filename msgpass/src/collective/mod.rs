//! Operations that every rank of a communicator calls together.
//!
//! `calls` has the public methods. The algorithms know a communicator only as an [`Exchange`], and
//! all keep one rule: a rank finishes only once it has heard, directly or not, that every rank has
//! made the call with arguments that fit its own.

#![forbid(unsafe_code)]

mod agreement;
mod alltoall;
mod blocks;
mod call;
mod calls;
mod combine;
mod exchange;
mod gather;
mod operation;
mod reduce;
mod reduction;
mod ring;
mod scratch;
mod seats;
#[cfg(test)]
mod tests;
mod tree;

pub(crate) use call::Call;
pub(crate) use combine::Combine;
pub(crate) use exchange::Exchange;
pub use operation::Collective;
pub(crate) use operation::{Operands, Operation};
pub use reduction::{BitAnd, BitOr, BitXor, Max, Min, Product, Reduction, Sum};
pub(crate) use ring::allgather;

/// The most sends, and the most receives, that a rank starts together.
const IN_FLIGHT: usize = 8;
