//! How a request that another thread starts reaches the engine, and its outcome that thread.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use farside_fabric::internal::progress::{ProgressThread, Signal};
use farside_fabric::internal::text::warn;
use rustc_hash::FxHashMap;

use super::wait::QUIET;
use super::{BoxedOperation, Commands, Communicator, Engine, Subject, allocating, stall};
use crate::collective::Collective;
use crate::core::{
    Allocate, Envelope, Failure, Kind, Owner, Pattern, Receipt, RequestId, Site, Topic,
};
use crate::data::{Aliased, Data, KeepAlive, Seal};
use crate::stall::SHOWN;
use crate::{BufferMut, Error, Failed, OwnedBuffer, Result, Sleep};

/// A request that is yet to start, with the buffer that it owns.
pub(crate) struct Start {
    what: What,
    /// After `what`, which borrows it.
    buffer: Option<KeepAlive>,
}

enum What {
    Send(Kind, Envelope, Data<'static>),
    Receive(Pattern, Data<'static>),
    ReceiveVec(Pattern, (Data<'static>, Allocate)),
    Collective(Arc<Communicator>, BoxedOperation, Unbox),
}

/// It must be given the operation that it was made for.
type Unbox = unsafe fn(BoxedOperation) -> KeepAlive;

impl Start {
    pub(crate) fn send(kind: Kind, envelope: Envelope, buffer: impl OwnedBuffer) -> Self {
        let mut buffer = Aliased::new(buffer);
        // SAFETY: the request is given the buffer, and keeps it alive until it is released.
        let data = unsafe { buffer.get_mut().data(Seal).extend() };
        Self { what: What::Send(kind, envelope, data), buffer: Some(buffer.keep_alive()) }
    }

    pub(crate) fn receive(pattern: Pattern, buffer: impl OwnedBuffer + BufferMut) -> Self {
        let mut buffer = Aliased::new(buffer);
        // SAFETY: as in `send`.
        let data = unsafe { buffer.get_mut().data_mut(Seal).extend() };
        Self { what: What::Receive(pattern, data), buffer: Some(buffer.keep_alive()) }
    }

    pub(crate) fn receive_vec<T: Pod + Send>(pattern: Pattern) -> Self {
        Self { what: What::ReceiveVec(pattern, allocating::<T>()), buffer: None }
    }

    pub(crate) fn collective<C>(on: Arc<Communicator>, operation: C) -> Self
    where
        C: Collective<Buffers: Send> + Send + 'static,
    {
        // SAFETY: it borrows nothing that could end, and is the operation that `unbox` gets.
        let (operation, unbox): (_, Unbox) = unsafe {
            (BoxedOperation::new(operation), |it| Aliased::new(it.unbox::<C>()).keep_alive())
        };
        Self { what: What::Collective(on, operation, unbox), buffer: None }
    }

    fn run(self, engine: &mut Engine, promise: Arc<Promise>, site: Site) {
        let Self { what, buffer } = self;
        let (id, unbox) = match what {
            // Such a receive would take a message only to give it back, and at that cost a thread
            // that had fallen behind a `select!` would never catch up.
            What::Receive(..) | What::ReceiveVec(..) if promise.state().is_abandoned => return,
            What::Send(kind, envelope, data) => {
                let to = envelope.member();
                let has_handler = match envelope.topic() {
                    Topic::Active(handler) => engine.protocol.sessions[to].check_handler(handler),
                    _ => Ok(()),
                };
                if let Err(error) = has_handler.and_then(|()| engine.check_open(to)) {
                    drop(data);
                    return promise.settle(Err(Failed { error, buffer }));
                }
                (engine.protocol.send((kind, envelope), data, site), None)
            }
            What::Receive(pattern, data) => {
                (engine.protocol.post((Kind::OwningReceive, pattern), data, site).0, None)
            }
            What::ReceiveVec(pattern, allocating) => {
                (engine.protocol.post_allocating(pattern, allocating, site), None)
            }
            What::Collective(on, operation, unbox) => {
                let execution = engine.spare_execution(&on).with(operation);
                (engine.add_collective(execution, site), Some(unbox))
            }
        };
        let since = Instant::now();
        promise.state().request = Some(id);
        engine.promises.pending.insert(id, Pending { promise, unbox, since, is_reported: false });
        engine.promises.oldest.get_or_insert(since);
        engine.promises.changed_at.get_or_insert(since);
        engine.protocol.hand_over(id, Owner::FUTURE, buffer);
        if unbox.is_some() {
            engine.launch(id);
        } else if let Some(pattern) = engine.protocol.request(id).and_then(|it| it.unmatched()) {
            engine.catch_up_for(pattern);
            // A handle could send to itself later, but a future that only that can end is a hang.
            engine.is_over(id, false);
        }
    }
}

type Outcome = Result<Fulfilment, Failed<KeepAlive>>;

#[derive(Debug, Default)]
pub(crate) struct Promise {
    state: Mutex<State>,
    settled: Condvar,
}

#[derive(Debug, Default)]
struct State {
    /// From its start until it is settled.
    request: Option<RequestId>,
    outcome: Option<Outcome>,
    /// The message that its sender left unfinished, if that is why it failed.
    unfinished: Option<Receipt>,
    waker: Option<Waker>,
    is_abandoned: bool,
}

#[derive(Debug)]
pub(crate) struct Fulfilment {
    /// What was received, in `buffer`.
    message: Option<(Receipt, Data<'static>)>,
    buffer: Option<KeepAlive>,
}

impl Fulfilment {
    pub(crate) fn into_parts(self) -> (Option<Receipt>, Option<KeepAlive>) {
        (self.message.map(|(receipt, _)| receipt), self.buffer)
    }
}

impl Promise {
    /// Has the engine start a request, in order with the others.
    pub(crate) fn start(commands: &Commands, start: Start, site: Site) -> Arc<Self> {
        let promise = Arc::<Self>::default();
        let theirs = promise.clone();
        commands.push(move |engine| start.run(engine, theirs, site));
        promise
    }

    /// For a call that needs no request.
    pub(crate) fn settled(outcome: Result<()>, buffer: Option<KeepAlive>) -> Arc<Self> {
        let promise = Arc::<Self>::default();
        promise.settle(match outcome {
            Ok(()) => Ok(Fulfilment { message: None, buffer }),
            Err(error) => Err(Failed { error, buffer }),
        });
        promise
    }

    pub(crate) fn poll(&self, waker: &Waker) -> Poll<Outcome> {
        let mut state = self.state();
        state.outcome.take().map(Poll::Ready).unwrap_or_else(|| {
            state.waker = Some(waker.clone());
            Poll::Pending
        })
    }

    /// Blocks until it is settled. After `patience`, it is settled as timed out.
    pub(crate) fn wait(self: &Arc<Self>, commands: &Commands, patience: Duration) -> Outcome {
        let is_pending = |state: &mut State| state.outcome.is_none();
        let (mut state, _) = (self.settled.wait_timeout_while(self.state(), patience, is_pending))
            .unwrap_or_else(PoisonError::into_inner);
        if state.outcome.is_none() {
            let promise = self.clone();
            commands.push(move |engine| time_out(engine, &promise));
            state =
                self.settled.wait_while(state, is_pending).unwrap_or_else(PoisonError::into_inner);
        }
        state.outcome.take().expect("it is settled")
    }

    /// For a future that is dropped before it has given its outcome.
    pub(crate) fn abandon(self: Arc<Self>, commands: &Commands) {
        let mut state = self.state();
        state.is_abandoned = true;
        let waker = state.waker.take();
        drop(state);
        drop(waker);
        commands.push(move |engine| self.give_back(engine));
    }

    fn give_back(&self, engine: &mut Engine) {
        let mut state = self.state();
        let (request, outcome) = (state.request.take(), state.outcome.take());
        let unfinished = state.unfinished.take().filter(|_| outcome.is_some());
        drop(state);
        if let Some(id) = request {
            take_pending(engine, id);
            engine.abandon(id, None);
        } else if let Some(Ok(Fulfilment { message: Some((receipt, data)), .. })) = &outcome {
            engine.protocol.restore(*receipt, data);
        } else if let Some(receipt) = unfinished {
            engine.protocol.restore_unfinished(receipt);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn settle(&self, outcome: Outcome) {
        let mut state = self.state();
        (state.request, state.outcome) = (None, Some(outcome));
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
    pending: FxHashMap<RequestId, Pending>,
    /// No promise that has not been reported is older than this.
    oldest: Option<Instant>,
    /// Since when the board has not shown them as they are.
    changed_at: Option<Instant>,
    is_shown: bool,
    /// The thread that the handles share, and how to wake it.
    thread: Option<(Weak<ProgressThread>, Arc<Signal>)>,
}

struct Pending {
    promise: Arc<Promise>,
    /// For a collective.
    unbox: Option<Unbox>,
    since: Instant,
    is_reported: bool,
}

impl Promises {
    pub(super) fn progress_thread(
        &mut self,
        start: impl FnOnce() -> Result<ProgressThread>,
    ) -> Result<Arc<ProgressThread>> {
        let running = self.thread.as_ref().and_then(|(thread, _)| thread.upgrade());
        let thread = running.map_or_else(|| start().map(Arc::new), Ok)?;
        self.thread = Some((Arc::downgrade(&thread), thread.signal().clone()));
        Ok(thread)
    }

    /// Whether a handle could start a request.
    pub(super) fn is_in_use(&self) -> bool {
        self.thread.as_ref().is_some_and(|(thread, _)| thread.strong_count() > 0)
    }

    /// To wake the progress thread by after a long wait, during which it takes long naps.
    pub(super) fn waker(&self) -> Option<Arc<Signal>> {
        self.thread.as_ref().filter(|_| self.is_in_use()).map(|(_, signal)| signal.clone())
    }
}

fn take_pending(engine: &mut Engine, id: RequestId) -> Option<Pending> {
    let pending = engine.promises.pending.remove(&id)?;
    if std::mem::take(&mut engine.promises.is_shown) {
        engine.board.publish_futures(None);
    }
    engine.promises.changed_at.get_or_insert_with(Instant::now);
    Some(pending)
}

/// Fails those that a loss has left with nobody to wait for.
pub(super) fn fail_the_hopeless(engine: &mut Engine) {
    let pending: Vec<_> = engine.promises.pending.keys().copied().collect();
    pending.into_iter().for_each(|id| _ = engine.is_over(id, false));
}

/// For a request that is over. It may be no promise's.
pub(super) fn settle(engine: &mut Engine, id: RequestId) {
    let Some(Pending { promise, unbox, .. }) = take_pending(engine, id) else { return };
    let request = engine.protocol.request(id).expect("it is over");
    if let Some(Failure::Unfinished(receipt)) = request.failure() {
        promise.state().unfinished = Some(receipt);
    }
    let is_receive = request.kind.is_receive();
    promise.settle(match engine.outcome(id) {
        Ok(receipt) if unbox.is_none() => {
            let message = is_receive.then(|| (receipt, engine.protocol.take_data(id)));
            Ok(Fulfilment { message, buffer: engine.collect(id) })
        }
        Ok(_) => Ok(Fulfilment { message: None, buffer: reclaim(engine, id, unbox) }),
        Err(error) => Err(Failed { error, buffer: reclaim(engine, id, unbox) }),
    });
}

/// Withdraws a request, and gives its buffer unless a peer may still write to that.
fn reclaim(engine: &mut Engine, id: RequestId, unbox: Option<Unbox>) -> Option<KeepAlive> {
    let Some(unbox) = unbox else {
        let buffer = engine.protocol.reclaim(id);
        engine.withdraw_all(&[id]);
        return buffer;
    };
    let mut execution = engine.take_execution(id);
    // SAFETY: it is the operation that the promise was started with.
    let buffers = execution.operation().take().map(|operation| unsafe { unbox(operation) });
    engine.recycle(execution);
    buffers
}

/// Settles it as timed out, unless it is over first.
fn time_out(engine: &mut Engine, promise: &Promise) {
    let Some(id) = promise.state().request else { return };
    let since = engine.promises.pending[&id].since;
    let error = Error::stalled(stall::report(engine, Subject::All(&[id]), since));
    if let Some(Pending { unbox, .. }) = take_pending(engine, id) {
        promise.settle(Err(Failed { error, buffer: reclaim(engine, id, unbox) }));
    }
}

/// Puts the oldest futures on the board, a while after they change. Says when to call again.
pub(super) fn show(engine: &mut Engine) -> Sleep {
    let promises = &mut engine.promises;
    let Some(age) = promises.changed_at.map(|it| it.elapsed()) else { return Sleep::UntilWoken };
    if age < QUIET && !promises.pending.is_empty() {
        return Sleep::AtMost(QUIET - age);
    }
    promises.changed_at = None;
    let mut oldest: Vec<_> = promises.pending.iter().map(|(&id, it)| (it.since, id)).collect();
    if oldest.len() > SHOWN {
        oldest.select_nth_unstable(SHOWN);
        oldest.truncate(SHOWN);
    }
    oldest.sort_unstable();
    let ids: Vec<_> = oldest.iter().map(|&(_, id)| id).collect();
    let futures =
        oldest.first().map(|&(since, _)| (stall::describe(engine, Subject::All(&ids)), since));
    engine.promises.is_shown = futures.is_some();
    engine.board.publish_futures(futures);
    Sleep::UntilWoken
}

/// Reports the futures that have waited too long, and says when to look again.
pub(super) fn report_stalled(engine: &mut Engine) -> Sleep {
    let (now, limit, promises) = (Instant::now(), engine.stall_time, &mut engine.promises);
    let is_due = |since: Instant| now.duration_since(since) >= limit;
    if let Some(oldest) = promises.oldest.filter(|&oldest| is_due(oldest)) {
        let unreported = promises.pending.iter_mut().filter(|(_, it)| !it.is_reported);
        let (stalled, young): (Vec<_>, Vec<_>) = unreported.partition(|(_, it)| is_due(it.since));
        promises.oldest = young.iter().map(|(_, it)| it.since).min();
        let since = stalled.iter().map(|(_, it)| it.since).min().unwrap_or(oldest);
        let mark = |(&id, it): (&RequestId, &mut Pending)| (it.is_reported = true, id).1;
        let stalled: Vec<_> = stalled.into_iter().map(mark).collect();
        if !stalled.is_empty() {
            warn(stall::report(engine, Subject::All(&stalled), since));
        }
    }
    const LONGEST: Duration = Duration::from_secs(3600);
    let left = |oldest: Instant| limit.saturating_sub(oldest.elapsed()).min(LONGEST);
    engine.promises.oldest.map_or(Sleep::UntilWoken, |oldest| Sleep::AtMost(left(oldest)))
}
