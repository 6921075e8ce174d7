//! What the members of a window, table or endpoint do together to open it.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connector::Connector;
use super::transport::ConnectingTransport;
use crate::error::During;
use crate::job::Membership;
use crate::job::control::{MAX_MESSAGE, Member, decode, encode};
use crate::peer::{name_nodes, worst};
use crate::text::printable;
use crate::transport::Transport;
use crate::transport::connecting::Connecting;
use crate::{Deadline, Error, Node, Peer, Result, Sleep};

/// Set-up that all members go through together. Its calls block, up to one deadline for them all.
#[derive(Debug)]
pub struct WireUp<'a> {
    membership: &'a Membership,
    deadline: Deadline,
}

impl WireUp<'_> {
    /// Claims a name, and runs `set_up` while `peers` (by default every member) run theirs.
    ///
    /// It returns once all have finished. If one fails, the others are told why.
    pub fn run<T, E: From<Error> + Display>(
        node: &Node,
        (kind, name): (&str, &str),
        peers: Option<&[Peer]>,
        deadline: Option<Deadline>,
        set_up: impl FnOnce(&mut WireUp<'_>) -> Result<T, E>,
    ) -> Result<(Membership, T), E> {
        // A peer that has left the job fails this only after the claim, so that the others hear.
        let (members, all_found) = find_members(node, peers);
        let membership = Membership::claim(node, kind, name, members)?;
        let deadline = deadline.unwrap_or(node.settings().join_timeout.into());
        let deadline = deadline.started(Instant::now());
        let mut wire_up = WireUp { membership: &membership, deadline };
        let made = all_found.map_err(E::from).and_then(|()| set_up(&mut wire_up));
        match made.and_then(|made| Ok(wire_up.gather(&()).map(|_| made)?)) {
            Ok(made) => Ok((membership, made)),
            Err(error) => {
                membership.give_up(&error);
                Err(error)
            }
        }
    }
}

