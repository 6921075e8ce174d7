//! A share in an engine, and the lock on it.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use farside_fabric::internal::process::INHERITED;
use farside_fabric::internal::progress::{BiasedLock, ProgressThread, WriteGuard};

use super::exit::ExitHook;
use super::{Commands, Engine};
use crate::core::{Receipt, RequestId};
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

/// The engine stays open until all of these are dropped.
#[derive(Debug)]
pub(crate) struct Endpoint {
    engine: BiasedLock<Engine>,
    pub(crate) commands: Arc<Commands>,
    /// Only a call that has to wait reads it.
    deadline: Arc<Mutex<Deadline>>,
    /// Whether that also limits the engine's last wait, in its drop or in an exit.
    is_lasting: bool,
}

/// An engine that this thread has locked, for a call on one of its shares.
pub(crate) struct Locked<'a> {
    pub(super) guard: WriteGuard<'a, Engine>,
    endpoint: &'a Endpoint,
}

impl Endpoint {
    pub(crate) fn new(engine: Engine) -> Self {
        let (commands, engine) = (engine.commands.clone(), BiasedLock::new(engine));
        let mut locked = engine.borrow_mut().expect("it is new");
        engine.interrupt_on(locked.membership.departures());
        engine.interrupt_on(commands.signal());
        locked.exit_hook = Some(ExitHook::install(engine.downgrade(), commands.clone()));
        locked.backlog.engine = Some(engine.downgrade());
        let deadline = Arc::new(Mutex::new(Deadline::NEVER));
        locked.deadlines.push(Arc::downgrade(&deadline));
        drop(locked);
        Self { engine, commands, deadline, is_lasting: true }
    }

    /// A share for a new communicator.
    pub(crate) fn share(&self) -> Result<Self> {
        let (mut share, mut engine) = (self.with_deadline(self.deadline()), self.lock()?);
        if engine.deadlines.len() == engine.deadlines.capacity() {
            engine.deadlines.retain(|deadline| deadline.strong_count() > 0);
        }
        engine.deadlines.push(Arc::downgrade(&share.deadline));
        share.is_lasting = true;
        Ok(share)
    }

    /// A share for a few calls.
    pub(crate) fn with_deadline(&self, deadline: Deadline) -> Self {
        let (engine, commands) = (self.engine.share(), self.commands.clone());
        Self { engine, commands, deadline: Arc::new(deadline.into()), is_lasting: false }
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.engine.is_same(&other.engine)
    }

    pub(crate) fn deadline(&self) -> Deadline {
        *lock(&self.deadline)
    }

    pub(crate) fn set_deadline(&self, deadline: Deadline) {
        *lock(&self.deadline) = deadline;
    }

    /// Waits for other threads' polls, and takes in what they have had to say.
    #[inline(always)]
    pub(crate) fn lock(&self) -> Result<Locked<'_>> {
        self.lock_after(|engine| _ = engine.refresh())
    }

    /// Releases a receive if it is complete in a moment, and has nothing to drop. Gives its message.
    ///
    /// If this panics, a buffer that the receive owns must be leaked.
    #[inline(always)]
    pub(crate) fn try_collect(&self, id: RequestId) -> Option<Receipt> {
        let guard = self.engine.borrow_mut_after(|engine| _ = engine.refresh())?;
        let mut engine = Locked { guard, endpoint: self };
        if let Some(receipt) = engine.protocol.try_collect(id) {
            return Some(receipt);
        }
        let polls = engine.polls();
        engine.poll_for(id, polls);
        engine.protocol.try_collect(id)
    }

    /// For a call that begins with a step, and must know if the news in that moved anything.
    pub(crate) fn lock_to_step(&self) -> Result<Locked<'_>> {
        self.lock_after(|_| {})
    }

    #[inline(always)]
    fn lock_after(&self, take_news: fn(&mut Engine)) -> Result<Locked<'_>> {
        match self.engine.borrow_mut_after(take_news) {
            Some(guard) => Ok(Locked { guard, endpoint: self }),
            None => Err(self.refusal()),
        }
    }

    /// `None` inside one of its own handlers or conditions, or in a forked child.
    pub(crate) fn lock_as_it_is(&self) -> Option<Locked<'_>> {
        Some(Locked { guard: self.engine.borrow_mut()?, endpoint: self })
    }

    #[cold]
    #[inline(never)]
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
        if self.is_lasting
            && let Some(mut engine) = self.lock_as_it_is()
        {
            engine.closing_deadline = self.deadline();
        }
    }
}

/// The most that any communicator allows an exit that began at `since`.
pub(super) fn time_left_to_exit(engine: &Engine, since: Instant) -> Duration {
    let left = |deadline: Deadline| deadline.started(since).remaining(Instant::now());
    let lasting = engine.deadlines.iter().filter_map(Weak::upgrade).map(|it| left(*lock(&it)));
    lasting.max().unwrap_or_else(|| left(engine.closing_deadline))
}

fn lock(deadline: &Mutex<Deadline>) -> MutexGuard<'_, Deadline> {
    deadline.lock().unwrap_or_else(PoisonError::into_inner)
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
