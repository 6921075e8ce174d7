//! Requests on borrowed buffers.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::panic::Location;
use std::thread;
use std::time::Duration;

use smallvec::SmallVec;

use super::request::OnStart;
use super::{Comm, Request};
use crate::collective::Collective;
use crate::core::{Kind, RequestId, Site};
use crate::raw::Engine;
use crate::{Buffer, BufferMut, Error, Rank, Result, Source, Tag, TagFilter};

/// Starts requests that borrow their buffers, and are all over when [`Comm::scope`] returns.
#[derive(Debug)]
pub struct Scope<'scope, 'env: 'scope> {
    comm: &'env Comm,
    started: &'scope Started,
    /// Both lifetimes are invariant, as in [`std::thread::Scope`].
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// Requests that may not have been released yet. There is room for a 3D stencil's.
type Started = RefCell<SmallVec<[RequestId; 16]>>;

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
        if !end.started.borrow().is_empty() {
            let mut engine = self.lock()?;
            engine.wait_for_all(&end.started.borrow())?;
            // If a collective's drop panics in this, `end` still has the rest.
            end.started.borrow().iter().for_each(|&id| engine.release_complete(id));
            end.started.borrow_mut().clear();
        }
        Ok(result)
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a [`Comm::send`].
    #[inline(always)]
    #[track_caller]
    pub fn send<B: Buffer + ?Sized>(
        &'scope self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: &'scope B,
    ) -> Result<Request<'scope, &'scope B>> {
        self.start_send((Kind::Send, to.into(), tag), buffer, Location::caller())
    }

    /// Starts a [`Comm::send_synchronous`].
    #[track_caller]
    pub fn send_synchronous<B: Buffer + ?Sized>(
        &'scope self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: &'scope B,
    ) -> Result<Request<'scope, &'scope B>> {
        self.start_send((Kind::SynchronousSend, to.into(), tag), buffer, Location::caller())
    }

    /// Starts a [`Comm::recv`].
    #[inline(always)]
    #[track_caller]
    pub fn recv<B: BufferMut + ?Sized>(
        &'scope self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
        buffer: &'scope mut B,
    ) -> Result<Request<'scope, &'scope mut B>> {
        self.start_recv(from.into(), tag.into(), buffer, Location::caller())
    }

    /// Starts a [collective](crate::collective), as [`Comm::start`] does, on buffers that it borrows.
    ///
    /// ```
    /// # use farside_msgpass::{Comm, Node, Sum, collective};
    /// # let node = Node::from_env_or_spawn(2)?;
    /// # let world = Comm::world(&node)?;
    /// let mut norms = [1.0, 2.0];
    /// world.scope(|scope| {
    ///     _ = scope.start(collective::allreduce(&mut norms, Sum))?;
    ///     Ok(()) // Any other work.
    /// })?;
    /// assert_eq!(norms, [2.0, 4.0]);
    /// # node.wait_for_copies(std::time::Duration::from_secs(10))?;
    /// # Ok::<_, farside_msgpass::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn start<C>(&'scope self, collective: C) -> Result<Request<'scope, C::Buffers>>
    where
        C: Collective + Send + 'scope,
    {
        // SAFETY: what it borrows lasts until the scope's end, which releases the request.
        unsafe {
            Request::collective(self.comm, (collective, Location::caller()), Some(self.note()))
        }
    }

    /// Moves requests on, without waiting. True if anything moved.
    ///
    /// A long message moves only while its two ends are in the library, so call this between
    /// pieces of work. Like [`Endpoint::progress`](crate::Endpoint::progress), it runs handlers.
    #[inline]
    pub fn progress(&self) -> Result<bool> {
        self.comm.endpoint.progress()
    }

    #[inline(always)]
    pub(super) fn start_send<B: Buffer + ?Sized>(
        &'scope self,
        what: (Kind, Rank, Tag),
        buffer: &'scope B,
        site: Site,
    ) -> Result<Request<'scope, &'scope B>> {
        // SAFETY: the buffer is borrowed until the scope's end, which releases the request.
        unsafe { Request::send_borrowed(self.comm, what, (buffer, site), self.note()) }
    }

    #[inline(always)]
    pub(super) fn start_recv<B: BufferMut + ?Sized>(
        &'scope self,
        from: Source,
        tag: TagFilter,
        buffer: &'scope mut B,
        site: Site,
    ) -> Result<Request<'scope, &'scope mut B>> {
        // SAFETY: as in `start_send`.
        unsafe { Request::receive_borrowed(self.comm, (from, tag), (buffer, site), self.note()) }
    }

    #[inline(always)]
    fn note(&self) -> impl OnStart {
        #[cold]
        #[inline(never)]
        fn make_room(started: &mut SmallVec<[RequestId; 16]>, engine: &Engine) {
            /// So few are not worth a look for those that are released.
            const FEW: usize = 128;
            if started.len() > FEW {
                started.retain(|id| engine.protocol.request(*id).is_some());
            }
            started.reserve(started.len());
        }

        |engine: &Engine, id| {
            let mut started = self.started.borrow_mut();
            if started.len() == started.capacity() {
                make_room(&mut started, engine);
            }
            started.push(id);
        }
    }

    /// Waits until all that was started is complete.
    pub(super) fn wait(&self) -> Result<()> {
        self.comm.lock()?.wait_for_all(&self.started.borrow())
    }
}

/// Takes back what is still lent, however the scope ends.
struct End<'a> {
    comm: &'a Comm,
    started: Started,
}

impl Drop for End<'_> {
    fn drop(&mut self) {
        // In a forked child nothing is lent: its parent's requests have its parent's buffers.
        let endpoint = &self.comm.endpoint.raw;
        while !self.started.get_mut().is_empty() && !endpoint.is_inherited() {
            match endpoint.lock_as_it_is() {
                Some(mut engine) => engine.withdraw_all(&self.started.take()),
                // The lock cannot be taken from another thread, and has said why.
                None => thread::sleep(Duration::from_millis(1)),
            }
        }
    }
}
