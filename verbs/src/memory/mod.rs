//! Registered memory: buffers that one owner uses at a time, and regions open to peers.

mod buffer;
mod exposed;
mod registration;
mod remote;

pub use buffer::Buffer;
pub use exposed::{ExposedRegion, RemoteAccess};
#[allow(unused_imports)]
pub(crate) use registration::Registration;
pub use remote::{RemoteKey, RemoteRegion};
