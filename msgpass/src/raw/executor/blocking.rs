//! A collective whose caller waits for it.

use std::sync::Arc;

use super::Execution;
use crate::Result;
use crate::collective::Operation;
use crate::core::{RequestId, Site};
use crate::raw::{Communicator, Engine, Locked, Subject};

impl Locked<'_> {
    /// Runs a blocking collective. If it fails or panics here, the other ranks are told.
    pub(crate) fn run(
        &mut self,
        communicator: &Arc<Communicator>,
        operation: &mut dyn Operation,
        site: Site,
    ) -> Result<()> {
        struct Running<'l, 'a>(&'l mut Locked<'a>, Option<Box<Execution>>);

        impl Drop for Running<'_, '_> {
            fn drop(&mut self) {
                if let Some(execution) = &mut self.1 {
                    execution.abort(self.0, Ok("it panicked"));
                }
            }
        }

        let execution = self.collectives.spare(communicator);
        let Running(engine, execution) = &mut Running(self, Some(execution));
        let own = execution.as_mut().expect("it is there");
        own.begin(engine, None, operation.call(), site);
        // SAFETY: the operation is borrowed until the collective has ended, or is aborted below or
        // by `Running`.
        if let Err(error) = unsafe { own.run_to_the_end(engine, operation) } {
            let mut execution = execution.take().expect("it is there");
            execution.abort(engine, Err(&error));
            return Err(error);
        }
        own.end(engine);
        engine.collectives.keep(execution.take().expect("it is there"));
        Ok(())
    }
}

impl Execution {
    /// # Safety
    ///
    /// As for [`advance`](Self::advance).
    #[inline(always)]
    unsafe fn run_to_the_end(
        &mut self,
        engine: &mut Locked<'_>,
        operation: *mut (dyn Operation + '_),
    ) -> Result<()> {
        let mut deadline = None;
        loop {
            let setbacks = (engine.protocol.failures, engine.losses.count());
            // SAFETY: as the caller promises.
            let is_over = unsafe { self.advance(engine, operation) }?;
            if !std::mem::replace(&mut self.has_caught_up, true) {
                engine.catch_up();
            }
            if is_over {
                return self.check_abort(engine);
            }
            let is_stirred =
                |engine: &mut Engine, _| self.is_stirred(engine, setbacks).then_some(());
            engine.wait(&mut deadline, Subject::Collective(self.waiting()), is_stirred)?;
        }
    }

    /// Whether [`advance`](Self::advance) has anything to do.
    #[inline(always)]
    fn is_stirred(&self, engine: &Engine, setbacks: (u64, usize)) -> bool {
        let is_over = |&id: &RequestId| engine.protocol.request(id).is_none_or(|it| it.is_over());
        self.batch.iter().all(is_over)
            || (engine.protocol.failures, engine.losses.count()) != setbacks
            || engine.protocol.aborted(self.context(), self.round.sequence).is_some()
    }
}
