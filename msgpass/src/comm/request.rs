//! Sends, receives and collectives that go on while their caller does something else.

use std::fmt;
use std::mem::{self, ManuallyDrop};

use super::Comm;
use crate::collective::Collective;
use crate::core::{Failure, Kind, Posting, Receipt, RequestId, Site, State, Topic};
use crate::data::{Aliased, Data, KeepAlive, Seal};
use crate::failed::OnFailure;
use crate::raw::{BoxedOperation, Engine, Execution};
use crate::{
    Buffer, BufferMut, Deadline, Failed, OwnedBuffer, Rank, Result, Source, Status, Tag, TagFilter,
};

/// A send, a receive or a collective in progress, which holds its buffer until it is complete.
///
/// It moves on during every call on its endpoint. If one that owns its buffer is dropped, a send
/// goes on by itself, a receive leaves its message to the next, and a collective that is not
/// complete fails at the other ranks. If it fails, [`wait_or_reclaim`](Self::wait_or_reclaim) gives
/// the buffer back.
///
/// ```
/// # use farside_msgpass::{Comm, Node, Tag};
/// # let node = Node::from_env_or_spawn(2)?;
/// # let world = Comm::world(&node)?;
/// let other = 1 - world.rank().0;
/// let incoming = world.start_recv(other, Tag(0), vec![0_u32; 100_000])?;
/// let outgoing = world.start_send(other, Tag(0), vec![world.rank().0; 100_000])?;
/// let (received, _status) = incoming.wait()?;
/// let (_reusable, _status) = outgoing.wait()?;
/// assert_eq!(received[99_999], other);
/// # node.wait_for_copies(std::time::Duration::from_secs(10))?;
/// # Ok::<_, farside_msgpass::Error>(())
/// ```
#[doc(alias = "MPI_Request", alias = "MPI_Request_free")]
#[must_use = "outside a scope, dropping a receive withdraws it, and dropping a send hides its error"]
pub struct Request<'a, B> {
    pub(super) comm: &'a Comm,
    held: Held<B>,
}

/// Its variants line up word for word, so that it can live in registers.
#[repr(usize)]
enum Held<B> {
    Receiving(Aliased<B>, Option<HandOver<B>>, RequestId),
    Sending(Aliased<B>, Option<HandOver<B>>, RequestId),
    /// It was complete at once.
    Complete(Aliased<B>, Status),
    /// Its execution has the buffers.
    Collective {
        id: RequestId,
        finish: Finish<B>,
        is_scoped: bool,
    },
    Released,
}

/// Gives the engine the buffer of a request that is dropped. A scope's requests have none, since
/// the scope sees them through.
type HandOver<B> = fn(Aliased<B>) -> KeepAlive;

/// Takes a collective's buffers out of the execution that it was started with.
type Finish<B> = unsafe fn(&mut Engine, Box<Execution>) -> B;

/// Is told of a request before anything can fail or panic.
pub(super) trait OnStart: FnOnce(&Engine, RequestId) {}

impl<F: FnOnce(&Engine, RequestId)> OnStart for F {}

/// Starting. The usual paths build the request where the caller wants it: one that was built and
/// then moved would be read back in wider words than were written, which stalls the processor.
impl<'a, B> Request<'a, B> {
    #[inline(always)]
    pub(super) fn send_owned<E>(
        comm: &'a Comm,
        what: (Kind, Rank, Tag),
        (buffer, site): (B, Site),
        fail: impl OnFailure<B, E>,
    ) -> Result<Self, E>
    where
        B: OwnedBuffer,
    {
        let owned = (buffer, Some(Aliased::keep_alive as HandOver<B>));
        // SAFETY: the request keeps the buffer until it is released, or hands it to the engine. If
        // the request is forgotten, so is the buffer.
        unsafe { Self::send(comm, what, owned, site, |_: &_, _| {}, fail) }
    }

    /// # Safety
    ///
    /// `B` is a reference, and whoever `on_start` tells releases the request before that ends.
    #[inline(always)]
    pub(super) unsafe fn send_borrowed(
        comm: &'a Comm,
        what: (Kind, Rank, Tag),
        (buffer, site): (B, Site),
        on_start: impl OnStart,
    ) -> Result<Self>
    where
        B: Buffer,
    {
        // SAFETY: as the caller promises.
        unsafe { Self::send(comm, what, (buffer, None), site, on_start, |e, _| e) }
    }

