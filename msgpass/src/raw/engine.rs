//! What all the communicators and handles of one endpoint share: it moves frames between the
//! protocol and the transports, and runs handlers.

use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use farside_fabric::internal::job::{Membership, PeerMap, Settings};
use farside_fabric::internal::progress::{Poller, Progress, Sleeper, is_only_runnable_thread};
use farside_fabric::internal::text::printable;
use rustc_hash::FxHashMap;

use super::backlog::{self, Backlog};
use super::exit::ExitHook;
use super::losses::Losses;
use super::nonblocking::{self, Collectives};
use super::promise::{self, Promises};
use super::sleepers::Sleepers;
use super::stall::Board;
use super::{Commands, Communicator, Handlers, ThreadLevel, commands};
use crate::core::{
    ActiveMessage, Context, Delivery, Kind, Member, Protocol, Route, Session, Transports,
};
use crate::{Deadline, Error, NodeId, Result, Sleep};

/// The most steps that one call takes without waiting, so that a flood cannot hold it for ever.
const BURST: usize = 256;

pub(crate) struct Engine {
    /// Before `transports`, so that peers hear that we left before they see their links close.
    pub(super) membership: Membership,
    /// Before all that holds buffers, so that no transfer outlives one.
    pub(crate) transports: Transports,
    pub(crate) protocol: Protocol,
    pub(super) collectives: Collectives,
    pub(super) promises: Promises,
    pub(crate) us: Member,
    pub(super) losses: Losses,
    pub(crate) communicators: FxHashMap<Context, Arc<Communicator>>,
    pub(super) commands: Arc<Commands>,
    /// Set while commands must stay queued.
    pub(super) holds_commands: bool,
    is_settling: bool,
    pub(super) board: Arc<Board>,
    pub(super) handlers: Handlers,
    active: ActiveMessage,
    /// The first error that no call was waiting for.
    pub(super) fault: Option<Error>,
    pub(super) sleepers: Sleepers,
    pub(super) backlog: Backlog,
    /// Those of its lasting shares, for an exit, and that of the last one to be dropped.
    pub(super) deadlines: Vec<Weak<Mutex<Deadline>>>,
    pub(super) closing_deadline: Deadline,
    pub(crate) stall_time: Duration,
    pub(crate) thread_level: ThreadLevel,
    /// Transports have no event for having drained.
    pub(super) drains: usize,
    pub(super) is_closed: bool,
    /// A member that has opened the endpoint with other members than we have.
    pub(super) odd_member: Option<NodeId>,
    pub(super) exit_hook: Option<Arc<ExitHook>>,
}

/// What opening an endpoint comes to.
pub(crate) struct Connections {
    pub(crate) routes: Vec<Route>,
    pub(crate) sessions: PeerMap<Session>,
    pub(crate) odd_member: Option<NodeId>,
}

impl Engine {
    pub(crate) fn new(
        name: &str,
        membership: Membership,
        Connections { routes, sessions, odd_member }: Connections,
        handlers: Handlers,
    ) -> Result<Self> {
        let (protocol, node) = (Protocol::new(sessions), membership.node());
        let us = protocol.sessions.member(node.id()).expect("we are a member");
        let size = protocol.sessions.iter().len();
        let everyone = protocol.sessions.iter().map(|(member, _)| (member, Context::FIRST));
        let everyone = Communicator::new(printable(name), everyone.collect(), us, size);
        let commands = Arc::new(Commands::new(membership.poller())?);
        let board = Arc::new(Board::new(node.id(), &protocol.sessions, commands.clone()));
        membership.set_status_handler(board.clone());
        Ok(Self {
            sleepers: Sleepers::new(membership.poller())?,
            stall_time: Settings::of(node).stall_time,
            membership,
            transports: Transports::new(routes),
            protocol,
            collectives: Collectives::default(),
            promises: Promises::default(),
            us,
            losses: Losses::new(size),
            communicators: [(Context::FIRST, Arc::new(everyone))].into_iter().collect(),
            commands,
            holds_commands: false,
            is_settling: false,
            board,
            handlers,
            active: ActiveMessage::new(),
            fault: None,
            backlog: Backlog::default(),
            deadlines: Vec::new(),
            closing_deadline: Deadline::NEVER,
            thread_level: ThreadLevel::default(),
            drains: 0,
            is_closed: false,
            odd_member,
            exit_hook: None,
        })
    }

