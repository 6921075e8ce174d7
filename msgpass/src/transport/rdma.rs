//! RDMA as a transport: frames are sends, and the receiver reads a long message.

use std::convert::Infallible;
use std::os::fd::{AsFd, BorrowedFd};

use farside_fabric::internal::{RdmaChannels, RdmaEvent, RdmaMemory};
use farside_fabric::verbs::Segment;

use super::{
    Access, Bulk, Event, Grant, Memory, Plan, Region, Started, Token, Transport, TransportError,
};
use crate::{Attempt, Node, Peer, Sleep};

pub(crate) fn open(node: &Node) -> Result<impl Bulk, TransportError> {
    Ok(Rdma(RdmaChannels::new(node, node.peers().len())?))
}

struct Rdma(RdmaChannels);

/// What a region's registration is attached under: the address of its protection domain.
#[derive(PartialEq)]
struct Domain(usize);

impl Rdma {
    /// The registration that `memory` lies in, if it has one. Otherwise it is ordinary.
    fn locate(&self, peer: Peer, memory: Memory<'_>) -> RdmaMemory {
        let bytes = memory.bytes();
        let registered = memory.region().and_then(|region| {
            let start = bytes.addr().get() - region.bytes().addr().get();
            Some(RdmaMemory::Registered(self.segment(peer, region)?, start..start + bytes.len()))
        });
        let users_own = || {
            let (segment, domain) = (memory.segment?, self.0.domain_for_reads(peer)?);
            let start = segment.offset_of(bytes.addr().get(), bytes.len())?;
            let range = start..start + bytes.len();
            segment.is_in(domain).then(|| RdmaMemory::Registered(segment.clone(), range))
        };
        registered.or_else(users_own).unwrap_or(RdmaMemory::Ordinary(bytes))
    }

    /// A refusal is attached too, so that it costs one try and a plan never changes.
    fn segment(&self, peer: Peer, region: &Region) -> Option<Segment> {
        let domain = Domain(self.0.domain_for_reads(peer)?.as_raw().addr());
        let Ok(segment) = region.attachment(domain, || {
            // SAFETY: a region drops its attachments before its memory. Every other clone belongs
            // to a grant or a read, which the memory outlives.
            let registered = unsafe { self.0.register_lasting(region.bytes()) };
            let explain = |error: &_| tracing::info!("{region:?} is registered in pieces: {error}");
            Ok::<_, Infallible>(registered.inspect_err(explain).ok())
        });
        segment
    }
}

// SAFETY: peers get no write access. A read is reported only when all its pieces have landed or
// their queue pair is destroyed, which aborting, disconnecting and dropping do too.
unsafe impl Bulk for Rdma {
    fn plan(&self, peer: Peer, memory: Memory<'_>) -> Plan {
        if self.0.domain_for_reads(peer).is_none() {
            return Plan::Frames;
        }
        match self.locate(peer, memory) {
            RdmaMemory::Registered(..) => Plan::Whole,
            RdmaMemory::Ordinary(_) => self.0.piece().map_or(Plan::Frames, Plan::Pieces),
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
        // SAFETY: the caller's promises are the same.
        let (grant, remote) = unsafe { self.0.grant(peer, self.locate(peer, memory)) }?;
        key.extend(remote.to_bytes());
        Ok(Grant(grant))
    }

    fn revoke(&mut self, _: Peer, grant: Grant) {
        self.0.revoke(grant.0);
    }

    unsafe fn read(
        &mut self,
        peer: Peer,
        key: &[u8],
        offset: usize,
        into: Memory<'_>,
        token: Token,
    ) -> Result<Started, TransportError> {
        // SAFETY: the caller's promises are the same.
        unsafe { self.0.read(peer, key, offset, self.locate(peer, into), token.0) }?;
        Ok(Started::Pending)
    }

    fn abort(&mut self, peer: Peer, token: Token) {
        self.0.abort(peer, token.0);
    }
}

impl Transport for Rdma {
    fn frame_limit(&self) -> usize {
        RdmaChannels::MAX_FRAME
    }

    fn address(&mut self, peer: Peer) -> Result<Vec<u8>, TransportError> {
        Ok(self.0.address(peer)?)
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), TransportError> {
        Ok(self.0.connect(peer, address)?)
    }

    fn disconnect(&mut self, peer: Peer) {
        self.0.disconnect(peer);
    }

    fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt, TransportError> {
        Ok(self.0.try_send(peer, parts)?)
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        self.0.poll().map(|event| match event {
            RdmaEvent::Frame(peer, frame) => Event::Frame(peer, frame),
            RdmaEvent::Finished(peer, token, outcome) => {
                Event::Finished(peer, Token(token), outcome.map_err(Into::into))
            }
            RdmaEvent::Broken(peer, error) => Event::Failed(peer, error.into()),
        })
    }

    fn drained(&mut self, peer: Peer) -> Result<bool, TransportError> {
        Ok(self.0.drained(peer)?)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.poller().as_fd())
    }

    fn arm(&mut self) -> Sleep {
        self.0.arm()
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::{Duration, Instant};

    use farside_fabric::internal::local_job;

    use super::*;

    #[test]
    #[ignore = "needs an RDMA device"]
    fn a_region_is_registered_once_and_other_memory_for_each_transfer() {
        let regions = [(); 2].map(|()| Region::new(20_000).unwrap());
        let [from, into] = regions.each_ref().map(|r| Memory::new(r.bytes(), Some(r)));
        let nodes = local_job(2, &Node::builder());
        let [(mut sender, a), (mut reader, b)] =
            [0, 1].map(|n| (open(&nodes[n]).unwrap(), nodes[n].as_peer()));
        let (to_sender, to_reader) = (sender.address(b).unwrap(), reader.address(a).unwrap());
        sender.connect(b, &to_reader).and(reader.connect(a, &to_sender)).unwrap();

        let ordinary = Memory::new(from.bytes(), None);
        assert_eq!(sender.plan(b, from), Plan::Whole);
        assert!(matches!(sender.plan(b, ordinary), Plan::Pieces(_)));
        let part = from.part(1001..9001);
        let keys = [part, part, ordinary, ordinary].map(|memory| {
            let mut key = Vec::new();
            // SAFETY: the regions outlive the transports.
            let _ = unsafe { sender.register(b, memory, Access::Read, &mut key) }.unwrap();
            key
        });
        assert!(keys[0] == keys[1] && keys[2] != keys[3] && keys[0].len() <= 40);

        // SAFETY: as above, and nothing else uses the regions.
        let started = unsafe {
            part.bytes().as_mut().fill(7);
            reader.read(a, &keys[0], 0, into.part(3..8003), Token(5))
        };
        assert_eq!(started.unwrap(), Started::Pending);
        let deadline = Instant::now() + Duration::from_secs(60);
        while !matches!(reader.poll(), Some(Event::Finished(_, Token(5), Ok(())))) {
            assert!(Instant::now() < deadline);
            thread::yield_now();
        }
        // SAFETY: the transfer is over.
        let bytes = unsafe { into.bytes().as_ref() };
        assert!(bytes[3..8003] == [7; 8000] && [bytes[2], bytes[8003]] == [0; 2]);
    }
}
