//! The functions that active messages run.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::protocol::{Call, Credit, Envelope, Session};
use crate::{Buffer, Error, NodeId, Result};

/// The number under which a handler is registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HandlerId(pub u16);

impl fmt::Display for HandlerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "handler {}", self.0)
    }
}

/// An active message, lent to its handler.
#[derive(Debug)]
pub struct Message<'a> {
    payload: &'a [u8],
    session: &'a mut Session,
    is_request: bool,
}

impl<'a> Message<'a> {
    /// The sender.
    #[inline]
    pub fn source(&self) -> NodeId {
        self.session.peer.id()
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
        if !self.is_request {
            return Err(Error::Misuse("a reply cannot be replied to".to_owned()));
        }
        self.session.check_handler(handler)?;
        self.session.queue_reply(handler, payload.as_bytes());
        Ok(())
    }
}

pub(super) type Handler = Box<dyn FnMut(Message<'_>) -> Result<()> + Send>;

/// Indexed by id.
#[derive(Default)]
pub(super) struct Handlers(Vec<Option<Handler>>);

impl Handlers {
    pub(super) fn insert(&mut self, id: HandlerId, handler: Handler) -> Result<()> {
        let index = usize::from(id.0);
        self.0.resize_with(self.0.len().max(index + 1), || None);
        match self.0[index].replace(handler) {
            None => Ok(()),
            Some(_) => Err(Error::Misuse(format!("{id} is registered twice"))),
        }
    }

    pub(super) fn ids(&self) -> Vec<u16> {
        (0..=u16::MAX).zip(&self.0).filter(|(_, slot)| slot.is_some()).map(|(id, _)| id).collect()
    }

    #[inline(always)]
    pub(super) fn run(&mut self, call: Call<'_>, session: &mut Session) -> Result<()> {
        let Call { handler, is_request, payload } = call;
        let message = Message { payload: &payload, session, is_request };
        let outcome = match self.0.get_mut(usize::from(handler.0)) {
            Some(Some(run)) => catch_unwind(AssertUnwindSafe(|| run(message))),
            _ => Ok(Err(Error::Misuse("it is not registered".to_owned()))),
        };
        if is_request {
            session.repay(Credit::cost(Envelope::Request(handler), 0));
        }
        match outcome {
            Ok(Ok(())) => Ok(()),
            failure => Err(describe(handler, session.peer.id(), failure)),
        }
    }
}

#[cold]
fn describe(handler: HandlerId, from: NodeId, failure: std::thread::Result<Result<()>>) -> Error {
    let problem = match failure {
        Ok(outcome) => outcome.err().map(|error| error.to_string()).unwrap_or_default(),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            format!("it panicked: {}", text.or(panic.downcast_ref().copied()).unwrap_or("..."))
        }
    };
    Error::Handler { handler, from, problem }
}