    pub(super) fn members(&self) -> impl Iterator<Item = Member> + use<> {
        (0..self.protocol.sessions.iter().len() as u32).map(Member)
    }

    pub(super) fn node(&self, member: Member) -> NodeId {
        self.protocol.sessions[member].connection.peer.id()
    }

    /// What an event loop waits on.
    pub(crate) fn event_loop_poller(&self) -> &Poller {
        self.sleepers.event_loop_poller()
    }

    /// Handles what has arrived. True if anything moved.
    pub(crate) fn steps(&mut self) -> bool {
        (0..BURST).take_while(|_| self.step(1)).count() > 0
    }

    /// The same for a program that polls, whose short sends must not wait for a rank that computes.
    pub(crate) fn progress(&mut self) -> bool {
        self.steps() || self.protocol.is_due() && backlog::start_if_stuck(self, Instant::now())
    }

    /// As [`steps`](Self::steps), for a call that has just taken in the news.
    #[inline(always)]
    pub(super) fn catch_up(&mut self) -> bool {
        let mut polls = 0;
        while polls < BURST && self.poll(1) {
            polls += 1;
        }
        polls > 0
    }

    /// Takes in news and one delivery, for which it polls up to so many times. False only if there
    /// is nothing to do until something arrives.
    #[inline(never)]
    pub(super) fn step(&mut self, polls: u32) -> bool {
        let has_news = self.refresh();
        if self.losses.is_anyone_leaving() {
            self.see_off_leavers();
            return true;
        }
        self.poll(if has_news { 1 } else { polls }) || has_news
    }

    /// Takes in what other threads have to say. True if there was anything.
    #[inline(always)]
    pub(super) fn refresh(&mut self) -> bool {
        if self.membership.changed() {
            self.note_departures();
        }
        self.commands.have_come() && commands::run(self)
    }

    /// Takes one delivery, and sends what is due. True if anything moved.
    #[inline(always)]
    pub(super) fn poll(&mut self, polls: u32) -> bool {
        let has_arrived = self.take_delivery(polls);
        if self.needs_flush() | self.sleepers.are_any_asleep() {
            return self.follow_up(has_arrived);
        }
        has_arrived
    }

    #[inline(never)]
    fn follow_up(&mut self, has_arrived: bool) -> bool {
        let has_moved = (self.needs_flush() && self.flush_what_is_due()) | has_arrived;
        if has_moved {
            self.sleepers.wake();
        }
        has_moved
    }

    #[inline(always)]
    pub(super) fn take_delivery(&mut self, polls: u32) -> bool {
        self.board.note_progress();
        match self.transports.deliver(&mut self.protocol, &mut self.active, polls) {
            Delivery::Nothing => return false,
            Delivery::Handled => self.board.set_listening(false),
            other => self.act_on(other),
        }
        true
    }

    #[inline(never)]
    fn act_on(&mut self, delivery: Delivery) {
        match delivery {
            Delivery::Trouble(trouble) => self.handle_trouble(trouble),
            _ => self.run_handler(),
        }
    }

    #[inline(always)]
    fn run_handler(&mut self) {
        self.board.set_listening(false);
        let Self { handlers, active, protocol, transports, commands, .. } = self;
        let (envelope, payload) = (active.envelope, active.payload());
        if self.backlog.holds_handlers {
            let message = (envelope, payload.to_vec());
            return backlog::postpone(self, message);
        }
        let outcome = handlers.run((envelope, payload), (protocol, transports), commands);
        active.trim();
        if let Err(error) = outcome {
            self.note(*error);
        }
    }

    /// Must follow every change to the protocol, other than a short send or a receive that waits.
    #[inline]
    pub(crate) fn flush(&mut self) {
        if self.needs_flush() {
            self.flush_what_is_due();
        }
        self.sleepers.wake();
    }

    #[inline(always)]
    fn needs_flush(&self) -> bool {
        self.protocol.has_work()
    }

    /// True if anything moved.
    #[inline(never)]
    fn flush_what_is_due(&mut self) -> bool {
        let mut broken = Vec::new();
        let mut moved = self.protocol.is_due()
            && self.protocol.flush(&mut self.transports, |member| broken.push(member));
        moved |= !broken.is_empty();
        broken.into_iter().for_each(|member| self.note_fault(member));
        if !self.is_settling && !self.protocol.finished.is_empty() {
            self.settle_what_has_finished();
            moved = true;
        }
        moved
    }

