//! A communicator as `async` tasks see it.

mod future;

use std::panic::Location;
use std::sync::{Arc, mpsc};

use bytemuck::Pod;
use farside_fabric::internal::process::check_origin;
use farside_fabric::internal::progress::ProgressThread;
pub use future::RequestFuture;

use crate::collective::Collective;
use crate::core::{Kind, Site, Topic};
use crate::data::{Aliased, KeepAlive, Seal};
use crate::raw::{self, Commands, Communicator, ContextGuard, Promise, Start};
use crate::stall::StallReport;
use crate::{
    BufferMut, Comm, Error, HandlerId, OwnedBuffer, Rank, Result, Source, Status, Tag, TagFilter,
};

/// A way to a [`Comm`] that never blocks. Its calls start at once, in order, and give futures that
/// need no particular runtime.
///
/// While an endpoint has handles, a thread of its own serves it whenever no other is in a
/// call, and sleeps when there is nothing to do. Handlers may then run on that thread. The
/// communicator stays open until its handles and their futures are gone too. Dropping the last of
/// them [closes](Comm::close) it, which blocks until the sends that are under way are over.
///
/// ```
/// use farside_msgpass::{Comm, Node, Result, Tag};
///
/// # #[tokio::main] async fn main() -> Result<()> {
/// let node = Node::from_env_or_spawn(2)?;
/// let world = Comm::world(&node)?.handle()?;
/// let other = 1 - world.rank().0;
/// let incoming = tokio::spawn(world.recv_vec::<u8>(other, Tag(0)));
/// world.send(other, Tag(0), b"hello".to_vec()).await?;
/// assert_eq!(incoming.await.unwrap()?.0, b"hello");
/// # Ok(node.wait_for_copies(std::time::Duration::from_secs(10))?)
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Handle(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    communicator: Arc<Communicator>,
    commands: Arc<Commands>,
    /// Before `_thread`, which may close the endpoint.
    _context: Arc<ContextGuard>,
    _thread: Arc<ProgressThread>,
}

impl Comm {
    /// A handle for `async` code.
    pub fn handle(&self) -> Result<Handle> {
        Ok(Handle(Arc::new(Shared {
            communicator: self.communicator.clone(),
            commands: self.endpoint.raw.commands.clone(),
            _context: self.context.clone(),
            _thread: self.endpoint.raw.progress_thread()?,
        })))
    }
}

impl Handle {
    /// Our rank.
    pub fn rank(&self) -> Rank {
        self.0.communicator.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.0.communicator.size()
    }

    /// Starts a [`Comm::send`].
    #[track_caller]
    pub fn send<B: OwnedBuffer>(
        &self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: B,
    ) -> RequestFuture<B> {
        self.start_send((Kind::Send, to.into(), Topic::Tag(tag)), buffer, Location::caller())
    }

    /// Starts a [`Comm::send_synchronous`].
    #[track_caller]
    pub fn send_synchronous<B: OwnedBuffer>(
        &self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: B,
    ) -> RequestFuture<B> {
        self.start_send(
            (Kind::SynchronousSend, to.into(), Topic::Tag(tag)),
            buffer,
            Location::caller(),
        )
    }

    /// Starts an [`Endpoint::send`](crate::Endpoint::send) of an active message. The tag in its
    /// status is the handler's number.
    #[track_caller]
    pub fn send_active<B: OwnedBuffer>(
        &self,
        to: impl Into<Rank>,
        handler: HandlerId,
        buffer: B,
    ) -> RequestFuture<B> {
        self.start_send((Kind::Send, to.into(), Topic::Active(handler)), buffer, Location::caller())
    }

