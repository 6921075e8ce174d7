//! What an endpoint needs of a network.
//!
//! Implement [`Transport`], and [`Bulk`] if the network can copy from one process's memory to
//! another's. Check it with [`conformance`](crate::conformance), and add it with
//! [`EndpointBuilder::transport`](crate::EndpointBuilder::transport) or
//! [`bulk_transport`](crate::EndpointBuilder::bulk_transport).

#[allow(unsafe_code, reason = "it declines the unsafe calls of `Bulk`")]
mod frames_only;
mod loopback;

#[doc(inline)]
pub use farside_fabric::transport::{
    Access, Bulk, Event, Grant, Memory, Plan, Region, Started, Token, Transport, TransportError,
};
pub(crate) use frames_only::FramesOnly;
pub(crate) use loopback::Loopback;
