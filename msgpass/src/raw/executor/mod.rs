//! Runs a collective's schedule. Its blocking, non-blocking and persistent forms differ only in who
//! calls [`Execution::advance`].

mod binding;
mod blocking;
mod boxed;
mod failure;
mod steps;

use std::panic::Location;
use std::sync::Arc;

use self::binding::Bound;
pub(crate) use self::boxed::BoxedOperation;
use super::{Communicator, Engine};
use crate::collective::{Call, Operands, Operation, Planner};
use crate::core::{Context, Owner, RequestId, Round, Site};
use crate::schedule::{Schedule, Shape};
use crate::{Error, Result};

/// One run of a collective. Its memory is used again for the next.
pub(crate) struct Execution {
    communicator: Arc<Communicator>,
    schedule: Schedule,
    /// What the schedule was made for, while the operation stays the same.
    planned_for: Option<Shape>,
    /// What made it, if another operation could use it too.
    planner: Option<Planner>,
    /// The schedule's scratch memory, and then packed copies of operands that are scattered.
    memory: Vec<u8>,
    call: Call,
    round: Round,
    site: Site,
    /// That of its sends and receives.
    owner: Owner,
    bound: Bound,
    /// `None` until its operands are bound.
    next_step: Option<usize>,
    /// The sends and receives since the last wait, and the length of each.
    batch: Vec<RequestId>,
    lengths: Vec<usize>,
    /// How many requests of the endpoint had failed when it began.
    failures_before: u64,
    /// Unless the collective is blocking, it is kept here.
    pub(super) operation: Option<BoxedOperation>,
    /// Whether all that was sent before it began has been handled. A rank that gave up before we
    /// came has left its abort behind its messages.
    pub(super) has_caught_up: bool,
    pub(super) error: Option<Error>,
}

/// What a collective is waiting for.
#[derive(Clone, Copy)]
pub(crate) struct Batch<'a> {
    pub(super) requests: &'a [RequestId],
    pub(super) context: Context,
    pub(super) sequence: u32,
    pub(super) call: &'a Call,
}

impl Execution {
    /// The most memory that one keeps between collectives.
    const KEPT: usize = 1 << 20;

    pub(crate) fn new(communicator: &Arc<Communicator>) -> Box<Self> {
        Box::new(Self {
            communicator: communicator.clone(),
            schedule: Schedule::new(),
            planned_for: None,
            planner: None,
            memory: Vec::new(),
            call: Call::of::<()>(""),
            round: Round { sequence: 0, signature: 0 },
            site: Location::caller(),
            owner: Owner::CALLER,
            bound: Bound { operands: Operands::none(), scattered: None },
            next_step: None,
            batch: Vec::new(),
            lengths: Vec::new(),
            failures_before: 0,
            operation: None,
            has_caught_up: false,
            error: None,
        })
    }

    /// Makes it ready for another operation.
    #[inline]
    pub(super) fn reuse(&mut self, communicator: &Arc<Communicator>) {
        if !Arc::ptr_eq(&self.communicator, communicator) {
            (self.communicator, self.planner) = (communicator.clone(), None);
        }
        if self.planner.is_none() {
            self.planned_for = None;
        }
    }

    #[inline(always)]
    pub(super) fn is_worth_keeping(&self) -> bool {
        self.memory.len() + size_of_val(self.schedule.steps()) <= Self::KEPT
    }

    pub(crate) fn with(mut self: Box<Self>, operation: BoxedOperation) -> Box<Self> {
        self.operation = Some(operation);
        self
    }

    pub(crate) fn operation(&mut self) -> &mut Option<BoxedOperation> {
        &mut self.operation
    }

    pub(super) fn context(&self) -> Context {
        self.communicator.context
    }

    pub(super) fn waiting(&self) -> Batch<'_> {
        let (context, sequence) = (self.context(), self.round.sequence);
        Batch { requests: &self.batch, context, sequence, call: &self.call }
    }

    /// Gives the collective its number. [`end`](Self::end) or [`abort`](Self::abort) must follow.
    #[inline(always)]
    fn begin(&mut self, engine: &mut Engine, request: Option<RequestId>, call: &Call, site: Site) {
        let sequence = engine.protocol.start_round(self.context(), request);
        (self.call, self.round) = (*call, Round { sequence, signature: call.signature });
        (self.next_step, self.failures_before) = (None, engine.protocol.failures);
        (self.site, self.owner) = (site, request.map_or(Owner::CALLER, Owner::collective));
        self.has_caught_up = !self.communicator.is_checked;
    }

    pub(super) fn begin_own(&mut self, engine: &mut Engine, request: RequestId, site: Site) {
        let call = *self.operation.as_ref().expect(OWN).0.call();
        self.begin(engine, Some(request), &call, site);
    }

    /// As [`advance`](Self::advance), with the operation that it keeps.
    pub(super) fn advance_own(&mut self, engine: &mut Engine) -> Result<bool> {
        let operation = &raw mut *self.operation.as_mut().expect(OWN).0;
        // SAFETY: the operation stays in its box until the batch is empty: whoever takes it out
        // has seen the collective succeed, or has aborted it.
        unsafe { self.advance(engine, operation) }
    }

    /// Takes steps until it has to wait. True once all are taken.
    ///
    /// # Safety
    ///
    /// `operation` is the same at each call. It stays in place, and nothing else uses it, until
    /// this has answered true or the collective is [aborted](Self::abort).
    #[inline(always)]
    unsafe fn advance(
        &mut self,
        engine: &mut Engine,
        operation: *mut (dyn Operation + '_),
    ) -> Result<bool> {
        if self.next_step.is_none() {
            // SAFETY: as the caller promises.
            unsafe { self.bind(engine, operation) }?;
        }
        loop {
            match self.collect_batch(engine) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(error) => return Err(self.first_cause(engine, error)),
            }
            match self.take_steps(engine) {
                Ok(true) => return self.check_abort(engine).map(|()| true),
                Ok(false) => {}
                Err(error) => return Err(self.first_cause(engine, error)),
            }
        }
    }

    #[inline(always)]
    pub(super) fn end(&mut self, engine: &mut Engine) {
        self.bound.clear();
        engine.protocol.end_round(self.context(), self.round.sequence);
    }
}

const OWN: &str = "a collective that is not blocking keeps its operation";
