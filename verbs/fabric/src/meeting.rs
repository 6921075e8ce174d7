//! The talk between members while they open a window, table or endpoint.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::control::{MAX_MESSAGE, Member, decode, encode};
use crate::error::During;
use crate::node::{name_nodes, worst};
use crate::presence::Presence;
use crate::text::printable;
use crate::{Deadline, Error, Node, Peer, Result, Sleep};

/// One transport that might reach a peer. An error is the reason why it does not.
pub trait Candidate {
    /// Both sides know it by this name.
    fn name(&self) -> &str;

    /// What the peer needs in order to connect to us.
    fn address(&mut self, peer: Peer) -> Result<Vec<u8>, String>;

    /// Starts to connect, without blocking.
    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), String>;

    /// Called until both sides have answered true, once both have connected.
    fn probe(&mut self, peer: Peer) -> Result<bool, String>;

    /// Undoes whichever of those steps were taken.
    fn abandon(&mut self, peer: Peer);
}

/// Set-up that all members go through together.
#[derive(Debug)]
pub struct Meeting<'a> {
    presence: &'a Presence,
    deadline: Deadline,
}

/// One side's result, in a form that can be sent to the other.
type Outcome<T> = Result<T, String>;

impl<'a> Meeting<'a> {
    pub(crate) fn new(presence: &'a Presence, deadline: Deadline) -> Self {
        Self { presence, deadline }
    }