    /// # Safety
    ///
    /// The buffer's elements stay in place until its owner has released the request.
    #[inline(always)]
    unsafe fn send<E>(
        comm: &'a Comm,
        (kind, to, tag): (Kind, Rank, Tag),
        (buffer, hand_over): (B, Option<HandOver<B>>),
        site: Site,
        on_start: impl OnStart,
        fail: impl OnFailure<B, E>,
    ) -> Result<Self, E>
    where
        B: Buffer,
    {
        let mut buffer = Aliased::new(buffer);
        let status = comm.communicator.sent(tag, buffer.get_mut().data(Seal).len());
        let Some(envelope) = comm.communicator.envelope(to, Topic::Tag(tag)) else {
            return match comm.communicator.to_nobody(to) {
                Ok(()) => Ok(Self { comm, held: Held::Complete(buffer, status) }),
                Err(error) => Err(fail(error, Some(buffer.into_inner()))),
            };
        };
        let mut engine = match comm.lock() {
            Ok(engine) => engine,
            Err(error) => return Err(fail(error, Some(buffer.into_inner()))),
        };
        let Engine { protocol, transports, .. } = &mut *engine;
        if kind == Kind::Send
            && protocol.try_send_eager(transports, envelope, &buffer.get_mut().data(Seal))
        {
            return Ok(Self { comm, held: Held::Complete(buffer, status) });
        }
        if let Err(error) = engine.prepare_send(envelope) {
            return Err(fail(error, Some(buffer.into_inner())));
        }
        // SAFETY: as the caller promises.
        let data = unsafe { buffer.get_mut().data(Seal).extend() };
        let id = engine.protocol.send((kind, envelope), data, site);
        on_start(&engine, id);
        // If a transport panics in the flush, the request's drop sees to its buffer.
        let request = Self { comm, held: Held::Sending(buffer, hand_over, id) };
        engine.flush();
        Ok(request)
    }

    #[inline(always)]
    pub(super) fn receive_owned<E>(
        comm: &'a Comm,
        (from, tag): (Source, TagFilter),
        (buffer, site): (B, Site),
        fail: impl OnFailure<B, E>,
    ) -> Result<Self, E>
    where
        B: OwnedBuffer + BufferMut,
    {
        let (what, owned) =
            ((Kind::OwningReceive, from, tag), (buffer, Some(Aliased::keep_alive as HandOver<B>)));
        // SAFETY: as in `send_owned`.
        unsafe { Self::receive(comm, what, owned, site, |_: &_, _| {}, fail) }
    }

    /// # Safety
    ///
    /// As for [`send_borrowed`](Self::send_borrowed).
    #[inline(always)]
    pub(super) unsafe fn receive_borrowed(
        comm: &'a Comm,
        (from, tag): (Source, TagFilter),
        (buffer, site): (B, Site),
        on_start: impl OnStart,
    ) -> Result<Self>
    where
        B: BufferMut,
    {
        let (what, borrowed) = ((Kind::BorrowingReceive, from, tag), (buffer, None));
        // SAFETY: as the caller promises. The request gives the reference back only once released.
        unsafe { Self::receive(comm, what, borrowed, site, on_start, |e, _| e) }
    }

    /// # Safety
    ///
    /// As for [`send`](Self::send).
    #[inline(always)]
    unsafe fn receive<E>(
        comm: &'a Comm,
        (kind, from, tag): (Kind, Source, TagFilter),
        (buffer, hand_over): (B, Option<HandOver<B>>),
        site: Site,
        on_start: impl OnStart,
        fail: impl OnFailure<B, E>,
    ) -> Result<Self, E>
    where
        B: BufferMut,
    {
        let mut buffer = Aliased::new(buffer);
        let Some(pattern) = comm.communicator.pattern(from, tag) else {
            return match comm.communicator.from_nobody(from, tag) {
                Ok(it) => Ok(Self { comm, held: Held::Complete(buffer, it) }),
                Err(error) => Err(fail(error, Some(buffer.into_inner()))),
            };
        };
        let mut engine = match comm.lock() {
            Ok(engine) => engine,
            Err(error) => return Err(fail(error, Some(buffer.into_inner()))),
        };
        engine.catch_up_for(pattern);
        // SAFETY: as the caller promises.
        let data: Data<'static> = unsafe { buffer.get_mut().data_mut(Seal).extend() };
        let (id, posting) = engine.protocol.post((kind, pattern), data, site);
        on_start(&engine, id);
        // If a transport panics in the flush, the request's drop sees to its buffer.
        let request = Self { comm, held: Held::Receiving(buffer, hand_over, id) };
        if posting == Posting::Matched {
            engine.flush();
        }
        Ok(request)
    }

