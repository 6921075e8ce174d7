//! InfiniBand and RoCE.
//!
//! A link, or a window's pane, is a reliable queue pair with a completion queue of its own. An
//! endpoint's channels share their queues. All of a node's share one device and protection domain.

#![deny(unsafe_code)]

mod adapter;
mod channels;
mod link;
mod pane;
mod staged;

pub(crate) use adapter::Adapter;
pub use link::{LinkBuffer, LinkPayload, Pending, PollingThread, RdmaLink, RdmaLinkBuilder};
pub(crate) use pane::open_pane;

pub(crate) mod internal {
    pub use super::channels::{RdmaChannels, RdmaEvent, RdmaMemory};
}

#[cold]
fn broken(cause: impl std::fmt::Display) -> crate::Error {
    crate::Error::Link(cause.to_string())
}
