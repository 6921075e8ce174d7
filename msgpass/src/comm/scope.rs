//! Requests on borrowed buffers.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::panic::Location;
use std::thread;
use std::time::Duration;

use smallvec::SmallVec;

use super::request::Holding;
use super::{Comm, Rank, Request, Source, Tag, TagFilter};
use crate::buffer::{Aliased, space_in};
use crate::engine::{Engine, Subject};
use crate::protocol::{Mode, OperationId, Site, Tenure};
use crate::{Buffer, BufferMut, Error, Result};

/// Starts requests that borrow their buffers, and are all over when [`Comm::scope`] returns.
#[derive(Debug)]
pub struct Scope<'scope, 'env: 'scope> {
    comm: &'env Comm,
    started: &'scope Started,
    /// Both lifetimes are invariant, as in [`std::thread::Scope`].
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// Operations that may not have been released yet. There is room for a 3D stencil's.
type Started = RefCell<SmallVec<[OperationId; 16]>>;

impl Comm {
    /// Runs `body`, and then waits for the requests that it started and did not wait for.
    ///
    /// If `body` fails or panics, or one of those requests fails, the others are cancelled.
    /// For long messages to overlap with its work, it must call [`Scope::progress`] now and then.
    ///
    /// ```
    /// # use farside_msgpass::{Comm, Node, Tag};
    /// # let node = Node::from_env_or_spawn(2)?;
    /// # let world = Comm::world(&node)?;
    /// let other = 1 - world.rank().0;
    /// let mut grid = [f64::from(world.rank().0); 10];
    /// let (halo, interior) = grid.split_at_mut(2);
    /// let sum = world.scope(|scope| {
    ///     _ = scope.recv(other, Tag(0), halo)?; // The scope waits for both.
    ///     _ = scope.send(other, Tag(0), &interior[..2])?;
    ///     Ok(interior.iter().sum::<f64>()) // This overlaps with both.
    /// })?;
    /// assert_eq!(grid[0] + sum / 8.0, 1.0);
    /// # node.wait_for_copies(std::time::Duration::from_secs(10))?;
    /// # Ok::<_, farside_msgpass::Error>(())
    /// ```
    ///
    /// A buffer cannot be touched while the scope has it:
    ///
    /// ```compile_fail,E0506
    /// # fn misuse(world: &farside_msgpass::Comm) -> farside_msgpass::Result<()> {
    /// let mut buffer = [0_u8; 4];
    /// world.scope(|scope| {
    ///     _ = scope.send(1, farside_msgpass::Tag(0), &buffer)?;
    ///     buffer[0] = 1;
    ///     Ok(())
    /// })
    /// # }
    /// ```
    #[inline]
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        self.scope_with_error(body)
    }

    /// As [`scope`](Self::scope), for a body with its own error type, which it may have to name.
    ///
    /// ```
    /// # use std::{error::Error, io::Write};
    /// # use farside_msgpass::{Comm, Tag};
    /// fn save(world: &Comm, state: &[u8], file: &mut impl Write) -> Result<(), Box<dyn Error>> {
    ///     world.scope_with_error(|scope| {
    ///         _ = scope.send(0, Tag(0), state)?;
    ///         Ok(file.write_all(state)?)
    ///     })
    /// }
    /// ```
    pub fn scope_with_error<'env, R, E: From<Error>>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R, E>,
    ) -> Result<R, E> {
        let end = End { comm: self, started: Started::default() };
        let scope = Scope { comm: self, started: &end.started, lifetimes: PhantomData };
        let result = body(&scope)?;
        scope.wait()?;
        if !end.started.borrow().is_empty() {
            let mut engine = self.endpoint.engine()?;
            end.started.borrow_mut().drain(..).for_each(|id| drop(engine.protocol.collect(id)));
        }
        Ok(result)
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a [`Comm::send`].
    #[track_caller]
    pub fn send<B: Buffer + ?Sized>(
        &'scope self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: &'scope B,
    ) -> Result<Request<'scope, &'scope B>> {
        self.start_send((to.into(), tag), buffer, Mode::Standard, Location::caller())
    }

    /// Starts a [`Comm::send_synchronous`].
    #[track_caller]
    pub fn send_synchronous<B: Buffer + ?Sized>(
        &'scope self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: &'scope B,
    ) -> Result<Request<'scope, &'scope B>> {
        self.start_send((to.into(), tag), buffer, Mode::Synchronous, Location::caller())
    }

    /// Starts a [`Comm::recv`].
    #[track_caller]
    pub fn recv<B: BufferMut + ?Sized>(
        &'scope self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
        buffer: &'scope mut B,
    ) -> Result<Request<'scope, &'scope mut B>> {
        self.start_recv(from.into(), tag.into(), buffer, Location::caller())
    }

    /// Moves requests on, without waiting. True if anything moved.
    ///
    /// A long message moves only while its two ends are in the library, so call this between
    /// pieces of work. Like [`Endpoint::progress`](crate::Endpoint::progress), it runs handlers.
    #[inline]
    pub fn progress(&self) -> Result<bool> {
        self.comm.endpoint.progress()
    }

    pub(super) fn start_send<B: Buffer + ?Sized>(
        &'scope self,
        address: (Rank, Tag),
        buffer: &'scope B,
        mode: Mode,
        site: Site,
    ) -> Result<Request<'scope, &'scope B>> {
        let holding = Holding { comm: self.comm, buffer: Aliased::new(buffer), hand_over: None };
        let note = |engine: &Engine, id| self.note(engine, id);
        // SAFETY: the buffer is borrowed until the scope's end, which releases the operation.
        unsafe { holding.send(|buffer| *buffer, address, (mode, site), note, |error, _| error) }
    }

    pub(super) fn start_recv<B: BufferMut + ?Sized>(
        &'scope self,
        from: Source,
        tag: TagFilter,
        buffer: &'scope mut B,
        site: Site,
    ) -> Result<Request<'scope, &'scope mut B>> {
        let mut buffer = Aliased::new(buffer);
        // SAFETY: as in `start_send`. The request gives the borrow back only after the release.
        let space = unsafe { space_in(*buffer.get_mut(), Tenure::Borrowed) };
        let holding = Holding { comm: self.comm, buffer, hand_over: None };
        holding.receive((from, tag), space, site, |engine, id| self.note(engine, id))
    }

    #[inline]
    fn note(&self, engine: &Engine, id: OperationId) {
        let mut started = self.started.borrow_mut();
        if started.len() == started.capacity() {
            started.retain(|id| engine.protocol.operation(*id).is_some());
            let live = started.len();
            started.reserve(live);
        }
        started.push(id);
    }

    /// Waits until all that was started has succeeded.
    pub(super) fn wait(&self) -> Result<()> {
        let started = self.started.borrow();
        if started.is_empty() {
            return Ok(());
        }
        let mut engine = self.comm.endpoint.engine()?;
        let mut deadline = engine.deadline;
        engine.wait_for_all(&started, (&mut deadline, Subject::All(&started)), |_| Ok(()))
    }
}

/// Takes back what is still lent, however the scope ends.
struct End<'a> {
    comm: &'a Comm,
    started: Started,
}

impl Drop for End<'_> {
    fn drop(&mut self) {
        // In a forked child nothing is lent: its parent's operations have its parent's buffers.
        let is_ours = || !self.comm.endpoint.served().origin().is_inherited();
        while !self.started.get_mut().is_empty() && is_ours() {
            match self.comm.endpoint.served().borrow_mut() {
                Some(mut engine) => engine.withdraw_all(&self.started.take()),
                // Another thread is misusing a related communicator. Nothing can be done without it.
                None => thread::sleep(Duration::from_millis(1)),
            }
        }
    }
}
