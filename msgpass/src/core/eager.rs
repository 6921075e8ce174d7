//! The way of a short message: from a send to its transport, and from a transport to its receive.
//!
//! This is compiled once for each type of transport. So a message costs one indirect call at most,
//! and the transport's own code sees a header of a known length.

use std::fmt::Display;

use farside_fabric::internal::transport::between_polls;

use super::credit::{Credit, Lane};
use super::envelope::{CLASS, COLLECTIVE, Envelope, Member, Pattern, REPLY, TAGGED};
use super::frame::{EAGER, FORM, TRUNCATED, first_word};
use super::request::{Kind, Owner, Receipt, RequestId, Site, State};
use super::session::Connection;
use super::{Context, Protocol, Topic, TransportIndex, Transports};
use crate::data::{Data, Element, unusual};
use crate::transport::{Bulk, Event, Token, TransportError};
use crate::{HandlerId, Peer};

/// Any transport, with the code of this file compiled for it.
pub(crate) trait Port: Bulk {
    /// False if it is busy, or has failed. The caller counts the frame.
    fn send_short(&mut self, to: &mut Connection, header: u64, payload: &[u8]) -> bool;

    /// The same for a collective, whose header has a second word.
    fn send_signed(&mut self, to: &mut Connection, header: (u64, u32), payload: &[u8]) -> bool;

    /// The one loop by which frames arrive. It polls so many times for the first, and then takes
    /// more for as long as they are short messages and receives stand in line for them.
    fn deliver(
        &mut self,
        protocol: &mut Protocol,
        active: &mut ActiveMessage,
        index: TransportIndex,
        polls: u32,
    ) -> Delivery;
}

/// What a look at a transport came to.
pub(crate) enum Delivery {
    Nothing,
    Handled,
    /// An [`ActiveMessage`] is ready for its handler.
    Active,
    Trouble(Box<Trouble>),
}

pub(crate) enum Trouble {
    /// Nothing more can be taken from this member, for this reason.
    Broken(Member, String),
    /// A transport has spoken of a peer that it does not serve.
    Stranger(TransportIndex, Peer),
}

impl<T: Bulk> Port for T {
    fn send_short(&mut self, to: &mut Connection, header: u64, payload: &[u8]) -> bool {
        self.try_send_at_once(to.peer, &[&header.to_le_bytes(), payload])
            || send_short_anyhow(self, to, header, payload)
    }

    fn send_signed(&mut self, to: &mut Connection, header: (u64, u32), payload: &[u8]) -> bool {
        let words = [header.0, header.1.into()].map(u64::to_le_bytes);
        self.try_send_at_once(to.peer, &[words.as_flattened(), payload])
            || send_signed_anyhow(self, to, header, payload)
    }

    fn deliver(
        &mut self,
        protocol: &mut Protocol,
        active: &mut ActiveMessage,
        index: TransportIndex,
        mut polls: u32,
    ) -> Delivery {
        /// So that other transports, and whoever waits for the first of these, get their turn.
        const BURST: u32 = 64;
        let mut room = BURST;
        loop {
            let (peer, frame) = match self.poll() {
                Some(Event::Frame(peer, frame)) => (peer, frame),
                Some(Event::Failed(peer, error)) => {
                    return protocol.handle_failure(index, peer, error);
                }
                Some(Event::Finished(peer, token, result)) => {
                    return protocol.handle_finished_transfer(index, (peer, token), result);
                }
                Some(_) => return Delivery::Handled,
                None if room < BURST => return Delivery::Handled,
                None if polls <= 1 => return Delivery::Nothing,
                None => {
                    polls -= 1;
                    between_polls();
                    continue;
                }
            };
            let Some((from, session)) = protocol.sessions.served_by(index, peer.id()) else {
                return stranger(index, peer);
            };
            session.connection.counters.frames_received.add(1);
            let Some((&header, payload)) = frame.split_first_chunk() else {
                return protocol.deliver_any(from, frame, active);
            };
            let word = u64::from_le_bytes(header);
            if word & (FORM | CLASS) != EAGER | TAGGED {
                return match (word & FORM, word & CLASS) {
                    (EAGER, COLLECTIVE) => protocol.deliver_signed(from, word, payload),
                    (EAGER, _) => {
                        active.fill(Envelope::from_header(from, word, 0), payload);
                        Delivery::Active
                    }
                    _ => protocol.deliver_any(from, frame, active),
                };
            }
            let (envelope, element) =
                (Envelope::tagged(from, word), Element::from_bits(word as u8));
            protocol.receive_eager(envelope, element, payload);
            room -= 1;
            if room == 0 || !protocol.posted.has_a_line() {
                return Delivery::Handled;
            }
        }
    }
}

