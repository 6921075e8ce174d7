//! The protocol on real windows, with its door and its chutes.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use farside_fabric::internal::job::{Membership, name_nodes};
use farside_fabric::internal::process::Exit;
use farside_fabric::internal::progress::{Interest, Poller, Progress, Signal, Sleeper};
use farside_fabric::internal::text::{print_warning, printable};

use super::casualties::Casualties;
use super::chute::Chute;
use super::door::Door;
use super::line::Line;
use super::protocol::{Card, End, Limits, Protocol, Pulled};
use super::{Delivery, LEAVING, StateWriter};
use crate::{Error, FabricError, Peer, PeerLost, Result, Sleep};

pub(super) struct Member {
    pub(super) protocol: Protocol<Line>,
    pub(super) door: Door,
    name: Arc<str>,
    us: Card,
    limits: Limits,
    pub(super) chute: Arc<Chute>,
    /// The states that we are giving: to whom, as of which view, and their chunks.
    gifts: Vec<((Card, u64), Arc<Chute>)>,
    chutes_have_news: Arc<Signal>,
    /// Whether a chute has something that the protocol had no room for.
    chutes_are_stuck: bool,
    is_leaving: bool,
    /// The view that the door has told joiners of.
    view_at_the_door: Option<u64>,
    /// Why a link could not be opened, until a founder or joiner has looked.
    pub(super) trouble: Option<FabricError>,
    ending: OnceLock<Ending>,
    casualties: Casualties,
    /// The members of the last view that the program has pulled.
    known_members: Arc<[Peer]>,
    has_warned_at_exit: bool,
    poller: Poller,
    /// What the owner's event loop waits on, and whether it does so now.
    pub(super) event_loop: Arc<Signal>,
    is_parked: bool,
    /// Keeps a second group of this name off the node.
    _name: Membership,
}

/// Why a member takes no more messages.
#[derive(Clone, Debug)]
pub(super) struct Ending {
    group: Arc<str>,
    end: End,
    cause: Option<PeerLost>,
    casualties: Casualties,
}

impl Ending {
    /// The error, for the program to see.
    #[cold]
    pub(super) fn report(&self) -> Error {
        self.casualties.excuse(|_| !matches!(self.end, End::Left));
        self.error()
    }

    fn error(&self) -> Error {
        let (group, cause) = (self.group.to_string(), self.cause.clone());
        match self.end {
            End::Left => Error::Left { group },
            End::Minority { view, reached, size } => {
                Error::Minority { group, view, reached, size, cause }
            }
            End::Excluded { view } => Error::Excluded { group, view, cause },
        }
    }
}

impl Member {
    pub(super) fn new(
        membership: Membership,
        name: &str,
        us: Card,
        limits: Limits,
    ) -> Result<Self> {
        let (poller, chutes_have_news) = (Poller::new()?, Arc::new(Signal::new()?));
        poller.watch(&*chutes_have_news, Interest::Read)?;
        Ok(Self {
            protocol: Protocol::new(us, limits),
            door: Door::new(membership.node(), (name, us), limits, &poller)?,
            name: printable(name).into(),
            us,
            limits,
            chute: Chute::new(limits.ring_bytes, &chutes_have_news),
            gifts: Vec::new(),
            chutes_have_news,
            chutes_are_stuck: false,
            is_leaving: false,
            view_at_the_door: None,
            trouble: None,
            ending: OnceLock::new(),
            casualties: Casualties::default(),
            known_members: Arc::default(),
            has_warned_at_exit: false,
            poller,
            event_loop: Arc::new(Signal::new()?),
            is_parked: false,
            _name: membership,
        })
    }

    /// True if anything moved.
    #[inline(never)]
    pub(super) fn step(&mut self) -> bool {
        let mut moved = self.protocol.step();
        // Room may have been made outside a step, by the flush after a send.
        if self.chutes_have_news.take() || self.chutes_are_stuck {
            moved |= self.drain_chutes();
        }
        self.attend_the_door() || moved
    }

