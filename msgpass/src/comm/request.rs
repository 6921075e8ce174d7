//! Sends and receives that go on while their caller does something else.

use std::fmt;
use std::mem::ManuallyDrop;
use std::panic::Location;

use super::failed::OnFailure;
use super::{Comm, Failed, Rank, Source, Status, Tag, TagFilter};
use crate::buffer::{Aliased, Keep, Loan, Seal, bytes_of, element_of, space_in};
use crate::engine::{Engine, Subject};
use crate::matching::Topic;
use crate::protocol::{Envelope, Failure, Mode, OperationId, Outcome, Site, Space, Task, Tenure};
use crate::{Buffer, BufferMut, Error, OwnedBuffer, Result};

/// A send or receive in progress, which holds its buffer until it is complete.
///
/// It moves on during every call on its endpoint. If one that owns its buffer is dropped, a send
/// goes on by itself, and a receive leaves its message to the next. If it fails,
/// [`wait_or_reclaim`](Self::wait_or_reclaim) gives the buffer back.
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
#[doc(alias = "MPI_Request")]
#[must_use = "outside a scope, dropping a receive withdraws it, and dropping a send hides its error"]
pub struct Request<'a, B> {
    comm: &'a Comm,
    /// `None` for a send that was complete at once.
    pub(super) operation: Option<OperationId>,
    kind: Kind,
    /// Taken by the calls that consume the request.
    buffer: Option<Aliased<B>>,
    /// `None` if a scope sees the operation through.
    hand_over: Option<fn(Aliased<B>) -> Keep>,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Send(Status),
    Receive,
}

