//! Active messages.

mod builder;
mod calls;
mod engine;
mod handler;

use std::cell::RefMut;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

pub use builder::EndpointBuilder;
use farside_fabric::internal::{Poller, Served, Sleeper};
pub use handler::{HandlerId, Message};

use self::engine::Engine;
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
    engine: Served<Engine>,
    members: Box<[Peer]>,
    transports: Box<[String]>,
    own_position: usize,
    poller: Poller,
}

impl Endpoint {
    /// Starts to describe the endpoint that the members will open under `name`.
    pub fn builder(name: &str) -> EndpointBuilder {
        EndpointBuilder::new(name)
    }

    fn new(engine: Engine) -> Self {
        Self {
            members: engine.protocol.sessions.iter().map(|session| session.peer).collect(),
            transports: engine
                .members
                .iter()
                .map(|m| engine.routes[m.route].name.clone())
                .collect(),
            own_position: engine.own_position,
            poller: engine.presence.poller().clone(),
            engine: Served::new(engine),
        }
    }

    /// Everyone that the endpoint reaches, ourselves included, by id.
    #[inline]
    pub fn members(&self) -> &[Peer] {
        &self.members
    }

    /// The name of the transport that reaches a member: `shm`, `rdma`, `tcp`, `self` or your own.
    pub fn transport(&self, member: NodeId) -> Result<&str> {
        let position = self.members.binary_search_by_key(&member, |peer| peer.id());
        Ok(&self.transports[position.map_err(|_| FabricError::UnknownNode(member))?])
    }

    /// Limits each later send and receive, and the wait in `drop`.
    ///
    /// A [`Duration`] is allowed to each call afresh. By default they wait while the peer lives.
    pub fn set_deadline(&self, deadline: impl Into<Deadline>) -> Result<()> {
        self.engine()?.deadline = deadline.into();
        Ok(())
    }

    /// Runs `handler` at a member, with a payload of any size. Returns once `payload` may be
    /// reused; handlers run here while it waits for room.
    #[inline]
    pub fn send(
        &self,
        to: NodeId,
        handler: HandlerId,
        payload: &(impl Buffer + ?Sized),
    ) -> Result<()> {
        let mut engine = self.engine()?;
        let to = engine.protocol.sessions.require(to)?;
        engine.send_request(to, handler, payload.as_bytes())
    }

    /// Runs the handlers of messages that have arrived, without waiting. True if anything moved.
    pub fn progress(&self) -> Result<bool> {
        let mut engine = self.engine()?;
        let moved = engine.steps() > 0;
        engine.take_fault().map(|()| moved)
    }

    /// Runs handlers until `done` answers true. It is asked after each of them.
    ///
    /// While it answers false, the wait fails if a peer has failed or every peer has left.
    #[inline]
    pub fn wait_until(
        &self,
        deadline: impl Into<Deadline>,
        done: impl FnMut() -> bool,
    ) -> Result<()> {
        self.engine()?.wait_until(deadline.into(), done)
    }

    /// For an event loop: makes progress, and says how long to wait for the endpoint's
    /// [descriptor](AsFd) before calling again. Fails as [`wait_until`](Self::wait_until) does.
    pub fn arm(&self) -> Result<Sleep> {
        let mut engine = self.engine()?;
        engine.has_event_loop = true;
        let sleep = engine.arm();
        let moved = engine.steps() > 0;
        engine.take_fault()?;
        match engine.obstacle(None, moved) {
            Some(lost) => Err(lost.into()),
            None if moved => Ok(Sleep::AtMost(Duration::ZERO)),
            None => Ok(sleep),
        }
    }

    /// Waits until all that was sent has reached the peers that are still there, and leaves.
    pub fn close(self, deadline: impl Into<Deadline>) -> Result<()> {
        self.engine()?.close(deadline.into())
    }

    pub(crate) fn own_position(&self) -> usize {
        self.own_position
    }

    #[inline]
    pub(crate) fn engine(&self) -> Result<RefMut<'_, Engine>> {
        self.engine.borrow_mut().ok_or_else(reentered)
    }
}

#[cold]
fn reentered() -> Error {
    Error::Misuse("an endpoint cannot be used from its own handlers or conditions".to_owned())
}

impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
