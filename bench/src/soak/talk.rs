//! What the supervisor, keepers and members say to each other: one line of JSON at a time.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use farside_fabric::{NodeId, Peer};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::usage::Usage;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Settings {
    pub(super) seed: u64,
    pub(super) transport: Option<String>,
    pub(super) peer_timeout: Duration,
    /// The most bytes in a message.
    pub(super) longest: usize,
    /// How long a member sleeps between two bursts.
    pub(super) rest: Duration,
}

/// From the supervisor to a keeper.
#[derive(Debug, Deserialize, Serialize)]
pub(super) enum Command {
    Start(NodeId),
    Tell(NodeId, Order),
    Kill(NodeId),
    Stop(NodeId),
    Continue(NodeId),
    /// Lose this share of the packets that leave the host, from now on.
    Lose {
        percent: u8,
    },
    /// Lose them all. The keeper mends the link by itself, since no command may get through.
    Cut(Duration),
}

/// From the supervisor to a member.
#[derive(Debug, Deserialize, Serialize)]
pub(super) enum Order {
    Join(Place),
    Leave,
    Measure,
}

/// All that a member needs to start a node and enter the group.
#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Place {
    pub(super) id: NodeId,
    pub(super) host: IpAddr,
    /// With none, it founds the group.
    pub(super) contact: Option<(NodeId, SocketAddr)>,
    pub(super) settings: Settings,
}

/// From a member to the supervisor.
#[derive(Debug, Deserialize, Serialize)]
pub(super) enum Report {
    /// It has started a node.
    Born(Peer, SocketAddr),
    /// It has dropped that node, and awaits orders.
    Gone(Parting),
    View {
        id: u64,
        sequence: u64,
        members: Vec<Peer>,
    },
    /// The digest of the group's history after each message, from sequence number `first` on.
    Delivered {
        first: u64,
        digests: Vec<u32>,
        has_its_own: bool,
    },
    /// It has finished a round of messages in this view's communicator.
    Round {
        view: u64,
        tally: Tally,
    },
    /// It could not open this view's communicator.
    Unopened {
        view: u64,
        why: String,
    },
    /// A peer went from this view's communicator before the two had finished.
    Lost {
        view: u64,
        peer: NodeId,
        why: String,
    },
    Usage(Usage),
    Failed(String),
    /// Added by the keeper, after all else.
    Exited,
}

#[derive(Debug, Deserialize, Serialize)]
pub(super) enum Parting {
    Left,
    /// Its contact still has an earlier holder of its id.
    Refused(String),
    ShutOut(String),
}

/// Messages that were received and checked.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(super) struct Tally {
    pub(super) active: u64,
    pub(super) tagged: u64,
    /// Those of the tagged ones that waited for their receive.
    pub(super) long: u64,
    pub(super) bytes: u64,
}

/// In one write, so that the lines of several threads do not mix.
pub(super) fn say(mut output: impl Write, what: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(what)?;
    line.push(b'\n');
    output.write_all(&line)
}

/// Ends with the input, or at a line that its writer's death cut short.
pub(super) fn hear<T: DeserializeOwned>(input: impl Read) -> impl Iterator<Item = T> {
    BufReader::new(input).lines().map_while(|line| serde_json::from_str(&line.ok()?).ok())
}

impl Report {
    pub(super) fn send(&self) {
        // With nobody to read it, this process is about to be killed.
        drop(say(io::stdout().lock(), self));
    }
}
