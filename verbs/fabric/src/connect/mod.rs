//! Opening links. A [`WireUp`] is the set-up that all members of a window, table or endpoint go
//! through together, and it runs a connector for each peer.

mod connector;
mod transport;
mod wire_up;

pub use wire_up::WireUp;
