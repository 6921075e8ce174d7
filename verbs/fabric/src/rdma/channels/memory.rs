//! The two ends of a long message, as the device must know them.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;

use farside_verbs::{Buffer, MemoryKind, ProtectionDomain, RemoteAccess, RemoteRegion, Segment};

use super::budget::{Account, Budget};
use super::{Grant, RdmaChannels};
use crate::rdma::broken;
use crate::{Error, Peer, Result};

/// Memory that a peer reads, or that a read fills. It is never empty.
#[derive(Clone, Debug)]
pub enum RdmaMemory {
    /// Host memory, which is registered just for the transfer.
    Ordinary(NonNull<[u8]>),
    /// Part of a segment of the node's protection domain. As a source, it must allow remote reads.
    Registered(Segment, Range<usize>),
}

// SAFETY: the address is only ever given to the device.
unsafe impl Send for RdmaMemory {}

impl RdmaChannels {
    /// Registers `bytes` for any number of transfers, in either direction.
    ///
    /// # Safety
    ///
    /// `bytes` are writable, and stay allocated until the segment and all its clones are dropped.
    pub unsafe fn register_lasting(&self, bytes: NonNull<[u8]>) -> Result<Segment> {
        let Pinner { domain, budget } = &self.hub.as_ref().ok_or_else(no_peer_yet)?.pinner;
        let charge = budget.charge(Account::Lasting, bytes)?;
        // SAFETY: the caller keeps the memory. A peer learns the key only for a transfer.
        unsafe { domain.register_raw(bytes, MemoryKind::Host, RemoteAccess::READ, charge) }
            .map_err(broken)
    }

    /// Lets `peer` read `memory`. Gives a number to [`revoke`](Self::revoke) that by, and the key.
    ///
    /// # Safety
    ///
    /// `memory` stays allocated until it is revoked, the peer is disconnected, or this is dropped.
    pub unsafe fn grant(&mut self, peer: Peer, memory: RdmaMemory) -> Result<(u64, RemoteRegion)> {
        let hub = self.hub_of(peer)?;
        let (segment, range) = match memory {
            RdmaMemory::Registered(segment, range) => (segment, range),
            RdmaMemory::Ordinary(bytes) => {
                let charge = hub.pinner.budget.charge(Account::Transfers, bytes)?;
                // SAFETY: the caller keeps the memory for as long as we keep the segment.
                let segment = unsafe { hub.pinner.domain.register_read_only(bytes, charge) };
                (segment.map_err(broken)?, 0..bytes.len())
            }
        };
        let key = segment.remote().get(range).ok_or_else(|| outside("its segment"))?;
        self.last_grant += 1;
        self.grants.insert(self.last_grant, Grant { peer, _segment: segment });
        Ok((self.last_grant, key))
    }

    /// Starts to fill `into` from what `key` names, from `offset` on.
    ///
    /// # Safety
    ///
    /// `into` stays allocated, and nothing else uses it, until this has failed, a poll has reported
    /// `token`, the read is [aborted](Self::abort), the peer is disconnected, or this is dropped.
    pub unsafe fn read(
        &mut self,
        peer: Peer,
        key: &[u8],
        offset: usize,
        into: RdmaMemory,
        token: u64,
    ) -> Result<()> {
        let len = match &into {
            RdmaMemory::Ordinary(bytes) => bytes.len(),
            RdmaMemory::Registered(_, range) => range.len(),
        };
        let from = RemoteRegion::from_bytes(key).map_err(broken)?.get(offset..);
        let from = from.and_then(|rest| rest.get(..len)).filter(|from| !from.is_empty());
        let from = from.ok_or_else(|| outside("the memory behind its key"))?;
        self.hub_of(peer)?.read(peer, from, Destination(into), token)
    }
}

/// What registers memory.
#[derive(Debug)]
pub(super) struct Pinner {
    pub(super) domain: ProtectionDomain,
    pub(super) budget: Budget,
}

/// Memory that the caller of [`RdmaChannels::read`] has vouched for.
///
/// Its buffers must not overlap, and must all be dropped before the read is said to be over.
#[derive(Debug)]
pub(super) struct Destination(RdmaMemory);

impl Destination {
    /// A buffer over `piece`, which lies inside. It is for the device alone.
    pub(super) fn buffer(&self, pinner: &Pinner, piece: Range<usize>) -> Result<Buffer> {
        match &self.0 {
            RdmaMemory::Registered(segment, Range { start, .. }) => {
                // SAFETY: nothing else uses the bytes, and the buffer is never dereferenced.
                Ok(unsafe { segment.buffer(start + piece.start..start + piece.end) })
            }
            RdmaMemory::Ordinary(bytes) => {
                let start = bytes.cast::<u8>().map_addr(|at| at.saturating_add(piece.start));
                let bytes = NonNull::slice_from_raw_parts(start, piece.len());
                let charge = pinner.budget.charge(Account::Transfers, bytes)?;
                let (kind, access) = (MemoryKind::Host, RemoteAccess::empty());
                // SAFETY: as above, and the bytes outlive the buffer, which has the last clone.
                unsafe {
                    let segment = pinner.domain.register_raw(bytes, kind, access, charge);
                    Ok(segment.map_err(broken)?.buffer(0..piece.len()))
                }
            }
        }
    }
}

fn outside(what: &str) -> Error {
    Error::Misuse(format!("a transfer is empty, or reaches outside {what}"))
}

fn no_peer_yet() -> Error {
    Error::Misuse("memory is registered only once a peer has been given an address".into())
}
