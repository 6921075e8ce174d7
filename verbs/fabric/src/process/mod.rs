//! What concerns the whole process, whichever nodes it has: its ancestors, `fork` and `exit`.

pub(crate) mod ancestry;
pub(crate) mod exit;
mod fork;

pub(crate) use fork::{CloseOnFork, PerProcess, hold_off_forks};
pub use fork::{INHERITED, check_origin};
