//! Who is still there.

use std::cell::Cell;
use std::fmt::Display;

use farside_fabric::internal::job::{PeerLostExt, worst};

use super::{Communicator, Engine, promise, stall};
use crate::core::{Context, Crash, Member, Pattern, Trouble};
use crate::{Departure, Error, PeerLost};

/// A transport that gives a member no turn in this many frames from each other has none of its.
const TURNS: usize = 4096;

pub(crate) struct Losses {
    standings: Box<[Standing]>,
    /// While a member is leaving: how many more frames to wait for the transports to run dry.
    steps_to_wait: Option<usize>,
    /// How many frames had come from those that left cleanly, when that count began.
    heard: u64,
    /// Those that are gone, which is usually nobody.
    gone: Vec<Gone>,
}

struct Gone {
    member: Member,
    lost: PeerLost,
    /// Whether its failure has ended a wait for a message from anyone.
    has_ended_a_wait: Cell<bool>,
}

#[derive(Clone)]
enum Standing {
    Here,
    /// Nothing can be sent to it, but its last frames may not have been polled yet.
    Leaving(PeerLost),
    Gone(PeerLost),
}

impl Losses {
    pub(super) fn new(members: usize) -> Self {
        let standings = vec![Standing::Here; members].into();
        Self { standings, steps_to_wait: None, heard: 0, gone: Vec::new() }
    }

    /// Why nothing more can be sent to a member.
    pub(crate) fn of(&self, member: Member) -> Option<&PeerLost> {
        match &self.standings[member.index()] {
            Standing::Here => None,
            Standing::Leaving(lost) | Standing::Gone(lost) => Some(lost),
        }
    }

    /// How many members have had their last frames handled.
    #[inline(always)]
    pub(crate) fn count(&self) -> usize {
        self.gone.len()
    }

    #[inline(always)]
    pub(crate) fn is_anyone_leaving(&self) -> bool {
        self.steps_to_wait.is_some()
    }

    /// The worst loss among a communicator's members, and how many of them are gone.
    #[cold]
    pub(crate) fn among(&self, communicator: &Communicator) -> Option<(Member, &PeerLost, usize)> {
        let worst = self.gone_from(communicator).min_by_key(|gone| !gone.lost.is_crash())?;
        Some((worst.member, &worst.lost, self.gone_from(communicator).count()))
    }

    fn gone_from(&self, communicator: &Communicator) -> impl Iterator<Item = &Gone> {
        self.gone.iter().filter(|gone| communicator.rank_of(gone.member).is_some())
    }
}

impl Engine {
    /// The loss that ends a wait for a message. From anyone, that is the failure of any member
    /// that is still in the job, or the last one's departure once our own messages stop `moving`.
    #[inline(always)]
    pub(crate) fn obstacle(&self, pattern: Pattern, moving: bool) -> Option<Member> {
        if self.losses.count() == 0 { None } else { self.find_obstacle(pattern, moving) }
    }

    #[cold]
    fn find_obstacle(&self, pattern: Pattern, moving: bool) -> Option<Member> {
        if let Some(from) = pattern.from() {
            return matches!(self.losses.standings[from.index()], Standing::Gone(_))
                .then_some(from);
        }
        let communicator = self.communicators.get(&pattern.context())?;
        let is_in_the_way = |Gone { member, lost, has_ended_a_wait }: &&Gone| {
            let id = self.node(*member);
            // One whose id another has taken cannot be removed, so it ends just one wait.
            lost.departure().is_failure()
                && !self.membership.is_removed(id)
                && !(has_ended_a_wait.replace(true) && self.membership.is_replaced(id))
        };
        if let Some(failed) = self.losses.gone_from(communicator).find(is_in_the_way) {
            return Some(failed.member);
        }
        let (member, _, count) = self.losses.among(communicator)?;
        (count + 1 == communicator.size() as usize && !moving).then_some(member)
    }

    /// As [`obstacle`](Self::obstacle), for a wait on any of the endpoint's members.
    #[inline(always)]
    pub(crate) fn obstacle_to_handlers(&self, moving: bool) -> Option<Member> {
        let anyone = Pattern::new(None, Context::FIRST, None);
        self.obstacle(anyone, moving)
    }

    pub(super) fn loss_of(&self, member: Member) -> PeerLost {
        self.losses.of(member).expect("a member fails operations once it is lost").clone()
    }

    /// The error for an [`obstacle`](Self::obstacle). With no pattern, the wait is for handlers.
    #[cold]
    pub(crate) fn obstructed(&self, member: Member, pattern: Option<Pattern>) -> Error {
        let mut notes =
            pattern.map(|pattern| stall::near_misses(self, pattern)).unwrap_or_default();
        let lost = self.loss_of(member);
        let has_others = self.losses.count() + 1 < self.protocol.sessions.iter().len();
        if has_others
            && lost.departure().is_failure()
            && pattern.is_none_or(|it| it.from().is_none())
        {
            notes.push("to wait for the others, call `Node::remove_node` on it".to_owned());
        }
        notes.into_iter().fold(lost, PeerLost::with_note).into()
    }