    /// Starts a [`Comm::recv`].
    #[track_caller]
    pub fn recv<B: OwnedBuffer + BufferMut>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
        buffer: B,
    ) -> RequestFuture<B> {
        let (from, tag) = (from.into(), tag.into());
        match self.0.communicator.pattern(from, tag) {
            Some(it) => self.launch(Start::receive(it, buffer), None, Location::caller()),
            None => self.ready(self.0.communicator.from_nobody(from, tag), buffer),
        }
    }

    /// Starts a [`Comm::recv_vec`].
    #[track_caller]
    pub fn recv_vec<T: Pod + Send>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> RequestFuture<Vec<T>> {
        let (from, tag) = (from.into(), tag.into());
        let Some(pattern) = self.0.communicator.pattern(from, tag) else {
            return self.ready(self.0.communicator.from_nobody(from, tag), Vec::new());
        };
        let promise =
            Promise::start(&self.0.commands, Start::receive_vec::<T>(pattern), Location::caller());
        // An empty message may have needed no vector.
        let unpack = |vector: Option<_>| vector.map(KeepAlive::into_inner).unwrap_or_default();
        RequestFuture::new(self.clone(), promise, None, unpack)
    }

    /// Starts a [collective](crate::collective), as [`Comm::start`] does. If the future is dropped
    /// before it is complete, the collective fails at the ranks that still wait for this one.
    ///
    /// ```
    /// # use farside_msgpass::{Comm, Node, Result, Sum, collective};
    /// # #[tokio::main] async fn main() -> Result<()> {
    /// # let node = Node::from_env_or_spawn(2)?;
    /// let world = Comm::world(&node)?.handle()?;
    /// let (total, _status) = world.start(collective::allreduce([20, 1], Sum)).await?;
    /// assert_eq!(total, [40, 2]);
    /// # Ok(node.wait_for_copies(std::time::Duration::from_secs(10))?)
    /// # }
    /// ```
    #[track_caller]
    pub fn start<C>(&self, collective: C) -> RequestFuture<C::Buffers>
    where
        C: Collective<Buffers: Send> + Send + 'static,
    {
        let start = Start::collective(self.0.communicator.clone(), collective);
        self.launch(start, Some(self.0.communicator.sent(Tag(0), 0)), Location::caller())
    }

    /// As [`Endpoint::stall_report`](crate::Endpoint::stall_report). It blocks, and works while
    /// other threads are stuck in calls.
    pub fn stall_report(&self) -> Result<StallReport> {
        check_origin(self.0.commands.origin)?;
        let (answer, answered) = mpsc::channel();
        self.0.commands.push(move |engine| drop(answer.send(raw::report_on_request(engine))));
        answered.recv().map_err(|_| Error::Misuse("a transport has panicked".to_owned()))
    }

    fn start_send<B: OwnedBuffer>(
        &self,
        (kind, to, topic): (Kind, Rank, Topic),
        buffer: B,
        site: Site,
    ) -> RequestFuture<B> {
        let communicator = &self.0.communicator;
        let status = communicator.sent(Tag(topic.number()), buffer.data(Seal).len());
        match communicator.envelope(to, topic) {
            Some(envelope) => self.launch(Start::send(kind, envelope, buffer), Some(status), site),
            None => self.ready(communicator.to_nobody(to).map(|()| status), buffer),
        }
    }

    /// With no status, it is a receive.
    fn launch<B: 'static>(
        &self,
        start: Start,
        status: Option<Status>,
        site: Site,
    ) -> RequestFuture<B> {
        RequestFuture::new(
            self.clone(),
            Promise::start(&self.0.commands, start, site),
            status,
            given,
        )
    }

    /// For a call that needs no request.
    fn ready<B: Send + 'static>(&self, outcome: Result<Status>, buffer: B) -> RequestFuture<B> {
        let status = outcome.as_ref().ok().copied();
        let promise = Promise::settled(outcome.map(drop), Some(Aliased::new(buffer).keep_alive()));
        RequestFuture::new(self.clone(), promise, status, given)
    }
}

fn given<B: 'static>(buffer: Option<KeepAlive>) -> B {
    buffer.expect("a request gives back what it was given").into_inner()
}
