//! Active messages.

mod builder;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

pub use builder::EndpointBuilder;
use farside_fabric::internal::progress::Poller;

use crate::core::{Context, Envelope, Kind, Member, Topic};
use crate::data::Seal;
use crate::raw::{self, Communicator, Engine};
use crate::stall::{StallReport, Traffic};
use crate::{Buffer, Deadline, FabricError, HandlerId, NodeId, Peer, Result, Sleep, ThreadLevel};

/// A connection to a fixed set of peers, over which messages run handlers.
///
/// Messages to one peer run in the order in which they were sent. Any number of threads can call an
/// endpoint, and a process may have many. Dropping one [closes](Self::close) it.
///
/// ```
/// use farside_msgpass::{Endpoint, HandlerId, Node};
/// use std::{sync::mpsc, time::Duration};
///
/// # fn main() -> farside_msgpass::Result<()> {
/// const SHOUT: HandlerId = HandlerId(0);
/// const ANSWER: HandlerId = HandlerId(1);
///
/// let node = Node::from_env_or_spawn(2)?;
/// let (answers, answered) = mpsc::channel();
/// let endpoint = Endpoint::builder("echo")
///     .handler(SHOUT, |message| {
///         let loud = message.payload().to_ascii_uppercase();
///         message.reply(ANSWER, &loud)
///     })
///     .handler(ANSWER, move |message| Ok(answers.send(message.payload().to_vec()).unwrap()))
///     .create(&node)?;
///
/// endpoint.send(node.peers()[0].id(), SHOUT, b"hello")?;
/// let patience = Duration::from_secs(10);
/// endpoint.wait_until(patience, || answered.try_recv().is_ok_and(|loud| loud == b"HELLO"))?;
/// node.barrier(patience)?; // Handlers run here too.
/// # Ok(node.wait_for_copies(patience)?)
/// # }
/// ```
#[derive(Debug)]
pub struct Endpoint {
    pub(crate) raw: raw::Endpoint,
    pub(crate) facts: Arc<Facts>,
}

/// What can be known without locking the engine.
#[derive(Debug)]
pub(crate) struct Facts {
    members: Box<[Peer]>,
    transports: Box<[String]>,
    pub(crate) everyone: Arc<Communicator>,
    poller: Poller,
}

impl Endpoint {
    /// Starts to describe the endpoint that the members will open under `name`.
    pub fn builder(name: &str) -> EndpointBuilder {
        EndpointBuilder::new(name)
    }

    fn new(engine: Engine) -> Self {
        let connections = || engine.protocol.sessions.iter().map(|(_, it)| &it.connection);
        let facts = Facts {
            members: connections().map(|it| it.peer).collect(),
            transports: connections()
                .map(|it| engine.transports.name(it.transport).into())
                .collect(),
            everyone: engine.communicators[&Context::FIRST].clone(),
            poller: engine.event_loop_poller().clone(),
        };
        Self { raw: raw::Endpoint::new(engine), facts: Arc::new(facts) }
    }

    /// Everyone that the endpoint reaches, ourselves included, by id.
    #[inline]
    pub fn members(&self) -> &[Peer] {
        &self.facts.members
    }

    /// The name of the transport that reaches a member: `shm`, `rdma`, `tcp`, `self` or your own.
    pub fn transport(&self, member: NodeId) -> Result<&str> {
        Ok(&self.facts.transports[self.member(member)?.index()])
    }

    /// What has passed between us and a member so far, which shows how long messages travel.
    pub fn traffic(&self, member: NodeId) -> Result<Traffic> {
        Ok(self.raw.lock()?.protocol.sessions[self.member(member)?].connection.counters.read())
    }

    /// Limits each later wait that takes no deadline of its own, and the one in `drop`.
    ///
    /// A [`Duration`] is allowed to each call afresh. By default they wait while the peer lives.
    pub fn set_deadline(&self, deadline: impl Into<Deadline>) {
        self.raw.set_deadline(deadline.into());
    }

