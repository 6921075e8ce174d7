//! How those that cannot lock the engine reach it.

use std::fmt;

use crossbeam_queue::SegQueue;
use farside_fabric::internal::progress::{Interest, Poller, Signal};
use farside_fabric::verbs::Origin;

use super::Engine;
use crate::Result;

type Command = Box<dyn FnOnce(&mut Engine) + Send>;

/// They run in order, before the engine does anything else.
pub(crate) struct Commands {
    queue: SegQueue<Command>,
    signal: Signal,
    pub(crate) origin: Origin,
}

impl Commands {
    pub(super) fn new(poller: &Poller) -> Result<Self> {
        let signal = Signal::new()?;
        poller.watch(&signal, Interest::Read)?;
        Ok(Self { queue: SegQueue::new(), signal, origin: Origin::here() })
    }

    pub(crate) fn push(&self, command: impl FnOnce(&mut Engine) + Send + 'static) {
        if self.origin.is_inherited() {
            return std::mem::forget(command);
        }
        self.queue.push(Box::new(command));
        self.signal.raise();
    }

    pub(super) fn signal(&self) -> &Signal {
        &self.signal
    }

    #[inline(always)]
    pub(super) fn have_come(&self) -> bool {
        self.signal.is_raised()
    }
}

/// Runs those that are there now. True if there were any.
#[cold]
pub(super) fn run(engine: &mut Engine) -> bool {
    struct Running<'a>(&'a mut Engine);

    impl Drop for Running<'_> {
        fn drop(&mut self) {
            self.0.holds_commands = false;
            if !self.0.commands.queue.is_empty() {
                self.0.commands.signal.raise();
            }
        }
    }

    // A command may step the engine, and so come back here.
    if engine.holds_commands || !engine.commands.signal.take() {
        return false;
    }
    engine.holds_commands = true;
    let running = Running(engine);
    let count = running.0.commands.queue.len();
    for _ in 0..count {
        let command = running.0.commands.queue.pop().expect("only we take them");
        command(running.0);
        running.0.flush();
    }
    count > 0
}

impl fmt::Debug for Commands {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Commands").finish_non_exhaustive()
    }
}
