//! A socket cannot reach a peer's memory, so TCP declines every bulk transfer.

#![allow(unsafe_code)]

use super::TcpTransport;
use crate::Peer;
use crate::transport::{Access, Bulk, Grant, Memory, Plan, Started, Token, TransportError};

const DECLINED: &str = "it carries only frames";

// SAFETY: it never passes on, or touches, any memory that it is given.
unsafe impl Bulk for TcpTransport {
    fn plan(&self, _: Peer, _: Memory<'_>) -> Plan {
        Plan::Frames
    }

    unsafe fn register(
        &mut self,
        _: Peer,
        _: Memory<'_>,
        _: Access,
        _: &mut Vec<u8>,
    ) -> Result<Grant, TransportError> {
        Err(DECLINED.into())
    }

    fn revoke(&mut self, _: Peer, _: Grant) {}

    unsafe fn read(
        &mut self,
        _: Peer,
        _: &[u8],
        _: usize,
        _: Memory<'_>,
        _: Token,
    ) -> Result<Started, TransportError> {
        Err(DECLINED.into())
    }

    fn abort(&mut self, _: Peer, _: Token) {}
}
