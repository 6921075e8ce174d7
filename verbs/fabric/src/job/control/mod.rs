//! The control mesh: one authenticated connection between each two nodes, which carries
//! set-up, barriers and heartbeats, and never data.

mod handshake;
mod heartbeat;
mod key;
mod mailbox;
mod member;
mod mesh;
mod node_info;
mod service;
mod status;
mod wire;

pub(crate) use handshake::{Dial, DialError, Purpose, Ticket};
pub(crate) use key::{Key, random};
pub(crate) use member::{DepartureNotice, Member, SyncKind};
pub(crate) use mesh::{Mesh, News};
pub(crate) use node_info::JobId;
pub(crate) use service::Service;
pub use status::StatusHandler;
pub(crate) use wire::MAX_MESSAGE;
pub use wire::{decode, encode};
