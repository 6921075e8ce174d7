//! Data over TCP, on streams of its own beside the control mesh.

mod bulk;
mod channel;
mod outgoing;
mod ready;

pub(super) use channel::TcpChannel;
pub(crate) use outgoing::Outgoing;

/// TCP as a transport. Long messages travel as frames too.
pub type TcpTransport = super::channel::ChannelSet<TcpChannel>;
