//! How those that cannot borrow the engine reach it.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use farside_fabric::internal::progress::{Interest, Poller, Signal};
use farside_fabric::verbs::Origin;

use super::Engine;
use crate::Result;

type Command = Box<dyn FnOnce(&mut Engine) + Send>;

/// Commands, which run in order before the engine does anything else.
pub(crate) struct Inbox {
    commands: Mutex<VecDeque<Command>>,
    signal: Signal,
    pub(crate) origin: Origin,
}

impl Inbox {
    pub(super) fn new(poller: &Poller) -> Result<Self> {
        let signal = Signal::new()?;
        poller.watch(&signal, Interest::Read)?;
        Ok(Self { commands: Mutex::default(), signal, origin: Origin::here() })
    }

    pub(crate) fn push(&self, command: impl FnOnce(&mut Engine) + Send + 'static) {
        if self.origin.is_inherited() {
            return std::mem::forget(command);
        }
        self.commands().push_back(Box::new(command));
        self.signal.raise();
    }

    #[inline(always)]
    pub(super) fn has_news(&self) -> bool {
        self.signal.take()
    }

    fn commands(&self) -> MutexGuard<'_, VecDeque<Command>> {
        self.commands.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").finish_non_exhaustive()
    }
}

impl Engine {
    /// Runs those that are there now. Later ones raise the signal again.
    #[cold]
    pub(super) fn run_commands(&mut self) -> bool {
        struct Running<'a>(&'a mut Engine);

        impl Drop for Running<'_> {
            fn drop(&mut self) {
                self.0.is_running_commands = false;
                if !self.0.inbox.commands().is_empty() {
                    self.0.inbox.signal.raise();
                }
            }
        }

        // A command may step the engine, and so come back here.
        if std::mem::replace(&mut self.is_running_commands, true) {
            return false;
        }
        let running = Running(self);
        let count = running.0.inbox.commands().len();
        for _ in 0..count {
            let command = running.0.inbox.commands().pop_front().expect("only we take them");
            command(running.0);
            running.0.flush();
        }
        count > 0
    }
}