    /// True if there was a reason to.
    #[inline]
    pub(super) fn attend_the_door(&mut self) -> bool {
        let view = self.protocol.view().map(|(view, _)| view);
        let is_due = self.door.has_news() || view != self.view_at_the_door;
        if is_due {
            self.open_the_door(view);
        }
        is_due
    }

    #[cold]
    fn open_the_door(&mut self, view: Option<u64>) {
        if std::mem::replace(&mut self.view_at_the_door, view) != view
            && let Some(ending) = self.ending().filter(|it| !matches!(it.end, End::Left))
        {
            tracing::warn!("{}", ending.error());
        }
        if let Some((view, members)) = self.protocol.view() {
            self.door.answer(view, members);
        }
        while let Some((card, opened)) = self.door.next_opened() {
            if self.protocol.links.is_empty() && view.is_none() && self.protocol.end().is_none() {
                // A joiner takes the size of its rings from the group.
                self.limits.ring_bytes = self.door.ring_bytes;
                self.protocol = Protocol::new(self.us, self.limits);
            }
            match opened.and_then(|it| self.poller.watch(&it, Interest::Read).map(|()| it)) {
                Ok(window) => self.protocol.add_link(card, Line(window, self.casualties.clone())),
                Err(error) => {
                    tracing::info!("group `{}` has no link to {}: {error}", self.name, card.peer);
                    self.trouble = Some(error);
                }
            }
        }
    }

    #[cold]
    fn drain_chutes(&mut self) -> bool {
        let protocol = &mut self.protocol;
        let messages = self.chute.drain(|message| protocol.try_send(message));
        let (mut moved, mut is_stuck) = (messages.moved, !messages.is_empty);
        self.gifts.retain(|&(gift, ref chute)| {
            let chunks = chute.drain(|chunk| protocol.try_give(gift, chunk));
            (moved, is_stuck) = (moved | chunks.moved, is_stuck | !chunks.is_empty);
            chunks
                .is_complete
                .inspect(|&is_complete| protocol.end_gift(gift, is_complete))
                .is_none()
        });
        if self.is_leaving && messages.is_empty {
            protocol.leave();
        }
        self.chutes_are_stuck = is_stuck;
        protocol.flush() || moved
    }

    /// For when the protocol [can pull](Protocol::can_pull).
    #[inline(never)]
    pub(super) fn pull(&mut self) -> Delivery {
        match self.protocol.pull().expect("there is a delivery") {
            Pulled::Message(message) => Delivery::Message(message),
            Pulled::View(view) => {
                let before = std::mem::replace(&mut self.known_members, view.members.clone());
                self.casualties
                    .excuse(|peer| before.contains(&peer) && !view.members.contains(&peer));
                Delivery::View(view)
            }
            Pulled::StateWanted(joiner, position) => {
                let chute = Chute::new(self.limits.ring_bytes, &self.chutes_have_news);
                self.ending.get().inspect(|ending| chute.close(ending));
                self.gifts.push(((joiner, position.view), chute.clone()));
                let joiner = joiner.peer;
                Delivery::StateWanted(StateWriter { chute, joiner, position, is_finished: false })
            }
            Pulled::StateStart(position) => Delivery::StateStart(position),
            Pulled::StateChunk(chunk) => Delivery::StateChunk(chunk),
            Pulled::StateEnd => Delivery::StateEnd,
        }
    }

    /// Has the attendant wake the owner's event loop once there is something to receive.
    pub(super) fn park(&mut self) -> Sleep {
        self.event_loop.quiet();
        self.is_parked = !self.has_news();
        if self.is_parked { Sleep::UntilWoken } else { Sleep::AtMost(Duration::ZERO) }
    }

    fn has_news(&mut self) -> bool {
        let has_lost_its_donor = matches!(self.protocol.donor(), Some((_, true)));
        self.protocol.can_pull() || has_lost_its_donor || self.ending().is_some()
    }

    /// Takes no more from the senders, and leaves once what they have sent is delivered.
    pub(super) fn leave(&mut self) {
        self.close_chutes(&self.describe(End::Left));
        self.is_leaving = true;
        self.protocol.discard_deliveries();
        self.drain_chutes();
    }

