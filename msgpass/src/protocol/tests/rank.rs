//! What an engine and its caller do round the protocol.

use std::ops::Range;
use std::panic::Location;

use farside_fabric::internal::testing::imagined_peer;

use super::network::{FRAME, Port, Shared};
use crate::Departure;
use crate::buffer::{Keep, Loan, space_in};
use crate::matching::{Context, Member, Pattern, Topic};
use crate::protocol::{Envelope, Limits, Mode, OperationId, Protocol, Session, Tenure};
use crate::routes::{Route, Routes};
use crate::{HandlerId, NodeId, Tag};

pub(super) const RANKS: u32 = 3;
/// Small enough for every limit to be met often.
pub(super) const LIMITS: Limits =
    Limits { requests: 3, envelopes: 5, bytes: 200, eager: 100, copied: 100 };
pub(super) const HANDLER: HandlerId = HandlerId(0);

/// A buffer that tells the network for how long transfers may use it.
pub(super) struct Watched {
    pub(super) bytes: Vec<u8>,
    addresses: Range<usize>,
    network: Shared,
}

impl Watched {
    pub(super) fn new(mut bytes: Vec<u8>, network: &Shared) -> Self {
        let start = bytes.as_mut_ptr().addr();
        let addresses = start..start + bytes.len();
        network.lock().lent.push(addresses.clone());
        Self { bytes, addresses, network: network.clone() }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.network.lock().take_back(&self.addresses);
    }
}

pub(super) struct Rank {
    pub(super) routes: Routes,
    pub(super) protocol: Protocol,
    network: Shared,
}

/// An operation as its caller holds it.
pub(super) struct Held {
    pub(super) id: OperationId,
    pub(super) buffer: Watched,
    pub(super) is_owned: bool,
}

impl Rank {
    pub(super) fn new(us: u32, network: &Shared) -> Self {
        let session = |id| (id, Session::new(imagined_peer(id), (0, FRAME), LIMITS, vec![HANDLER]));
        let transport = Box::new(Port { us, network: network.clone() });
        Self {
            routes: Routes::new(vec![Route { name: "simulated".to_owned(), transport }]),
            protocol: Protocol::new((0..RANKS).map(NodeId).map(session).collect()),
            network: network.clone(),
        }
    }

    pub(super) fn flush(&mut self) {
        self.protocol.flush(&mut self.routes, |_| unreachable!("no send fails here"));
    }

    /// `None` if it left at once.
    pub(super) fn send(
        &mut self,
        (to, envelope): (Member, Envelope),
        bytes: Vec<u8>,
        (mode, is_owned): (Mode, bool),
    ) -> Option<Held> {
        if mode == Mode::Standard
            && self.protocol.send_at_once(&mut self.routes, to, envelope, &bytes)
        {
            return None;
        }
        let buffer = Watched::new(bytes, &self.network);
        // SAFETY: the simulation releases each operation before it drops the buffer.
        let loan = unsafe { Loan::new(&buffer.bytes) };
        let id = self.protocol.send(to, envelope, loan, mode, Location::caller());
        self.flush();
        Some(Held { id, buffer, is_owned })
    }

    pub(super) fn post(
        &mut self,
        from: Option<u32>,
        tag: Option<u32>,
        (room, is_owned): (usize, bool),
    ) -> Held {
        let (from, topic) = (from.map(Member), tag.map(|tag| Topic::Tag(Tag(tag))));
        let mut buffer = Watched::new(vec![0; room], &self.network);
        let tenure = if is_owned { Tenure::Owned } else { Tenure::Borrowed };
        // SAFETY: as in `send`.
        let space = unsafe { space_in(&mut buffer.bytes, tenure) };
        let pattern = Pattern { context: Context::FIRST, from, topic };
        let id = self.protocol.post(pattern, space, Location::caller());
        self.flush();
        Held { id, buffer, is_owned }
    }

    pub(super) fn withdraw(&mut self, Held { id, buffer, is_owned }: Held) {
        let mut borrowed = Some(buffer);
        let keep = borrowed.take_if(|_| is_owned).map(|buffer| Box::new(buffer) as Keep);
        self.protocol.withdraw(id, keep);
        self.flush();
    }

    /// As an engine does once a peer's last frame has been handled.
    pub(super) fn lose(&mut self, member: Member, may_wake: bool) {
        let link = &mut self.protocol.sessions[member].link;
        link.is_connected = false;
        self.routes.all[0].transport.disconnect(link.peer);
        self.protocol.handle_loss(
            member,
            if may_wake { Departure::Suspected } else { Departure::Exited },
            false,
        );
        self.flush();
    }
}
