//! What an engine and its caller do round the protocol.

use std::ops::Range;
use std::panic::Location;

use farside_fabric::internal::testing::imagined_peer;

use super::network::{FRAME, Port, Shared};
use crate::core::{
    ActiveMessage, Context, Delivery, Envelope, Kind, Limits, Member, Pattern, Posting, Protocol,
    Request, RequestId, Route, Session, TransportIndex, Transports,
};
use crate::data::{Aliased, Data, KeepAlive, Seal};
use crate::transport::{FramesOnly, Loopback};
use crate::{BufferMut, Departure, HandlerId, Layout, NodeId, Tag};

pub(super) const RANKS: u32 = 3;
/// Small enough for every limit to be met often.
pub(super) const LIMITS: Limits =
    Limits { active: 4, envelopes: 5, bytes: 200, eager: 100, eager_unregistered: 100 };
pub(super) const HANDLER: HandlerId = HandlerId(0);
/// What lies between the bytes of a scattered buffer.
const GAP: u8 = 0x5a;

/// A buffer that tells the network for how long transfers may use it.
pub(super) struct Watched {
    memory: Vec<u8>,
    stride: usize,
    addresses: Range<usize>,
    network: Shared,
}

impl Watched {
    fn new(bytes: &[u8], network: &Shared) -> Self {
        let stride = if network.lock().random.u8(..5) == 0 { 2 } else { 1 };
        let mut memory: Vec<_> =
            bytes.iter().flat_map(|&it| [it, GAP].into_iter().take(stride)).collect();
        let start = memory.as_mut_ptr().addr();
        let addresses = start..start + memory.len();
        network.lock().lent.push(addresses.clone());
        Self { memory, stride, addresses, network: network.clone() }
    }

    /// # Safety
    ///
    /// The simulation releases each request before it uses or drops the buffer.
    unsafe fn lend(&mut self) -> Data<'static> {
        let layout = Layout::strided(self.memory.len() / self.stride, 1, self.stride).unwrap();
        // SAFETY: as the caller promises.
        unsafe { data_of(&mut layout.of_mut(&mut self.memory).unwrap()).extend() }
    }

    pub(super) fn bytes(&self) -> Vec<u8> {
        let cells = || self.memory.chunks(self.stride);
        assert!(cells().all(|cell| cell[1..].iter().all(|&it| it == GAP)), "a gap was written");
        cells().map(|cell| cell[0]).collect()
    }

    pub(super) fn keep_alive(self) -> KeepAlive {
        Aliased::new(self).keep_alive()
    }
}

fn data_of(buffer: &mut impl BufferMut) -> Data<'_> {
    buffer.data_mut(Seal)
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.network.lock().take_back(&self.addresses);
    }
}

pub(super) struct Rank {
    pub(super) transports: Transports,
    pub(super) protocol: Protocol,
    pub(super) active: ActiveMessage,
    network: Shared,
}

/// A request as its caller holds it.
pub(super) struct Held {
    pub(super) id: RequestId,
    pub(super) buffer: Watched,
    pub(super) is_owned: bool,
}

impl Rank {
    pub(super) fn new(us: u32, network: &Shared) -> Self {
        let way = (TransportIndex(0), FRAME);
        let session = |id| (id, Session::new(imagined_peer(id), way, LIMITS, vec![HANDLER]));
        let port = Port { us, network: network.clone(), lent: Vec::new() };
        Self {
            transports: Transports::new(vec![
                Route { name: "simulated".to_owned(), transport: Box::new(port) },
                Route {
                    name: "unused".to_owned(),
                    transport: Box::new(FramesOnly(Loopback::default())),
                },
            ]),
            protocol: Protocol::new((0..RANKS).map(NodeId).map(session).collect()),
            active: ActiveMessage::new(),
            network: network.clone(),
        }
    }

    pub(super) fn request(&self, held: &Held) -> &Request {
        self.protocol.request(held.id).unwrap()
    }

    pub(super) fn flush(&mut self) {
        self.protocol.flush(&mut self.transports, |_| unreachable!("no send fails here"));
    }

    /// A flush must follow.
    pub(super) fn deliver(&mut self) -> Delivery {
        self.transports.deliver(&mut self.protocol, &mut self.active, 2)
    }

    /// As a wait does that has lasted.
    pub(super) fn start_backlogs(&mut self, at_once: bool) -> bool {
        let has_copied = self.protocol.has_stuck_sends(at_once)
            && self.protocol.start_backlogs(&mut self.transports);
        self.flush();
        has_copied
    }

    /// `None` if it left at once.
    pub(super) fn send(
        &mut self,
        what: (Kind, Envelope),
        bytes: &[u8],
        is_owned: bool,
    ) -> Option<Held> {
        let mut buffer = Watched::new(bytes, &self.network);
        // SAFETY: the data is dropped here, or with a request that is held with its buffer.
        let data = unsafe { buffer.lend() };
        if what.0 == Kind::Send && self.protocol.try_send_eager(&mut self.transports, what.1, &data)
        {
            return None;
        }
        let id = self.protocol.send(what, data, Location::caller());
        self.flush();
        Some(Held { id, buffer, is_owned })
    }

    pub(super) fn post(
        &mut self,
        from: Option<u32>,
        tag: Option<u32>,
        (room, is_owned): (usize, bool),
    ) -> Held {
        let mut buffer = Watched::new(&vec![0; room], &self.network);
        let kind = if is_owned { Kind::OwningReceive } else { Kind::BorrowingReceive };
        let pattern = Pattern::new(from.map(Member), Context::FIRST, tag.map(Tag));
        // SAFETY: as in `send`.
        let data = unsafe { buffer.lend() };
        let (id, posting) = self.protocol.post((kind, pattern), data, Location::caller());
        if posting == Posting::Matched {
            self.flush();
        }
        Held { id, buffer, is_owned }
    }

    /// An owned buffer is handed over if it must be, and sometimes when it need not.
    pub(super) fn withdraw(&mut self, Held { id, buffer, is_owned }: Held) {
        let mut kept = Some(buffer);
        let gives = self.protocol.is_exposed(id) || self.network.lock().random.bool();
        self.protocol.withdraw(id, kept.take_if(|_| is_owned && gives).map(Watched::keep_alive));
        self.flush();
    }

    /// As an engine does once a peer's last frame has been handled.
    pub(super) fn lose(&mut self, member: Member, may_wake: bool) {
        let connection = &mut self.protocol.sessions[member].connection;
        connection.note_disconnected();
        self.transports[connection.transport].disconnect(connection.peer);
        let departure = if may_wake { Departure::Suspected } else { Departure::Exited };
        self.protocol.handle_loss(member, departure, false);
        self.flush();
    }
}
