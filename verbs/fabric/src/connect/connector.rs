//! Agreeing with one peer on a transport, and opening a link over it.
//!
//! The two sides go through the same stages. In each, both send one control message with how the
//! stage went for them, and move on once they have the other's.
//!
//! ```text
//! Names -> Address -> Connect -> Probe -> open
//!             ^          |         |
//!             +----------+---------+  a failure on either side: both try the next transport
//! ```

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::During;
use crate::job::Membership;
use crate::job::control::{Member, decode, encode};
use crate::text::printable;
use crate::transport::connecting::Connecting;
use crate::{Error, Peer, Result, Sleep};

/// Opens a link, a `T`, to one peer by the first transport that works for both. It never blocks.
///
/// Whoever polls it keeps the time, and gives up if the peer is lost.
pub(super) struct Connector<'a, T> {
    member: Arc<Member>,
    /// The name that our control messages travel under.
    label: String,
    /// The side with the lower id chooses the order of the transports.
    chooses_order: bool,
    names: Vec<String>,
    start: Start<'a, T>,
    /// Positions in `names` that are left to try.
    untried: VecDeque<usize>,
    /// The one that is being tried.
    position: usize,
    connecting: Option<Box<dyn Connecting<T> + 'a>>,
    link: Option<T>,
    stage: Stage,
    ours: Option<Outcome>,
    theirs: Option<Outcome>,
    /// Why each transport so far has failed.
    reasons: Vec<String>,
}

/// Starts on the transport at a position in the list of names. It is called at most once for each.
pub(super) type Start<'a, T> = Box<dyn FnMut(usize) -> Result<Box<dyn Connecting<T> + 'a>> + 'a>;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Each side lists the transports that it allows.
    Names,
    /// Each gives its address on one of them.
    Address,
    /// Each says that it has started to connect to the other's.
    Connect,
    /// Each says that its end works.
    Probe,
}

/// How a stage went on one side, with the bytes that the other needs from it.
type Outcome = Result<Vec<u8>, Failure>;

#[derive(Serialize, Deserialize)]
struct Failure {
    reason: String,
    /// No other transport is to be tried.
    is_final: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // A slower transport that needs fewer descriptors must not stand in.
        Self { reason: error.to_string(), is_final: error.is_out_of_descriptors() }
    }
}

impl<'a, T> Connector<'a, T> {
    /// `names` are the transports to try, best first.
    pub(super) fn new(
        membership: &Membership,
        peer: Peer,
        names: Vec<String>,
        start: Start<'a, T>,
    ) -> Result<Self> {
        let mut connector = Self {
            member: membership.node().mesh().member(peer.id())?,
            label: membership.label().to_owned(),
            chooses_order: membership.node().id() < peer.id(),
            names,
            start,
            untried: VecDeque::new(),
            position: 0,
            connecting: None,
            link: None,
            stage: Stage::Names,
            ours: None,
            theirs: None,
            reasons: Vec::new(),
        };
        connector.report(Stage::Names, Ok(encode(&connector.names)));
        Ok(connector)
    }

    /// Gives the link and the position of its transport, once both sides have theirs.
    pub(super) fn poll(&mut self) -> Result<Option<(usize, T)>> {
        while let Some(outcome) = self.poll_stage()? {
            match (self.stage, outcome) {
                (Stage::Names, Ok(theirs)) => self.handle_names(self.read(&theirs)?)?,
                (Stage::Address, Ok(address)) => {
                    let connected = self.connecting().connect(&address);
                    self.report(Stage::Connect, connected.map(|()| Vec::new()));
                }
                (Stage::Connect, Ok(_)) => self.stage = Stage::Probe,
                (Stage::Probe, Ok(_)) => {
                    let (label, peer, name) = (&self.label, self.member.peer(), self.name());
                    tracing::info!(passed_over = ?self.reasons, "{label} reaches {peer} by {name}");
                    return Ok(self.link.take().map(|link| (self.position, link)));
                }
                (_, Err(failure)) => self.handle_failure(failure)?,
            }
        }
        Ok(None)
    }

    /// How long the next poll may wait for a control message.
    pub(super) fn sleep(&self) -> Sleep {
        if self.stage == Stage::Probe { Sleep::NAP } else { Sleep::UntilWoken }
    }

