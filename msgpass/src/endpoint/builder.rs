//! Opening an endpoint together with its peers.

use std::fmt;

use farside_fabric::internal::connect::WireUp;
use farside_fabric::internal::job::PeerMap;
use farside_fabric::internal::progress::Interest;
use farside_fabric::internal::transport::{RdmaTransport, ShmTransport, TcpTransport};

use crate::core::{Limits, Port, Route, Session, TransportIndex};
use crate::raw::{Connections, Engine, Handler, Handlers};
use crate::transport::{Bulk, FramesOnly, Loopback, Transport, TransportError};
use crate::{Deadline, Driver, Endpoint, Error, HandlerId, Message, Node, Peer, Result};

const MIN_FRAME: usize = 64;

type Factory = Box<dyn FnOnce(&Node) -> Result<Box<dyn Port>, TransportError> + Send>;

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
    /// It runs on a thread that is in a call on the endpoint, on the one that used it last whenever
    /// that waits in Farside, or on the thread behind a [`Handle`](crate::Handle). Handlers run one
    /// at a time, and must not block.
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
        self.factories.push(factory(name, make));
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
        let (membership, connections) =
            WireUp::run(node, ("endpoint", &name), peers.as_deref(), deadline, |wire_up| {
                listed.into_iter().try_for_each(|(id, handler)| handlers.insert(id, handler))?;
                let allowed = make_transports(wire_up, factories)?;
                connect(wire_up, allowed, handlers.ids())
            })?;
        Engine::new(&name, membership, connections, handlers).map(Endpoint::new)
    }
}

fn factory<T: Bulk>(
    name: &str,
    make: impl FnOnce(&Node) -> Result<T, TransportError> + Send + 'static,
) -> (String, Factory) {
    (name.to_owned(), Box::new(|node| Ok(Box::new(make(node)?))))
}

fn make_transports(
    wire_up: &WireUp<'_>,
    mut factories: Vec<(String, Factory)>,
) -> Result<Vec<Route>> {
    let node = wire_up.membership().node();
    factories.extend([
        factory(Driver::Shm.name(), |node| Ok(ShmTransport::new(node)?)),
        factory(Driver::Rdma.name(), |node| Ok(RdmaTransport::new(node)?)),
        factory(Driver::Tcp.name(), |node| Ok(TcpTransport::new(node)?)),
    ]);
    let names: Vec<_> = factories.iter().map(|(name, _)| name.as_str()).collect();
    if let Some(n) = (0..names.len()).find(|&n| names[..n].contains(&names[n])) {
        return Err(Error::Misuse(format!("two transports are named `{}`", names[n])));
    }
    let allowed = wire_up.allowed_transports(&names)?;
    let mut factories: Vec<_> = factories.into_iter().map(Some).collect();
    let make = |(name, make): (String, Factory)| match make(node) {
        Ok(transport) if transport.frame_limit() >= MIN_FRAME => Ok(Route { name, transport }),
        Ok(_) => Err(Error::Transport {
            name,
            problem: format!("must carry frames of at least {MIN_FRAME} bytes"),
        }),
        Err(error) => Err(Error::Transport { name, problem: format!("cannot start: {error}") }),
    };
    allowed.into_iter().filter_map(|position| factories[position].take()).map(make).collect()
}

fn connect(
    wire_up: &mut WireUp<'_>,
    mut allowed: Vec<Route>,
    ours: Vec<u16>,
) -> Result<Connections> {
    let membership = wire_up.membership();
    let ids = |handlers: Vec<u16>| handlers.into_iter().map(HandlerId).collect();
    let (members, mut odd_member) = (membership.digest_of_members(), None);
    let mut peers = Vec::new();
    for (peer, (handlers, their_members)) in wire_up.gather(&(ours.clone(), members))? {
        odd_member = odd_member.or((their_members != members).then_some(peer.id()));
        let transports = allowed
            .iter_mut()
            .map(|it| (it.name.as_str(), &mut *it.transport as &mut dyn Transport));
        peers.push((wire_up.connect(peer, transports)?, peer, handlers));
    }

    // A transport that no peer uses is not worth polling.
    let (mut routes, mut sessions) = (Vec::new(), Vec::new());
    for (position, route) in allowed.into_iter().enumerate() {
        let (transport, before) = (&route.transport, sessions.len());
        let way = (TransportIndex(routes.len() as u32), transport.frame_limit());
        for (_, peer, handlers) in peers.extract_if(.., |(chosen, ..)| *chosen == position) {
            let limits = Limits::new(transport.eager_limit());
            sessions.push((peer.id(), Session::new(peer, way, limits, ids(handlers))));
        }
        if sessions.len() > before {
            if let Some(descriptor) = transport.descriptor() {
                membership.poller().watch(descriptor, Interest::Read)?;
            }
            routes.push(route);
        }
    }
    let mut sessions: PeerMap<_> = sessions.into_iter().collect();

    let us = membership.node().as_peer();
    let transport = Box::new(FramesOnly(Loopback::default()));
    sessions.insert(us.id(), Session::own(us, TransportIndex(routes.len() as u32), ids(ours)));
    routes.push(Route { name: Loopback::NAME.to_owned(), transport });
    Ok(Connections { routes, sessions, odd_member })
}

impl fmt::Debug for EndpointBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EndpointBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