impl Comm {
    /// Starts a [`send`](Self::send) from a buffer that the request owns.
    #[inline]
    #[track_caller]
    #[doc(alias = "MPI_Isend", alias = "isend")]
    pub fn start_send<B: OwnedBuffer>(
        &self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: B,
    ) -> Result<Request<'_, B>> {
        let how = (Mode::Standard, Location::caller());
        self.start_owned_send((to.into(), tag), buffer, how, |error, _| error)
    }

    /// As [`start_send`](Self::start_send), and gives the buffer back if the send cannot start, as
    /// when the rank is gone.
    #[inline]
    #[track_caller]
    pub fn start_send_or_reclaim<B: OwnedBuffer>(
        &self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: B,
    ) -> Result<Request<'_, B>, Failed<B>> {
        let how = (Mode::Standard, Location::caller());
        self.start_owned_send((to.into(), tag), buffer, how, Failed::new)
    }

    /// Starts a [`send_synchronous`](Self::send_synchronous).
    #[track_caller]
    #[doc(alias = "MPI_Issend")]
    pub fn start_send_synchronous<B: OwnedBuffer>(
        &self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: B,
    ) -> Result<Request<'_, B>> {
        Ok(self.start_send_synchronous_or_reclaim(to, tag, buffer)?)
    }

    /// As [`start_send_or_reclaim`](Self::start_send_or_reclaim), for a synchronous send.
    #[track_caller]
    pub fn start_send_synchronous_or_reclaim<B: OwnedBuffer>(
        &self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: B,
    ) -> Result<Request<'_, B>, Failed<B>> {
        let how = (Mode::Synchronous, Location::caller());
        self.start_owned_send((to.into(), tag), buffer, how, Failed::new)
    }

    /// Starts a [`recv`](Self::recv) into a buffer that the request owns.
    ///
    /// This is the fastest way to receive a long message from this host, since the sender can then
    /// do half of the copying.
    #[inline]
    #[track_caller]
    #[doc(alias = "MPI_Irecv", alias = "irecv")]
    pub fn start_recv<B: OwnedBuffer + BufferMut>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
        buffer: B,
    ) -> Result<Request<'_, B>> {
        let mut buffer = Aliased::new(buffer);
        // SAFETY: the request keeps the buffer until it has released the operation or handed the
        // buffer over. If it is forgotten, so is the buffer.
        let space = unsafe { space_in(buffer.get_mut(), Tenure::Owned) };
        let holding = Holding { comm: self, buffer, hand_over: Some(Aliased::into_keep) };
        holding.receive((from.into(), tag.into()), space, Location::caller(), |_, _| {})
    }

    #[inline(always)]
    fn start_owned_send<B: OwnedBuffer, E>(
        &self,
        address: (Rank, Tag),
        buffer: B,
        how: (Mode, Site),
        fail: impl OnFailure<B, E>,
    ) -> Result<Request<'_, B>, E> {
        let buffer = Aliased::new(buffer);
        let holding = Holding { comm: self, buffer, hand_over: Some(Aliased::into_keep) };
        // SAFETY: as in `start_recv`.
        unsafe { holding.send(|buffer| buffer, address, how, |_, _| {}, fail) }
    }

    /// Waits until one of the requests is over, and gives its position. Its
    /// [`wait`](Request::wait) then returns at once. A time-out leaves them all pending.
    #[doc(alias = "MPI_Waitany")]
    pub fn wait_any<B>(&self, requests: &[Request<'_, B>]) -> Result<usize> {
        if requests.is_empty() {
            return Err(Error::Misuse("`wait_any` needs at least one request".to_owned()));
        }
        let ids = self.operations_of(requests)?;
        match requests.iter().position(|request| request.operation.is_none()) {
            Some(complete) => Ok(complete),
            None => self.endpoint.engine()?.wait_for_any(&ids),
        }
    }

    /// Waits for all of the requests under one deadline, and gives their results in order.
    ///
    /// The first failure ends the wait. The sends that are not complete are then cancelled, and
    /// the receives leave their messages queued. All the buffers are freed; to keep them, use
    /// [`wait_any`](Self::wait_any).
    #[doc(alias = "MPI_Waitall")]
    pub fn wait_all<'a, B>(
        &self,
        requests: impl IntoIterator<Item = Request<'a, B>>,
    ) -> Result<Vec<(B, Status)>> {
        let mut requests: Vec<_> = requests.into_iter().collect();
        let ids = self.operations_of(&requests)?;
        let mut engine = self.endpoint.engine()?;
        let mut deadline = engine.deadline;
        if let Err(error) =
            engine.wait_for_all(&ids, (&mut deadline, Subject::All(&ids)), |_| Ok(()))
        {
            // So that a message which one of them gives back does not go to the next.
            ids.iter().for_each(|&id| engine.protocol.unpost(id));
            requests.iter_mut().for_each(|request| drop(request.withdraw(&mut engine)));
            return Err(error);
        }
        requests.iter_mut().map(|request| request.conclude(&mut engine, |error, _| error)).collect()
    }

    fn operations_of<B>(&self, requests: &[Request<'_, B>]) -> Result<Vec<OperationId>> {
        let is_ours = |comm: &Comm| std::ptr::eq(&*comm.endpoint.facts, &*self.endpoint.facts);
        if !requests.iter().all(|request| is_ours(request.comm)) {
            return Err(Error::Misuse("one of the requests is of another endpoint".to_owned()));
        }
        Ok(requests.iter().filter_map(|request| request.operation).collect())
    }
}

/// A request that is about to start.
///
/// Its usual paths build the request where the caller wants it. One that was built and then moved
/// would be read back in wider words than were written, which stalls the processor.
pub(super) struct Holding<'a, B> {
    pub(super) comm: &'a Comm,
    pub(super) buffer: Aliased<B>,
    pub(super) hand_over: Option<fn(Aliased<B>) -> Keep>,
}