    /// One at a time, so that a waker which panics loses no other.
    fn settle_what_has_finished(&mut self) {
        let mut engine = Settling::new(self);
        while let Some(id) = engine.protocol.finished.pop_front() {
            match engine.protocol.request(id) {
                Some(it) if it.is_over() => promise::settle(&mut engine, id),
                Some(it) if it.kind == Kind::Collective => nonblocking::advance(&mut engine, id),
                _ => {}
            }
        }
    }

    #[cold]
    pub(super) fn note(&mut self, error: Error) {
        tracing::error!("{error}");
        self.fault.get_or_insert(error);
    }

    /// It looks first, since taking copies a whole error even if there is none.
    #[inline]
    pub(crate) fn take_fault(&mut self) -> Result<()> {
        if self.fault.is_none() { Ok(()) } else { self.fault.take().map_or(Ok(()), Err) }
    }

    /// Whether nothing can call the engine before the wait that this thread is in has returned.
    pub(super) fn has_only_this_caller(&self) -> bool {
        let is_promised = self.thread_level == ThreadLevel::Serialized;
        !self.promises.is_in_use()
            && !self.sleepers.has_a_waiter()
            && (self.is_closed || is_promised || is_only_runnable_thread())
    }

    /// For an event loop: makes progress, and says how long it may sleep.
    pub(crate) fn park(&mut self) -> Result<Sleep> {
        self.sleepers.park_event_loop();
        let sleep = self.arm();
        let moved = self.steps() || backlog::start(self);
        self.take_fault()?;
        match self.obstacle_to_handlers(moved) {
            Some(member) => Err(self.obstructed(member, None)),
            None if moved => Ok(Sleep::AtMost(Duration::ZERO)),
            None => Ok(sleep),
        }
    }
}

/// An engine that is in the middle of a future or a collective. If that flushes or steps it, neither
/// commands nor the other futures and collectives run inside.
pub(super) struct Settling<'a> {
    engine: &'a mut Engine,
    before: (bool, bool),
}

impl<'a> Settling<'a> {
    #[inline]
    pub(super) fn new(engine: &'a mut Engine) -> Self {
        let before = (engine.is_settling, engine.holds_commands);
        (engine.is_settling, engine.holds_commands) = (true, true);
        Self { engine, before }
    }
}

impl Drop for Settling<'_> {
    #[inline]
    fn drop(&mut self) {
        (self.engine.is_settling, self.engine.holds_commands) = self.before;
    }
}

impl Deref for Settling<'_> {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        self.engine
    }
}

impl DerefMut for Settling<'_> {
    fn deref_mut(&mut self) -> &mut Engine {
        self.engine
    }
}

impl Sleeper for Engine {
    fn is_expecting(&self) -> bool {
        self.protocol.sessions.iter().any(|(_, session)| session.is_sending())
    }

    fn arm(&mut self) -> Sleep {
        self.protocol.trim();
        self.membership.poller().clear();
        // An event loop may never come back.
        self.board.set_listening(!self.sleepers.has_an_event_loop());
        let longest = if self.drains > 0 { Sleep::NAP } else { Sleep::UntilWoken };
        self.transports.iter_mut().map(|transport| transport.arm()).fold(longest, Ord::min)
    }

    fn disarm(&mut self) {
        if !self.sleepers.may_be_asleep() {
            self.board.set_listening(false);
            self.transports.iter_mut().for_each(|transport| transport.disarm());
        }
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.membership.poller().as_fd()
    }
}

impl Progress for Engine {
    /// Arming it could take a wake-up from its waiter.
    fn wants_service(&self) -> bool {
        !self.sleepers.has_a_waiter()
    }

    fn serve(&mut self) -> bool {
        self.steps()
    }

    fn has_a_waiter(&self) -> bool {
        self.sleepers.has_a_waiter()
    }

    fn keep_time(&mut self) -> Sleep {
        // A future's short send waits for room no more than a blocking one does.
        backlog::start(self);
        promise::show(self).min(promise::report_stalled(self))
    }

    fn poller(&self) -> &Poller {
        self.membership.poller()
    }
}
