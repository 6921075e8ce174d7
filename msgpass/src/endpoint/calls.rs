//! The blocking calls: each sends what it can, and steps the engine while it waits.

use std::time::Duration;

use farside_fabric::internal::{Step, name_nodes, wait};

use super::engine::Engine;
use crate::protocol::{Credit, Envelope, Header, Label, Pattern, Receive, Sink, Transfer};
use crate::{Deadline, Error, HandlerId, PeerLost, Result, Tag};

/// The most frames that one call handles without waiting, so that a flood cannot hold it for ever.
const BURST: usize = 256;

/// Why a send stopped short.
enum Stop {
    Lost(PeerLost),
    Late(&'static str),
}

impl Engine {
    /// Handles what has arrived, and says how many steps that took.
    pub(super) fn steps(&mut self) -> usize {
        (0..BURST).take_while(|_| self.step(None)).count()
    }

    #[inline]
    pub(super) fn send_request(
        &mut self,
        to: usize,
        handler: HandlerId,
        payload: &[u8],
    ) -> Result<()> {
        self.protocol.sessions[to].check_handler(handler)?;
        self.send(to, Envelope::Request(handler), payload)
    }

    #[inline]
    pub(crate) fn send_tagged(&mut self, to: usize, tag: Tag, payload: &[u8]) -> Result<()> {
        self.send(to, Envelope::Tagged(tag), payload)
    }

    #[inline(always)]
    fn send(&mut self, to: usize, envelope: Envelope, payload: &[u8]) -> Result<()> {
        self.refresh();
        let (session, cost) = (&self.protocol.sessions[to], Credit::cost(envelope, payload.len()));
        if payload.len() <= session.max_payload
            && session.is_eager(payload.len())
            && session.can_afford(cost)
            && self.try_send(to, Header::Whole(envelope), payload)?.is_taken()
        {
            self.protocol.sessions[to].spend(cost);
            return Ok(());
        }
        self.send_waiting(to, envelope, payload)
    }

    #[inline(never)]
    fn send_waiting(&mut self, to: usize, envelope: Envelope, payload: &[u8]) -> Result<()> {
        let mut sending = Sending { to, deadline: self.deadline, transfer: None, engine: self };
        let (Err(stop), transfer) = (sending.run(envelope, payload), sending.transfer) else {
            return Ok(());
        };
        match stop {
            Stop::Lost(lost) => Err(lost.into()),
            Stop::Late(what) => {
                let session = &mut self.protocol.sessions[to];
                transfer.inspect(|&transfer| session.outbox.push(Header::Cancel(transfer), &[]));
                let (peer, bytes) = (session.peer, payload.len());
                self.send_outbox(to);
                let target = match envelope {
                    Envelope::Tagged(tag) => format!("with {tag}"),
                    Envelope::Request(id) | Envelope::Reply(id) => format!("for {id}"),
                };
                Err(Error::TimedOut {
                    waiting_for: format!("{peer} to {what} {bytes} bytes {target}"),
                })
            }
        }
    }

    #[inline]
    pub(crate) fn receive(&mut self, pattern: Pattern, sink: &mut dyn Sink) -> Result<Label> {
        let mut receive = Receive::new(pattern, sink);
        let only_we_could_send = pattern.from == Some(self.own_position) || self.members.len() == 1;
        let mut deadline = self.deadline;
        let ended = wait(self, &mut deadline, |engine| {
            if let Some(sender) = engine.protocol.post(&mut receive) {
                engine.send_outbox(sender);
            }
            let moved = receive.is_over() || engine.step(Some(&mut receive));
            if let Some(outcome) = moved.then(|| receive.outcome()).flatten() {
                Step::Done(outcome)
            } else if let Some(lost) = engine.obstacle(receive.sender(), moved) {
                Step::Done(Err(lost.into()))
            } else if only_we_could_send && !moved {
                let message = format!("only this rank could send {}, and it has not", pattern.tag);
                Step::Done(Err(Error::Misuse(message)))
            } else {
                moved.into()
            }
        });
        ended.unwrap_or_else(|| {
            self.protocol.withdraw(receive);
            let from = pattern.from.map_or("any rank".to_owned(), |rank| format!("rank {rank}"));
            Err(Error::TimedOut {
                waiting_for: format!("a message from {from} with {}", pattern.tag),
            })
        })
    }