impl<'a, B> Holding<'a, B> {
    /// `on_start` is told of the operation before anything can fail or panic.
    ///
    /// # Safety
    ///
    /// The elements that `view` gives stay in place, unchanged, until the operation is released.
    #[inline(always)]
    pub(super) unsafe fn send<V: Buffer + ?Sized, E>(
        mut self,
        view: impl FnOnce(&B) -> &V,
        (to, tag): (Rank, Tag),
        (mode, site): (Mode, Site),
        on_start: impl FnOnce(&Engine, OperationId),
        fail: impl OnFailure<B, E>,
    ) -> Result<Request<'a, B>, E> {
        let (comm, buffer) = (self.comm, view(self.buffer.get_mut()));
        let kind = Kind::Send(comm.roster.sent(tag, buffer.elements(Seal)));
        let (to, context) = match comm.roster.member(to) {
            Ok(member) => member,
            Err(error) => return Err(fail(error, Some(self.buffer.into_inner()))),
        };
        let mut engine = match comm.endpoint.engine() {
            Ok(engine) => engine,
            Err(error) => return Err(fail(error, Some(self.buffer.into_inner()))),
        };
        let envelope = Envelope::Matched(context, Topic::Tag(tag), element_of(buffer));
        let has_left = match mode {
            Mode::Standard => engine.send_at_once(to, envelope, bytes_of(buffer)),
            Mode::Synchronous => engine.check_here(to).map(|()| false),
        };
        match has_left {
            Ok(true) => return Ok(self.into_request(kind, None)),
            Ok(false) => {}
            Err(error) => return Err(fail(error, Some(self.buffer.into_inner()))),
        }
        // SAFETY: as the caller promises.
        let id = engine.protocol.send(to, envelope, unsafe { Loan::new(buffer) }, mode, site);
        on_start(&engine, id);
        Ok(self.into_request(kind, Some(id)).flushed(&mut engine))
    }

    /// `on_start` is as for [`send`](Self::send).
    #[inline(always)]
    pub(super) fn receive(
        self,
        (from, tag): (Source, TagFilter),
        space: Space,
        site: Site,
        on_start: impl FnOnce(&Engine, OperationId),
    ) -> Result<Request<'a, B>> {
        let (comm, kind) = (self.comm, Kind::Receive);
        let pattern = comm.roster.pattern(from, tag)?;
        let engine = &mut *comm.endpoint.engine()?;
        engine.catch_up_for(pattern);
        let id = engine.protocol.post(pattern, space, site);
        on_start(engine, id);
        if engine.needs_flush() {
            return Ok(self.into_request(kind, Some(id)).flushed(engine));
        }
        Ok(self.into_request(kind, Some(id)))
    }

    #[inline(always)]
    fn into_request(self, kind: Kind, operation: Option<OperationId>) -> Request<'a, B> {
        let Self { comm, buffer, hand_over } = self;
        Request { comm, operation, kind, buffer: Some(buffer), hand_over }
    }
}