    #[inline]
    pub(super) fn collective_owned<C>(comm: &'a Comm, operation: C, site: Site) -> Result<Self>
    where
        C: Collective<Buffers = B> + Send + 'static,
    {
        // SAFETY: it borrows nothing that could end.
        unsafe { Self::collective(comm, (operation, site), None::<fn(&Engine, RequestId)>) }
    }

    /// With `on_start`, a scope owns the request.
    ///
    /// # Safety
    ///
    /// The operation borrows nothing, or whoever `on_start` tells releases the request in time.
    pub(super) unsafe fn collective<C: Collective<Buffers = B> + Send>(
        comm: &'a Comm,
        (operation, site): (C, Site),
        on_start: Option<impl OnStart>,
    ) -> Result<Self> {
        let finish: Finish<B> = |engine, mut execution| {
            let operation = execution.operation().take().expect("it was started with one");
            engine.recycle(execution);
            // SAFETY: as `Finish` says, it is the one that is boxed below.
            unsafe { operation.unbox::<C>() }
        };
        let is_scoped = on_start.is_some();
        let mut engine = comm.lock()?;
        // SAFETY: as the caller promises.
        let operation = unsafe { BoxedOperation::new(operation) };
        let execution = engine.spare_execution(&comm.communicator).with(operation);
        let id = engine.add_collective(execution, site);
        on_start.into_iter().for_each(|on_start| on_start(&engine, id));
        let request = Self { comm, held: Held::Collective { id, finish, is_scoped } };
        engine.launch(id);
        Ok(request)
    }
}

impl<'a> Request<'a, Box<Execution>> {
    /// Runs an execution again. Its operation borrows nothing.
    pub(super) fn restart(
        comm: &'a Comm,
        execution: Box<Execution>,
        site: Site,
    ) -> Result<Self, Failed<Box<Execution>>> {
        let mut engine = match comm.lock() {
            Ok(engine) => engine,
            Err(error) => return Err(Failed::new(error, Some(execution))),
        };
        let id = engine.add_collective(execution, site);
        let held = Held::Collective { id, finish: |_, execution| execution, is_scoped: false };
        let request = Self { comm, held };
        engine.launch(id);
        Ok(request)
    }
}

impl<B> Request<'_, B> {
    /// Makes progress, and says whether [`wait`](Self::wait) would now return at once.
    #[doc(alias = "MPI_Test")]
    pub fn test(&self) -> Result<bool> {
        let Some(id) = self.id() else { return Ok(true) };
        let mut engine = self.comm.lock()?;
        let moved = engine.progress();
        Ok(engine.is_over(id, moved))
    }

    /// Waits until it is complete, and gives the buffer back. A time-out cancels it.
    ///
    /// The status of a collective is that of an empty message from our own rank.
    #[inline(always)]
    #[doc(alias = "MPI_Wait")]
    pub fn wait(self) -> Result<(B, Status)> {
        self.wait_or(|error, _| error)
    }

    /// As [`wait`](Self::wait), and gives the buffer back with an error too, where that is safe.
    #[inline]
    pub fn wait_or_reclaim(self) -> Result<(B, Status), Failed<B>> {
        self.wait_or(Failed::new)
    }

    /// As [`wait_or_reclaim`](Self::wait_or_reclaim), with a deadline in place of the communicator's.
    pub fn wait_with_deadline(
        self,
        deadline: impl Into<Deadline>,
    ) -> Result<(B, Status), Failed<B>> {
        self.wait_slowly(Some(deadline.into()), Failed::new)
    }

    #[inline(always)]
    fn wait_or<E>(self, fail: impl OnFailure<B, E>) -> Result<(B, Status), E> {
        // Taken apart, so that it stays in registers. A panic meanwhile leaks the buffer.
        let mut parts = ManuallyDrop::new(self);
        let comm = parts.comm;
        let held = match mem::replace(&mut parts.held, Held::Released) {
            Held::Complete(buffer, status) => return Ok((buffer.into_inner(), status)),
            Held::Receiving(buffer, hand_over, id) => {
                let buffer = ManuallyDrop::new(buffer);
                let receipt = comm.endpoint.raw.try_collect(id);
                let buffer = ManuallyDrop::into_inner(buffer);
                if let Some(receipt) = receipt {
                    return match comm.communicator.received(receipt) {
                        Ok(status) => Ok((buffer.into_inner(), status)),
                        Err(error) => Err(fail(error, Some(buffer.into_inner()))),
                    };
                }
                Held::Receiving(buffer, hand_over, id)
            }
            held => held,
        };
        Self { comm, held }.wait_slowly(None, fail)
    }

    #[inline(never)]
    fn wait_slowly<E>(
        mut self,
        deadline: Option<Deadline>,
        fail: impl OnFailure<B, E>,
    ) -> Result<(B, Status), E> {
        let engine = &mut self.comm.lock().map_err(|error| fail(error, None))?;
        if let Some(id) = self.id() {
            engine
                .wait_for_one(id, deadline)
                .map_err(|error| fail(error, self.withdraw(engine)))?;
        }
        self.conclude(engine, fail)
    }

