//! A network that is often busy, delays frames and transfers, and watches whose memory they touch.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use farside_fabric::internal::testing::imagined_peer;
use fastrand::Rng;

use crate::transport::{
    Access, Bulk, Event, Grant, Memory, Plan, Started, Token, Transport, TransportError,
};
use crate::{Attempt, NodeId, Peer};

pub(super) const FRAME: usize = 64;

/// A sender and a receiver.
pub(super) type Pair = (u32, u32);

pub(super) struct Network {
    pub(super) random: Rng,
    plan: Plan,
    /// One in this many calls is refused.
    pub(super) refusals: u32,
    pub(super) frames: BTreeMap<Pair, VecDeque<Vec<u8>>>,
    /// What the next polls of each rank will give.
    pub(super) arrivals: BTreeMap<u32, VecDeque<Arrival>>,
    /// What each owner has opened to each peer.
    pub(super) grants: BTreeMap<u64, (Pair, Range<usize>)>,
    grants_issued: u64,
    pub(super) transfers: Vec<Transfer>,
    /// The addresses of the buffers that requests hold, or that the protocol has parked.
    pub(super) lent: Vec<Range<usize>>,
}

/// Like `process_vm_writev`, a write cannot be revoked by its target.
pub(super) struct Transfer {
    pub(super) pair: Pair,
    pub(super) token: Token,
    access: Access,
    grant: u64,
    local: Range<usize>,
    remote: usize,
}

#[derive(Clone)]
pub(super) struct Shared(Arc<Mutex<Network>>);

