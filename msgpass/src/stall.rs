//! Why a wait does not end: its report, as data and as text.

use std::fmt;
use std::time::Duration;

use crate::{NodeId, PeerLost, Rank, Source, Tag, TagFilter};

/// How many things of each kind a report lists.
pub(crate) const SHOWN: usize = 8;

/// What a wait is for, and why that has not come.
///
/// A wait gives one when it has lasted for the [stall time](crate::Endpoint::set_stall_time): as a
/// warning through `tracing`, or on standard error if no subscriber is set. A time-out or a deadlock
/// [carries](crate::Error::stall_report) one, and [`Endpoint::stall_report`] makes one on demand.
///
/// ```text
/// rank 1 has waited 10.0s on endpoint `world` for a message from rank 0 with tag 0, posted at src/main.rs:9:15
///   a message from rank 0 with tag 1 is queued; you wait for tag 0
///   rank 0 has not called progress for at least 9.8s
///     frames on shm: 1 handed over there, 1 delivered here; 0 handed over here, 0 delivered there
/// ```
///
/// [`Endpoint::stall_report`]: crate::Endpoint::stall_report
///
/// ```
/// use farside_msgpass::stall::Finding;
/// use farside_msgpass::{Comm, Node, Tag};
/// use std::time::Duration;
///
/// # fn main() -> farside_msgpass::Result<()> {
/// let node = Node::from_env_or_spawn(2)?;
/// let world = Comm::world(&node)?;
/// if world.rank() == 0 {
///     world.send(1, Tag(1), b"under the wrong tag")?;
/// } else {
/// #   world.probe(0, Tag(1))?;
///     world.set_deadline(Duration::from_millis(50));
///     let error = world.recv_vec::<u8>(0, Tag(0)).unwrap_err();
///     let findings = &error.stall_report().expect("it timed out").findings;
///     assert!(findings.iter().any(|it| matches!(it, Finding::NearMiss { tag: Tag(1), .. })));
/// }
/// node.barrier(Duration::from_secs(10))?;
/// # Ok(node.wait_for_copies(Duration::from_secs(10))?)
/// # }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StallReport {
    /// Who waits.
    pub node: NodeId,
    /// For how long.
    pub waited: Duration,
    /// The first few things that it waits for.
    pub awaited: Vec<Awaited>,
    /// How many more there are.
    pub more_awaited: usize,
    /// What looks wrong.
    pub findings: Vec<Finding>,
    /// The peers that it waits for, and then those that they wait for: at most 64. A call that
    /// timed out within 10 ms has asked none.
    pub peers: Vec<PeerReport>,
    pub(crate) endpoint: String,
    /// In the communicator that the wait is on.
    pub(crate) ranks: Vec<(NodeId, Rank)>,
}

/// One thing that a wait is for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Awaited {
    /// Such as "a message from rank 0 with tag 1".
    pub what: String,
    /// `None` if anyone would do.
    pub from: Option<NodeId>,
    /// Where it was posted, as `file:line:column`.
    pub site: Option<String>,
}

/// A likely cause of a stall.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text shows what its fields are")]
pub enum Finding {
    /// A queued message would match but for its source, its tag or its communicator.
    #[non_exhaustive]
    NearMiss {
        from: Rank,
        tag: Tag,
        other_communicator: Option<String>,
        wanted_from: Source,
        wanted_tag: TagFilter,
    },
    /// A transport has taken frames that it does not deliver, though their receiver polls.
    #[non_exhaustive]
    Undelivered { from: NodeId, to: NodeId, transport: String, handed: u64, delivered: u64 },
    /// Each of these waits for the next, and the last for the first.
    #[non_exhaustive]
    Deadlock { cycle: Vec<NodeId> },
    /// A peer is in another collective than we are.
    #[non_exhaustive]
    DifferentCollective { node: NodeId, ours: String, theirs: String },
    /// A peer holds as many of our messages as it may, and must receive some.
    #[non_exhaustive]
    EnvelopeLimit { node: NodeId, limit: u32 },
    /// A peer has as many of our active messages unanswered as it may.
    #[non_exhaustive]
    RequestLimit { node: NodeId, limit: u32 },
}

/// What one peer is doing, and what has passed between us.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PeerReport {
    /// Who it is.
    pub node: NodeId,
    /// The name of the transport that reaches it.
    pub transport: String,
    /// What it is doing.
    pub activity: Activity,
    /// Our own counts.
    pub here: Traffic,
    /// The frames that it has handed to its transport for us, if it answered.
    pub sent_there: Option<u64>,
    /// The frames of ours that its transport has delivered, if it answered.
    pub received_there: Option<u64>,
}

/// What a peer is doing with its end of the endpoint.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Activity {
    /// It is blocked in a call, or has futures pending.
    #[non_exhaustive]
    Waiting {
        /// The first few things that it waits for.
        awaited: Vec<Awaited>,
        /// For how long.
        waited: Duration,
    },
    /// It handles messages as they come, and is in no long wait for one.
    Listening,
    /// It has not called progress for at least this long, and at most a quarter second longer.
    Elsewhere(Duration),
    /// It did not answer in time. It may be stopped.
    Silent,
    /// It has closed the endpoint, or left the job.
    Finished(PeerLost),
    /// It has failed.
    Dead(PeerLost),
}

/// What has passed between an endpoint and one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Frames that the transport has taken.
    pub frames_sent: u64,
    /// Frames that the transport has delivered.
    pub frames_received: u64,
    /// Bytes that this side has copied straight from or to the member's buffers.
    pub bulk_bytes: u64,
}

