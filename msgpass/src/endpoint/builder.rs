//! Opening an endpoint together with its peers.

use std::fmt;

use farside_fabric::internal::{Candidate, Interest, Meeting, PeerMap, Presence};

use super::handler::{Handler, Handlers};
use crate::engine::Engine;
use crate::protocol::{Limits, Session};
use crate::routes::{Carrier, Route};
use crate::transport::{Bulk, Event, FramesOnly, Loopback, Transport, TransportError, builtin};
use crate::{Deadline, Driver, Endpoint, Error, HandlerId, Message, Node, NodeId, Peer, Result};

const MIN_FRAME: usize = 64;
/// The first frame each way, which shows that the transport works.
const GREETING: &[u8] = b"farside-msgpass";

type Factory = Box<dyn FnOnce(&Node) -> Result<Carrier, TransportError> + Send>;

/// Handlers and settings for an [`Endpoint`].
#[must_use]
pub struct EndpointBuilder {
    name: String,
    handlers: Vec<(HandlerId, Handler)>,
    factories: Vec<(String, Factory)>,
    peers: Option<Vec<Peer>>,
    deadline: Option<Deadline>,
}

impl EndpointBuilder {
    pub(super) fn new(name: &str) -> Self {
        let (handlers, factories) = Default::default();
        Self { name: name.to_owned(), handlers, factories, peers: None, deadline: None }
    }