    /// What is being opened.
    pub fn presence(&self) -> &'a Presence {
        self.presence
    }

    fn node(&self) -> &'a Node {
        self.presence.node()
    }

    /// The error for a member that has opened this in another shape.
    pub fn mismatch(&self, peer: Peer, difference: String) -> Error {
        Error::Mismatch {
            node: peer.id(),
            what: self.presence.label().to_owned(),
            difference: printable(&difference),
        }
    }

    /// Sends `ours` to every member and gives theirs, in the order of their ids.
    pub fn gather<T: Serialize + DeserializeOwned>(&mut self, ours: &T) -> Result<Vec<(Peer, T)>> {
        let (label, letter) = (self.presence.label(), encode(ours));
        if letter.len() > MAX_MESSAGE / 2 {
            let limit = MAX_MESSAGE / 2;
            return Err(Error::Misuse(format!("{label} takes over {limit} bytes to describe")));
        }
        let mut missing: Vec<_> = self.presence.members().collect();
        missing.iter().for_each(|member| member.post(label, letter.clone()));

        let mut letters = std::collections::BTreeMap::new();
        let gathered = self.node().mesh().wait(&mut self.deadline, Sleep::UntilWoken, || {
            let mut losses = Vec::new();
            missing.retain(|member| {
                // Its fate first: a member may write and leave between the two looks.
                let lost = member.gone_from(label);
                let Some(letter) = member.take_letter(label) else {
                    losses.extend(lost);
                    return true;
                };
                letters.insert(member.peer(), letter);
                false
            });
            worst(losses).map_or(Ok(missing.is_empty().then_some(())), |lost| Err(lost.into()))
        })?;
        gathered.ok_or_else(|| {
            let missing = name_nodes(missing.iter().map(|member| member.peer().id()));
            Error::timed_out(format!("{missing} to open {label}"))
        })?;
        letters.into_iter().map(|(peer, letter)| Ok((peer, self.read(&letter)?))).collect()
    }

    /// Connects to `peer` by the first candidate that works for both, and gives its position.
    ///
    /// Members take their peers in the order of their ids, so no cycle of waits can form.
    pub fn negotiate(&mut self, peer: Peer, candidates: &mut [impl Candidate]) -> Result<usize> {
        let member = &*self.node().mesh().member(peer.id())?;
        let ours: Vec<_> = candidates.iter().map(|c| c.name().to_owned()).collect();
        let theirs = self.exchange(member, &ours)?;
        let order = if self.node().id() < peer.id() { &ours } else { &theirs };

        let mut reasons = Vec::new();
        for name in order.iter().filter(|name| theirs.contains(name)) {
            let Some(position) = ours.iter().position(|known| known == name) else { continue };
            match self.try_out(member, &mut candidates[position])? {
                Ok(()) => {
                    let label = self.presence.label();
                    tracing::info!(passed_over = ?reasons, "{label} reaches {peer} by {name}");
                    return Ok(position);
                }
                Err(reason) => {
                    candidates[position].abandon(peer);
                    reasons.push(format!("{name}: {reason}"));
                    // A slower transport that needs fewer descriptors must not stand in. A reason
                    // is text, as it may come from the peer or from a transport that is not ours.
                    if reason.contains("RLIMIT_NOFILE") {
                        break;
                    }
                }
            }
        }
        if !reasons.is_empty() {
            // A transport also fails because the peer has died, and that news is on its way.
            const NEWS_TRAVELS: Duration = Duration::from_millis(250);
            let crash = || match member.fate().filter(|lost| lost.departure().is_failure()) {
                Some(lost) => Err(lost.clone().into()),
                None => Ok(None::<()>),
            };
            self.node().mesh().wait(&mut NEWS_TRAVELS.into(), Sleep::UntilWoken, crash)?;
        } else {
            let (ours, theirs) = (ours.join(","), theirs.join(","));
            reasons.push(format!("it allows {theirs} and this node allows {ours}"));
        }
        Err(Error::NoTransport { node: peer.id(), reasons: printable(&reasons.join("; ")) })
    }

    fn try_out(&mut self, member: &Member, candidate: &mut impl Candidate) -> Result<Outcome<()>> {
        let (peer, label) = (member.peer(), self.presence.label());
        let address = candidate.address(peer);
        let connected = match both(peer, &address, self.exchange(member, &address)?) {
            Ok(address) => candidate.connect(peer, &address),
            Err(reason) => return Ok(Err(reason)),
        };
        if let Err(reason) = both(peer, &connected, self.exchange(member, &connected)?) {
            return Ok(Err(reason));
        }

        // Each side posts one verdict, and keeps probing for as long as the other may need it to.
        let (mut ours, mut theirs) = (None::<Outcome<()>>, None::<Outcome<()>>);
        let mut deadline = self.deadline;
        let verdict = self.node().mesh().wait(&mut deadline, Sleep::NAP, || {
            if let Some(letter) = theirs.is_none().then(|| member.take_letter(label)).flatten() {
                theirs = Some(self.read(&letter)?);
            }
            let probed = match (&ours, &theirs) {
                (Some(Err(_)), _) | (_, Some(Err(_))) => Ok(true),
                _ => candidate.probe(peer),
            };
            if ours.is_none() && probed != Ok(false) {
                member.post(label, encode(ours.insert(probed.map(drop))));
            }
            match (&ours, &theirs) {
                (Some(ours), Some(theirs)) => Ok(Some(both(peer, ours, theirs.clone()))),
                _ => self.nobody_lost().map(|()| None),
            }
        })?;
        verdict.ok_or_else(|| {
            let name = candidate.name();
            Error::timed_out(format!("transport `{name}` to carry a greeting to and from {peer}"))
        })
    }

    fn exchange<T: Serialize + DeserializeOwned>(
        &mut self,
        member: &Member,
        ours: &T,
    ) -> Result<T> {
        let label = self.presence.label();
        member.post(label, encode(ours));
        let mut deadline = self.deadline;
        let letter = self.node().mesh().wait(&mut deadline, Sleep::UntilWoken, || {
            let everyone_here = self.nobody_lost();
            member.take_letter(label).map_or(everyone_here.map(|()| None), |l| Ok(Some(l)))
        })?;
        self.read(
            &letter
                .ok_or_else(|| Error::timed_out(format!("{} to connect {label}", member.peer())))?,
        )
    }

    fn nobody_lost(&self) -> Result<()> {
        let lost = self.presence.members().filter_map(|m| m.gone_from(self.presence.label()));
        worst(lost).map_or(Ok(()), |lost| Err(lost.into()))
    }

    fn read<T: DeserializeOwned>(&self, letter: &[u8]) -> Result<T> {
        decode(letter).during(format_args!("open {}", self.presence.label()))
    }
}

/// The peer's outcome, unless ours is a failure.
fn both<T>(peer: Peer, ours: &Outcome<T>, theirs: Outcome<T>) -> Outcome<T> {
    ours.as_ref().map_err(String::clone)?;
    theirs.map_err(|reason| format!("on {peer}, {reason}"))
}