    /// Stops it if it is not too late, and gives the buffer back.
    ///
    /// With no status, nothing was or will be delivered, which is also so for one that has failed.
    /// It is too late for a send that is complete. A receive that has matched a message waits
    /// until that has arrived, or until its sender has cancelled it too. A collective that is
    /// cancelled fails at the ranks that still wait for this one.
    #[doc(alias = "MPI_Cancel")]
    pub fn cancel(mut self) -> Result<(B, Option<Status>)> {
        if let Some(id) = self.id() {
            let engine = &mut self.comm.lock()?;
            if engine.protocol.request(id).is_some_and(|it| it.state() == State::Matched) {
                engine.protocol.settle_for_match(id);
                engine.wait_for_one(id, None).inspect_err(|_| drop(self.withdraw(engine)))?;
            }
            let is_undone = engine.protocol.request(id).is_some_and(|request| {
                request.state() != State::Complete
                    && !matches!(request.failure(), Some(Failure::Exposed(_)))
            });
            if is_undone {
                return Ok((self.withdraw(engine).expect("no peer writes to it"), None));
            }
        }
        self.wait().map(|(buffer, status)| (buffer, Some(status)))
    }

    #[inline(always)]
    pub(super) fn id(&self) -> Option<RequestId> {
        match self.held {
            Held::Receiving(.., id) | Held::Sending(.., id) | Held::Collective { id, .. } => {
                Some(id)
            }
            Held::Complete(..) | Held::Released => None,
        }
    }

    /// For one that is over.
    #[inline(always)]
    pub(super) fn conclude<E>(
        &mut self,
        engine: &mut Engine,
        fail: impl OnFailure<B, E>,
    ) -> Result<(B, Status), E> {
        let communicator = &*self.comm.communicator;
        let sent = |it: Receipt| communicator.sent(it.envelope.tag(), it.length);
        let status = match self.held {
            Held::Complete(_, status) => Ok(status),
            Held::Receiving(.., id) => engine.outcome(id).and_then(|it| communicator.received(it)),
            Held::Sending(.., id) | Held::Collective { id, .. } => engine.outcome(id).map(sent),
            Held::Released => unreachable!("a request is concluded once"),
        };
        let status = status.map_err(|error| fail(error, self.withdraw(engine)))?;
        let buffer = match mem::replace(&mut self.held, Held::Released) {
            Held::Receiving(buffer, _, id) | Held::Sending(buffer, _, id) => {
                engine.release_complete(id);
                buffer.into_inner()
            }
            other => other.withdraw(engine).expect("no peer writes to it"),
        };
        Ok((buffer, status))
    }

    /// Gives the buffer, unless a peer may still write to it.
    #[cold]
    pub(super) fn withdraw(&mut self, engine: &mut Engine) -> Option<B> {
        mem::replace(&mut self.held, Held::Released).withdraw(engine)
    }
}

impl<B> Held<B> {
    /// It must be given the engine that it was started on.
    fn withdraw(self, engine: &mut Engine) -> Option<B> {
        match self {
            Self::Receiving(buffer, Some(hand_over), id) if engine.protocol.is_exposed(id) => {
                engine.withdraw(id, Some(hand_over(buffer)));
                None
            }
            Self::Receiving(buffer, _, id) | Self::Sending(buffer, _, id) => {
                engine.withdraw(id, None);
                Some(buffer.into_inner())
            }
            Self::Complete(buffer, _) => Some(buffer.into_inner()),
            Self::Collective { id, finish, .. } => {
                let execution = engine.take_execution(id);
                // SAFETY: it is the execution that this request was started with.
                Some(unsafe { finish(engine, execution) })
            }
            Self::Released => None,
        }
    }
}

impl<B> Drop for Request<'_, B> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn abandon(comm: &Comm, id: RequestId, buffer: Option<KeepAlive>) {
            // The engine still has the buffer's address, so a command that never runs must leak it.
            let buffer = ManuallyDrop::new(buffer);
            comm.endpoint.raw.soon(move |it| it.abandon(id, ManuallyDrop::into_inner(buffer)));
        }

        match mem::replace(&mut self.held, Held::Released) {
            Held::Receiving(buffer, Some(hand_over), id)
            | Held::Sending(buffer, Some(hand_over), id) => {
                abandon(self.comm, id, Some(hand_over(buffer)));
            }
            Held::Collective { id, is_scoped: false, .. } => abandon(self.comm, id, None),
            _ => {}
        }
    }
}

impl<B> fmt::Debug for Request<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("id", &self.id()).finish_non_exhaustive()
    }
}
