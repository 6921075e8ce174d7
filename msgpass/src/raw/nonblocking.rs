//! Collectives that go on during every call on their endpoint.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::engine::Settling;
use super::executor::Batch;
use super::handler::panic_message;
use super::{Communicator, Engine, Execution};
use crate::Error;
use crate::core::{RequestId, Site};

#[derive(Default)]
pub(crate) struct Collectives {
    /// By the index of their request, until that is released.
    started: Vec<Option<Box<Execution>>>,
    #[expect(clippy::vec_box, reason = "they change hands, and are large")]
    spare: Vec<Box<Execution>>,
}

impl Collectives {
    #[inline]
    pub(super) fn spare(&mut self, communicator: &Arc<Communicator>) -> Box<Execution> {
        let mut execution = self.spare.pop().unwrap_or_else(|| Execution::new(communicator));
        execution.reuse(communicator);
        execution
    }

    #[inline]
    pub(super) fn recycle(&mut self, mut execution: Box<Execution>) {
        execution.operation = None;
        self.keep(execution);
    }

    /// The same for one that has no operation.
    #[inline(always)]
    pub(super) fn keep(&mut self, execution: Box<Execution>) {
        const KEPT: usize = 4;
        if self.spare.len() < KEPT && execution.is_worth_keeping() {
            self.spare.push(execution);
        }
    }

    /// Whether the request is a collective, or is released and one has its place.
    #[inline(always)]
    pub(super) fn has(&self, id: RequestId) -> bool {
        self.started.get(id.index()).is_some_and(Option::is_some)
    }

    /// What a collective is waiting for, if the request is one.
    pub(super) fn waiting(&self, id: RequestId) -> Option<Batch<'_>> {
        Some(self.started.get(id.index())?.as_ref()?.waiting())
    }

    pub(super) fn take_error(&mut self, id: RequestId) -> Error {
        let error = self.started[id.index()].as_mut().and_then(|execution| execution.error.take());
        error.unwrap_or_else(|| Error::Misuse("the collective has failed already".to_owned()))
    }
}

impl Engine {
    /// For an operation that is run once.
    #[inline]
    pub(crate) fn spare_execution(&mut self, on: &Arc<Communicator>) -> Box<Execution> {
        self.collectives.spare(on)
    }

    /// Makes the request for a collective. [`launch`](Self::launch) must follow, once it has an owner.
    #[inline]
    pub(crate) fn add_collective(
        &mut self,
        mut execution: Box<Execution>,
        site: Site,
    ) -> RequestId {
        let id = self.protocol.start_collective(site);
        execution.begin_own(self, id, site);
        let started = &mut self.collectives.started;
        if started.len() <= id.index() {
            started.resize_with(id.index() + 1, || None);
        }
        started[id.index()] = Some(execution);
        id
    }

    /// Takes a collective's first steps.
    pub(crate) fn launch(&mut self, id: RequestId) {
        advance(self, id);
        let Some(execution) = self.collectives.started[id.index()].as_ref() else { return };
        if !execution.has_caught_up {
            let moved = self.catch_up();
            let is_running = self.protocol.request(id).is_some_and(|it| !it.is_over());
            if let Some(execution) =
                self.collectives.started[id.index()].as_mut().filter(|_| is_running)
            {
                execution.has_caught_up = true;
                if moved || execution.waiting().requests.is_empty() {
                    advance(self, id);
                }
            }
        }
        self.flush();
    }

    /// Releases a collective's request, as [`withdraw`](Self::withdraw) does, and gives its execution.
    #[inline]
    pub(crate) fn take_execution(&mut self, id: RequestId) -> Box<Execution> {
        release(self, id).expect("its owner has not released it")
    }

    #[inline]
    pub(crate) fn recycle(&mut self, execution: Box<Execution>) {
        self.collectives.recycle(execution);
    }
}

/// For a collective that is not over.
pub(super) fn advance(engine: &mut Engine, id: RequestId) {
    let Some(mut execution) = engine.collectives.started[id.index()].take() else { return };
    let engine = &mut *Settling::new(engine);
    // It runs the user's reduction, whose panic is no fault of the call that we are in.
    let outcome = catch_unwind(AssertUnwindSafe(|| execution.advance_own(engine)));
    match outcome.unwrap_or_else(|panic| Err(Error::Misuse(panic_message(&*panic)))) {
        Ok(true) if execution.has_caught_up => {
            execution.end(engine);
            engine.protocol.end_collective(id, true);
        }
        Ok(_) => {}
        Err(error) => {
            drop(catch_unwind(AssertUnwindSafe(|| execution.abort(engine, Err(&error)))));
            execution.error = Some(error);
            engine.protocol.end_collective(id, false);
        }
    }
    engine.collectives.started[id.index()] = Some(execution);
}

#[inline]
pub(super) fn release(engine: &mut Engine, id: RequestId) -> Option<Box<Execution>> {
    const GIVEN_UP: &str = "its request was cancelled or dropped there, or timed out";
    let is_over = engine.protocol.request(id)?.is_over();
    let mut execution = engine.collectives.started[id.index()].take().expect("it is not advancing");
    if !is_over {
        execution.abort(engine, Ok(GIVEN_UP));
    }
    execution.error = None;
    engine.protocol.collect(id);
    Some(execution)
}
