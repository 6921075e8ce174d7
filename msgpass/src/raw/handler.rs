//! The functions that active messages run.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use farside_fabric::internal::process::check_origin;

use super::Commands;
use crate::core::{Envelope, Member, Protocol, Topic, Transports, check_handler};
use crate::data::{Data, Seal};
use crate::{Attempt, Buffer, Error, FabricError, HandlerId, NodeId, Result};

/// An active message, lent to its handler.
pub struct Message<'a> {
    payload: &'a [u8],
    from: Member,
    protocol: &'a mut Protocol,
    transports: &'a mut Transports,
    commands: &'a Arc<Commands>,
    /// Whether it is a request whose credit goes back when its handler returns.
    owes_credit: &'a mut bool,
}

impl<'a> Message<'a> {
    /// The sender.
    #[inline]
    pub fn source(&self) -> NodeId {
        self.protocol.sessions[self.from].connection.peer.id()
    }

    /// The bytes that were sent, at no particular alignment.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// Runs `handler` at the sender. This never waits and is never busy: the request paid for it.
    ///
    /// A reply cannot itself be replied to.
    #[inline]
    pub fn reply(self, handler: HandlerId, payload: &(impl Buffer + ?Sized)) -> Result<()> {
        self.check_request()?;
        self.protocol.sessions[self.from].check_handler(handler)?;
        self.protocol.reply(self.transports, (self.from, handler), &payload.data(Seal));
        Ok(())
    }

    /// Keeps the right to reply, for later or for another thread.
    pub fn defer(self) -> Result<Reply> {
        self.check_request()?;
        *self.owes_credit = false;
        let handlers = self.protocol.sessions[self.from].handlers.clone();
        let (to, node, commands) = (self.from, self.source(), self.commands.clone());
        Ok(Reply { to, node, handlers, commands, answer: None })
    }

    /// Sends a request of our own to any member, unless that would have to wait.
    ///
    /// A request to a member that is gone is dropped; the endpoint's own calls report the loss.
    pub fn try_send(
        &mut self,
        to: NodeId,
        handler: HandlerId,
        payload: &(impl Buffer + ?Sized),
    ) -> Result<Attempt> {
        let to = self.protocol.sessions.member(to).ok_or(FabricError::UnknownNode(to))?;
        self.protocol.sessions[to].check_handler(handler)?;
        if !self.protocol.sessions[to].connection.is_open() {
            // No credit would ever come back.
            return Ok(Attempt::Taken);
        }
        Ok(self.protocol.sessions.queue_active(to, handler, &payload.data(Seal)))
    }

    #[inline]
    fn check_request(&self) -> Result<()> {
        match *self.owes_credit {
            true => Ok(()),
            false => Err(Error::Misuse("a reply cannot be replied to".to_owned())),
        }
    }
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (source, bytes) = (self.source(), self.payload.len());
        f.debug_struct("Message").field("source", &source).field("bytes", &bytes).finish()
    }
}

/// The right to reply to one request, from [`Message::defer`]. Dropping it declines to.
///
/// Until then, the request counts among the 2,048 that its sender may have unanswered.
#[derive(Debug)]
pub struct Reply {
    to: Member,
    node: NodeId,
    handlers: Arc<[HandlerId]>,
    commands: Arc<Commands>,
    answer: Option<(HandlerId, Vec<u8>)>,
}

impl Reply {
    /// Who asked.
    pub fn destination(&self) -> NodeId {
        self.node
    }

    /// As [`Message::reply`]. It leaves as soon as the endpoint is in a call, or has a handle.
    pub fn send(mut self, handler: HandlerId, payload: &(impl Buffer + ?Sized)) -> Result<()> {
        check_origin(self.commands.origin)?;
        check_handler(self.node, &self.handlers, handler)?;
        let data = payload.data(Seal);
        self.answer = Some((handler, data.to_vec(data.len())));
        Ok(())
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        let (to, answer) = (self.to, self.answer.take());
        self.commands.push(move |engine| {
            if let Some((handler, payload)) = answer {
                engine.protocol.reply(&mut engine.transports, (to, handler), &Data::new(&payload));
            }
            engine.protocol.sessions.repay_active(to);
        });
    }
}

pub(crate) type Handler = Box<dyn FnMut(Message<'_>) -> Result<()> + Send>;

/// Indexed by id.
#[derive(Default)]
pub(crate) struct Handlers(Vec<Option<Handler>>);

impl Handlers {
    pub(crate) fn insert(&mut self, id: HandlerId, handler: Handler) -> Result<()> {
        let index = usize::from(id.0);
        self.0.resize_with(self.0.len().max(index + 1), || None);
        match self.0[index].replace(handler) {
            None => Ok(()),
            Some(_) => Err(Error::Misuse(format!("{id} is registered twice"))),
        }
    }

    /// For a process that is exiting, and so runs no more of the program's code.
    pub(crate) fn retire(&mut self) {
        for handler in self.0.iter_mut().flatten() {
            std::mem::forget(std::mem::replace(handler, Box::new(|_| Ok(()))));
        }
    }

    pub(crate) fn ids(&self) -> Vec<u16> {
        (0..=u16::MAX).zip(&self.0).filter(|(_, slot)| slot.is_some()).map(|(id, _)| id).collect()
    }

    #[inline(always)]
    pub(super) fn run(
        &mut self,
        (envelope, payload): (Envelope, &[u8]),
        (protocol, transports): (&mut Protocol, &mut Transports),
        commands: &Arc<Commands>,
    ) -> Result<(), Box<Error>> {
        let (from, handler) = (envelope.member(), HandlerId(envelope.tag().0 as u16));
        let mut owes_credit = matches!(envelope.topic(), Topic::Active(_));
        let owed = &mut owes_credit;
        let message = Message { payload, from, protocol, transports, commands, owes_credit: owed };
        // Boxed, or else a whole error is copied about even when there is none.
        let outcome = match self.0.get_mut(usize::from(handler.0)) {
            Some(Some(run)) => catch_unwind(AssertUnwindSafe(|| run(message).map_err(Box::new))),
            _ => Ok(Err(Box::new(Error::Misuse("it is not registered".to_owned())))),
        };
        if owes_credit {
            protocol.sessions.repay_active(from);
        }
        match outcome {
            Ok(Ok(())) => Ok(()),
            failure => {
                Err(describe(handler, protocol.sessions[from].connection.peer.id(), failure))
            }
        }
    }
}

#[cold]
fn describe(
    handler: HandlerId,
    from: NodeId,
    failure: std::thread::Result<Result<(), Box<Error>>>,
) -> Box<Error> {
    let problem = match failure {
        Ok(outcome) => outcome.err().map(|error| error.to_string()).unwrap_or_default(),
        Err(panic) => panic_message(&*panic),
    };
    Box::new(Error::Handler { handler, from, problem })
}

pub(super) fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    format!("it panicked: {}", text.or(panic.downcast_ref().copied()).unwrap_or("..."))
}
