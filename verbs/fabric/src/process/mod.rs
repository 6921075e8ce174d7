//! What concerns the whole process, whichever nodes it has: `fork` and `exit`.

pub mod exit;
mod fork;

pub(crate) use fork::{CloseOnFork, PerProcess, hold_off_forks};
pub use fork::{INHERITED, check_origin};
