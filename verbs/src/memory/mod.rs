//! Registered memory: buffers that one owner uses at a time, and regions open to peers.

mod borrowed;
mod buffer;
mod exposed;
mod fork;
mod owned;
mod owner;
mod pages;
mod registration;
mod remote;
mod segment;
mod words;

pub use borrowed::HostSlice;
pub use buffer::Buffer;
pub use exposed::{ExposedRegion, RemoteAccess};
pub use owned::RegisterError;
pub use pages::HugePages;
pub(crate) use registration::Registration;
pub use remote::{RemoteKey, RemoteRegion};
pub use segment::{MemoryKind, Segment};