impl<B> Request<'_, B> {
    /// If a transport panics in this, the request's drop sees to its buffer.
    #[inline(never)]
    fn flushed(self, engine: &mut Engine) -> Self {
        engine.flush();
        self
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would now return at once.
    #[doc(alias = "MPI_Test")]
    pub fn test(&self) -> Result<bool> {
        let Some(id) = self.operation else { return Ok(true) };
        let mut engine = self.comm.endpoint.engine()?;
        let moved = engine.steps();
        Ok(engine.is_over(id, moved))
    }

    /// Waits until it is complete, and gives the buffer back. A time-out cancels it.
    #[inline(always)]
    #[doc(alias = "MPI_Wait")]
    pub fn wait(self) -> Result<(B, Status)> {
        self.wait_or(|error, _| error)
    }

    /// As [`wait`](Self::wait), and gives the buffer back with an error too, where that is safe.
    pub fn wait_or_reclaim(self) -> Result<(B, Status), Failed<B>> {
        self.wait_or(Failed::new)
    }

    #[inline(always)]
    fn wait_or<E>(mut self, fail: impl OnFailure<B, E>) -> Result<(B, Status), E> {
        let status = match (self.operation, self.kind) {
            (None, Kind::Send(status)) => Ok(status),
            (Some(id), Kind::Receive) => {
                let receipt = match self.comm.endpoint.engine() {
                    Ok(mut engine) => engine.protocol.collect_if_received(id),
                    Err(error) => return Err(fail(error, None)),
                };
                if receipt.is_none() {
                    return self.wait_for_operation(fail);
                }
                self.operation = None;
                self.comm.roster.status(receipt)
            }
            _ => return self.wait_for_operation(fail),
        };
        self.with_status(status, fail)
    }

    #[inline(never)]
    fn wait_for_operation<E>(mut self, fail: impl OnFailure<B, E>) -> Result<(B, Status), E> {
        let mut id = self.operation.expect("only a send is complete at once");
        let engine = &mut *self.comm.endpoint.engine().map_err(|error| fail(error, None))?;
        // A scope knows its operations by name, so one of those must keep it.
        if self.hand_over.is_some()
            && let Some((pattern, space, site)) = engine.protocol.recall_if_alone(id)
        {
            self.operation = None;
            if let Some(caught) = engine.receive_at_once(pattern, space) {
                return self.with_status(self.comm.roster.status(Some(caught.receipt)), fail);
            }
            id = *self.operation.insert(engine.protocol.post(pattern, space, site));
            engine.flush();
        }
        engine.wait_for_one(id).map_err(|error| fail(error, self.withdraw(engine)))?;
        self.conclude(engine, fail)
    }

    /// Stops it if it is not too late, and gives the buffer back.
    ///
    /// With no status, nothing was or will be delivered, which is also so for one that has failed.
    /// It is too late for a send that is complete. A receive that has matched a message waits
    /// until that has arrived, or until its sender has cancelled it too.
    #[doc(alias = "MPI_Cancel")]
    pub fn cancel(mut self) -> Result<(B, Option<Status>)> {
        if let Some(id) = self.operation {
            let engine = &mut *self.comm.endpoint.engine()?;
            let pending = engine.protocol.operation(id).filter(|found| found.outcome.is_none());
            if pending
                .is_some_and(|it| it.unmatched().is_none() && matches!(it.task, Task::Receive(_)))
            {
                engine.protocol.settle_for_match(id);
                engine.wait_for_one(id).inspect_err(|_| drop(self.withdraw(engine)))?;
            }
            let outcome = engine.protocol.operation(id).and_then(|operation| operation.outcome);
            let is_undone = match outcome {
                Some(Outcome::Failed(Failure::Abandoned(_))) => false,
                outcome => matches!(outcome, None | Some(Outcome::Failed(_))),
            };
            if is_undone {
                return Ok((self.withdraw(engine).expect("no peer writes to it"), None));
            }
        }
        self.wait().map(|(buffer, status)| (buffer, Some(status)))
    }

    /// For one that is over.
    #[inline(always)]
    fn conclude<E>(
        &mut self,
        engine: &mut Engine,
        fail: impl OnFailure<B, E>,
    ) -> Result<(B, Status), E> {
        let mut receipt = None;
        if let Some(id) = self.operation {
            receipt = (engine.outcome(id)).map_err(|error| fail(error, self.withdraw(engine)))?;
            engine.protocol.collect(id);
            self.operation = None;
        }
        let status = match self.kind {
            Kind::Send(status) => Ok(status),
            Kind::Receive => self.comm.roster.status(receipt),
        };
        self.with_status(status, fail)
    }

    /// For one whose operation is released.
    #[inline(always)]
    fn with_status<E>(
        &mut self,
        status: Result<Status>,
        fail: impl OnFailure<B, E>,
    ) -> Result<(B, Status), E> {
        match status {
            Ok(status) => Ok((self.take_buffer(), status)),
            Err(error) => Err(fail(error, Some(self.take_buffer()))),
        }
    }

    /// Gives the buffer, unless a peer may still write to it.
    #[cold]
    fn withdraw(&mut self, engine: &mut Engine) -> Option<B> {
        if let Some(id) = self.operation.take() {
            let keep = if engine.protocol.is_exposed(id) { self.hand_over() } else { None };
            engine.protocol.withdraw(id, keep);
            engine.flush();
        }
        self.buffer.take().map(Aliased::into_inner)
    }

    fn hand_over(&mut self) -> Option<Keep> {
        Some(self.hand_over?(self.buffer.take()?))
    }

    #[inline(always)]
    fn take_buffer(&mut self) -> B {
        self.buffer.take().expect(UNUSED).into_inner()
    }

    #[cold]
    fn abandon(&mut self, id: OperationId) {
        // The operation still has the buffer's address, so a command that never runs must leak it.
        if let Some(keep) = self.hand_over().map(ManuallyDrop::new) {
            self.comm.endpoint.soon(move |engine| {
                engine.protocol.abandon(id, Some(ManuallyDrop::into_inner(keep)));
            });
        }
    }
}

const UNUSED: &str = "a request has its buffer until it is consumed";

impl<B> Drop for Request<'_, B> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(id) = self.operation {
            self.abandon(id);
        }
    }
}

impl<B> fmt::Debug for Request<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("kind", &self.kind).finish_non_exhaustive()
    }
}
