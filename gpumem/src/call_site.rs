//! Where live buffers were allocated, as a ledger and an error give it.

use std::fmt;
use std::panic::Location;

use crate::Kind;

/// The live buffers of one kind that one place in the source has allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallSite {
    /// The place. Put `#[track_caller]` on your own wrappers to see their callers instead.
    pub location: &'static Location<'static>,
    /// The kind.
    pub kind: Kind,
    /// How many there are.
    pub buffers: usize,
    /// Their size together.
    pub bytes: usize,
}

impl fmt::Display for CallSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { location, kind, buffers, bytes } = self;
        let plural = if *buffers == 1 { "" } else { "s" };
        write!(
            f,
            "{bytes} bytes of {kind} memory in {buffers} buffer{plural}, allocated at {location}"
        )
    }
}