    /// Runs `handler` for each active message that is sent to `id` here.
    ///
    /// It runs on the thread that used the endpoint last, whenever that thread waits in Farside,
    /// or on the thread behind a [`Handle`](crate::Handle). It must not block.
    ///
    /// If it fails or panics, the next [`Endpoint::progress`],
    /// [`Endpoint::wait_until`] or [`Endpoint::close`] says so.
    pub fn handler(
        mut self,
        id: HandlerId,
        handler: impl FnMut(Message<'_>) -> Result<()> + Send + 'static,
    ) -> Self {
        self.handlers.push((id, Box::new(handler)));
        self
    }

    /// Adds a transport. It is tried before the built-in ones, unless the node's
    /// [settings](crate::NodeBuilder::transports) name others or another order.
    pub fn transport<T: Transport>(
        self,
        name: &str,
        make: impl FnOnce(&Node) -> Result<T, TransportError> + Send + 'static,
    ) -> Self {
        self.bulk_transport(name, |node| make(node).map(FramesOnly))
    }

    /// As [`transport`](Self::transport), for one that also moves long messages in bulk.
    pub fn bulk_transport<T: Bulk>(
        mut self,
        name: &str,
        make: impl FnOnce(&Node) -> Result<T, TransportError> + Send + 'static,
    ) -> Self {
        let make = |node: &Node| Ok(Carrier::Other(Box::new(make(node)?)));
        self.factories.push((name.to_owned(), Box::new(make)));
        self
    }

    /// Connects to these peers, each of which must list us. By default, to all.
    pub fn peers(mut self, peers: impl IntoIterator<Item = Peer>) -> Self {
        self.peers = Some(peers.into_iter().collect());
        self
    }

    /// How long to wait for the peers. By default, the node's join timeout.
    pub fn deadline(mut self, deadline: impl Into<Deadline>) -> Self {
        self.deadline = Some(deadline.into());
        self
    }

    /// Opens the endpoint, once every peer has called this with the same name.
    pub fn create(self, node: &Node) -> Result<Endpoint> {
        let Self { name, handlers: listed, factories, peers, deadline } = self;
        let mut handlers = Handlers::default();
        let (presence, connections) = Presence::establish(
            node,
            ("endpoint", &name),
            peers.as_deref(),
            deadline,
            |meeting| {
                listed.into_iter().try_for_each(|(id, handler)| handlers.insert(id, handler))?;
                connect(meeting, make_transports(node, factories)?, handlers.ids())
            },
        )?;
        Engine::new(&name, presence, connections, handlers).map(Endpoint::new)
    }
}

fn make_transports(node: &Node, mut factories: Vec<(String, Factory)>) -> Result<Vec<Trial>> {
    for &driver in Driver::ALL {
        factories.push((driver.to_string(), Box::new(move |node| builtin(driver, node))));
    }
    let names: Vec<_> = factories.iter().map(|(name, _)| name.as_str()).collect();
    if let Some(n) = (0..names.len()).find(|&n| names[..n].contains(&names[n])) {
        return Err(Error::Misuse(format!("two transports are named `{}`", names[n])));
    }
    let allowed = node.allowed_transports(&names)?;
    let mut factories: Vec<_> = factories.into_iter().map(Some).collect();
    let make = |(name, make): (String, Factory)| match make(node) {
        Ok(transport) if transport.frame_limit() >= MIN_FRAME => {
            Ok(Trial { route: Route { name, transport }, greeted: false, heard: false })
        }
        Ok(_) => Err(Error::Transport {
            name,
            problem: format!("must carry frames of at least {MIN_FRAME} bytes"),
        }),
        Err(error) => Err(Error::Transport { name, problem: format!("cannot start: {error}") }),
    };
    allowed.into_iter().filter_map(|position| factories[position].take()).map(make).collect()
}

/// Gives the transports in use, a session for each member, and one that has other members than we.
fn connect(
    meeting: &mut Meeting<'_>,
    mut trials: Vec<Trial>,
    ours: Vec<u16>,
) -> Result<(Vec<Route>, PeerMap<Session>, Option<NodeId>)> {
    let presence = meeting.presence();
    let ids = |handlers: Vec<u16>| handlers.into_iter().map(HandlerId).collect();
    let mut sessions = PeerMap::default();
    let (members, mut odd_member) = (presence.digest_of_members(), None);
    for (peer, (handlers, their_members)) in meeting.gather(&(ours.clone(), members))? {
        odd_member = odd_member.or((their_members != members).then_some(peer.id()));
        let chosen = meeting.negotiate(peer, &mut trials)?;
        let way = (chosen, trials[chosen].route.transport.frame_limit());
        let is_named = |driver: Driver| trials[chosen].route.name == driver.name();
        let by_processor = is_named(Driver::Shm) || is_named(Driver::Tcp);
        let limits = if by_processor { Limits::BY_PROCESSOR } else { Limits::USUAL };
        sessions.insert(peer.id(), Session::new(peer, way, limits, ids(handlers)));
    }

    // A transport that no peer uses is not worth polling.
    let mut routes = Vec::new();
    for (position, Trial { route, .. }) in trials.into_iter().enumerate() {
        let mut users = sessions.iter_mut().filter(|user| user.link.route == position).peekable();
        if users.peek().is_some() {
            users.for_each(|user| user.link.route = routes.len());
            if let Some(descriptor) = route.transport.descriptor() {
                presence.poller().watch(descriptor, Interest::Read)?;
            }
            routes.push(route);
        }
    }

    let us = presence.node().as_peer();
    let transport = Carrier::Other(Box::new(FramesOnly(Loopback::default())));
    let way = (routes.len(), transport.frame_limit());
    sessions.insert(us.id(), Session::new(us, way, Limits::OWN, ids(ours)));
    routes.push(Route { name: Loopback::NAME.to_owned(), transport });
    Ok((routes, sessions, odd_member))
}

/// One transport's attempt to reach the current peer.
struct Trial {
    route: Route,
    greeted: bool,
    heard: bool,
}

impl Candidate for Trial {
    fn name(&self) -> &str {
        &self.route.name
    }

    fn address(&mut self, peer: Peer) -> Result<Vec<u8>, String> {
        (self.greeted, self.heard) = (false, false);
        self.route.transport.address(peer).map_err(|error| error.to_string())
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), String> {
        self.route.transport.connect(peer, address).map_err(|error| error.to_string())
    }

    fn probe(&mut self, peer: Peer) -> Result<bool, String> {
        let transport = &mut self.route.transport;
        // Nobody sends anything else until the whole endpoint is open.
        match transport.poll() {
            None | Some(Event::Finished(..)) => {}
            Some(Event::Frame(from, GREETING)) if from == peer => self.heard = true,
            Some(Event::Frame(from, _)) => return Err(format!("it made up a frame from {from}")),
            Some(Event::Failed(_, error)) => return Err(error.to_string()),
        }
        if !self.greeted {
            let attempt = transport.try_send(peer, [GREETING]).map_err(|e| e.to_string())?;
            self.greeted = attempt.is_taken();
        }
        Ok(self.greeted && self.heard)
    }

    fn abandon(&mut self, peer: Peer) {
        self.route.transport.disconnect(peer);
    }
}

impl fmt::Debug for EndpointBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EndpointBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
