//! How the outcome of an operation reaches a future.

#![forbid(unsafe_code)]

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use farside_fabric::internal::progress::{ProgressThread, Signal};
use farside_fabric::internal::text::warn;
use rustc_hash::FxHashMap;

use crate::buffer::{Keep, LoanMut};
use crate::engine::{Engine, QUIET, Subject};
use crate::protocol::{Failure, OperationId, Outcome, Receipt, Task};
use crate::{Error, Failed, Result, Sleep};

#[derive(Debug, Default)]
pub(super) struct Promise {
    state: Mutex<State>,
    pub(super) settled: Condvar,
}

#[derive(Debug, Default)]
pub(super) struct State {
    /// From its start until it is settled.
    operation: Option<OperationId>,
    pub(super) result: Option<Result<Delivery, Failed<Keep>>>,
    /// The message that its sender left unfinished, if that is why it failed.
    unfinished: Option<Receipt>,
    pub(super) waker: Option<Waker>,
    pub(super) is_abandoned: bool,
}

#[derive(Debug)]
pub(super) struct Delivery {
    pub(super) buffer: Option<Keep>,
    /// What was received, and a loan of it from `buffer`.
    pub(super) message: Option<(Receipt, LoanMut)>,
}

impl Promise {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn settle(&self, result: Result<Delivery, Failed<Keep>>) {
        let mut state = self.state();
        (state.operation, state.result) = (None, Some(result));
        let waker = state.waker.take();
        drop(state);
        self.settled.notify_all();
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

/// An engine's side of its handles.
#[derive(Default)]
pub(crate) struct Promises {
    pending: FxHashMap<OperationId, Pending>,
    /// No promise that has not been reported is older than this.
    oldest: Option<Instant>,
    /// Since when the board has not shown them as they are.
    changed_at: Option<Instant>,
    is_shown: bool,
    /// The thread that the handles share, and how to wake it.
    pub(super) attendant: Option<(Weak<ProgressThread>, Arc<Signal>)>,
}

struct Pending {
    promise: Arc<Promise>,
    since: Instant,
    is_reported: bool,
}

impl Promises {
    /// Whether another thread could start an operation.
    pub(crate) fn is_in_use(&self) -> bool {
        self.attendant.as_ref().is_some_and(|(attendant, _)| attendant.strong_count() > 0)
    }

    /// After a long wait, during which it will have taken to long naps.
    pub(crate) fn wake_attendant(&self) {
        if let Some((_, signal)) = self.attendant.as_ref().filter(|_| self.is_in_use()) {
            signal.raise();
        }
    }
}

impl Engine {
    pub(super) fn make_promise(
        &mut self,
        id: OperationId,
        keep: Option<Keep>,
        promise: Arc<Promise>,
    ) {
        let since = Instant::now();
        promise.state().operation = Some(id);
        self.promises.pending.insert(id, Pending { promise, since, is_reported: false });
        self.promises.oldest.get_or_insert(since);
        self.promises.changed_at.get_or_insert(since);
        self.protocol.watch(id, keep);
        if let Some(pattern) = self.protocol.operation(id).and_then(|it| it.unmatched()) {
            self.catch_up_for(pattern);
            // A handle could send to itself later, but a future that only that can end is a hang.
            self.is_over(id, false);
        }
    }

    fn take_promise(&mut self, id: OperationId) -> Option<Pending> {
        if std::mem::take(&mut self.promises.is_shown) {
            self.board.publish_futures(None);
        }
        self.promises.changed_at.get_or_insert_with(Instant::now);
        self.promises.pending.remove(&id)
    }

    pub(crate) fn fail_hopeless_promises(&mut self) {
        let pending: Vec<_> = self.promises.pending.keys().copied().collect();
        pending.into_iter().for_each(|id| _ = self.is_over(id, false));
    }

