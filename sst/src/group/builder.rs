//! Founding a group, and joining one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use farside_fabric::internal::connect::WireUp;
use farside_fabric::internal::job::{Settings, name_nodes};
use farside_fabric::internal::progress::{Step, wait};
use farside_fabric::internal::text::printable;

use super::Group;
use super::member::Member;
use super::protocol::{Limits, MAX_MEMBERS, MemberId};
use crate::{Deadline, Error, FabricError, Node, Peer, Result};

/// What is left of a window's name for a link's own part.
const MAX_NAME: usize = 180;
/// How long past its deadline a joiner waits for an admission that may be under way.
const GRACE: Duration = Duration::from_secs(1);

/// Settings for a [`Group`].
#[derive(Clone, Debug)]
#[must_use]
pub struct GroupBuilder {
    name: String,
    founders: Option<Vec<Peer>>,
    limits: Limits,
    deadline: Option<Deadline>,
}

impl GroupBuilder {
    pub(super) fn new(name: &str) -> Self {
        let limits = Limits { ring_bytes: 256 << 10, backlog_bytes: 64 << 20 };
        Self { name: name.to_owned(), founders: None, limits, deadline: None }
    }

    /// Founds the group with these peers, each of which must list the same. By default, with all.
    pub fn peers(mut self, peers: impl IntoIterator<Item = Peer>) -> Self {
        self.founders = Some(peers.into_iter().collect());
        self
    }

    /// The size of the ring from each member to each other: a power of two from 4 KiB to 256 MiB,
    /// and 256 KiB by default. A member may have as much awaiting delivery before its sends wait.
    ///
    /// The founders must agree on it, and a joiner takes theirs.
    pub fn ring_bytes(mut self, bytes: usize) -> Self {
        self.limits.ring_bytes = bytes;
        self
    }

    /// How much may be waiting here to be pulled before this member holds all senders back, itself
    /// included. By default, 64 MiB.
    pub fn backlog_bytes(mut self, bytes: usize) -> Self {
        self.limits.backlog_bytes = bytes;
        self
    }

    /// How long to wait for the other founders, or to be admitted. By default, the node's join
    /// timeout.
    pub fn deadline(mut self, deadline: impl Into<Deadline>) -> Self {
        self.deadline = Some(deadline.into());
        self
    }

    /// Founds the group, once every founder has called this with the same name.
    pub fn create(self, node: &Node) -> Result<Group> {
        let (us, mut deadline) = self.start(node)?;
        let Self { name, founders, limits, .. } = self;
        let agree = |wire_up: &mut WireUp<'_>| agree(wire_up, us, limits.ring_bytes);
        let (membership, founders) =
            WireUp::run(node, ("group", &name), founders.as_deref(), Some(deadline), agree)?;
        let mut member = Member::new(membership, &name, us, limits)?;
        founders.iter().filter(|&&id| id != us).for_each(|&id| member.join_service.open(id, None));
        let linked = wait(&mut member, &mut deadline, |member| {
            let moved = member.poll_joins();
            match member.link_error.take() {
                Some(error) => Step::Done(Err(error)),
                None if member.protocol.links.len() + 1 == founders.len() => Step::Done(Ok(())),
                None => moved.into(),
            }
        });
        linked.ok_or_else(|| member.timed_out("links to the other founders"))??;
        member.protocol.found(founders);
        Group::new(member)
    }

    /// Joins a group that is running. It is enough for the node to be connected to one member.
    ///
    /// It returns once this is a member. The application's state then comes as the first deliveries.
    ///
    /// A joiner that gave up just as it was admitted would count as a crash. So once it has reached
    /// a member, it waits up to a second past its deadline.
    pub fn join(self, node: &Node) -> Result<Group> {
        let (us, mut deadline) = self.start(node)?;
        let alone = |_: &mut WireUp<'_>| Ok::<_, FabricError>(());
        let (membership, ()) = WireUp::run(node, ("group", &self.name), Some(&[]), None, alone)?;
        let mut member = Member::new(membership, &self.name, us, self.limits)?;
        let (mut is_answered, mut last_link_error) = (false, String::new());
        let mut poll = |member: &mut Member| {
            let moved = member.step();
            if member.protocol.view().is_some() {
                return Step::Done(Ok(()));
            }
            match member.link_error.take() {
                Some(error @ FabricError::NoTransport { .. }) => {
                    return Step::Done(Err(error.into()));
                }
                Some(error) => last_link_error = format!(" (one link failed: {error})"),
                None => {}
            }
            let requested =
                if moved { member.join_service.request_join() } else { Ok(is_answered) };
            match requested.map_err(Error::from).and_then(|it| member.check().map(|()| it)) {
                Ok(answered) => is_answered = answered,
                Err(error) => return Step::Done(Err(error)),
            }
            moved.into()
        };
        let mut joined = wait(&mut member, &mut deadline, &mut poll);
        if joined.is_none() && !member.protocol.links.is_empty() {
            joined = wait(&mut member, &mut GRACE.into(), poll);
        }
        joined.unwrap_or_else(|| {
            let name = printable(&self.name);
            let waiting_for = match is_answered {
                true => format!("group `{name}` to admit this node{last_link_error}"),
                false => {
                    format!("a member of group `{name}`; none of this node's peers answers as one")
                }
            };
            Err(Error::TimedOut { waiting_for })
        })?;
        Group::new(member)
    }

    fn start(&self, node: &Node) -> Result<(MemberId, Deadline)> {
        static INCARNATIONS: AtomicU64 = AtomicU64::new(0);
        check_ring(self.limits.ring_bytes)?;
        if self.name.len() > MAX_NAME {
            return Err(Error::Misuse(format!("a group's name has at most {MAX_NAME} bytes")));
        }
        let mut deadline = self.deadline.unwrap_or(Settings::of(node).join_timeout.into());
        // This starts it running.
        deadline.remaining(Instant::now());
        Ok((
            MemberId {
                peer: node.as_peer(),
                incarnation: INCARNATIONS.fetch_add(1, Ordering::Relaxed),
            },
            deadline,
        ))
    }
}

/// Gives the founders, by id.
fn agree(
    wire_up: &mut WireUp<'_>,
    us: MemberId,
    ring: usize,
) -> Result<Vec<MemberId>, FabricError> {
    let others = wire_up.gather(&(us, ring))?;
    if others.len() >= MAX_MEMBERS {
        return Err(FabricError::Misuse(format!("a group has at most {MAX_MEMBERS} members")));
    }
    if let Some((peer, (_, theirs))) = others.iter().find(|(_, (_, theirs))| *theirs != ring) {
        return Err(
            wire_up.mismatch(*peer, format!("its rings have {theirs} bytes, and ours {ring}"))
        );
    }
    let mut founders: Vec<_> = others.iter().map(|(_, (id, _))| *id).chain([us]).collect();
    founders.sort();
    if let Some((peer, theirs)) = wire_up.gather(&founders)?.iter().find(|it| it.1 != founders) {
        let theirs = name_nodes(theirs.iter().map(|id| id.peer.id()));
        return Err(wire_up.mismatch(*peer, format!("it takes the founders to be {theirs}")));
    }
    Ok(founders)
}

pub(super) fn check_ring(bytes: usize) -> Result<usize, FabricError> {
    if bytes.is_power_of_two() && (4 << 10..=256 << 20).contains(&bytes) {
        return Ok(bytes);
    }
    Err(FabricError::Misuse(format!(
        "a ring is a power of two from 4 KiB to 256 MiB, not {bytes} bytes"
    )))
}
