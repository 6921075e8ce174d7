//! Seeing the last messages off when the process exits with the endpoint still open.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use farside_fabric::internal::job::name_nodes;
use farside_fabric::internal::process::{Exit, Flush, flush_first};
use farside_fabric::internal::progress::WeakBiasedLock;
use farside_fabric::internal::text::print_warning;

use super::close::{Sends, refuse_messages_if_sending, undrained};
use super::endpoint::time_left_to_exit;
use super::{Commands, Engine};

/// How long an exit waits for sends that are not complete. Their receives may never come.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long it waits for a call to look at its commands. One that has called `exit` never does.
const CALL: Duration = Duration::from_secs(1);

pub(crate) struct ExitHook {
    engine: WeakBiasedLock<Engine>,
    commands: Arc<Commands>,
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
    pub(super) fn install(engine: WeakBiasedLock<Engine>, commands: Arc<Commands>) -> Arc<Self> {
        let hook = Arc::new(Self { engine, commands, progress: Arc::default() });
        flush_first(Arc::<Self>::downgrade(&hook));
        hook
    }
}

impl Flush for ExitHook {
    fn flush(&self, exit: Exit) -> bool {
        let progress = self.progress.clone();
        let flush = move |engine: &mut Engine| flush_for_exit(engine, exit, &progress);
        let is_in_a_call = self.engine.visit(flush.clone()).is_none();
        let mut progress = lock(&self.progress);
        if is_in_a_call && progress.asked_at.is_none() {
            progress.asked_at = Some(Instant::now());
            self.commands.push(flush);
        }
        progress.is_over || progress.asked_at.is_some_and(|asked| asked.elapsed() > CALL)
    }
}

fn flush_for_exit(engine: &mut Engine, exit: Exit, progress: &Mutex<ExitProgress>) {
    engine.handlers.retire();
    engine.steps();
    let is_patient = exit.since.elapsed() < PATIENCE;
    let sends = if exit.is_success() && is_patient { Sends::All } else { Sends::Complete };
    if sends == Sends::All {
        refuse_messages_if_sending(engine);
    }
    let is_late = time_left_to_exit(engine, exit.since).is_zero();
    let is_over = undrained(engine, sends).is_empty() || is_late;

    let mut progress = lock(progress);
    let behind = undrained(engine, Sends::All);
    if (is_late || !is_patient) && !behind.is_empty() && !progress.has_warned {
        progress.has_warned = true;
        let nodes = name_nodes(behind.into_iter().map(|member| engine.node(member)));
        let (label, time) = (engine.membership.label(), exit.since.elapsed());
        let outcome = if is_over { "gives up" } else { "goes on waiting" };
        print_warning(format_args!(
            "the exit has waited {time:.1?} on {label} for {nodes} to take its last messages, \
             and {outcome}"
        ));
    }
    (progress.is_over, progress.asked_at) = (progress.is_over || is_over, None);
}

fn lock(progress: &Mutex<ExitProgress>) -> MutexGuard<'_, ExitProgress> {
    progress.lock().unwrap_or_else(PoisonError::into_inner)
}