    /// What has not happened yet, for the error of a caller that gives up.
    pub(super) fn waiting_for(&self) -> String {
        let peer = self.member.peer();
        match self.stage {
            Stage::Probe => {
                format!("transport `{}` to carry a greeting to and from {peer}", self.name())
            }
            _ => format!("{peer} to connect {}", self.label),
        }
    }

    /// Whether some transport was tried, and failed.
    pub(super) fn has_failures(&self) -> bool {
        !self.reasons.is_empty()
    }

    /// Once both sides have finished the stage: the peer's outcome, unless ours is a failure.
    fn poll_stage(&mut self) -> Result<Option<Outcome>> {
        if self.theirs.is_none()
            && let Some(message) = self.member.take_message(&self.label)
        {
            self.theirs = Some(self.read(&message)?);
        }
        if self.stage == Stage::Probe {
            self.probe();
        }
        let is_over = self.ours.is_some() && self.theirs.is_some();
        let Some(outcomes) = self.ours.take_if(|_| is_over).zip(self.theirs.take_if(|_| is_over))
        else {
            return Ok(None);
        };
        Ok(Some(match outcomes {
            (Ok(_), theirs) => theirs.map_err(|Failure { reason, is_final }| Failure {
                reason: format!("on {}, {reason}", self.member.peer()),
                is_final,
            }),
            (Err(mut ours), theirs) => {
                ours.is_final |= theirs.is_err_and(|theirs| theirs.is_final);
                Err(ours)
            }
        }))
    }

    fn probe(&mut self) {
        match (&self.ours, &self.theirs) {
            (None, Some(Err(_))) => self.report(Stage::Probe, Ok(Vec::new())),
            (None, _) => {
                if let Some(polled) = self.connecting().poll().transpose() {
                    let kept = polled.map(|link| self.link = Some(link));
                    self.report(Stage::Probe, kept.map(|()| Vec::new()));
                }
            }
            (Some(Ok(_)), None) => self.connecting().linger(),
            (Some(_), _) => {}
        }
    }

    fn handle_names(&mut self, theirs: Vec<String>) -> Result<()> {
        let order = if self.chooses_order { &self.names } else { &theirs };
        for name in order.iter().filter(|name| theirs.contains(name)) {
            let position = self.names.iter().position(|ours| ours == name);
            self.untried.extend(position.filter(|position| !self.untried.contains(position)));
        }
        if self.untried.is_empty() {
            let (ours, theirs) = (self.names.join(","), theirs.join(","));
            return Err(
                self.no_transport(&format!("it allows {theirs} and this node allows {ours}"))
            );
        }
        self.try_next()
    }

    fn handle_failure(&mut self, Failure { reason, is_final }: Failure) -> Result<()> {
        self.link = None;
        if let Some(mut connecting) = self.connecting.take() {
            connecting.abandon();
        }
        self.reasons.push(format!("{}: {reason}", self.name()));
        if is_final {
            self.untried.clear();
        }
        self.try_next()
    }

    fn try_next(&mut self) -> Result<()> {
        let next = self.untried.pop_front();
        self.position = next.ok_or_else(|| self.no_transport(&self.reasons.join("; ")))?;
        let started = (self.start)(self.position);
        let address = started.map(|connecting| self.connecting.insert(connecting).address());
        self.report(Stage::Address, address);
        Ok(())
    }

    /// Tells the peer how `stage` went here.
    fn report(&mut self, stage: Stage, outcome: Result<Vec<u8>>) {
        let outcome = outcome.map_err(Failure::from);
        self.member.send(&self.label, encode(&outcome));
        (self.stage, self.ours) = (stage, Some(outcome));
    }

    fn connecting(&mut self) -> &mut dyn Connecting<T> {
        self.connecting.as_deref_mut().expect("only a transport that started gets past `Address`")
    }

    fn name(&self) -> &str {
        &self.names[self.position]
    }

    fn no_transport(&self, reasons: &str) -> Error {
        Error::NoTransport { node: self.member.peer().id(), reasons: printable(reasons) }
    }

    fn read<M: serde::de::DeserializeOwned>(&self, message: &[u8]) -> Result<M> {
        decode(message).during(format_args!("open {}", self.label))
    }
}