#[inline(never)]
fn send_short_anyhow(it: &mut impl Bulk, to: &mut Connection, header: u64, payload: &[u8]) -> bool {
    let attempt = it.try_send(to.peer, &[&header.to_le_bytes(), payload]);
    to.is_taken(attempt)
}

#[inline(never)]
fn send_signed_anyhow(
    it: &mut impl Bulk,
    to: &mut Connection,
    header: (u64, u32),
    payload: &[u8],
) -> bool {
    let words = [header.0, header.1.into()].map(u64::to_le_bytes);
    let attempt = it.try_send(to.peer, &[words.as_flattened(), payload]);
    to.is_taken(attempt)
}

/// Whether a new receive found its message waiting. If so, a flush must follow.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Posting {
    Waits,
    Matched,
}

impl Protocol {
    /// Sends a message as one frame, now, if nothing stands in the way. It needs no request.
    #[inline(always)]
    pub(crate) fn try_send_eager(
        &mut self,
        transports: &mut Transports,
        envelope: Envelope,
        data: &Data<'_>,
    ) -> bool {
        let (session, lane) = (&mut self.sessions[envelope.member()], Lane::of(envelope));
        let cost = match envelope.class() {
            REPLY => Credit::default(),
            _ => Credit::eager(lane, data.len()),
        };
        // A session that is not due has nothing queued that this would overtake, or has no credit.
        if data.len() >= session.connection.short {
            return false;
        }
        let Some(payload) = data.bytes(0..data.len()) else { return false };
        let credit = &mut session.lanes[lane as usize].credit;
        let (to, header) = (&mut session.connection, first_word(EAGER, envelope, data.element()));
        let is_sent = credit.overdraw(cost)
            && match (envelope.class(), &mut transports[to.transport]) {
                (COLLECTIVE, port) => port.send_signed(to, (header, envelope.signature()), payload),
                (_, port) => port.send_short(to, header, payload),
            };
        if is_sent {
            to.counters.frames_sent.add(1);
        } else {
            credit.refund(cost);
        }
        is_sent
    }

    /// Sends a reply of any length, or queues it. A flush must follow.
    #[inline(always)]
    pub(crate) fn reply(
        &mut self,
        transports: &mut Transports,
        (to, handler): (Member, HandlerId),
        data: &Data<'_>,
    ) {
        let envelope = Envelope::new(to, Context::FIRST, Topic::Reply(handler));
        if !self.try_send_eager(transports, envelope, data) {
            self.sessions.touch(to).queue_message(envelope, data);
        }
    }

    /// Starts a receive.
    #[inline(always)]
    pub(crate) fn post(
        &mut self,
        (kind, pattern): (Kind, Pattern),
        data: Data<'static>,
        site: Site,
    ) -> (RequestId, Posting) {
        let id = self.requests.insert((kind, pattern), data, self.order.advance(), site);
        if self.contexts.has_messages() {
            unusual();
            if self.take_queued(id.slot()) {
                return (id, Posting::Matched);
            }
        }
        self.posted.push(&mut self.requests, id.slot());
        (id, Posting::Waits)
    }

