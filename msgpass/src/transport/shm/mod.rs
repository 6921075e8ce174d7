//! Shared memory as a transport: frames through rings, and long messages in one copy.

#[cfg(test)]
mod tests;

use farside_fabric::internal::{Channels, PeerMemory, Permit, ShmChannel};

use super::{Access, Bulk, Grant, Memory, Plan, Started, Token, TransportError};
use crate::Peer;

pub(crate) type Shm = Channels<ShmChannel>;

// SAFETY: a transfer is over when its call returns. The peer writes only with a key that was made
// for writing, only as many bytes as it names, and not once the channel has been dropped.
#[doc(hidden)]
unsafe impl Bulk for Shm {
    fn plan(&self, peer: Peer, memory: Memory<'_>) -> Plan {
        match self.get(peer) {
            Some(_) if memory.region().is_some() => Plan::Halves,
            Some(channel) if channel.memory().is_reachable() => Plan::Halves,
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
        let permit = match access {
            Access::Read => Permit::Read,
            Access::Write => Permit::Write,
        };
        let within = memory.region().map(|region| &**region.memory());
        // SAFETY: the caller promises the same.
        unsafe { memory_of(self, peer)?.expose(memory.bytes(), within, permit, key) }?;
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
}

fn memory_of(shm: &mut Shm, peer: Peer) -> Result<&mut PeerMemory, TransportError> {
    Ok(shm.get_mut(peer).ok_or_else(|| format!("{peer} is not connected"))?.memory_mut())
}
