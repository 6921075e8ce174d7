//! A share in an engine, and the lock on it.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use farside_fabric::internal::process::INHERITED;
use farside_fabric::internal::progress::{BiasedLock, ProgressThread, WriteGuard};

use super::exit::ExitHook;
use super::{Commands, Engine};
use crate::{Deadline, Error, Result};

/// How the threads of a process use an endpoint. See [`Endpoint::set_thread_level`].
///
/// [`Endpoint::set_thread_level`]: crate::Endpoint::set_thread_level
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ThreadLevel {
    /// Any thread may call it at any time.
    #[default]
    #[doc(alias = "MPI_THREAD_MULTIPLE")]
    Multiple,
    /// While one thread waits on it, no other will call it.
    #[doc(alias = "MPI_THREAD_SERIALIZED", alias = "MPI_THREAD_FUNNELED")]
    Serialized,
}

/// A deadline that any thread can set. Only a call that has to wait reads it.
#[derive(Clone, Debug)]
pub(super) struct SharedDeadline(Arc<Mutex<Deadline>>);

impl SharedDeadline {
    pub(super) fn new(deadline: Deadline) -> Self {
        Self(Arc::new(Mutex::new(deadline)))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Deadline> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The engine stays open until all of these are dropped. Each has a deadline of its own.
#[derive(Debug)]
pub(crate) struct Endpoint {
    engine: BiasedLock<Engine>,
    pub(crate) commands: Arc<Commands>,
    deadline: SharedDeadline,
}

/// An engine that this thread has locked, for a call on one of its shares.
pub(crate) struct Locked<'a> {
    pub(super) guard: WriteGuard<'a, Engine>,
    endpoint: &'a Endpoint,
}

impl Endpoint {
    pub(crate) fn new(engine: Engine) -> Self {
        let (commands, deadline) = (engine.commands.clone(), engine.closing_deadline.clone());
        let engine = BiasedLock::new(engine);
        let mut locked = engine.borrow_mut().expect("it is new");
        locked.exit_hook = Some(ExitHook::install(engine.downgrade(), commands.clone()));
        locked.backlog.engine = Some(engine.downgrade());
        drop(locked);
        Self { engine, commands, deadline }
    }

    pub(crate) fn share(&self) -> Self {
        let deadline = SharedDeadline::new(self.deadline());
        Self { engine: self.engine.share(), commands: self.commands.clone(), deadline }
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.engine.is_same(&other.engine)
    }

    pub(crate) fn deadline(&self) -> Deadline {
        *self.deadline.lock()
    }

    pub(crate) fn set_deadline(&self, deadline: Deadline) {
        *self.deadline.lock() = deadline;
    }

    /// Waits for other threads' polls, and takes in what they have had to say.
    #[inline(always)]
    pub(crate) fn lock(&self) -> Result<Locked<'_>> {
        let Some(mut locked) = self.lock_as_it_is() else { return Err(self.refusal()) };
        locked.refresh();
        Ok(locked)
    }

    /// `None` inside one of its own handlers or conditions, or in a forked child.
    #[inline(always)]
    pub(crate) fn lock_as_it_is(&self) -> Option<Locked<'_>> {
        Some(Locked { guard: self.engine.borrow_mut()?, endpoint: self })
    }

    #[cold]
    fn refusal(&self) -> Error {
        const IN_A_CALL: &str = "the endpoint is in a call already: its own handlers, conditions \
                                 and reductions cannot use it, except through a `Handle`";
        Error::Misuse(if self.is_inherited() { INHERITED } else { IN_A_CALL }.to_owned())
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.engine.origin().is_inherited()
    }

    /// Runs `command` now, or if this thread is in a call, before the engine does anything else.
    pub(crate) fn soon(&self, command: impl FnOnce(&mut Engine) + Send + 'static) {
        // Through the queue, where it stays if an earlier command panics.
        self.commands.push(command);
        drop(self.lock());
    }

    /// The thread that serves the engine for its handles, which is started if there is none.
    pub(crate) fn progress_thread(&self) -> Result<Arc<ProgressThread>> {
        let start = || Ok(ProgressThread::start(&self.engine, "farside-handles")?);
        self.lock()?.promises.progress_thread(start)
    }

    /// Waits until all that was sent has reached the peers. The last share then leaves.
    pub(crate) fn close(&self, deadline: Deadline) -> Result<()> {
        if !self.engine.is_alone() {
            return super::close::drain(&mut self.lock()?.guard, deadline);
        }
        // Not refreshed, which would first turn away the senders to our communicator.
        super::close::close(&mut *self.lock_as_it_is().ok_or_else(|| self.refusal())?, deadline)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.engine.is_alone()
            && let Some(mut locked) = self.lock_as_it_is()
        {
            locked.closing_deadline = self.deadline.clone();
        }
    }
}

impl Locked<'_> {
    /// That of a call which has none of its own.
    pub(super) fn deadline(&self) -> Deadline {
        self.endpoint.deadline()
    }
}

impl Deref for Locked<'_> {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        &self.guard
    }
}

impl DerefMut for Locked<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.guard
    }
}
