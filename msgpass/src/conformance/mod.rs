//! Checks a transport against its contract, and names the rule that it breaks.
//!
//! ```
//! use farside_msgpass::transport::{Transport, TransportError};
//! use farside_msgpass::{Node, conformance};
//!
//! fn test<T: Transport>(open: fn(&Node) -> Result<T, TransportError>) {
//!     if let Err(violation) = conformance::check(open) {
//!         panic!("{violation}");
//!     }
//! }
//! ```
//!
//! The kit starts four nodes in this process and makes a transport for each. One thread of its own
//! then calls them as endpoints would, so the transport must be able to reach its own host.

mod bulk;
mod frames;
mod ledger;
mod removal;
mod rig;
mod rule;
mod sleep;
mod station;
#[cfg(test)]
mod tests;
mod watch;

use std::time::Duration;

use self::rig::Rig;
use self::rule::Verdict;
pub use self::rule::{Rule, Violation};
use crate::Node;
use crate::transport::{Bulk, FramesOnly, Transport, TransportError};

/// Checks the transports that `make` gives against the contract of [`Transport`].
///
/// # Panics
///
/// If the kit cannot start its own nodes. A panic in the transport is a [`Violation`].
pub fn check<T: Transport>(
    make: impl FnMut(&Node) -> Result<T, TransportError> + Send + 'static,
) -> Result<(), Violation> {
    Kit::new().check(make)
}

/// As [`check`], and then against the contract of [`Bulk`].
pub fn check_bulk<T: Bulk>(
    make: impl FnMut(&Node) -> Result<T, TransportError> + Send + 'static,
) -> Result<(), Violation> {
    Kit::new().check_bulk(make)
}

/// [`check`] and [`check_bulk`] with other settings.
#[derive(Clone, Debug)]
#[must_use]
pub struct Kit {
    patience: Duration,
    frames: usize,
    nodes: u32,
}

impl Kit {
    /// The default settings.
    pub fn new() -> Self {
        Self { patience: Duration::from_secs(5), frames: 1200, nodes: 4 }
    }

    /// How long to wait for something that must happen. By default, 5 s.
    ///
    /// A correct transport never uses it up. A single call is allowed at least 3 s.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// How many frames each long run has, and so how rare a fault it finds. By default, 1,200.
    pub fn frames(self, frames: usize) -> Self {
        Self { frames, ..self }
    }

    /// Runs [`check`].
    pub fn check<T: Transport>(
        self,
        mut make: impl FnMut(&Node) -> Result<T, TransportError> + Send + 'static,
    ) -> Result<(), Violation> {
        self.run(move |node| Ok(Box::new(FramesOnly(make(node)?))), |_| Ok(()))
    }

    /// Runs [`check_bulk`].
    pub fn check_bulk<T: Bulk>(
        self,
        mut make: impl FnMut(&Node) -> Result<T, TransportError> + Send + 'static,
    ) -> Result<(), Violation> {
        self.run(move |node| Ok(Box::new(make(node)?)), bulk::check)
    }

    fn run(
        self,
        mut make: impl FnMut(&Node) -> Result<Box<dyn Bulk>, TransportError> + Send + 'static,
        extra: fn(&mut Rig) -> Verdict,
    ) -> Verdict {
        watch::supervise(self.patience, move |watch| {
            let mut rig = Rig::new(self, watch.clone());
            // Each check takes for granted what those before it have shown. That is how two faults
            // with one symptom get different names.
            let verdict = watch.catch(|| {
                rig.start(&mut make)?;
                frames::check(&mut rig)?;
                sleep::check(&mut rig)?;
                removal::check(&mut rig)?;
                extra(&mut rig)?;
                removal::check_closing(&mut rig)
            });
            rig.dismantle(verdict)
        })
    }
}

impl Default for Kit {
    fn default() -> Self {
        Self::new()
    }
}
