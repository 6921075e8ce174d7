//! The protocol on real windows, with its join service and its queues.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use farside_fabric::internal::job::{Membership, name_nodes};
use farside_fabric::internal::process::Exit;
use farside_fabric::internal::progress::{Interest, Poller, Progress, Signal, Sleeper};
use farside_fabric::internal::text::{print_warning, printable};

use super::failures::Failures;
use super::join_service::JoinService;
use super::protocol::{End, Limits, MemberId, Protocol, Pulled};
use super::queue::BoundedQueue;
use super::wire::WindowWire;
use super::{Delivery, LEAVING, StateWriter};
use crate::{Error, FabricError, Peer, PeerLost, Result, Sleep};

pub(super) struct Member {
    pub(super) protocol: Protocol<WindowWire>,
    pub(super) join_service: JoinService,
    name: Arc<str>,
    us: MemberId,
    limits: Limits,
    /// What the group's senders have accepted.
    pub(super) messages: BoundedQueue,
    /// The snapshots of the state that we are sending: to whom, as of which view, and their chunks.
    snapshots: Vec<((MemberId, u64), BoundedQueue)>,
    queues_have_news: Arc<Signal>,
    /// Whether a queue has something that the protocol had no room for.
    queues_are_stuck: bool,
    is_leaving: bool,
    /// The view that the join service has told joiners of.
    announced_view: Option<u64>,
    /// Why a link could not be opened, until a founder or joiner has looked.
    pub(super) link_error: Option<FabricError>,
    ending: OnceLock<Ending>,
    failures: Failures,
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
    failures: Failures,
}

impl Ending {
    /// The error, for the program to see.
    #[cold]
    pub(super) fn report(&self) -> Error {
        self.failures.excuse(|_| !matches!(self.end, End::Left));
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
        us: MemberId,
        limits: Limits,
    ) -> Result<Self> {
        let (poller, queues_have_news) = (Poller::new()?, Arc::new(Signal::new()?));
        poller.watch(&*queues_have_news, Interest::Read)?;
        Ok(Self {
            protocol: Protocol::new(us, limits),
            join_service: JoinService::new(membership.node(), (name, us), limits, &poller)?,
            name: printable(name).into(),
            us,
            limits,
            messages: BoundedQueue::new(limits.ring_bytes, &queues_have_news),
            snapshots: Vec::new(),
            queues_have_news,
            queues_are_stuck: false,
            is_leaving: false,
            announced_view: None,
            link_error: None,
            ending: OnceLock::new(),
            failures: Failures::default(),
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
        if self.queues_have_news.take() || self.queues_are_stuck {
            moved |= self.drain_queues();
        }
        self.poll_joins() || moved
    }

    /// Answers joiners, and takes the links that have opened. True if there was a reason to.
    #[inline]
    pub(super) fn poll_joins(&mut self) -> bool {
        let view = self.protocol.view().map(|(view, _)| view);
        let is_due = self.join_service.has_news() || view != self.announced_view;
        if is_due {
            self.handle_joins(view);
        }
        is_due
    }

    #[cold]
    fn handle_joins(&mut self, view: Option<u64>) {
        if std::mem::replace(&mut self.announced_view, view) != view
            && let Some(ending) = self.ending().filter(|it| !matches!(it.end, End::Left))
        {
            tracing::warn!("{}", ending.error());
        }
        if let Some((view, members)) = self.protocol.view() {
            self.join_service.answer(view, members);
        }
        while let Some((id, opened)) = self.join_service.next_opened() {
            if self.protocol.links.is_empty() && view.is_none() && self.protocol.end().is_none() {
                // A joiner takes the size of its rings from the group.
                self.limits.ring_bytes = self.join_service.ring_bytes;
                self.protocol = Protocol::new(self.us, self.limits);
            }
            match opened.and_then(|it| self.poller.watch(&it, Interest::Read).map(|()| it)) {
                Ok(window) => self.protocol.add_link(id, WindowWire(window, self.failures.clone())),
                Err(error) => {
                    tracing::info!("group `{}` has no link to {}: {error}", self.name, id.peer);
                    self.link_error = Some(error);
                }
            }
        }
    }

    #[cold]
    fn drain_queues(&mut self) -> bool {
        let protocol = &mut self.protocol;
        let messages = self.messages.drain(|message| protocol.try_send(message));
        let (mut moved, mut is_stuck) = (messages.moved, !messages.is_empty);
        self.snapshots.retain_mut(|&mut (snapshot, ref mut queue)| {
            let chunks = queue.drain(|chunk| protocol.try_send_chunk(snapshot, chunk));
            (moved, is_stuck) = (moved | chunks.moved, is_stuck | !chunks.is_empty);
            chunks
                .is_complete
                .inspect(|&is_complete| protocol.end_snapshot(snapshot, is_complete))
                .is_none()
        });
        if self.is_leaving && messages.is_empty {
            protocol.leave();
        }
        self.queues_are_stuck = is_stuck;
        protocol.flush() || moved
    }

    /// For when the protocol [can pull](Protocol::can_pull).
    #[inline(never)]
    pub(super) fn pull(&mut self) -> Delivery {
        match self.protocol.pull().expect("there is a delivery") {
            Pulled::Message(message) => Delivery::Message(message),
            Pulled::View(view) => {
                let before = std::mem::replace(&mut self.known_members, view.members.clone());
                self.failures
                    .excuse(|peer| before.contains(&peer) && !view.members.contains(&peer));
                Delivery::View(view)
            }
            Pulled::StateWanted(joiner, position) => {
                let queue = BoundedQueue::new(self.limits.ring_bytes, &self.queues_have_news);
                self.ending.get().inspect(|ending| queue.close(ending));
                let chunks = queue.producer();
                self.snapshots.push(((joiner, position.view), queue));
                let joiner = joiner.peer;
                Delivery::StateWanted(StateWriter { chunks, joiner, position, is_finished: false })
            }
            Pulled::StateStart(position) => Delivery::StateStart(position),
            Pulled::StateChunk(chunk) => Delivery::StateChunk(chunk),
            Pulled::StateEnd => Delivery::StateEnd,
        }
    }

    /// Has the progress thread wake the owner's event loop once there is something to receive.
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
        self.close_queues(&self.describe(End::Left));
        self.is_leaving = true;
        self.protocol.discard_deliveries();
        self.drain_queues();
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
        self.drain_queues();
        let is_sending = self.queues_are_stuck || self.protocol.confirmed < self.protocol.accepted;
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
        self.close_queues(ending);
        ending
    }

    fn describe(&self, end: End) -> Ending {
        let (cause, failures) = (self.protocol.last_loss.clone(), self.failures.clone());
        Ending { group: self.name.clone(), end, cause, failures }
    }

    fn close_queues(&self, ending: &Ending) {
        self.snapshots
            .iter()
            .map(|(_, queue)| queue)
            .chain([&self.messages])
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
                let laggards = name_nodes(laggards.iter().map(|id| id.peer.id()));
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
        self.close_queues(&self.describe(End::Left));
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
    /// It has a progress thread.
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
