//! Starting requests that own their buffers, and waiting for several.

use std::panic::Location;

use super::{Comm, Request};
use crate::collective::Collective;
use crate::core::{Kind, RequestId};
use crate::{BufferMut, Error, Failed, OwnedBuffer, Rank, Result, Source, Status, Tag, TagFilter};

/// A [`Request`] or a [`Persistent`](crate::Persistent) with any buffer, or a reference to one.
///
/// To [wait for any](Comm::wait_any) of several types, name them all as `&dyn Waitable`.
#[expect(private_bounds, reason = "the bound seals the trait, and hides its method")]
pub trait Waitable: Pending {}

pub(crate) trait Pending {
    /// Its communicator, and its request unless a wait on it would return at once.
    fn pending(&self) -> (&Comm, Option<RequestId>);
}

impl<B> Waitable for Request<'_, B> {}

impl<B> Pending for Request<'_, B> {
    fn pending(&self) -> (&Comm, Option<RequestId>) {
        (self.comm, self.id())
    }
}

impl<W: Waitable + ?Sized> Waitable for &W {}

impl<W: Waitable + ?Sized> Pending for &W {
    fn pending(&self) -> (&Comm, Option<RequestId>) {
        (**self).pending()
    }
}

/// # Requests
impl Comm {
    /// Starts a [`send`](Self::send) from a buffer that the request owns.
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "MPI_Isend", alias = "isend")]
    pub fn start_send<B: OwnedBuffer>(
        &self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: B,
    ) -> Result<Request<'_, B>> {
        let what = (Kind::Send, to.into(), tag);
        Request::send_owned(self, what, (buffer, Location::caller()), |error, _| error)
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
        let what = (Kind::Send, to.into(), tag);
        Request::send_owned(self, what, (buffer, Location::caller()), Failed::new)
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
        let what = (Kind::SynchronousSend, to.into(), tag);
        Request::send_owned(self, what, (buffer, Location::caller()), Failed::new)
    }

    /// Starts a [`recv`](Self::recv) into a buffer that the request owns.
    ///
    /// This is the fastest way to receive a long message from this host, since the sender can then
    /// do half of the copying.
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "MPI_Irecv", alias = "irecv")]
    pub fn start_recv<B: OwnedBuffer + BufferMut>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
        buffer: B,
    ) -> Result<Request<'_, B>> {
        let from = (from.into(), tag.into());
        Request::receive_owned(self, from, (buffer, Location::caller()), |error, _| error)
    }

    /// Starts a [collective](crate::collective) that owns its buffers.
    ///
    /// It takes its place among the communicator's collectives now, so all ranks must start theirs
    /// in the same order. Any number can be under way, and they can be waited for in any order.
    /// What is wrong with its arguments shows when it is waited for.
    ///
    /// ```
    /// # use farside_msgpass::{Comm, Node, Sum, collective};
    /// # let node = Node::from_env_or_spawn(3)?;
    /// # let world = Comm::world(&node)?;
    /// let total = world.start(collective::allreduce([world.rank().0], Sum))?;
    /// world.barrier()?; // Any other work.
    /// assert_eq!(total.wait()?.0, [0 + 1 + 2]);
    /// # node.wait_for_copies(std::time::Duration::from_secs(10))?;
    /// # Ok::<_, farside_msgpass::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn start<C>(&self, collective: C) -> Result<Request<'_, C::Buffers>>
    where
        C: Collective + Send + 'static,
    {
        Request::collective_owned(self, collective, Location::caller())
    }

    /// Waits until one of the requests is over, and gives its position. Its
    /// [`wait`](Request::wait) then returns at once. A time-out leaves them all pending.
    ///
    /// ```
    /// # use farside_msgpass::{Comm, Node, Tag, Waitable, collective};
    /// # let node = Node::from_env_or_spawn(2)?;
    /// # let world = Comm::world(&node)?;
    /// let news = world.start_recv(1 - world.rank().0, Tag(0), vec![0_u8; 100])?;
    /// let done = world.start(collective::barrier())?;
    /// assert_eq!(world.wait_any::<&dyn Waitable>(&[&news, &done])?, 1);
    /// # drop(news);
    /// # node.barrier(std::time::Duration::from_secs(10))?;
    /// # node.wait_for_copies(std::time::Duration::from_secs(10))?;
    /// # Ok::<_, farside_msgpass::Error>(())
    /// ```
    #[doc(alias = "MPI_Waitany")]
    pub fn wait_any<W: Waitable>(&self, requests: &[W]) -> Result<usize> {
        if requests.is_empty() {
            return Err(Error::Misuse("`wait_any` needs at least one request".to_owned()));
        }
        let ids = self.ids_of(requests)?;
        match requests.iter().position(|request| request.pending().1.is_none()) {
            Some(complete) => Ok(complete),
            None => self.lock()?.wait_for_any(&ids),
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
        let ids = self.ids_of(&requests)?;
        let mut engine = self.lock()?;
        if let Err(error) = engine.wait_for_all(&ids) {
            // So that a message which one of them gives back does not go to the next.
            ids.iter().for_each(|&id| engine.protocol.unpost(id));
            requests.iter_mut().for_each(|request| drop(request.withdraw(&mut engine)));
            return Err(error);
        }
        requests.iter_mut().map(|request| request.conclude(&mut engine, |error, _| error)).collect()
    }

    fn ids_of(&self, requests: &[impl Waitable]) -> Result<Vec<RequestId>> {
        let pending = || requests.iter().map(Pending::pending);
        if !pending().all(|(comm, _)| comm.endpoint.raw.is_same(&self.endpoint.raw)) {
            return Err(Error::Misuse("one of the requests is of another endpoint".to_owned()));
        }
        Ok(pending().filter_map(|(_, id)| id).collect())
    }
}