    /// How long a wait lasts before it [reports](StallReport), once, and goes on
    /// (`FARSIDE_STALL_TIME`; 10 s). With [`Duration::MAX`] none does.
    pub fn set_stall_time(&self, time: Duration) -> Result<()> {
        self.raw.lock()?.stall_time = time;
        Ok(())
    }

    /// Says how this process's threads use the endpoint and its communicators.
    ///
    /// It matters only to hangs. A wait fails with [`Error::Deadlock`](crate::Error::Deadlock) only
    /// if no other thread could end it, and by default Farside is sure of that only when all other
    /// threads are parked. [`ThreadLevel::Serialized`] promises it whatever they do. If the promise
    /// is broken, calls still work, but a long wait may be taken for a deadlock.
    #[doc(alias = "MPI_Init_thread")]
    pub fn set_thread_level(&self, level: ThreadLevel) -> Result<()> {
        self.raw.lock()?.thread_level = level;
        Ok(())
    }

    /// Explains the sends and receives that are pending now, or if there are none, says what every
    /// member is doing. It waits up to a second for their answers.
    pub fn stall_report(&self) -> Result<StallReport> {
        let mut engine = self.raw.lock()?;
        engine.steps();
        Ok(raw::report_on_request(&mut engine))
    }

    /// Runs `handler` at a member, with a payload of any size. Returns once `payload` may be
    /// reused; handlers run here while it waits for room.
    #[inline(always)]
    #[track_caller]
    pub fn send(
        &self,
        to: NodeId,
        handler: HandlerId,
        payload: &(impl Buffer + ?Sized),
    ) -> Result<()> {
        let mut engine = self.raw.lock()?;
        let sessions = &engine.protocol.sessions;
        let Some(to) = sessions.member(to) else { return Err(FabricError::UnknownNode(to).into()) };
        sessions[to].check_handler(handler)?;
        let envelope = Envelope::new(to, Context::FIRST, Topic::Active(handler));
        let (data, Engine { protocol, transports, .. }) = (payload.data(Seal), &mut *engine);
        if protocol.try_send_eager(transports, envelope, &data) {
            return Ok(());
        }
        engine.send((Kind::Send, envelope), data, Location::caller())
    }

    /// Runs the handlers of messages that have arrived, and moves requests on, without waiting.
    /// True if anything moved.
    pub fn progress(&self) -> Result<bool> {
        let mut engine = self.raw.lock_to_step()?;
        let moved = engine.progress();
        engine.take_fault().map(|()| moved)
    }

    /// Runs handlers until `done` answers true. It is asked after each of them.
    ///
    /// While it answers false, the wait fails if every peer has left, or if one has failed and
    /// is not yet [removed](crate::Node::remove_node).
    #[inline]
    #[track_caller]
    pub fn wait_until(
        &self,
        deadline: impl Into<Deadline>,
        done: impl FnMut() -> bool,
    ) -> Result<()> {
        self.raw.lock()?.wait_until((deadline.into(), Location::caller()), done)
    }

    /// For an event loop: makes progress, and says how long to wait for the endpoint's
    /// [descriptor](AsFd) before calling again. Fails as [`wait_until`](Self::wait_until) does.
    pub fn arm(&self) -> Result<Sleep> {
        self.raw.lock_to_step()?.park()
    }

    /// Waits until all that was sent has reached the peers that are still there, and leaves.
    pub fn close(self, deadline: impl Into<Deadline>) -> Result<()> {
        self.raw.close(deadline.into())
    }

    /// The same endpoint, by another share in its engine.
    pub(crate) fn through(&self, raw: raw::Endpoint) -> Self {
        Self { raw, facts: self.facts.clone() }
    }

    pub(crate) fn member(&self, id: NodeId) -> Result<Member> {
        let position = self.members().binary_search_by_key(&id, |peer| peer.id());
        Ok(Member(position.map_err(|_| FabricError::UnknownNode(id))? as u32))
    }
}

impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.facts.poller.as_fd()
    }
}

impl AsRawFd for Endpoint {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