    /// Gives a message that came in one frame to the earliest receive, or else queues it.
    #[inline(always)]
    fn receive_eager(&mut self, envelope: Envelope, element: Element, payload: &[u8]) {
        let (length, lane) = (payload.len(), Lane::of(envelope));
        if let Some((slot, receive)) = self.posted.first_for(&mut self.requests, envelope)
            && receive.data.try_fill(payload, element)
        {
            self.posted.take_first(receive);
            (receive.key, receive.order) = (envelope.exactly(), self.order.advance());
            receive.state = State::Complete;
            self.outcomes += 1;
            if receive.owner != Owner::CALLER {
                self.tell_owner(slot);
            }
            return self.sessions.repay(envelope.member(), lane, Credit::eager(lane, length));
        }
        unusual();
        self.match_or_queue(envelope, element, payload);
    }

    /// For a short message of a collective, whose header has a second word.
    #[inline(never)]
    fn deliver_signed(&mut self, from: Member, word: u64, rest: &[u8]) -> Delivery {
        let Some((&signature, payload)) = rest.split_first_chunk() else {
            return broken(from, &TRUNCATED);
        };
        let signature = u64::from_le_bytes(signature) as u32;
        let envelope = Envelope::from_header(from, word | COLLECTIVE, signature);
        self.receive_eager(envelope, Element::from_bits(word as u8), payload);
        Delivery::Handled
    }

    /// For a frame that is not a whole message.
    #[inline(never)]
    fn deliver_any(&mut self, from: Member, frame: &[u8], active: &mut ActiveMessage) -> Delivery {
        match self.handle_frame(from, frame, active) {
            Ok(false) => Delivery::Handled,
            Ok(true) => Delivery::Active,
            Err(malformed) => broken(from, &malformed),
        }
    }

    /// Releases a request if it is complete and its caller has the buffer. Gives its message.
    #[inline(always)]
    pub(crate) fn try_collect(&mut self, id: RequestId) -> Option<Receipt> {
        self.requests.remove_if_plain(id)
    }

    #[cold]
    #[inline(never)]
    fn handle_failure(&self, index: TransportIndex, peer: Peer, error: TransportError) -> Delivery {
        match self.sessions.served_by(index, peer.id()) {
            Some((member, _)) => broken(member, &error),
            None => stranger(index, peer),
        }
    }

    #[inline(never)]
    fn handle_finished_transfer(
        &mut self,
        index: TransportIndex,
        (peer, token): (Peer, Token),
        result: Result<(), TransportError>,
    ) -> Delivery {
        let Some((member, _)) = self.sessions.served_by(index, peer.id()) else {
            return stranger(index, peer);
        };
        self.handle_bulk_end(member, token, result);
        Delivery::Handled
    }
}

#[cold]
#[inline(never)]
fn broken(member: Member, cause: &dyn Display) -> Delivery {
    Delivery::Trouble(Box::new(Trouble::Broken(member, cause.to_string())))
}

#[cold]
#[inline(never)]
fn stranger(index: TransportIndex, peer: Peer) -> Delivery {
    Delivery::Trouble(Box::new(Trouble::Stranger(index, peer)))
}

/// An active message or a reply, copied out of its frame so that its handler can use the transport.
#[derive(Debug)]
pub(crate) struct ActiveMessage {
    pub(crate) envelope: Envelope,
    length: usize,
    /// At least `length` bytes.
    buffer: Vec<u8>,
}

impl ActiveMessage {
    /// What the buffer keeps after a long message.
    const KEPT: usize = 64 << 10;

    pub(crate) fn new() -> Self {
        Self { envelope: Envelope::from_header(Member(0), 0, 0), length: 0, buffer: vec![0; 256] }
    }

    #[inline(always)]
    pub(crate) fn payload(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    #[inline(always)]
    pub(super) fn fill(&mut self, envelope: Envelope, payload: &[u8]) {
        (self.envelope, self.length) = (envelope, payload.len());
        match self.buffer.get_mut(..payload.len()) {
            Some(room) => Data::new_mut(room).unpack(0, payload),
            None => self.adopt(envelope, payload.to_vec()),
        }
    }

    #[cold]
    pub(super) fn adopt(&mut self, envelope: Envelope, payload: Vec<u8>) {
        *self = Self { envelope, length: payload.len(), buffer: payload };
    }

    /// For when its handler has returned.
    #[inline(always)]
    pub(crate) fn trim(&mut self) {
        if self.length > Self::KEPT {
            *self = Self::new();
        }
    }
}
