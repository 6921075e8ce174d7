//! What the algorithms need of a communicator.

use crate::Result;

/// One rank's messages within one collective. Those between two ranks match in order.
pub(crate) trait Exchange {
    fn rank(&self) -> u32;

    fn size(&self) -> u32;

    /// Starts all of these together, and returns once all are complete. A message that is not
    /// exactly as long as its buffer is an error.
    fn exchange(&mut self, sends: &[(u32, &[u8])], receives: &mut [(u32, &mut [u8])])
    -> Result<()>;
}
