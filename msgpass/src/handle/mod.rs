//! A communicator as other threads and `async` tasks see it.

mod future;
mod promise;

use std::panic::Location;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use bytemuck::Pod;
use farside_fabric::internal::process::check_origin;
use farside_fabric::internal::progress::ProgressThread;
pub use future::RequestFuture;
pub(crate) use promise::Promises;

use self::promise::Promise;
use crate::buffer::{Aliased, Keep, Loan, Seal, element_of, space_for, space_in};
use crate::comm::{Lease, Roster};
use crate::engine::{Engine, Inbox, Subject};
use crate::matching::Topic;
use crate::protocol::{Envelope, Mode, OperationId, Site, Space, Tenure};
use crate::{
    BufferMut, Comm, Error, Failed, HandlerId, OwnedBuffer, Rank, Result, Source, StallReport,
    Status, Tag, TagFilter,
};

/// A way to a [`Comm`] from any thread. Its calls start at once, in order, and give futures that
/// need no particular runtime.
///
/// While an endpoint has handles, a thread of its own serves it whenever its owner is not in a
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
    roster: Arc<Roster>,
    inbox: Arc<Inbox>,
    /// Before `_attendant`, which may close the endpoint.
    _lease: Arc<Lease>,
    _attendant: Arc<ProgressThread>,
}

impl Comm {
    /// A handle for other threads and for `async` code.
    pub fn handle(&self) -> Result<Handle> {
        let mut engine = self.endpoint.engine()?;
        let attendant = match engine.promises.attendant.as_ref().and_then(|(it, _)| it.upgrade()) {
            Some(running) => running,
            None => Arc::new(ProgressThread::start(self.endpoint.served(), "farside-handles")?),
        };
        engine.promises.attendant = Some((Arc::downgrade(&attendant), attendant.signal().clone()));
        Ok(Handle(Arc::new(Shared {
            roster: self.roster.clone(),
            inbox: self.endpoint.facts.inbox.clone(),
            _lease: self.lease.clone(),
            _attendant: attendant,
        })))
    }
}

impl Handle {
    /// Our rank.
    pub fn rank(&self) -> Rank {
        self.0.roster.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.0.roster.size()
    }

    /// Starts a [`Comm::send`].
    #[track_caller]
    pub fn send<B: OwnedBuffer>(
        &self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: B,
    ) -> RequestFuture<B> {
        self.start_send(to.into(), (tag, None), buffer, Mode::Standard, Location::caller())
    }

    /// Starts a [`Comm::send_synchronous`].
    #[track_caller]
    pub fn send_synchronous<B: OwnedBuffer>(
        &self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: B,
    ) -> RequestFuture<B> {
        self.start_send(to.into(), (tag, None), buffer, Mode::Synchronous, Location::caller())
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
        let about = (Tag(handler.0.into()), Some(handler));
        self.start_send(to.into(), about, buffer, Mode::Standard, Location::caller())
    }

    /// Starts a [`Comm::recv`].
    #[track_caller]
    pub fn recv<B: OwnedBuffer + BufferMut>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
        buffer: B,
    ) -> RequestFuture<B> {
        let mut buffer = Aliased::new(buffer);
        // SAFETY: the operation is given the buffer, and keeps it until it is released.
        let space = unsafe { space_in(buffer.get_mut(), Tenure::Owned) };
        let keep = Some(buffer.into_keep());
        self.start_recv((from.into(), tag.into()), space, keep, Location::caller())
    }

    /// Starts a [`Comm::recv_vec`].
    #[track_caller]
    pub fn recv_vec<T: Pod + Send>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> RequestFuture<Vec<T>> {
        self.start_recv((from.into(), tag.into()), space_for::<T>(), None, Location::caller())
    }

    /// As [`Endpoint::stall_report`](crate::Endpoint::stall_report). It blocks, and works while the
    /// endpoint's own thread is stuck in a call.
    pub fn stall_report(&self) -> Result<StallReport> {
        check_origin(self.0.inbox.origin)?;
        let (answer, answered) = mpsc::channel();
        self.0.inbox.push(move |engine| {
            let pending: Vec<_> = engine.protocol.pending().map(|(id, _)| id).collect();
            drop(answer.send(engine.report_on_request(Subject::All(&pending), Instant::now())));
        });
        answered.recv().map_err(|_| Error::Misuse("a transport has panicked".to_owned()))
    }

    fn start_send<B: OwnedBuffer>(
        &self,
        to: Rank,
        (tag, handler): (Tag, Option<HandlerId>),
        buffer: B,
        mode: Mode,
        site: Site,
    ) -> RequestFuture<B> {
        let status = self.0.roster.sent(tag, buffer.elements(Seal));
        let envelope = |context| Envelope::Matched(context, Topic::Tag(tag), element_of(&buffer));
        let address = self.0.roster.member(to).map(|(to, context)| (to, envelope(context)));
        let mut buffer = Aliased::new(buffer);
        // SAFETY: as in `recv`.
        let loan = unsafe { Loan::new(buffer.get_mut()) };
        self.start(Some(status), Some(buffer.into_keep()), move |engine| {
            let (to, mut envelope) = address?;
            if let Some(handler) = handler {
                engine.protocol.sessions[to].check_handler(handler)?;
                envelope = Envelope::Request(handler);
            }
            engine.check_here(to)?;
            Ok(engine.protocol.send(to, envelope, loan, mode, site))
        })
    }

    fn start_recv<B>(
        &self,
        (from, tag): (Source, TagFilter),
        space: Space,
        keep: Option<Keep>,
        site: Site,
    ) -> RequestFuture<B> {
        let pattern = self.0.roster.pattern(from, tag);
        self.start(None, keep, move |engine| Ok(engine.protocol.post(pattern?, space, site)))
    }

    fn start<B>(
        &self,
        sent: Option<Status>,
        keep: Option<Keep>,
        start: impl FnOnce(&mut Engine) -> Result<OperationId> + Send + 'static,
    ) -> RequestFuture<B> {
        let promise = Arc::new(Promise::default());
        let theirs = promise.clone();
        self.0.inbox.push(move |engine| {
            // Such a receive would take a message only to give it back, and at that cost a thread
            // that had fallen behind a `select!` would never catch up.
            if sent.is_none() && theirs.state().is_abandoned {
                return;
            }
            match start(engine) {
                Ok(id) => engine.make_promise(id, keep, theirs),
                Err(error) => theirs.settle(Err(Failed { error, buffer: keep })),
            }
        });
        RequestFuture::new(self.clone(), promise, sent)
    }
}