    /// Fails once this member has stopped.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.ending().map_or(Ok(()), |ending| Err(ending.report()))
    }

    /// Why this member has stopped, if it has.
    #[inline]
    pub(super) fn ending(&self) -> Option<&Ending> {
        self.protocol.end().map(|end| self.ended(end))
    }

    /// Whether it has stopped, and if it has left, whether the others have let it go.
    pub(super) fn is_out(&self) -> bool {
        self.ending()
            .is_some_and(|it| !matches!(it.end, End::Left) || self.protocol.links.is_empty())
    }

    /// True once every member has all that our sends accepted, or never will.
    pub(super) fn flush_for_exit(&mut self, exit: Exit) -> bool {
        self.protocol.discard_deliveries();
        self.step();
        self.drain_chutes();
        let is_sending = self.chutes_are_stuck || self.protocol.confirmed < self.protocol.accepted;
        let (is_sending, is_late) =
            (is_sending && self.ending().is_none(), exit.since.elapsed() > LEAVING);
        if is_sending && is_late && !std::mem::replace(&mut self.has_warned_at_exit, true) {
            print_warning(self.timed_out("the last messages before the exit to reach everyone"));
        }
        !is_sending || is_late
    }

    /// As [`check`](Self::check), when there is nothing to pull.
    #[inline(always)]
    pub(super) fn check_deliveries(&self) -> Result<()> {
        match self.protocol.donor() {
            Some((donor, true)) => {
                Err(Error::NoState { group: self.name.to_string(), donor: donor.peer.id() })
            }
            _ => self.check(),
        }
    }

    #[cold]
    fn ended(&self, end: End) -> &Ending {
        let ending = self.ending.get_or_init(|| self.describe(end));
        self.close_chutes(ending);
        ending
    }

    fn describe(&self, end: End) -> Ending {
        let (cause, casualties) = (self.protocol.last_loss.clone(), self.casualties.clone());
        Ending { group: self.name.clone(), end, cause, casualties }
    }

    fn close_chutes(&self, ending: &Ending) {
        self.gifts
            .iter()
            .map(|(_, chute)| chute)
            .chain([&self.chute])
            .for_each(|it| it.close(ending));
    }

    /// The error of a wait for `what`, with who is holding it up.
    #[cold]
    pub(super) fn timed_out(&self, what: &str) -> Error {
        let laggards = self.protocol.laggards();
        let why = match self.protocol.donor() {
            _ if self.protocol.is_behind() => {
                let limit = self.limits.backlog_bytes;
                format!("; this member has over {limit} bytes of deliveries that it has not pulled")
            }
            _ if !laggards.is_empty() => {
                let laggards = name_nodes(laggards.iter().map(|card| card.peer.id()));
                format!("; it is held up by {laggards}, stopped or behind with its deliveries")
            }
            Some((donor, _)) => format!("; {} has yet to send the state", donor.peer),
            None => String::new(),
        };
        Error::TimedOut { waiting_for: format!("{what} in group `{}`{why}", self.name) }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.close_chutes(&self.describe(End::Left));
        // Nothing more is owed, and a link that is cut would take long to flush.
        if !std::thread::panicking() {
            self.protocol.links.drain(..).for_each(|mut link| link.wire.cut());
        }
    }
}

impl Sleeper for Member {
    fn arm(&mut self) -> Sleep {
        self.poller.clear();
        let links = self.protocol.links.iter_mut();
        links.map(|link| Sleeper::arm(&mut link.wire.0)).fold(Sleep::UntilWoken, Ord::min)
    }

    fn disarm(&mut self) {
        self.protocol.links.iter_mut().for_each(|link| link.wire.0.disarm());
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

impl Progress for Member {
    /// It has an attendant.
    fn wants_service(&self) -> bool {
        false
    }

    fn serve(&mut self) -> bool {
        let moved = self.step();
        // Whether or not anything moved: a send since the loop was parked may have brought news.
        if self.is_parked && self.has_news() {
            self.is_parked = false;
            self.event_loop.raise();
        }
        moved
    }

    fn poller(&self) -> &Poller {
        &self.poller
    }
}
