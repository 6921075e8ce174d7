//! A send or receive, from its start until its caller releases it.

use std::panic::Location;

use slotmap::KeyData;

use super::frame::{Envelope, Transfer};
use super::inbound::InboundId;
use crate::buffer::{Element, Keep, Loan, LoanMut};
use crate::matching::{Label, Member, Order, Pattern, Topic};
use crate::transport::{Grant, Token};

slotmap::new_key_type! { pub(crate) struct OperationId; }

impl From<OperationId> for Transfer {
    fn from(id: OperationId) -> Self {
        Self(id.0.as_ffi())
    }
}

impl From<Transfer> for OperationId {
    fn from(transfer: Transfer) -> Self {
        KeyData::from_ffi(transfer.0).into()
    }
}

/// Where in the user's source an operation was started.
pub(crate) type Site = &'static Location<'static>;

#[derive(Debug)]
pub(crate) struct Operation {
    pub(crate) task: Task,
    pub(crate) site: Site,
    pub(crate) outcome: Option<Outcome>,
    pub(super) audience: Audience,
    /// The buffer, if the operation owns it.
    pub(super) keep: Option<Keep>,
}

/// Who learns of an operation's outcome.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Audience {
    /// Its caller asks.
    Caller,
    /// It is listed as finished.
    Watcher,
    Nobody,
}

#[derive(Debug)]
pub(crate) enum Task {
    Send(Send),
    Receive(Receive),
}

#[derive(Debug)]
pub(crate) struct Send {
    pub(crate) to: Member,
    pub(crate) envelope: Envelope,
    pub(crate) payload: Loan,
    pub(crate) mode: Mode,
    pub(crate) stage: Stage,
    pub(super) bulk: Option<Box<Lending>>,
}

/// When a send is complete.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    /// When its buffer is free.
    Standard,
    /// Not before a receive has matched it.
    Synchronous,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    /// The receiver knows nothing of it.
    Queued,
    /// The receiver has its envelope.
    Offered,
    /// A receive has matched it, and is fetching it in bulk.
    Lent,
    /// The bytes before this offset have left.
    Streaming(usize),
}

/// A send's part in bulk transfers.
#[derive(Debug, Default)]
pub(super) struct Lending {
    pub(super) grant: Option<Grant>,
    pub(super) key: Vec<u8>,
    pub(super) writing: Option<Token>,
    /// The receiver has the bytes from here on, because we wrote them.
    pub(super) written_from: Option<usize>,
    /// The `Want` that came while we were writing.
    pub(super) wanted: Option<Want>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Want {
    pub(super) offset: usize,
    pub(super) bulk: bool,
}

#[derive(Debug)]
pub(crate) struct Receive {
    pub(crate) pattern: Pattern,
    pub(super) order: Order,
    pub(crate) space: Space,
    /// The message that it has matched, while that is still arriving.
    pub(crate) inbound: Option<InboundId>,
    /// After a matched probe, or a cancellation that came late, it wants that message and no other.
    pub(super) is_reserved: bool,
}

/// Where a receive puts its message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Space {
    pub(crate) loan: LoanMut,
    /// The size of an element.
    pub(crate) unit: usize,
    pub(crate) element: Element,
    pub(crate) tenure: Tenure,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Tenure {
    /// It goes back to its owner on demand, so no peer may write to it.
    Borrowed,
    /// The caller hands it over when it releases the operation.
    Owned,
    /// It is made to fit the message.
    Made(fn(usize) -> Option<(Keep, LoanMut)>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    Sent,
    Received(Receipt),
    Failed(Failure),
}

/// Which message it was.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Receipt {
    pub(crate) label: Label,
    pub(crate) element: Element,
    pub(crate) length: usize,
    pub(super) order: Order,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Failure {
    Lost(Member),
    /// The peer is lost, and may yet write to the buffer, which must never be freed.
    Abandoned(Member),
    /// The peer exited without finishing this message, and later ones may follow.
    Unfinished(Receipt),
    /// The message stays queued.
    Misfit(Receipt, Misfit),
    Refused(Member),
    /// The sender gave up on the one message that the receive wanted.
    Cancelled(Member),
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Misfit {
    #[error("does not fit a buffer of {0} bytes")]
    TooLong(usize),
    #[error("is not a whole number of {0}-byte elements")]
    Ragged(usize),
    #[error("holds {sent}, not {wanted}; receive it as the type that was sent, or as bytes")]
    OtherType { sent: Element, wanted: Element },
    #[error("is more than memory holds")]
    NoMemory,
}

impl Space {
    #[inline(always)]
    pub(super) fn holds(&self, length: usize, element: Element) -> bool {
        length <= self.loan.len() && self.is_whole(length) && self.element.agrees_with(element)
    }

    /// Whether so many bytes are a whole number of elements.
    #[inline(always)]
    pub(super) fn is_whole(&self, length: usize) -> bool {
        match self.unit {
            // Most are, and a division takes as long as all the rest of a receive.
            unit if unit.is_power_of_two() => length & (unit - 1) == 0,
            unit => length.is_multiple_of(unit),
        }
    }
}

impl Operation {
    #[inline(always)]
    pub(super) fn new(task: Task, site: Site) -> Self {
        Self { task, site, outcome: None, audience: Audience::Caller, keep: None }
    }

    #[inline(always)]
    pub(crate) fn has_succeeded(&self) -> bool {
        matches!(self.outcome, Some(Outcome::Sent | Outcome::Received(_)))
    }

    /// The pattern of a receive that has not matched a message.
    #[inline(always)]
    pub(crate) fn unmatched(&self) -> Option<Pattern> {
        match &self.task {
            Task::Receive(Receive { pattern, inbound: None, .. }) => Some(*pattern),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn send(&mut self) -> &mut Send {
        let Task::Send(send) = &mut self.task else { unreachable!("it was started as a send") };
        send
    }

    #[inline(always)]
    pub(super) fn receive(&mut self) -> &mut Receive {
        let Task::Receive(receive) = &mut self.task else { unreachable!("it was posted") };
        receive
    }

    /// Makes a receive ready for a message.
    #[inline(always)]
    pub(super) fn fit(
        &mut self,
        Receipt { label, element, length, .. }: Receipt,
    ) -> Result<(), Misfit> {
        let space = &mut self.receive().space;
        // An empty message has nothing to misread, but a collective's vouches for its sender's call.
        let is_typed = || length > 0 || matches!(label.topic, Topic::Round(_));
        match space.tenure {
            _ if !space.element.agrees_with(element) && is_typed() => {
                Err(Misfit::OtherType { sent: element, wanted: space.element })
            }
            _ if !space.is_whole(length) => Err(Misfit::Ragged(space.unit)),
            Tenure::Made(make) => {
                let keep;
                (keep, space.loan) = make(length).ok_or(Misfit::NoMemory)?;
                self.keep = Some(keep);
                Ok(())
            }
            _ if length > space.loan.len() => Err(Misfit::TooLong(space.loan.len())),
            _ => Ok(()),
        }
    }
}
