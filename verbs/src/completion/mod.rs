//! Completions: how a request's outcome and buffer find their way back.
//!
//! A `reader` (`classic`, `extended` or `direct`) takes entries from the device. The `router`
//! matches each with the `ledger` of the work queue that it came from, which holds the buffers in
//! flight.

mod batch;
mod classic;
mod direct;
mod extended;
mod handle;
mod ledger;
mod queue;
mod reader;
mod router;
mod view;

pub use classic::Classic;
pub use direct::{Direct, Family, Rxe};
pub use extended::{Extended, Fields, FlowTag, PathBits, Timestamp, Vlan, WallClock};
pub(crate) use handle::QueueHandle;
pub use queue::CompletionQueue;
pub use reader::{Reader, Waitable};
pub(crate) use router::{Owed, Posted, Router, WorkQueue};
pub use view::Completion;

/// Marks a way out of a loop as rare, so that the compiler keeps its registers for the loop.
#[cold]
fn rarely() {}