impl<'a> WireUp<'a> {
    /// What is being opened.
    pub fn membership(&self) -> &'a Membership {
        self.membership
    }

    /// Of the `known` transports, the positions of those that the settings allow, best first.
    pub fn allowed_transports(&self, known: &[&str]) -> Result<Vec<usize>> {
        self.node().allowed_transports(known)
    }

    fn node(&self) -> &'a Node {
        self.membership.node()
    }

    /// The error for a member that has opened this in another shape.
    pub fn mismatch(&self, peer: Peer, difference: String) -> Error {
        Error::Mismatch {
            node: peer.id(),
            what: self.membership.label().to_owned(),
            difference: printable(&difference),
        }
    }

    /// Sends `ours` to every member and gives theirs, in the order of their ids.
    pub fn gather<T: Serialize + DeserializeOwned>(&mut self, ours: &T) -> Result<Vec<(Peer, T)>> {
        let (label, message) = (self.membership.label(), encode(ours));
        if message.len() > MAX_MESSAGE / 2 {
            let limit = MAX_MESSAGE / 2;
            return Err(Error::Misuse(format!("{label} takes over {limit} bytes to describe")));
        }
        let mut missing: Vec<_> = self.membership.members().collect();
        missing.iter().for_each(|member| member.send(label, message.clone()));

        let mut messages = std::collections::BTreeMap::new();
        let gathered = self.node().mesh().wait(&mut self.deadline, Sleep::UntilWoken, || {
            let mut losses = Vec::new();
            missing.retain(|member| {
                // Its fate first: a member may write and leave between the two looks.
                let lost = member.gone_from(label);
                let Some(message) = member.take_message(label) else {
                    losses.extend(lost);
                    return true;
                };
                messages.insert(member.peer(), message);
                false
            });
            worst(losses).map_or(Ok(missing.is_empty().then_some(())), |lost| Err(lost.into()))
        })?;
        gathered.ok_or_else(|| {
            let missing = name_nodes(missing.iter().map(|member| member.peer().id()));
            Error::timed_out(format!("{missing} to open {label}"))
        })?;
        messages.into_iter().map(|(peer, message)| Ok((peer, self.read(&message)?))).collect()
    }

    /// Connects the first of these named transports that works for both sides, and gives its
    /// position. The others are left disconnected from `peer`.
    ///
    /// Members must take their peers in the order of their ids, so that no cycle of waits can form,
    /// and must send no frame before [`run`](Self::run) has returned.
    pub fn connect<'t>(
        &mut self,
        peer: Peer,
        transports: impl IntoIterator<Item = (&'t str, &'t mut dyn Transport)>,
    ) -> Result<usize> {
        let (names, mut unused): (Vec<_>, Vec<_>) =
            transports.into_iter().map(|(name, transport)| (name, Some(transport))).unzip();
        let (position, ()) = self.open_link(peer, &names, move |position| {
            let transport = unused[position].take().expect("each transport is started once");
            Ok(Box::new(ConnectingTransport::new(transport, peer)?))
        })?;
        Ok(position)
    }

    /// As [`connect`](Self::connect), for any kind of link. `start` is given a position in `names`.
    pub(crate) fn open_link<'t, T>(
        &mut self,
        peer: Peer,
        names: &[&str],
        start: impl FnMut(usize) -> Result<Box<dyn Connecting<T> + 't>> + 't,
    ) -> Result<(usize, T)> {
        let names = names.iter().map(|&name| name.to_owned()).collect();
        let mut connector = Connector::new(self.membership, peer, names, Box::new(start))?;
        let opened = self.drive(&mut connector);
        if matches!(opened, Err(Error::NoTransport { .. })) && connector.has_failures() {
            self.await_crash(peer)?;
        }
        opened
    }

    fn drive<T>(&self, connector: &mut Connector<'_, T>) -> Result<(usize, T)> {
        let mut deadline = self.deadline;
        loop {
            // One wait sleeps in one way, so it also ends when the connector needs another.
            let sleep = connector.sleep();
            let ended = self.node().mesh().wait(&mut deadline, sleep, || {
                // Losses first: a member may send its last message and leave between the two looks.
                let everyone_here = self.nobody_lost();
                match connector.poll()? {
                    None => everyone_here.map(|()| (connector.sleep() != sleep).then_some(None)),
                    opened => Ok(Some(opened)),
                }
            })?;
            if let Some(opened) = ended.ok_or_else(|| Error::timed_out(connector.waiting_for()))? {
                return Ok(opened);
            }
        }
    }

    /// A transport also fails because the peer has died, and then that news is on its way.
    fn await_crash(&self, peer: Peer) -> Result<()> {
        const NEWS_TRAVELS: Duration = Duration::from_millis(250);
        let member = self.membership.members().find(|member| member.peer() == peer);
        let crash = || {
            let failure = member.and_then(Member::fate).filter(|it| it.departure().is_failure());
            failure.map_or(Ok(None::<()>), |lost| Err(lost.clone().into()))
        };
        self.node().mesh().wait(&mut NEWS_TRAVELS.into(), Sleep::UntilWoken, crash).map(drop)
    }

    fn nobody_lost(&self) -> Result<()> {
        let lost = self.membership.members().filter_map(|m| m.gone_from(self.membership.label()));
        worst(lost).map_or(Ok(()), |lost| Err(lost.into()))
    }

    fn read<T: DeserializeOwned>(&self, message: &[u8]) -> Result<T> {
        decode(message).during(format_args!("open {}", self.membership.label()))
    }
}

/// Those of `peers` that are members, and an error if any is not.
fn find_members(node: &Node, peers: Option<&[Peer]>) -> (Vec<Arc<Member>>, Result<()>) {
    let Some(peers) = peers else { return (node.mesh().members(), Ok(())) };
    let (mut members, mut all_found) = (Vec::new(), Ok(()));
    for &peer in peers.iter().filter(|&&peer| peer != node.as_peer()) {
        match node.mesh().member(peer.id()) {
            Ok(member) if member.peer() == peer => members.push(member),
            Ok(_) => {
                let cure = "take it from `Node::peers`";
                all_found = Err(Error::Misuse(format!("{peer} has rejoined; {cure}")));
            }
            Err(error) => all_found = Err(error),
        }
    }
    (members, all_found)
}