    /// Settles those whose operations have finished.
    #[cold]
    pub(crate) fn keep_promises(&mut self) {
        // One at a time, so that a waker which panics loses no other.
        while let Some(id) = self.protocol.finished.pop() {
            let Some(Pending { promise, .. }) = self.take_promise(id) else { continue };
            let loan = match self.protocol.operation(id).map(|operation| &operation.task) {
                Some(Task::Receive(receive)) => Some(receive.space.loan),
                _ => None,
            };
            promise.settle(match self.outcome(id) {
                Ok(receipt) => {
                    Ok(Delivery { buffer: self.protocol.collect(id), message: receipt.zip(loan) })
                }
                Err(error) => {
                    let outcome = self.protocol.operation(id).and_then(|it| it.outcome);
                    if let Some(Outcome::Failed(Failure::Unfinished(receipt))) = outcome {
                        promise.state().unfinished = Some(receipt);
                    }
                    let buffer = self.protocol.reclaim(id);
                    self.protocol.withdraw(id, None);
                    Err(Failed { error, buffer })
                }
            });
        }
    }

    /// For a future that was dropped before it gave its result.
    pub(super) fn abandon_promise(&mut self, promise: &Promise) {
        let mut state = promise.state();
        let (operation, result) = (state.operation.take(), state.result.take());
        let unfinished = state.unfinished.take().filter(|_| result.is_some());
        drop(state);
        if let Some(id) = operation {
            self.take_promise(id);
            self.protocol.abandon(id, None);
        } else if let Some(Ok(Delivery { message: Some((receipt, loan)), buffer })) = result {
            self.protocol.restore(receipt, loan);
            drop(buffer);
        } else if let Some(receipt) = unfinished {
            self.protocol.restore_unfinished(receipt);
        }
    }

    /// Settles it as timed out, unless it finishes first.
    pub(super) fn time_out_promise(&mut self, promise: &Promise) {
        let Some(id) = promise.state().operation else { return };
        let report = self.report(Subject::All(&[id]), self.promises.pending[&id].since);
        if self.take_promise(id).is_some() {
            let buffer = self.protocol.reclaim(id);
            self.withdraw_all(&[id]);
            promise.settle(Err(Failed { error: Error::stalled(report), buffer }));
        }
    }

    /// Puts the oldest futures on the board, a while after they change. Says when to call again.
    pub(crate) fn show_promises(&mut self) -> Sleep {
        const SHOWN: usize = 8;
        let Some(age) = self.promises.changed_at.map(|it| it.elapsed()) else {
            return Sleep::UntilWoken;
        };
        if age < QUIET && !self.promises.pending.is_empty() {
            return Sleep::AtMost(QUIET - age);
        }
        self.promises.changed_at = None;
        let mut oldest: Vec<_> =
            self.promises.pending.iter().map(|(&id, it)| (it.since, id)).collect();
        if oldest.len() > SHOWN {
            oldest.select_nth_unstable(SHOWN);
            oldest.truncate(SHOWN);
        }
        oldest.sort_unstable();
        let ids: Vec<_> = oldest.iter().map(|&(_, id)| id).collect();
        let futures = oldest.first().map(|&(since, _)| (self.describe(Subject::All(&ids)), since));
        self.promises.is_shown = futures.is_some();
        self.board.publish_futures(futures);
        Sleep::UntilWoken
    }

    /// Reports the futures that have waited too long, and says when to look again.
    pub(crate) fn report_stalled_promises(&mut self) -> Sleep {
        let (now, limit) = (Instant::now(), self.stall_time);
        let is_due = |since: Instant| now.duration_since(since) >= limit;
        if let Some(oldest) = self.promises.oldest.filter(|&oldest| is_due(oldest)) {
            let unreported = self.promises.pending.iter_mut().filter(|(_, it)| !it.is_reported);
            let (stalled, young): (Vec<_>, Vec<_>) =
                unreported.partition(|(_, it)| is_due(it.since));
            self.promises.oldest = young.iter().map(|(_, it)| it.since).min();
            let since = stalled.iter().map(|(_, it)| it.since).min().unwrap_or(oldest);
            let mark = |(&id, it): (&OperationId, &mut Pending)| (it.is_reported = true, id).1;
            let stalled: Vec<_> = stalled.into_iter().map(mark).collect();
            if !stalled.is_empty() {
                warn(self.report(Subject::All(&stalled), since));
            }
        }
        const LONGEST: Duration = Duration::from_secs(3600);
        let left = |oldest: Instant| limit.saturating_sub(oldest.elapsed()).min(LONGEST);
        self.promises.oldest.map_or(Sleep::UntilWoken, |oldest| Sleep::AtMost(left(oldest)))
    }
}
