//! The functions that active messages run.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use farside_fabric::internal::process::check_origin;

use crate::buffer::bytes_of;
use crate::engine::Inbox;
use crate::matching::Member;
use crate::protocol::{Call, Sessions, check_handler};
use crate::{Attempt, Buffer, Error, FabricError, NodeId, Result};

/// The number under which a handler is registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HandlerId(pub u16);

impl fmt::Display for HandlerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "handler {}", self.0)
    }
}

/// An active message, lent to its handler.
pub struct Message<'a> {
    payload: &'a [u8],
    from: Member,
    sessions: &'a mut Sessions,
    inbox: &'a Arc<Inbox>,
    /// Whether it is a request whose credit goes back when its handler returns.
    owes_credit: &'a mut bool,
}

impl<'a> Message<'a> {
    /// The sender.
    #[inline]
    pub fn source(&self) -> NodeId {
        self.sessions[self.from].link.peer.id()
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
        self.sessions[self.from].check_handler(handler)?;
        self.sessions.queue_reply(self.from, handler, bytes_of(payload));
        Ok(())
    }

    /// Keeps the right to reply, for later or for another thread.
    pub fn defer(self) -> Result<Reply> {
        self.check_request()?;
        *self.owes_credit = false;
        let handlers = self.sessions[self.from].handlers.clone();
        let (to, node, inbox) = (self.from, self.source(), self.inbox.clone());
        Ok(Reply { to, node, handlers, inbox, answer: None })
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
        let to = self.sessions.member(to).ok_or(FabricError::UnknownNode(to))?;
        self.sessions[to].check_handler(handler)?;
        if !self.sessions[to].link.is_open {
            // No credit would ever come back.
            return Ok(Attempt::Taken);
        }
        Ok(self.sessions.queue_request(to, handler, bytes_of(payload)))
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
    inbox: Arc<Inbox>,
    answer: Option<(HandlerId, Vec<u8>)>,
}

impl Reply {
    /// Who asked.
    pub fn destination(&self) -> NodeId {
        self.node
    }

    /// As [`Message::reply`]. It leaves as soon as the endpoint is in a call, or has a handle.
    pub fn send(mut self, handler: HandlerId, payload: &(impl Buffer + ?Sized)) -> Result<()> {
        check_origin(self.inbox.origin)?;
        check_handler(self.node, &self.handlers, handler)?;
        self.answer = Some((handler, bytes_of(payload).to_vec()));
        Ok(())
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        let (to, answer) = (self.to, self.answer.take());
        self.inbox.push(move |engine| {
            if let Some((handler, payload)) = answer {
                engine.protocol.sessions.queue_reply(to, handler, &payload);
            }
            engine.protocol.sessions.repay_request(to);
        });
    }
}

pub(super) type Handler = Box<dyn FnMut(Message<'_>) -> Result<()> + Send>;

/// Indexed by id.
#[derive(Default)]
pub(crate) struct Handlers(Vec<Option<Handler>>);

impl Handlers {
    pub(super) fn insert(&mut self, id: HandlerId, handler: Handler) -> Result<()> {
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

    pub(super) fn ids(&self) -> Vec<u16> {
        (0..=u16::MAX).zip(&self.0).filter(|(_, slot)| slot.is_some()).map(|(id, _)| id).collect()
    }

    #[inline(always)]
    pub(crate) fn run(
        &mut self,
        Call { handler, is_request: mut owes_credit, payload }: Call<'_>,
        from: Member,
        sessions: &mut Sessions,
        inbox: &Arc<Inbox>,
    ) -> Result<(), Box<Error>> {
        let (payload, owed) = (&*payload, &mut owes_credit);
        let message = Message { payload, from, sessions, inbox, owes_credit: owed };
        // Boxed, or else a whole error is copied about even when there is none.
        let outcome = match self.0.get_mut(usize::from(handler.0)) {
            Some(Some(run)) => catch_unwind(AssertUnwindSafe(|| run(message).map_err(Box::new))),
            _ => Ok(Err(Box::new(Error::Misuse("it is not registered".to_owned())))),
        };
        if owes_credit {
            sessions.repay_request(from);
        }
        match outcome {
            Ok(Ok(())) => Ok(()),
            failure => Err(describe(handler, sessions[from].link.peer.id(), failure)),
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
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            format!("it panicked: {}", text.or(panic.downcast_ref().copied()).unwrap_or("..."))
        }
    };
    Box::new(Error::Handler { handler, from, problem })
}
