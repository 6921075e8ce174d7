//! Long messages, which the receiver reads, and the registrations that they need.

#![allow(unsafe_code)]

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;

use farside_verbs::{Buffer, MemoryKind, ProtectionDomain, RemoteAccess, RemoteRegion, Segment};

use super::budget::{Account, Budget};
use super::{RdmaTransport, broken};
use crate::transport::{Access, Bulk, Grant, Memory, Plan, Region, Started, Token, TransportError};
use crate::{Error, Peer, Result};

// SAFETY: peers get no write access. A read is reported only when all its pieces have landed or
// their queue pair is destroyed, which aborting, disconnecting and dropping do too.
unsafe impl Bulk for RdmaTransport {
    fn plan(&self, peer: Peer, memory: Memory<'_>) -> Plan {
        let Some(pinner) = self.pinner_for_reads(peer) else { return Plan::Frames };
        match pinner.locate(memory) {
            Located::Registered(..) => Plan::Whole,
            Located::Ordinary(_) => {
                NonZeroUsize::new(pinner.budget.source_piece()).map_or(Plan::Frames, Plan::Pieces)
            }
        }
    }

    unsafe fn register(
        &mut self,
        peer: Peer,
        memory: Memory<'_>,
        access: Access,
        key: &mut Vec<u8>,
    ) -> Result<Grant, TransportError> {
        if access != Access::Read {
            return Err("it lets peers only read".into());
        }
        let pinner = &self.queues_for(peer)?.pinner;
        let (segment, range) = match pinner.locate(memory) {
            Located::Registered(segment, range) => (segment, range),
            Located::Ordinary(bytes) => {
                let charge = pinner.budget.charge(Account::Transfers, bytes)?;
                // SAFETY: the caller keeps the memory for as long as we keep the segment.
                (unsafe { pinner.domain.register_read_only(bytes, charge) }?, 0..bytes.len())
            }
        };
        key.extend(segment.remote().get(range).ok_or_else(|| outside("its segment"))?.to_bytes());
        self.last_grant.0 += 1;
        self.grants.insert(self.last_grant, (peer, segment));
        Ok(self.last_grant)
    }

    /// A later read of ordinary memory fails.
    fn revoke(&mut self, _: Peer, grant: Grant) {
        self.grants.remove(&grant);
    }

    unsafe fn read(
        &mut self,
        peer: Peer,
        key: &[u8],
        offset: usize,
        into: Memory<'_>,
        token: Token,
    ) -> Result<Started, TransportError> {
        let from = RemoteRegion::from_bytes(key)?.get(offset..);
        let from = from.and_then(|rest| rest.get(..into.bytes().len())).filter(|it| !it.is_empty());
        let from = from.ok_or_else(|| outside("the memory behind its key"))?;
        let queues = self.queues_for(peer)?;
        queues.read(peer, from, Destination(queues.pinner.locate(into)), token)?;
        Ok(Started::Pending)
    }

    /// Other reads from and by `peer` may fail.
    fn abort(&mut self, peer: Peer, token: Token) {
        if let Some(queues) = &mut self.queues {
            queues.abort(peer, token);
        }
    }
}

impl RdmaTransport {
    /// Only if `peer` and we can read each other's memory now.
    fn pinner_for_reads(&self, peer: Peer) -> Option<&Pinner> {
        let queues = self.queues.as_ref()?;
        queues.link(peer)?.reads.is_ready().then_some(&queues.pinner)
    }
}

/// Memory that a peer reads or that a read fills, as the device must know it.
#[derive(Debug)]
enum Located {
    /// Host memory, which is registered just for the transfer.
    Ordinary(NonNull<[u8]>),
    /// Part of a segment of the node's protection domain.
    Registered(Segment, Range<usize>),
}

// SAFETY: the address is only ever given to the device.
unsafe impl Send for Located {}

/// What registers memory.
#[derive(Debug)]
pub(super) struct Pinner {
    pub(super) domain: ProtectionDomain,
    pub(super) budget: Budget,
}

/// What a region's registration is attached under: the address of its protection domain.
#[derive(PartialEq)]
struct DomainKey(usize);

impl Pinner {
    /// The registration that `memory` lies in, if it has one. Otherwise it is ordinary.
    fn locate(&self, memory: Memory<'_>) -> Located {
        let bytes = memory.bytes();
        let inside = |segment: &Segment| {
            let start = segment.offset_of(bytes.addr().get(), bytes.len())?;
            Some(Located::Registered(segment.clone(), start..start + bytes.len()))
        };
        let in_region = memory.region().and_then(|region| inside(&self.segment_of(region)?));
        let in_users_own = || inside(memory.segment.filter(|it| it.is_in(&self.domain))?);
        in_region.or_else(in_users_own).unwrap_or(Located::Ordinary(bytes))
    }

    /// A refusal is attached too, so that it costs one try and a plan never changes.
    fn segment_of(&self, region: &Region) -> Option<Segment> {
        let register = || -> Result<Segment> {
            let (bytes, access) = (region.bytes(), RemoteAccess::READ);
            let charge = self.budget.charge(Account::Lasting, bytes)?;
            // SAFETY: a region drops its attachments before its memory. Every other clone belongs
            // to a grant or a read, which the memory outlives.
            Ok(unsafe { self.domain.register_raw(bytes, MemoryKind::Host, access, charge) }?)
        };
        let Ok(segment) = region.attachment(DomainKey(self.domain.as_raw().addr()), || {
            let explain = |error: &_| tracing::info!("{region:?} is registered in pieces: {error}");
            Ok::<_, Infallible>(register().inspect_err(explain).ok())
        });
        segment
    }
}

/// Memory that the caller of [`Bulk::read`] has vouched for.
#[derive(Debug)]
pub(super) struct Destination(Located);

impl Destination {
    pub(super) fn len(&self) -> usize {
        match &self.0 {
            Located::Ordinary(bytes) => bytes.len(),
            Located::Registered(_, range) => range.len(),
        }
    }

    /// A buffer over `piece`.
    ///
    /// # Safety
    ///
    /// `piece` lies inside, and overlaps no buffer that is still alive. The buffer is given only to
    /// the device, which has let go of it before the read is said to be over.
    pub(super) unsafe fn buffer(&self, pinner: &Pinner, piece: Range<usize>) -> Result<Buffer> {
        match &self.0 {
            Located::Registered(segment, Range { start, .. }) => {
                // SAFETY: nothing else uses the bytes, and the buffer is never dereferenced.
                Ok(unsafe { segment.buffer(start + piece.start..start + piece.end) })
            }
            Located::Ordinary(bytes) => {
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
