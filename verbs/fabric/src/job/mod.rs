//! Who is in the job: starting a node, the control connections between nodes, and noticing when
//! one of them goes.

pub(crate) mod control;
mod control_channel;
mod device;
mod local;
mod membership;
mod node;
pub(crate) mod tcp_thread;

pub use control_channel::ControlChannel;
pub use local::local_job;
pub use membership::Membership;
pub use node::{Node, NodeBuilder};