impl Shared {
    pub(super) fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let pieces = Plan::Pieces(NonZeroUsize::new(random.usize(1..300)).unwrap());
        Self(Arc::new(Mutex::new(Network {
            plan: random
                .choice([Plan::Frames, Plan::Whole, Plan::Halves, Plan::Halves, pieces])
                .unwrap(),
            refusals: random.choice([3, 20, u32::MAX]).unwrap(),
            random,
            frames: BTreeMap::new(),
            arrivals: BTreeMap::new(),
            grants: BTreeMap::new(),
            grants_issued: 0,
            transfers: Vec::new(),
            lent: Vec::new(),
        })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Network> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

impl Network {
    fn refuses(&mut self) -> bool {
        self.random.u32(..self.refusals) == 0
    }

    fn check_lent(&self, range: &Range<usize>) {
        let is_inside = |lent: &Range<usize>| lent.start <= range.start && range.end <= lent.end;
        assert!(self.lent.iter().any(is_inside), "a transfer has memory that is not lent");
    }

    /// To be called when a buffer is freed, or goes back to its owner.
    pub(super) fn take_back(&mut self, buffer: &Range<usize>) {
        if !std::thread::panicking() {
            let granted = self.grants.values().map(|(_, range)| range);
            let mut in_use = granted.chain(self.transfers.iter().map(|transfer| &transfer.local));
            assert!(!in_use.any(|range| buffer.contains(&range.start)), "the buffer is in use");
        }
        self.lent.retain(|lent| lent != buffer);
    }

    pub(super) fn perform(&mut self, transfer: &Transfer) -> Result<(), TransportError> {
        let Transfer { access, grant, ref local, remote, .. } = *transfer;
        let remote = remote..remote + local.len();
        let at = |range: &Range<usize>| std::ptr::with_exposed_provenance_mut::<u8>(range.start);
        let (is_granted, fails) = (self.grants.contains_key(&grant), self.refuses());
        self.check_lent(local);
        if access == Access::Read && (fails || !is_granted) {
            // SAFETY: it is lent.
            unsafe { at(local).write_bytes(0xee, local.len()) };
        } else if !fails {
            self.check_lent(&remote);
            let (from, to) =
                if access == Access::Read { (&remote, local) } else { (local, &remote) };
            // SAFETY: both are lent, and they are different buffers.
            unsafe { at(to).copy_from_nonoverlapping(at(from), local.len()) };
        }
        if fails { Err("refused".into()) } else { Ok(()) }
    }
}

/// What the simulation has let through to a rank, from which other.
pub(super) enum Arrival {
    Frame(u32, Vec<u8>),
    Finished(u32, Token, Result<(), TransportError>),
}

/// One rank's transport. The simulation decides when its frames arrive and its transfers end.
pub(super) struct Port {
    pub(super) us: u32,
    pub(super) network: Shared,
    pub(super) lent: Vec<u8>,
}

fn addresses(memory: Memory<'_>) -> Range<usize> {
    let start = memory.bytes().as_ptr().expose_provenance();
    assert!(!memory.bytes().is_empty());
    start..start + memory.bytes().len()
}

impl Port {
    fn start(
        &mut self,
        (peer, token): (Peer, Token),
        (access, key, offset): (Access, &[u8], usize),
        local: Memory<'_>,
    ) -> Result<Started, TransportError> {
        let [grant, address] =
            bytemuck::try_pod_read_unaligned::<[u64; 2]>(key).or(Err("no key"))?;
        let (pair, local, remote) = ((self.us, peer.id().0), addresses(local), address as usize);
        let transfer = Transfer { pair, token, access, grant, local, remote: remote + offset };
        let mut network = self.network.lock();
        if network.random.bool() {
            return network.perform(&transfer).map(|()| Started::Finished);
        }
        network.transfers.push(transfer);
        Ok(Started::Pending)
    }
}

impl Transport for Port {
    fn frame_limit(&self) -> usize {
        FRAME
    }

    fn address(&mut self, _: Peer) -> Result<Vec<u8>, TransportError> {
        Ok(Vec::new())
    }

    fn connect(&mut self, _: Peer, _: &[u8]) -> Result<(), TransportError> {
        Ok(())
    }

    fn disconnect(&mut self, peer: Peer) {
        let (pair, mut network) = ((self.us, peer.id().0), self.network.lock());
        network.grants.retain(|_, (granted, _)| *granted != pair);
        network.transfers.retain(|transfer| transfer.pair != pair);
    }

    fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt, TransportError> {
        let (frame, mut network) = (parts.concat(), self.network.lock());
        assert!((1..=FRAME).contains(&frame.len()));
        let is_busy = network.refuses();
        let queue = network.frames.entry((self.us, peer.id().0)).or_default();
        if is_busy || queue.len() >= 6 {
            return Ok(Attempt::Busy);
        }
        queue.push_back(frame);
        Ok(Attempt::Taken)
    }

    fn try_send_at_once(&mut self, peer: Peer, parts: &[&[u8]]) -> bool {
        matches!(self.try_send(peer, parts), Ok(Attempt::Taken))
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        let peer = |id| imagined_peer(NodeId(id));
        let arrival = self.network.lock().arrivals.get_mut(&self.us)?.pop_front()?;
        Some(match arrival {
            Arrival::Frame(from, frame) => {
                self.lent = frame;
                Event::Frame(peer(from), &self.lent)
            }
            Arrival::Finished(with, token, result) => Event::Finished(peer(with), token, result),
        })
    }

    fn drained(&mut self, _: Peer) -> Result<bool, TransportError> {
        Ok(true)
    }
}

// SAFETY: `perform` checks that all it touches is lent.
unsafe impl Bulk for Port {
    fn plan(&self, _: Peer, _: Memory<'_>) -> Plan {
        self.network.lock().plan
    }

    unsafe fn register(
        &mut self,
        peer: Peer,
        memory: Memory<'_>,
        _: Access,
        key: &mut Vec<u8>,
    ) -> Result<Grant, TransportError> {
        let (range, mut network) = (addresses(memory), self.network.lock());
        network.check_lent(&range);
        if network.refuses() {
            return Err("refused".into());
        }
        network.grants_issued += 1;
        let grant = network.grants_issued;
        key.extend(bytemuck::bytes_of(&[grant, range.start as u64]));
        network.grants.insert(grant, ((self.us, peer.id().0), range));
        Ok(Grant(grant))
    }

    fn revoke(&mut self, _: Peer, grant: Grant) {
        assert!(self.network.lock().grants.remove(&grant.0).is_some(), "revoked twice");
    }

    unsafe fn read(
        &mut self,
        peer: Peer,
        key: &[u8],
        offset: usize,
        into: Memory<'_>,
        token: Token,
    ) -> Result<Started, TransportError> {
        self.start((peer, token), (Access::Read, key, offset), into)
    }

    unsafe fn write(
        &mut self,
        peer: Peer,
        key: &[u8],
        from: Memory<'_>,
        token: Token,
    ) -> Result<Started, TransportError> {
        self.start((peer, token), (Access::Write, key, 0), from)
    }

    fn abort(&mut self, _: Peer, token: Token) {
        let transfers = &mut self.network.lock().transfers;
        let found = transfers.iter().position(|it| (it.pair.0, it.token) == (self.us, token));
        transfers.remove(found.expect("only a pending transfer is aborted"));
    }
}
