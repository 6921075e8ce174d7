//! Seeing the last messages off when the process exits with the endpoint still open.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use farside_fabric::internal::job::name_nodes;
use farside_fabric::internal::process::{Exit, Flush, flush_first};
use farside_fabric::internal::progress::{BiasedLock, WeakBiasedLock};
use farside_fabric::internal::text::print_warning;

use super::close::Sends;
use super::{Engine, Inbox};

/// How long an exit waits for sends that are not complete. Their receives may never come.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long it waits for a call to look at the inbox. One that has called `exit` never does.
const CALL: Duration = Duration::from_secs(1);

pub(crate) struct ExitHook {
    engine: WeakBiasedLock<Engine>,
    inbox: Arc<Inbox>,
    progress: Arc<Mutex<ExitProgress>>,
}

#[derive(Default)]
struct ExitProgress {
    is_over: bool,
    has_warned: bool,
    /// When the call that has the engine was asked to flush, until it has.
    asked_at: Option<Instant>,
}

impl ExitHook {
    pub(crate) fn install(served: &BiasedLock<Engine>) {
        let mut engine = served.borrow_mut().expect("it is new");
        let (inbox, progress) = (engine.inbox.clone(), Arc::default());
        let hook = Arc::new(Self { engine: served.downgrade(), inbox, progress });
        flush_first(Arc::<Self>::downgrade(&hook));
        engine.exit_hook = Some(hook);
    }
}

impl Flush for ExitHook {
    fn flush(&self, exit: Exit) -> bool {
        let progress = self.progress.clone();
        let flush = move |engine: &mut Engine| engine.flush_for_exit(exit, &progress);
        let is_in_a_call = self.engine.visit(flush.clone()).is_none();
        let mut progress = lock(&self.progress);
        if is_in_a_call && progress.asked_at.is_none() {
            progress.asked_at = Some(Instant::now());
            self.inbox.push(flush);
        }
        progress.is_over || progress.asked_at.is_some_and(|asked| asked.elapsed() > CALL)
    }
}

impl Engine {
    fn flush_for_exit(&mut self, exit: Exit, progress: &Mutex<ExitProgress>) {
        self.handlers.retire();
        self.steps();
        let is_patient = exit.since.elapsed() < PATIENCE;
        let sends = if exit.is_success() && is_patient { Sends::All } else { Sends::Complete };
        if sends == Sends::All {
            self.refuse_messages_if_sending();
        }
        let is_late = self.deadline.started(exit.since).remaining(Instant::now()).is_zero();
        let is_over = self.undrained(sends).is_empty() || is_late;

        let mut progress = lock(progress);
        let undrained = self.undrained(Sends::All);
        if (is_late || !is_patient) && !undrained.is_empty() && !progress.has_warned {
            progress.has_warned = true;
            let nodes = name_nodes(undrained.into_iter().map(|member| self.node(member)));
            let (label, time) = (self.membership.label(), exit.since.elapsed());
            let outcome = if is_over { "gives up" } else { "goes on waiting" };
            print_warning(format_args!(
                "the exit has waited {time:.1?} on {label} for {nodes} to take its last messages, \
                 and {outcome}"
            ));
        }
        (progress.is_over, progress.asked_at) = (progress.is_over || is_over, None);
    }
}

fn lock(progress: &Mutex<ExitProgress>) -> MutexGuard<'_, ExitProgress> {
    progress.lock().unwrap_or_else(PoisonError::into_inner)
}
