//! What an endpoint keeps for one peer.

use std::collections::HashMap;

use super::frame::{Envelope, Header, Transfer};
use super::outbox::Outbox;
use crate::{Error, HandlerId, Peer, Result};

/// Requests in flight to one peer. The credit for one comes back behind its reply, so this also
/// bounds the replies that the peer may have to queue.
const REQUEST_WINDOW: u32 = 2048;
/// Bytes of tagged messages that one peer may have to hold for us.
const EAGER_WINDOW: usize = 1 << 20;
/// A longer message waits for its receive, and is then copied straight into it.
const EAGER_LIMIT: usize = 64 << 10;
/// What holding a message costs besides its payload.
const OVERHEAD: usize = 64;

/// What a message took from its sender's credit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Credit {
    pub(super) requests: u32,
    pub(super) bytes: usize,
}

impl Credit {
    /// The cost of a message that is sent without waiting for the receiver.
    #[inline]
    pub(crate) fn cost(envelope: Envelope, length: usize) -> Self {
        match envelope {
            Envelope::Request(_) => Self { requests: 1, bytes: 0 },
            Envelope::Reply(_) => Self::default(),
            Envelope::Tagged(_) => Self { requests: 0, bytes: length.saturating_add(OVERHEAD) },
        }
    }

    #[inline]
    fn add(&mut self, more: Self) {
        self.requests = self.requests.saturating_add(more.requests);
        self.bytes = self.bytes.saturating_add(more.bytes);
    }
}

#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) peer: Peer,
    /// These go before anything else that is sent.
    pub(crate) outbox: Outbox,
    /// The most payload in one frame.
    pub(crate) max_payload: usize,
    /// The latest of our offers that the peer has accepted.
    pub(crate) accepted: Option<Transfer>,
    /// Messages that are arriving in pieces, and have no receive to go into.
    pub(super) assemblies: HashMap<Transfer, Assembly>,
    /// The peer's, in order.
    handlers: Box<[HandlerId]>,
    eager_limit: usize,
    credit: Credit,
    owed: Credit,
    last_transfer: Transfer,
}

#[derive(Debug)]
pub(super) struct Assembly {
    pub(super) envelope: Envelope,
    pub(super) length: usize,
    pub(super) cost: Credit,
    pub(super) bytes: Vec<u8>,
}

impl Session {
    pub(crate) fn new(peer: Peer, max_frame: usize, mut handlers: Vec<HandlerId>) -> Self {
        handlers.sort();
        Self {
            peer,
            outbox: Outbox::new(),
            max_payload: max_frame - Header::SHORT,
            accepted: None,
            assemblies: HashMap::new(),
            handlers: handlers.into(),
            eager_limit: EAGER_LIMIT,
            credit: Credit { requests: REQUEST_WINDOW, bytes: EAGER_WINDOW },
            owed: Credit::default(),
            last_transfer: Transfer::default(),
        }
    }

    /// For the session with ourselves, where a send that waited for its receive would never end.
    pub(crate) fn always_eager(mut self) -> Self {
        (self.eager_limit, self.credit.bytes) = (usize::MAX, usize::MAX);
        self
    }

    #[inline]
    pub(crate) fn check_handler(&self, handler: HandlerId) -> Result<()> {
        match self.handlers.binary_search(&handler) {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::UnknownHandler { node: self.peer.id(), handler }),
        }
    }

    #[inline]
    pub(crate) fn is_eager(&self, length: usize) -> bool {
        length <= self.eager_limit
    }

    #[inline]
    pub(crate) fn can_afford(&self, cost: Credit) -> bool {
        self.credit.requests >= cost.requests && self.credit.bytes >= cost.bytes
    }

    #[inline]
    pub(crate) fn spend(&mut self, cost: Credit) {
        self.credit.requests -= cost.requests;
        self.credit.bytes -= cost.bytes;
    }

    pub(super) fn handle_credit(&mut self, credit: Credit) {
        self.credit.add(credit);
    }

    /// Notes that one of the peer's messages is dealt with. Credit goes back in batches.
    #[inline]
    pub(crate) fn repay(&mut self, cost: Credit) {
        self.owed.add(cost);
        if self.owed.requests >= REQUEST_WINDOW / 4 || self.owed.bytes >= EAGER_WINDOW / 4 {
            let Credit { requests, bytes } = std::mem::take(&mut self.owed);
            self.outbox.push(Header::Credit { requests, bytes }, &[]);
        }
    }

    pub(crate) fn new_transfer(&mut self) -> Transfer {
        self.last_transfer.0 = self.last_transfer.0.wrapping_add(1);
        self.last_transfer
    }

    #[inline]
    pub(crate) fn queue_reply(&mut self, handler: HandlerId, payload: &[u8]) {
        if payload.len() <= self.max_payload {
            self.outbox.push(Header::Whole(Envelope::Reply(handler)), payload);
        } else {
            self.queue_in_pieces(Envelope::Reply(handler), payload);
        }
    }

    fn queue_in_pieces(&mut self, envelope: Envelope, payload: &[u8]) {
        let transfer = self.new_transfer();
        self.outbox.push(Header::Begin { transfer, envelope, length: payload.len() }, &[]);
        for piece in payload.chunks(self.max_payload) {
            self.outbox.push(Header::Data(transfer), piece);
        }
    }
}
