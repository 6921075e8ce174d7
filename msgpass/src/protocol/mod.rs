//! Matching, reassembly and credits, as a state machine with no I/O and no clock.
//!
//! Frames come in through [`Protocol::handle_frame`]. What must be sent in answer goes into the
//! sender's outbox, for the engine to hand to a transport.

mod frame;
mod outbox;
mod receive;
mod session;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::VecDeque;

use farside_fabric::internal::PeerMap;
pub(crate) use frame::{Envelope, Header, Malformed, Transfer};
pub(crate) use receive::{Label, Pattern, Receive, Sink};
pub(crate) use session::{Credit, Session};

use self::receive::{State, Unexpected};
use self::session::Assembly;
use crate::HandlerId;

#[derive(Debug)]
pub(crate) struct Protocol {
    /// One for each member, ourselves included, so a position is a rank.
    pub(crate) sessions: PeerMap<Session>,
    /// In order of arrival.
    unexpected: VecDeque<(Label, Unexpected)>,
}

/// An active message that is ready for its handler.
#[derive(Debug)]
pub(crate) struct Call<'a> {
    pub(crate) handler: HandlerId,
    pub(crate) is_request: bool,
    pub(crate) payload: Cow<'a, [u8]>,
}

/// The receive that the endpoint is waiting in, if any.
pub(crate) type Posted<'r, 'a> = Option<&'r mut Receive<'a>>;

impl Protocol {
    pub(crate) fn new(sessions: PeerMap<Session>) -> Self {
        Self { sessions, unexpected: VecDeque::new() }
    }

