//! Opening a window together with its peers.

use farside_verbs::ProcessBound;

use super::pane::{self, AnyPane};
use super::{Seat, Window};
use crate::link::Opening;
use crate::meeting::{Candidate, Meeting};
use crate::peer_map::PeerMap;
use crate::presence::Presence;
use crate::{Deadline, Driver, Error, Node, Peer, Result};

/// Settings for a [`Window`].
#[derive(Clone, Debug)]
#[must_use]
pub struct WindowBuilder {
    name: String,
    words: usize,
    peers: Option<Vec<Peer>>,
    deadline: Option<Deadline>,
}

impl WindowBuilder {
    pub(super) fn new(name: &str, words: usize) -> Self {
        Self { name: name.to_owned(), words, peers: None, deadline: None }
    }

    /// Shares the window with these peers, each of which must list us. By default, with all.
    pub fn peers(mut self, peers: impl IntoIterator<Item = Peer>) -> Self {
        self.peers = Some(peers.into_iter().collect());
        self
    }

    /// How long to wait for the peers. By default, the node's join timeout.
    pub fn deadline(mut self, deadline: impl Into<Deadline>) -> Self {
        self.deadline = Some(deadline.into());
        self
    }

    /// Opens the window, once every peer has called this with the same name and size.
    pub fn create(self, node: &Node) -> Result<Window> {
        self.create_as(node, "window", |_| Ok(()))
    }

    /// Opens the window for some other `kind` of thing, whose members must first `agree`.
    #[doc(hidden)]
    pub fn create_as(
        self,
        node: &Node,
        kind: &str,
        agree: impl FnOnce(&mut Meeting<'_>) -> Result<()>,
    ) -> Result<Window> {
        let (peers, words) = (self.peers.as_deref(), self.words);
        let (presence, seats) =
            Presence::establish(node, (kind, &self.name), peers, self.deadline, |meeting| {
                if words > Window::MAX_WORDS {
                    let limit = Window::MAX_WORDS;
                    let message = format!("a {kind} holds at most {limit} words, not {words}");
                    return Err(Error::Misuse(message));
                }
                agree(meeting)?;
                connect(meeting, words)
            })?;
        let (presence, seats) = (ProcessBound::new(presence), ProcessBound::new(seats));
        Ok(Window { presence, seats, words, losses: 0, has_event_loop: false })
    }
}

fn connect(meeting: &mut Meeting<'_>, words: usize) -> Result<PeerMap<Seat>> {
    let presence = meeting.presence();
    let node = presence.node();
    let names: Vec<_> = Driver::ALL.iter().map(|driver| driver.name()).collect();
    let mut trials: Vec<_> = (node.allowed_transports(&names)?.into_iter())
        .map(|n| Trial { node, driver: Driver::ALL[n], words, opening: None, pane: None })
        .collect();

    let sizes = meeting.gather(&words)?;
    if let Some((peer, theirs)) = sizes.iter().find(|(_, theirs)| *theirs != words) {
        let difference = format!("it has {theirs} words there and {words} words here");
        return Err(meeting.mismatch(*peer, difference));
    }
    let seat = |(peer, _)| {
        let chosen = meeting.negotiate(peer, &mut trials)?;
        let Trial { driver, pane, .. } = &mut trials[chosen];
        let pane = pane.take().expect("a trial succeeds only with a pane");
        pane.register(presence.poller())?;
        Ok((Peer::id(peer), Seat { peer, driver: *driver, pane, lost: None, given_up: false }))
    };
    sizes.into_iter().map(seat).collect()
}

/// One driver's attempt to reach the current peer.
struct Trial<'a> {
    node: &'a Node,
    driver: Driver,
    words: usize,
    opening: Option<Box<dyn Opening<AnyPane>>>,
    pane: Option<AnyPane>,
}

impl Candidate for Trial<'_> {
    fn name(&self) -> &str {
        self.driver.name()
    }

    fn address(&mut self, peer: Peer) -> Result<Vec<u8>, String> {
        let opening = pane::open(self.driver, self.node, peer, self.words);
        Ok(self.opening.insert(opening.map_err(|error| error.to_string())?).address())
    }

    fn connect(&mut self, _: Peer, address: &[u8]) -> Result<(), String> {
        let connected = self.opening.as_mut().map_or(Ok(()), |opening| opening.connect(address));
        connected.map_err(|error| error.to_string())
    }

    fn probe(&mut self, _: Peer) -> Result<bool, String> {
        if let Some(opening) = &mut self.opening {
            self.pane = opening.poll().map_err(|error| error.to_string())?;
        }
        let Some(pane) = &mut self.pane else { return Ok(false) };
        self.opening = None;
        pane.poll_flush().map_err(|error| error.to_string())
    }

    fn abandon(&mut self, _: Peer) {
        (self.opening, self.pane) = (None, None);
    }
}