    #[inline]
    pub(super) fn wait_until(
        &mut self,
        mut deadline: Deadline,
        mut done: impl FnMut() -> bool,
    ) -> Result<()> {
        let ended = wait(self, &mut deadline, |engine| {
            let moved = engine.step(None);
            if engine.fault.is_some() || done() {
                return Step::Done(engine.take_fault());
            }
            engine.obstacle(None, moved).map_or(moved.into(), |lost| Step::Done(Err(lost.into())))
        });
        ended.unwrap_or_else(|| {
            Err(Error::TimedOut { waiting_for: format!("messages on {}", self.presence.label()) })
        })
    }

    #[inline]
    pub(super) fn take_fault(&mut self) -> Result<()> {
        self.fault.take().map_or(Ok(()), Err)
    }

    /// Waits until all that was sent has reached the members that are still there.
    pub(super) fn close(&mut self, mut deadline: Deadline) -> Result<()> {
        self.closing = true;
        let mut undrained = Vec::new();
        let drained = wait(self, &mut deadline, |engine| {
            let moved = engine.step(None);
            undrained.clear();
            undrained
                .extend((0..engine.members.len()).filter(|&member| !engine.is_drained(member)));
            if undrained.is_empty() { Step::Done(()) } else { moved.into() }
        });
        drained.ok_or_else(|| {
            let slow = name_nodes(undrained.iter().map(|&m| self.protocol.sessions[m].peer.id()));
            Error::TimedOut { waiting_for: format!("{slow} to take our last messages") }
        })?;
        self.take_fault()
    }

    fn is_drained(&mut self, member: usize) -> bool {
        if self.check_here(member).is_err() {
            return true;
        }
        let session = &self.protocol.sessions[member];
        match self.routes[self.members[member].route].transport.drained(session.peer) {
            Ok(drained) => drained && session.outbox.is_empty(),
            Err(error) => {
                self.broken(member, &error);
                true
            }
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        const AFTER_A_PANIC: Duration = Duration::from_secs(1);
        let deadline = if std::thread::panicking() { AFTER_A_PANIC.into() } else { self.deadline };
        if !self.closing
            && let Err(error) = self.close(deadline)
        {
            tracing::warn!("while closing {}: {error}", self.presence.label());
        }
    }
}

/// A send that takes several frames, or has to wait.
struct Sending<'a> {
    engine: &'a mut Engine,
    to: usize,
    deadline: Deadline,
    /// Set once the receiver has been told of the message, and must be told if we give up.
    transfer: Option<Transfer>,
}

impl Sending<'_> {
    fn run(&mut self, envelope: Envelope, payload: &[u8]) -> Result<(), Stop> {
        let (to, length) = (self.to, payload.len());
        let cost = Credit::cost(envelope, length);
        if !self.engine.protocol.sessions[to].can_afford(cost) {
            // The credit may be among the frames that have not been polled.
            self.engine.steps();
        }
        let session = &mut self.engine.protocol.sessions[to];
        let (transfer, max_payload) = (session.new_transfer(), session.max_payload);

        match envelope {
            Envelope::Tagged(tag) if !(session.is_eager(length) && session.can_afford(cost)) => {
                self.frame(Header::Offer { transfer, tag, length }, &[])?;
                self.transfer = Some(transfer);
                self.until("receive", |e| Ok(e.protocol.sessions[to].accepted == Some(transfer)))?;
            }
            _ => {
                self.until("make room for", |e| Ok(e.protocol.sessions[to].can_afford(cost)))?;
                if length <= max_payload {
                    self.frame(Header::Whole(envelope), payload)?;
                    self.engine.protocol.sessions[to].spend(cost);
                    return Ok(());
                }
                self.frame(Header::Begin { transfer, envelope, length }, &[])?;
                self.engine.protocol.sessions[to].spend(cost);
                self.transfer = Some(transfer);
            }
        }
        // The last piece completes the message, so an empty message has one too.
        let mut pieces = payload.chunks(max_payload).chain(payload.is_empty().then_some(payload));
        pieces.try_for_each(|piece| self.frame(Header::Data(transfer), piece))
    }

    fn frame(&mut self, header: Header, payload: &[u8]) -> Result<(), Stop> {
        let to = self.to;
        self.until("make room for", |engine| Ok(engine.try_send(to, header, payload)?.is_taken()))
    }

    fn until(
        &mut self,
        what: &'static str,
        mut done: impl FnMut(&mut Engine) -> Result<bool, PeerLost>,
    ) -> Result<(), Stop> {
        let ended = wait(self.engine, &mut self.deadline, |engine| match done(engine) {
            Ok(true) => Step::Done(Ok(())),
            undone => match undone.and_then(|_| engine.check_here(self.to)) {
                Ok(()) => engine.step(None).into(),
                Err(lost) => Step::Done(Err(Stop::Lost(lost))),
            },
        });
        ended.unwrap_or(Err(Stop::Late(what)))
    }
}
