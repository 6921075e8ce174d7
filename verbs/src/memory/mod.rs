//! Registered memory: buffers that one owner uses at a time, and regions open to peers.

mod buffer;
mod exposed;
mod registration;
mod remote;

pub use buffer::Buffer;
pub use exposed::{ExposedRegion, RemoteAccess};
pub use remote::{RemoteKey, RemoteRegion};