    #[inline(always)]
    pub(crate) fn handle_frame<'f>(
        &mut self,
        from: usize,
        frame: &'f [u8],
        posted: Posted<'_, '_>,
    ) -> Result<Option<Call<'f>>, Malformed> {
        let Some((envelope, payload)) = Header::decode_whole(frame) else {
            return self.handle_any_frame(from, frame, posted);
        };
        let cost = Credit::cost(envelope, payload.len());
        Ok(self.deliver(from, envelope, payload.into(), cost, posted))
    }

    #[inline(never)]
    fn handle_any_frame<'f>(
        &mut self,
        from: usize,
        frame: &'f [u8],
        posted: Posted<'_, '_>,
    ) -> Result<Option<Call<'f>>, Malformed> {
        let (header, payload) = Header::decode(frame)?;
        let session = &mut self.sessions[from];
        match header {
            Header::Whole(_) => return self.handle_frame(from, frame, posted),
            Header::Data(transfer) => return self.handle_data(from, transfer, payload, posted),
            Header::Begin { transfer, envelope, length } => {
                let cost = Credit::cost(envelope, length);
                let claimed = matches!(envelope, Envelope::Tagged(tag)
                    if posted.is_some_and(|r| r.start(Label { from, tag, length }, transfer, cost)));
                if !claimed {
                    let assembly = Assembly { envelope, length, cost, bytes: Vec::new() };
                    session.assemblies.insert(transfer, assembly);
                }
            }
            Header::Offer { transfer, tag, length } => {
                let label = Label { from, tag, length };
                if posted.is_some_and(|receive| receive.start(label, transfer, Credit::default())) {
                    session.outbox.push(Header::Accept(transfer), &[]);
                } else {
                    self.unexpected.push_back((label, Unexpected::Offered(transfer)));
                }
            }
            Header::Accept(transfer) => session.accepted = Some(transfer),
            Header::Cancel(transfer) => self.handle_cancel(from, transfer, posted),
            Header::Credit { requests, bytes } => session.handle_credit(Credit { requests, bytes }),
        }
        Ok(None)
    }

    fn handle_data(
        &mut self,
        from: usize,
        transfer: Transfer,
        piece: &[u8],
        mut posted: Posted<'_, '_>,
    ) -> Result<Option<Call<'static>>, Malformed> {
        const TOO_LONG: Malformed = Malformed("more data than it announced");
        let session = &mut self.sessions[from];
        if let Some(receive) = posted.as_mut().filter(|r| r.is_filled_by(from, transfer))
            && let State::Filling { label, filled, cost, .. } = &mut receive.state
        {
            let room = receive.sink.bytes()[*filled..label.length].get_mut(..piece.len());
            room.ok_or(TOO_LONG)?.copy_from_slice(piece);
            *filled += piece.len();
            if *filled == label.length {
                session.repay(*cost);
                receive.state = State::Done(*label);
            }
            return Ok(None);
        }

        let mut assembly = session
            .assemblies
            .remove(&transfer)
            .ok_or(Malformed("data that it never announced"))?;
        assembly.bytes.extend_from_slice(piece);
        match assembly.bytes.len().cmp(&assembly.length) {
            std::cmp::Ordering::Greater => Err(TOO_LONG),
            std::cmp::Ordering::Less => {
                session.assemblies.insert(transfer, assembly);
                Ok(None)
            }
            std::cmp::Ordering::Equal => {
                let Assembly { envelope, bytes, cost, .. } = assembly;
                Ok(self.deliver(from, envelope, bytes.into(), cost, posted))
            }
        }
    }

    fn handle_cancel(&mut self, from: usize, transfer: Transfer, posted: Posted<'_, '_>) {
        if let Some(receive) = posted.filter(|receive| receive.is_filled_by(from, transfer)) {
            if let State::Filling { cost, .. } = std::mem::replace(&mut receive.state, State::New) {
                self.sessions[from].repay(cost);
            }
        } else if let Some(assembly) = self.sessions[from].assemblies.remove(&transfer) {
            self.sessions[from].repay(assembly.cost);
        } else {
            self.unexpected.retain(|(label, message)| {
                label.from != from || !matches!(message, Unexpected::Offered(t) if *t == transfer)
            });
        }
    }

    #[inline(always)]
    fn deliver<'f>(
        &mut self,
        from: usize,
        envelope: Envelope,
        payload: Cow<'f, [u8]>,
        cost: Credit,
        posted: Posted<'_, '_>,
    ) -> Option<Call<'f>> {
        match envelope {
            Envelope::Request(handler) => Some(Call { handler, is_request: true, payload }),
            Envelope::Reply(handler) => Some(Call { handler, is_request: false, payload }),
            Envelope::Tagged(tag) => {
                let label = Label { from, tag, length: payload.len() };
                if posted.is_some_and(|receive| receive.take(label, &payload)) {
                    self.sessions[from].repay(cost);
                } else {
                    self.unexpected.push_back((label, Unexpected::Held(payload.into(), cost)));
                }
                None
            }
        }
    }

    /// Matches a new receive against the messages that have already arrived, and gives the sender
    /// of the one that it takes. To be called before each frame: a cancellation makes it new again.
    ///
    /// A message that is still being assembled needs no place in that queue: its sender sends no
    /// other tagged message until it is complete.
    #[inline]
    pub(crate) fn post(&mut self, receive: &mut Receive<'_>) -> Option<usize> {
        if !matches!(receive.state, State::New) {
            return None;
        }
        receive.state = State::Posted;
        let position = self.unexpected.iter().position(|(label, _)| receive.wants(*label))?;
        let (label, message) = &self.unexpected[position];
        let (from, session) = (label.from, &mut self.sessions[label.from]);
        match *message {
            Unexpected::Held(ref payload, cost) if receive.take(*label, payload) => {
                session.repay(cost);
            }
            Unexpected::Offered(transfer) if receive.start(*label, transfer, Credit::default()) => {
                session.outbox.push(Header::Accept(transfer), &[]);
            }
            _ => return None,
        }
        self.unexpected.remove(position);
        Some(from)
    }

    /// Ends a receive that has not completed. A message that it had begun is kept for the next.
    pub(crate) fn withdraw(&mut self, receive: Receive<'_>) {
        if let State::Filling { label, transfer, filled, cost } = receive.state {
            let (envelope, length) = (Envelope::Tagged(label.tag), label.length);
            let bytes = receive.sink.bytes()[..filled].to_vec();
            let assembly = Assembly { envelope, length, cost, bytes };
            self.sessions[label.from].assemblies.insert(transfer, assembly);
        }
    }

    /// Drops what can never complete now that a peer is gone. Its whole messages stay.
    pub(crate) fn handle_loss(&mut self, peer: usize) {
        self.sessions[peer].assemblies.clear();
        (self.unexpected).retain(|(label, message)| {
            label.from != peer || matches!(message, Unexpected::Held(..))
        });
    }
}
