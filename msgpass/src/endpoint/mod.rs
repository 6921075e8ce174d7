//! Active messages.

mod builder;
mod handler;

use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use builder::EndpointBuilder;
use farside_fabric::internal::process::INHERITED;
use farside_fabric::internal::progress::{BiasedLock, Poller, Sleeper, WriteGuard};
pub(crate) use handler::Handlers;
pub use handler::{HandlerId, Message, Reply};

use crate::buffer::{Loan, bytes_of};
use crate::comm::Roster;
use crate::engine::{Engine, ExitHook, Inbox, Subject};
use crate::matching::{Context, Member};
use crate::protocol::{Envelope, Mode, Site};
use crate::stall::{StallReport, Traffic};
use crate::{Buffer, Deadline, Error, FabricError, NodeId, Peer, Result, Sleep};

/// A connection to a fixed set of peers, over which messages run handlers.
///
/// Messages to one peer run in the order in which they were sent. One thread uses an endpoint at a
/// time, and a process may have many. Dropping one [closes](Self::close) it.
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
    engine: BiasedLock<Engine>,
    pub(crate) facts: Arc<Facts>,
    /// Each communicator has its own, which the engine is given at each call.
    deadline: Cell<Deadline>,
}

/// What can be known without borrowing the engine.
#[derive(Debug)]
pub(crate) struct Facts {
    members: Box<[Peer]>,
    transports: Box<[String]>,
    pub(crate) everyone: Arc<Roster>,
    pub(crate) inbox: Arc<Inbox>,
    poller: Poller,
}

impl Endpoint {
    /// Starts to describe the endpoint that the members will open under `name`.
    pub fn builder(name: &str) -> EndpointBuilder {
        EndpointBuilder::new(name)
    }

    fn new(engine: Engine) -> Self {
        let links = || engine.protocol.sessions.iter().map(|(_, session)| &session.link);
        let facts = Facts {
            members: links().map(|link| link.peer).collect(),
            transports: links().map(|link| engine.routes.all[link.route].name.clone()).collect(),
            everyone: engine.rosters[&Context::FIRST].clone(),
            inbox: engine.inbox.clone(),
            poller: engine.event_loop.poller.clone(),
        };
        let engine = BiasedLock::new(engine);
        ExitHook::install(&engine);
        Self { engine, facts: Arc::new(facts), deadline: Cell::new(Deadline::NEVER) }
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
        Ok(self.engine()?.protocol.sessions[self.member(member)?].link.counters.read())
    }

    /// Limits each later wait that takes no deadline of its own, and the one in `drop`.
    ///
    /// A [`Duration`] is allowed to each call afresh. By default they wait while the peer lives.
    pub fn set_deadline(&self, deadline: impl Into<Deadline>) {
        self.deadline.set(deadline.into());
        // For the drop, which may be the next call.
        drop(self.engine());
    }

    /// How long a wait lasts before it [reports](StallReport), once, and goes on
    /// (`FARSIDE_STALL_TIME`; 10 s). With [`Duration::MAX`] none does.
    pub fn set_stall_time(&self, time: Duration) -> Result<()> {
        self.engine()?.stall_time = time;
        Ok(())
    }

    /// Explains the sends and receives that are pending now, or if there are none, says what every
    /// member is doing. It waits up to a second for their answers.
    #[track_caller]
    pub fn stall_report(&self) -> Result<StallReport> {
        let mut engine = self.engine()?;
        engine.steps();
        let pending: Vec<_> = engine.protocol.pending().map(|(id, _)| id).collect();
        Ok(engine.report_on_request(Subject::All(&pending), Instant::now()))
    }

    /// Runs `handler` at a member, with a payload of any size. Returns once `payload` may be
    /// reused; handlers run here while it waits for room.
    #[inline]
    #[track_caller]
    pub fn send(
        &self,
        to: NodeId,
        handler: HandlerId,
        payload: &(impl Buffer + ?Sized),
    ) -> Result<()> {
        let mut engine = self.engine()?;
        let sessions = &engine.protocol.sessions;
        let Some(to) = sessions.member(to) else { return Err(FabricError::UnknownNode(to).into()) };
        sessions[to].check_handler(handler)?;
        send(&mut engine, to, Envelope::Request(handler), payload, Location::caller())
    }

