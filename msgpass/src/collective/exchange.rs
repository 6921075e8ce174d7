//! What the algorithms need of a communicator.

use std::fmt;

use crate::buffer::Element;
use crate::{Rank, Result};

/// One rank's messages within one collective. Those between two ranks match in order.
pub(crate) trait Exchange {
    fn rank(&self) -> u32;

    fn size(&self) -> u32;

    /// Starts all of these together, and returns once all are complete. A message that is not
    /// exactly as long as its buffer is an error.
    fn exchange(&mut self, sends: &[(u32, &[u8])], receives: &mut [(u32, &mut [u8])])
    -> Result<()>;
}

/// A call, as far as all ranks must agree on it. Calls that differ never match each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Collective {
    /// The method's name.
    pub(crate) name: &'static str,
    pub(crate) root: Option<Rank>,
    /// The reduction's name, or nothing.
    pub(crate) operation: &'static str,
    /// The size of an element.
    pub(crate) unit: usize,
    /// Calls match whatever this is, and then fail unless it agrees.
    pub(crate) element: Element,
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.name)?;
        if !self.operation.is_empty() {
            write!(f, " by {}", self.operation)?;
        }
        if self.unit != 0 {
            write!(f, " of {}-byte elements", self.unit)?;
        }
        self.root.map_or(Ok(()), |root| write!(f, " with root {root}"))
    }
}
