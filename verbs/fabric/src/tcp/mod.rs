//! Data over TCP, on streams of its own beside the control mesh.

mod bell;
mod channel;
mod outgoing;
mod pane;
mod pump;

pub use channel::Channel;
pub(crate) use pane::open_pane;
pub(crate) use pump::Pump;
