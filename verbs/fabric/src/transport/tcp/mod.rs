//! Data over TCP, on streams of its own beside the control mesh.

mod bulk;
mod channel;
mod outgoing;
mod ready;
mod transport;

pub(crate) use outgoing::Outgoing;
pub use transport::TcpTransport;