pub(crate) fn name(node: NodeId, rank: Option<Rank>) -> String {
    match rank {
        Some(rank) if rank.0 == node.0 => format!("rank {rank}"),
        Some(rank) => format!("rank {rank} (node {node})"),
        None => format!("node {node}"),
    }
}

impl Finding {
    pub(crate) fn near_miss_in_words(&self) -> Option<String> {
        let Self::NearMiss { from, tag, other_communicator, wanted_from, wanted_tag } = self else {
            return None;
        };
        let difference = match (other_communicator, wanted_from, wanted_tag) {
            (Some(name), ..) => format!(" on another communicator, `{name}`"),
            (_, _, TagFilter::Tag(wanted)) if wanted != tag => format!("; you wait for {wanted}"),
            (_, Source::Rank(wanted), _) => format!("; you wait for rank {wanted}"),
            _ => String::new(),
        };
        Some(format!("a message from rank {from} with {tag} is queued{difference}"))
    }
}

impl StallReport {
    pub(crate) fn waiting_for(&self) -> String {
        self.awaited.first().map_or("nothing".to_owned(), |first| first.what.clone())
    }

    /// All that follows [`waiting_for`](Self::waiting_for).
    pub(crate) fn details(&self) -> impl fmt::Display {
        Details(self)
    }

    fn name(&self, node: NodeId) -> String {
        name(node, self.ranks.iter().find(|(known, _)| *known == node).map(|(_, rank)| *rank))
    }

    fn write_finding(&self, f: &mut fmt::Formatter<'_>, finding: &Finding) -> fmt::Result {
        match finding {
            Finding::NearMiss { .. } => {
                f.write_str(&finding.near_miss_in_words().unwrap_or_default())
            }
            Finding::Undelivered { from, to, transport, handed, delivered } => write!(
                f,
                "transport `{transport}` is at fault: it took {handed} frames from {} and has \
                 delivered {delivered} to {}",
                self.name(*from),
                self.name(*to)
            ),
            Finding::Deadlock { cycle } => {
                let mut names = cycle.iter().chain(cycle.first()).map(|&node| self.name(node));
                let first = names.next().unwrap_or_default();
                let rest: Vec<_> = names.collect();
                write!(f, "deadlock: {first} waits for {}", rest.join(", which waits for "))
            }
            Finding::DifferentCollective { node, ours, theirs } => write!(
                f,
                "the ranks called different collectives: {} called {theirs}, and {} called {ours}",
                self.name(*node),
                self.name(self.node)
            ),
            Finding::EnvelopeLimit { node, limit } => write!(
                f,
                "{} has reached the limit of {limit} of our messages that it has not received",
                self.name(*node)
            ),
            Finding::RequestLimit { node, limit } => write!(
                f,
                "{} has reached the limit of {limit} of our requests that it has not answered",
                self.name(*node)
            ),
        }
    }

    fn write_peer(&self, f: &mut fmt::Formatter<'_>, peer: &PeerReport) -> fmt::Result {
        let PeerReport { transport, here: Traffic { frames_sent, frames_received, .. }, .. } = peer;
        write!(f, "{} ", self.name(peer.node))?;
        match &peer.activity {
            Activity::Waiting { awaited, waited } => {
                write!(f, "has waited {waited:.1?} for ")?;
                awaited.first().map_or(Ok(()), |first| write!(f, "{first}"))?;
                if awaited.len() > 1 {
                    write!(f, ", among others")?;
                }
            }
            Activity::Listening => write!(f, "handles messages, and is not waiting for one")?,
            Activity::Elsewhere(time) => {
                write!(f, "has not called progress for at least {time:.1?}")?;
            }
            Activity::Silent => write!(f, "does not answer, and may be stopped")?,
            Activity::Finished(lost) => write!(f, "has finished: {lost}")?,
            Activity::Dead(lost) => write!(f, "is dead: {lost}")?,
        }
        write!(f, "\n    frames on {transport}: ")?;
        match peer.sent_there.zip(peer.received_there) {
            Some((sent, received)) => write!(
                f,
                "{sent} handed over there, {frames_received} delivered here; \
                 {frames_sent} handed over here, {received} delivered there"
            ),
            None => write!(f, "{frames_received} delivered here; {frames_sent} handed over here"),
        }
    }
}

impl fmt::Display for StallReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { endpoint, waited, .. } = self;
        match (self.name(self.node), self.waiting_for()) {
            (us, what) if waited.as_millis() < 10 => {
                write!(f, "{us} waits on {endpoint} for {what}")
            }
            (us, what) => write!(f, "{us} has waited {waited:.1?} on {endpoint} for {what}"),
        }?;
        self.details().fmt(f)
    }
}

struct Details<'a>(&'a StallReport);

impl fmt::Display for Details<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let report = self.0;
        if let Some(site) = report.awaited.first().and_then(|first| first.site.as_ref()) {
            write!(f, ", posted at {site}")?;
        }
        report.awaited.iter().skip(1).try_for_each(|also| write!(f, "\n  and for {also}"))?;
        if report.more_awaited > 0 {
            write!(f, "\n  and for {} more", report.more_awaited)?;
        }
        for finding in &report.findings {
            write!(f, "\n  ")?;
            report.write_finding(f, finding)?;
        }
        for peer in report.peers.iter().take(SHOWN) {
            write!(f, "\n  ")?;
            report.write_peer(f, peer)?;
        }
        match report.peers.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more peers were asked"),
        }
    }
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.what)?;
        self.site.as_ref().map_or(Ok(()), |site| write!(f, ", posted at {site}"))
    }
}
