//! Names for the other processes, and how they can end.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::lock;
use crate::text::printable;

/// A place in a job. Under a launcher it is the rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One holder of a [`NodeId`]. A process that rejoins under the same id is a different peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Peer {
    id: NodeId,
    incarnation: u32,
}

impl Peer {
    pub(crate) fn new(id: NodeId, incarnation: u32) -> Self {
        Self { id, incarnation }
    }

    /// The peer's place in the job.
    #[inline]
    pub fn id(self) -> NodeId {
        self.id
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {}", self.id)
    }
}

/// How a peer came to be gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Departure {
    /// It dropped its node, or its end of the window, table or endpoint.
    Left,
    /// It was taken out with [`Node::remove_node`](crate::Node::remove_node) or
    /// [`Window::fence`](crate::Window::fence), by either side.
    Removed,
    /// It panicked, was killed, or exited without dropping its node. A control connection that is
    /// reset from outside looks the same.
    Exited,
    /// It fell silent or its link broke. It may still be running.
    Suspected,
}

impl Departure {
    /// Whether nobody meant this to happen.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Exited | Self::Suspected)
    }
}

/// A peer is gone. The message names its process, and the failure that made it go, if any.
#[derive(Clone)]
pub struct PeerLost(Box<Details>);

#[derive(Clone)]
struct Details {
    loss: Loss,
    after: Option<PeerLost>,
    /// What the call that failed has to add.
    notes: Vec<String>,
    known_failures: KnownFailures,
}

/// One departure, in a form that can be passed on to other nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Loss {
    pub(crate) peer: Peer,
    pub(crate) departure: Departure,
    pub(crate) exit_status: Option<u8>,
    pub(crate) description: String,
}

/// The nodes whose failure the program has been told of, or that it has given up by itself.
#[derive(Clone, Debug, Default)]
pub(crate) struct KnownFailures(Arc<Mutex<BTreeSet<NodeId>>>);

impl KnownFailures {
    pub(crate) fn insert(&self, id: NodeId) {
        lock(&self.0).insert(id);
    }

    /// Whether it has become known since this was last asked.
    pub(crate) fn take(&self, id: NodeId) -> bool {
        lock(&self.0).remove(&id)
    }
}

impl PeerLost {
    pub(crate) fn new(loss: Loss, after: Option<Loss>, known_failures: &KnownFailures) -> Self {
        Self(Box::new(Details {
            loss: Loss { description: printable(&loss.description), ..loss },
            after: after.map(|after| Self::new(after, None, known_failures)),
            notes: Vec::new(),
            known_failures: known_failures.clone(),
        }))
    }

    /// Who is gone. It may be healthy, and have left only because of the
    /// [root cause](Self::root_cause).
    pub fn peer(&self) -> Peer {
        self.0.loss.peer
    }

    /// How it went.
    pub fn departure(&self) -> Departure {
        self.0.loss.departure
    }

    /// The failure that the peer knew of when it went, or else this loss itself.
    ///
    /// When a rank crashes, its neighbours' calls fail and they leave, then those of their
    /// neighbours, and so on. At every rank, this names the one that crashed.
    pub fn root_cause(&self) -> &Self {
        self.0.after.as_ref().unwrap_or(self)
    }

    /// The failure at the start of the chain, so that every survivor can name the same one.
    pub(crate) fn first_failure(&self) -> Option<&Loss> {
        Some(&self.root_cause().0.loss).filter(|loss| loss.departure.is_failure())
    }
}

/// What tables, groups and endpoints know of a loss, and programs do not.
pub trait PeerLostExt {
    /// Set if its process called `exit`, and so saw off all that its sends had accepted.
    fn exit_status(&self) -> Option<u8>;

    /// Whether it is a failure, and more than an exit with status 0.
    fn is_crash(&self) -> bool;

    /// Adds to the message.
    fn with_note(self, note: String) -> Self;

    /// For a loss that the program is about to see. If it goes on, the job has not failed.
    fn reported(self) -> Self;

    /// However the peer's process ends, that is no failure of the job.
    fn excuse(&self);
}

impl PeerLostExt for PeerLost {
    fn exit_status(&self) -> Option<u8> {
        self.0.loss.exit_status
    }

    fn is_crash(&self) -> bool {
        self.departure().is_failure() && self.exit_status() != Some(0)
    }

    fn with_note(mut self, note: String) -> Self {
        self.0.notes.push(note);
        self
    }

    fn reported(self) -> Self {
        let failures = [&self, self.root_cause()];
        failures.into_iter().filter(|lost| lost.departure().is_failure()).for_each(Self::excuse);
        self
    }

    fn excuse(&self) {
        self.0.known_failures.insert(self.peer().id());
    }
}

impl fmt::Display for PeerLost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { loss, after, notes, .. } = &*self.0;
        f.write_str(&loss.description)?;
        after.iter().try_for_each(|after| write!(f, ", after {after}"))?;
        notes.iter().try_for_each(|note| write!(f, "; {note}"))
    }
}

/// The message, since this is what a `main` that returns the error prints.
impl fmt::Debug for PeerLost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for PeerLost {}

/// Of several losses, the one to report: a failure, then a departure that one caused, then any.
pub fn worst(losses: impl IntoIterator<Item = PeerLost>) -> Option<PeerLost> {
    let mildness = |it: &PeerLost| {
        (!it.is_crash(), !it.departure().is_failure(), it.first_failure().is_none())
    };
    losses.into_iter().min_by_key(mildness)
}

/// "node 3", or "nodes 1, 2 and 9 more".
pub fn name_nodes(ids: impl IntoIterator<Item = NodeId>) -> String {
    const SHOWN: usize = 8;
    let ids: Vec<_> = ids.into_iter().map(|id| id.to_string()).collect();
    match ids.len() {
        1 => format!("node {}", ids[0]),
        ..=SHOWN => format!("nodes {}", ids.join(", ")),
        count => format!("nodes {} and {} more", ids[..SHOWN].join(", "), count - SHOWN),
    }
}
