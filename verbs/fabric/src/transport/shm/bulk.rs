//! Long messages in one copy.

#![allow(unsafe_code)]

use super::ShmTransport;
use super::peer_memory::PeerMemory;
use crate::Peer;
use crate::transport::{Access, Bulk, Grant, Memory, Plan, Started, Token, TransportError};

// SAFETY: a transfer is over when its call returns. The peer writes only with a key that was made
// for writing, only as many bytes as it names, and not once the channel has been dropped.
// Its socket hangs up only with that channel, or with its process.
unsafe impl Bulk for ShmTransport {
    fn plan(&self, peer: Peer, memory: Memory<'_>) -> Plan {
        match self.0.get(peer) {
            Some(_) if memory.region().is_some() => Plan::Halves,
            Some(channel) if channel.memory.is_reachable() => Plan::Halves,
            _ => Plan::Frames,
        }
    }

    unsafe fn register(
        &mut self,
        peer: Peer,
        memory: Memory<'_>,
        access: Access,
        key: &mut Vec<u8>,
    ) -> Result<Grant, TransportError> {
        let within = memory.region().map(|region| &region.memory);
        // SAFETY: the caller promises the same.
        unsafe { memory_of(self, peer)?.expose(memory.bytes(), within, access, key) }?;
        Ok(Grant(0))
    }

    /// A key holds nothing, so there is nothing to end.
    fn revoke(&mut self, _: Peer, _: Grant) {}

    unsafe fn read(
        &mut self,
        peer: Peer,
        key: &[u8],
        offset: usize,
        into: Memory<'_>,
        _: Token,
    ) -> Result<Started, TransportError> {
        // SAFETY: as the caller promises.
        unsafe { memory_of(self, peer)?.read(key, offset, into.bytes()) }?;
        Ok(Started::Finished)
    }

    unsafe fn write(
        &mut self,
        peer: Peer,
        key: &[u8],
        from: Memory<'_>,
        _: Token,
    ) -> Result<Started, TransportError> {
        // SAFETY: the caller vouches for `from`. The peer promised, when it registered, to keep the
        // memory until we say that this transfer is over.
        unsafe { memory_of(self, peer)?.write(key, from.bytes()) }?;
        Ok(Started::Finished)
    }

    /// No transfer is ever pending.
    fn abort(&mut self, _: Peer, _: Token) {}

    fn may_still_write(&self, peer: Peer) -> bool {
        !self.0.get(peer).is_some_and(|channel| channel.has_hung_up())
    }
}

fn memory_of(shm: &mut ShmTransport, peer: Peer) -> Result<&mut PeerMemory, TransportError> {
    Ok(&mut shm.0.get_mut(peer).ok_or_else(|| format!("{peer} is not connected"))?.memory)
}
