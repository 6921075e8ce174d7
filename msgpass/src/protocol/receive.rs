//! A posted receive, and the messages that arrived before one.

use super::frame::Transfer;
use super::session::Credit;
use crate::{Error, Rank, Result, Tag};

/// Where a receive puts its message.
pub(crate) trait Sink {
    /// Exactly the room for a message of `bytes` bytes, or what is wrong with that length.
    fn fit(&mut self, bytes: usize) -> Result<&mut [u8], String>;

    /// The room that `fit` last gave, and maybe more after it.
    fn bytes(&mut self) -> &mut [u8];
}

/// Which messages a receive takes. Peers are known by the position of their session.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern {
    pub(crate) from: Option<usize>,
    pub(crate) tag: Tag,
}

/// A tagged message without its payload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Label {
    pub(crate) from: usize,
    pub(crate) tag: Tag,
    pub(crate) length: usize,
}

#[derive(Debug)]
pub(super) enum Unexpected {
    Held(Vec<u8>, Credit),
    /// The payload is still with the sender.
    Offered(Transfer),
}

pub(crate) struct Receive<'a> {
    pub(crate) pattern: Pattern,
    pub(super) sink: &'a mut dyn Sink,
    pub(super) state: State,
}

pub(super) enum State {
    /// Not yet matched against the unexpected messages.
    New,
    Posted,
    Filling {
        label: Label,
        transfer: Transfer,
        filled: usize,
        cost: Credit,
    },
    Done(Label),
    Misfit(Label, String),
}

impl<'a> Receive<'a> {
    #[inline]
    pub(crate) fn new(pattern: Pattern, sink: &'a mut dyn Sink) -> Self {
        Self { pattern, sink, state: State::New }
    }

    #[inline]
    pub(super) fn wants(&self, label: Label) -> bool {
        matches!(self.state, State::Posted)
            && self.pattern.tag == label.tag
            && self.pattern.from.is_none_or(|from| from == label.from)
    }

    /// The room for a message that it wants. If that does not fit, the receive has failed.
    #[inline]
    pub(super) fn room(&mut self, label: Label) -> Option<&mut [u8]> {
        if !self.wants(label) {
            return None;
        }
        let misfit = |problem| self.state = State::Misfit(label, problem);
        self.sink.fit(label.length).map_err(misfit).ok()
    }

    /// Takes a whole message, if it wants it and has room.
    #[inline]
    pub(super) fn take(&mut self, label: Label, payload: &[u8]) -> bool {
        let Some(room) = self.room(label) else { return false };
        room.copy_from_slice(payload);
        self.state = State::Done(label);
        true
    }

    /// Takes a message whose payload is to come, if it wants it and has room.
    pub(super) fn start(&mut self, label: Label, transfer: Transfer, cost: Credit) -> bool {
        let wanted = self.room(label).is_some();
        if wanted {
            self.state = State::Filling { label, transfer, filled: 0, cost };
        }
        wanted
    }

    pub(super) fn is_filled_by(&self, sender: usize, by: Transfer) -> bool {
        matches!(self.state, State::Filling { label, transfer, .. }
            if label.from == sender && transfer == by)
    }

    /// The one peer that can complete this, if it is down to one.
    #[inline]
    pub(crate) fn sender(&self) -> Option<usize> {
        match self.state {
            State::Filling { label, .. } => Some(label.from),
            _ => self.pattern.from,
        }
    }

    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        matches!(self.state, State::Done(_) | State::Misfit(..))
    }

    #[inline]
    pub(crate) fn outcome(&self) -> Option<Result<Label>> {
        match self.state {
            State::New | State::Posted | State::Filling { .. } => None,
            State::Done(label) => Some(Ok(label)),
            State::Misfit(Label { from, tag, length }, ref problem) => {
                let (from, problem) = (Rank(from as u32), problem.clone());
                Some(Err(Error::Misfit { from, tag, bytes: length, problem }))
            }
        }
    }
}