    /// Runs the handlers of messages that have arrived, and moves requests on, without waiting.
    /// True if anything moved.
    pub fn progress(&self) -> Result<bool> {
        let mut engine = self.engine()?;
        let moved = engine.steps();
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
        self.engine()?.wait_until((deadline.into(), Location::caller()), done)
    }

    /// For an event loop: makes progress, and says how long to wait for the endpoint's
    /// [descriptor](AsFd) before calling again. Fails as [`wait_until`](Self::wait_until) does.
    pub fn arm(&self) -> Result<Sleep> {
        let mut engine = self.engine()?;
        engine.event_loop.park();
        let sleep = engine.arm();
        let moved = engine.steps();
        engine.take_fault()?;
        match engine.obstacle_to_handlers(moved) {
            Some(member) => Err(engine.obstructed(member, None)),
            None if moved => Ok(Sleep::AtMost(Duration::ZERO)),
            None => Ok(sleep),
        }
    }

    /// Waits until all that was sent has reached the peers that are still there, and leaves.
    pub fn close(self, deadline: impl Into<Deadline>) -> Result<()> {
        if !self.engine.is_alone() {
            return self.engine()?.drain(deadline.into());
        }
        // Not through `engine`, which would first turn away the senders to our communicator.
        self.engine.borrow_mut().ok_or_else(|| self.in_use())?.close(deadline.into())
    }

    /// The endpoint stays open until all of these are dropped.
    pub(crate) fn share(&self) -> Self {
        Self {
            engine: self.engine.share(),
            facts: self.facts.clone(),
            deadline: self.deadline.clone(),
        }
    }

    pub(crate) fn served(&self) -> &BiasedLock<Engine> {
        &self.engine
    }

    #[inline(always)]
    pub(crate) fn engine(&self) -> Result<WriteGuard<'_, Engine>> {
        let Some(mut engine) = self.engine.borrow_mut() else { return Err(self.in_use()) };
        engine.deadline = self.deadline.get();
        engine.refresh();
        Ok(engine)
    }

    #[cold]
    fn in_use(&self) -> Error {
        const IN_A_CALL: &str = "the endpoint is in a call already: its own handlers and conditions \
                                 cannot use it, and other threads need a `Handle`";
        let problem = if self.engine.origin().is_inherited() { INHERITED } else { IN_A_CALL };
        Error::Misuse(problem.to_owned())
    }

    /// Runs `command` now, or if the engine is in use, before it does anything else.
    pub(crate) fn soon(&self, command: impl FnOnce(&mut Engine) + Send + 'static) {
        // Through the inbox, where it stays if an earlier command panics.
        self.facts.inbox.push(command);
        drop(self.engine());
    }

    pub(crate) fn member(&self, id: NodeId) -> Result<Member> {
        let position = self.members().binary_search_by_key(&id, |peer| peer.id());
        Ok(Member(position.map_err(|_| FabricError::UnknownNode(id))? as u32))
    }
}

/// A blocking send.
#[inline(always)]
pub(crate) fn send(
    engine: &mut Engine,
    to: Member,
    envelope: Envelope,
    payload: &(impl Buffer + ?Sized),
    site: Site,
) -> Result<()> {
    #[inline(never)]
    fn run(engine: &mut Engine, to: Member, what: (Envelope, Loan), site: Site) -> Result<()> {
        let id = engine.protocol.send(to, what.0, what.1, Mode::Standard, site);
        engine.run(id).map(drop)
    }

    if engine.send_at_once(to, envelope, bytes_of(payload))? {
        return Ok(());
    }
    // SAFETY: `Engine::run` releases the operation.
    run(engine, to, (envelope, unsafe { Loan::new(payload) }), site)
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
