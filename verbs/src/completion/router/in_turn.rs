//! The usual case: an entry is a success, and names the oldest request of a connected queue pair.

use super::{Consumer, Finished, Owed, Posted, Route, Router, finished};
use crate::completion::ledger::Run;
use crate::completion::rarely;
use crate::completion::reader::{Cursor, Entry, Slot};
use crate::{Error, Operation, QueuePairNumber, Resources, sys};

impl Router {
    /// The requests from that of `entry` on, if it is the oldest.
    #[inline(always)]
    pub(super) fn turn(&mut self, entry: Entry) -> Option<Turn<'_>> {
        match self.routes.get_mut(entry.route())? {
            Route { requests: Consumer::Ordered { ledger, queue_pair }, headers: None, .. } => {
                let (requests, first) = ledger.run(entry.id)?;
                Some(Turn { requests, first, queue_pair: *queue_pair })
            }
            _ => None,
        }
    }

    /// Gives `each` the requests that finish in turn, up to the first that does not.
    ///
    /// Entries come in runs from one work queue, which is looked up once for the run.
    #[inline(always)]
    pub(in crate::completion) fn drain_in_turn<C: Cursor, E: From<Error>>(
        &mut self,
        cursor: &mut C,
        mut each: impl FnMut(Finished, C::Slot<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.pending.is_some() {
            return Ok(());
        }
        let mut next = cursor.advance()?;
        while let Some(first) = next
            && let Some(mut turn) = self.turn(first)
        {
            // Each arm is a loop of its own. The first two have no resources to move, so they make
            // no call, and they know whether the entry's other fields apply.
            let declined = match (turn.first.owed, turn.first.operation) {
                (Owed::Completion, Operation::Receive) => {
                    turn.drain_bare(Operation::Receive, cursor, &mut each)
                }
                (Owed::Completion, sent) => turn.drain_bare(sent, cursor, &mut each),
                _ => turn.drain(cursor, &mut each),
            }?;
            next = match declined {
                None => cursor.advance()?,
                // Not even the first was in turn.
                Some(entry) if entry == first => break,
                Some(entry) => Some(entry),
            };
        }
        self.pending = next;
        Ok(())
    }
}

/// The requests of one work queue that are next to finish.
pub(super) struct Turn<'a> {
    requests: Run<'a, Posted, Resources>,
    /// The oldest of them when the turn began.
    first: Posted,
    queue_pair: QueuePairNumber,
}

impl Turn<'_> {
    /// The request of `entry`, if it is next, has succeeded, and is owed a completion.
    #[inline(always)]
    pub(super) fn finish(&mut self, entry: Entry) -> Option<Finished> {
        self.requests.release(
            entry.id,
            #[inline(always)]
            |request, resources| {
                (entry.status == sys::IBV_WC_SUCCESS && request.owed != Owed::Nothing)
                    .then(|| Finished::new(request, finished::take(resources), self.queue_pair))
            },
        )
    }

    /// Finishes the entries at hand, up to the first that is not in turn, which it returns.
    #[inline(always)]
    fn drain<C: Cursor, E>(
        &mut self,
        cursor: &mut C,
        each: &mut impl FnMut(Finished, C::Slot<'_>) -> Result<(), E>,
    ) -> Result<Option<Entry>, E> {
        cursor.take_at_hand(
            #[inline(always)]
            |slot| Some(each(self.finish(slot.entry())?, slot)),
        )
    }

    /// The same, as long as each is an `operation` with no resources.
    #[inline(always)]
    fn drain_bare<C: Cursor, E>(
        &mut self,
        operation: Operation,
        cursor: &mut C,
        each: &mut impl FnMut(Finished, C::Slot<'_>) -> Result<(), E>,
    ) -> Result<Option<Entry>, E> {
        cursor.take_at_hand(
            #[inline(always)]
            |slot| {
                let Entry { id, status } = slot.entry();
                let (token, len) = self.requests.release(id, |request, _| {
                    // One branch, where comparisons would take three.
                    let differences = (status ^ sys::IBV_WC_SUCCESS)
                        | (request.owed as u32 ^ Owed::Completion as u32)
                        | (request.operation as u32 ^ operation as u32);
                    if differences != 0 {
                        rarely();
                        return None;
                    }
                    Some((request.token, request.len))
                })?;
                let request = Posted { token, operation, len, owed: Owed::Completion };
                Some(each(Finished::new(request, Resources::Nothing, self.queue_pair), slot))
            },
        )
    }
}
