//! The allocator under a pool: it cuts blocks from the driver's memory, and knows no buffers.

mod blocks;
mod classes;
mod core;
mod reuse;
#[cfg(feature = "verbs")]
mod segment;
mod supply;

pub(crate) use self::core::{Core, Loan};
pub(crate) use self::supply::{Growth, Supply};

/// What a [`Pool`](crate::Pool) holds, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolUsage {
    /// What its live buffers asked for.
    pub live: usize,
    /// What it has from the driver.
    pub reserved: usize,
    /// Its largest free block.
    pub largest_free: usize,
}