    /// The crash that a member gave as its reason for cancelling, refusing or aborting.
    #[cold]
    pub(crate) fn crash_blamed_by(&self, member: Member) -> Option<PeerLost> {
        let Crash(id, how) = self.protocol.sessions[member].blames?;
        self.membership.failure_of(id, how, self.node(member))
    }

    /// A crash among a communicator's members.
    #[cold]
    pub(crate) fn crash_among(&self, communicator: &Communicator) -> Option<PeerLost> {
        let lost = communicator.members().filter_map(|(member, _)| self.losses.of(member));
        worst(lost.cloned()).filter(PeerLost::is_crash)
    }

    #[cold]
    pub(super) fn note_departures(&mut self) {
        for member in self.members() {
            if let Some(lost) =
                self.membership.lost(self.protocol.sessions[member].connection.peer.id())
            {
                self.leave(member, lost);
            }
        }
    }

    /// Takes note if a transport has said that it cannot send to a member.
    #[cold]
    pub(super) fn note_fault(&mut self, member: Member) {
        if let Some(fault) = self.protocol.sessions[member].connection.fault.take() {
            self.broken(member, &fault);
        }
    }

    #[cold]
    pub(super) fn broken(&mut self, member: Member, fault: &dyn Display) {
        let connection = &self.protocol.sessions[member].connection;
        let name = self.transports.name(connection.transport);
        let lost = self
            .membership
            .report_broken_link(connection.peer.id(), &format_args!("on {name}, {fault}"));
        self.leave(member, lost);
    }

    #[cold]
    #[expect(clippy::boxed_local, reason = "the caller is spared the unboxing")]
    pub(super) fn handle_trouble(&mut self, trouble: Box<Trouble>) {
        match *trouble {
            Trouble::Broken(member, fault) => {
                self.broken(member, &fault);
                self.disconnect(member);
            }
            Trouble::Stranger(transport, peer) => {
                self.transports[transport].disconnect(peer);
                let problem = format!("gave an event from {peer}, which it is not connected to");
                let name = self.transports.name(transport).to_owned();
                self.note(Error::Transport { name, problem });
            }
        }
    }

    /// A step while some member is leaving, whose last frames may not have been polled yet.
    #[cold]
    pub(super) fn see_off_leavers(&mut self) {
        let has_more = !self.has_waited_out_a_flood() && self.take_delivery(1);
        self.flush();
        if !has_more {
            self.finish_departures();
        }
    }

    fn may_still_write(&self, member: Member) -> bool {
        let connection = &self.protocol.sessions[member].connection;
        self.transports[connection.transport].may_still_write(connection.peer)
    }

    fn disconnect(&mut self, member: Member) {
        let connection = &mut self.protocol.sessions[member].connection;
        if connection.is_connected() {
            connection.note_disconnected();
            self.transports[connection.transport].disconnect(connection.peer);
        }
    }

    fn leave(&mut self, member: Member, lost: PeerLost) {
        let Losses { standings, steps_to_wait, .. } = &mut self.losses;
        if let Standing::Here = standings[member.index()] {
            *steps_to_wait = Some(TURNS * standings.len());
            let cause = lost.root_cause();
            let crash = Crash(cause.peer().id(), cause.departure());
            if cause.is_crash() {
                self.protocol.sessions.crash = Some(crash);
            }
            standings[member.index()] = Standing::Leaving(lost);
            self.protocol.sessions[member].connection.close();
        }
    }

    /// Other members may keep the transports from ever running dry. One that left or called `exit`
    /// is owed all of its frames, so the wait starts again while they still come.
    #[cold]
    fn has_waited_out_a_flood(&mut self) -> bool {
        let Losses { standings, steps_to_wait: Some(frames), heard, .. } = &mut self.losses else {
            return false;
        };
        *frames -= 1;
        if *frames > 0 {
            return false;
        }
        *frames = TURNS * standings.len();
        let has_left = |member: Member| match &standings[member.index()] {
            Standing::Leaving(it) => {
                it.departure() == Departure::Left || it.exit_status().is_some()
            }
            _ => false,
        };
        let leavers = self.protocol.sessions.iter().filter(|&(member, _)| has_left(member));
        let now =
            leavers.map(|(_, session)| session.connection.counters.read().frames_received).sum();
        std::mem::replace(heard, now) == now
    }

    /// To be called when no transport has a frame left from the members that are leaving.
    #[cold]
    fn finish_departures(&mut self) {
        (self.losses.steps_to_wait, self.losses.heard) = (None, 0);
        for member in self.members() {
            let Standing::Leaving(lost) = self.losses.standings[member.index()].clone() else {
                continue;
            };
            let departure = match lost.departure() {
                // A control connection can end while its process lives, and goes on writing.
                Departure::Exited if self.may_still_write(member) => Departure::Suspected,
                departure => departure,
            };
            self.disconnect(member);
            self.protocol.handle_loss(member, departure, lost.exit_status().is_some());
            self.losses.standings[member.index()] = Standing::Gone(lost.clone());
            self.losses.gone.push(Gone { member, lost, has_ended_a_wait: Cell::new(false) });
        }
        promise::fail_the_hopeless(self);
        self.protocol.list_collectives();
        self.flush();
    }
}
