//! What all the communicators and handles of one endpoint share: it moves frames between the
//! protocol and the transports, and runs handlers.

#![forbid(unsafe_code)]

mod calls;
mod close;
mod event_loop;
mod exit;
mod inbox;
mod losses;
mod waiting;

use std::fmt::Display;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use calls::Lent;
pub(crate) use close::Sends;
pub(crate) use exit::ExitHook;
use farside_fabric::internal::job::{Membership, PeerMap, Settings};
use farside_fabric::internal::progress::{Poller, Progress, Sleeper, may_spin};
use farside_fabric::internal::text::printable;
pub(crate) use inbox::Inbox;
pub(crate) use losses::Losses;
use rustc_hash::FxHashMap;
pub(crate) use waiting::{QUIET, Subject};

use self::event_loop::EventLoop;
use crate::comm::Roster;
use crate::endpoint::Handlers;
use crate::handle::Promises;
use crate::matching::{Context, Member, Pattern};
use crate::protocol::{Protocol, Receipt, Session, Space};
use crate::routes::{Route, Routes};
use crate::stall::Board;
use crate::transport::Event;
use crate::{Deadline, Error, NodeId, Peer, Result, Sleep};

/// The most frames that one call handles without waiting, so that a flood cannot hold it for ever.
const BURST: usize = 256;

pub(crate) struct Engine {
    /// Before `routes`, so that peers hear that we left before they see their links close.
    pub(crate) membership: Membership,
    /// Before `protocol`, so that no transfer outlives a buffer.
    pub(crate) routes: Routes,
    pub(crate) protocol: Protocol,
    pub(crate) us: Member,
    pub(crate) losses: Losses,
    pub(crate) rosters: FxHashMap<Context, Arc<Roster>>,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) promises: Promises,
    pub(crate) board: Arc<Board>,
    handlers: Handlers,
    /// The first error that no call was waiting for.
    fault: Option<Error>,
    pub(crate) deadline: Deadline,
    pub(crate) stall_time: Duration,
    /// Transports have no event for having drained.
    is_draining: bool,
    is_closed: bool,
    is_running_commands: bool,
    pub(crate) event_loop: EventLoop,
    /// A member that has opened the endpoint with other members than we have.
    pub(crate) odd_member: Option<NodeId>,
    exit_hook: Option<Arc<ExitHook>>,
}

/// A message that was received with no operation.
pub(crate) struct Caught {
    pub(crate) receipt: Receipt,
    /// Whether every transport had run dry before it came.
    pub(crate) was_awaited: bool,
}

impl Engine {
    pub(crate) fn new(
        name: &str,
        membership: Membership,
        (routes, sessions, odd_member): (Vec<Route>, PeerMap<Session>, Option<NodeId>),
        handlers: Handlers,
    ) -> Result<Self> {
        let protocol = Protocol::new(sessions);
        let us = protocol.sessions.member(membership.node().id()).expect("we are a member");
        let size = protocol.sessions.iter().len();
        let everyone = protocol.sessions.iter().map(|(member, _)| (member, Context::FIRST));
        let roster = Roster::new(printable(name), everyone.collect(), us, size);
        let inbox = Arc::new(Inbox::new(membership.poller())?);
        let board = Arc::new(Board::new(membership.node().id(), &protocol.sessions, inbox.clone()));
        membership.set_status_handler(board.clone());
        Ok(Self {
            inbox,
            event_loop: EventLoop::new(membership.poller())?,
            stall_time: Settings::of(membership.node()).stall_time,
            membership,
            routes: Routes::new(routes),
            protocol,
            us,
            losses: Losses::new(size),
            rosters: [(Context::FIRST, Arc::new(roster))].into_iter().collect(),
            promises: Promises::default(),
            board,
            handlers,
            fault: None,
            deadline: Deadline::NEVER,
            is_draining: false,
            is_closed: false,
            is_running_commands: false,
            odd_member,
            exit_hook: None,
        })
    }

    fn members(&self) -> impl Iterator<Item = Member> + use<> {
        (0..self.protocol.sessions.iter().len() as u32).map(Member)
    }

    pub(crate) fn node(&self, member: Member) -> NodeId {
        self.protocol.sessions[member].link.peer.id()
    }

    /// Handles at most one frame. False only if there is nothing to do until something arrives.
    #[inline(never)]
    pub(crate) fn step(&mut self) -> bool {
        self.board.note_progress();
        let mut moved = self.refresh();
        let leaving = self.losses.is_anyone_leaving();
        if leaving && self.has_waited_out_a_flood() {
            self.bury();
            return true;
        }
        let mut arrived = false;
        for _ in 0..self.routes.polled() {
            if self.poll_next_route(|_, _, _| false) {
                arrived = true;
                break;
            }
        }
        moved |= self.flush();
        if leaving && !arrived {
            self.bury();
        }
        moved || arrived || leaving
    }

    /// Handles what has arrived. True if anything moved.
    pub(crate) fn steps(&mut self) -> bool {
        (0..BURST).take_while(|_| self.step()).count() > 0
    }

    /// Takes in what other threads have to say. True if there was anything.
    #[inline(always)]
    pub(crate) fn refresh(&mut self) -> bool {
        if self.membership.changed() {
            self.note_departures();
        }
        self.inbox.has_news() && self.run_commands()
    }

    /// False if there was no event. A frame is first offered to `intercept`.
    #[inline(always)]
    fn poll_next_route(
        &mut self,
        intercept: impl FnOnce(&mut Protocol, Member, &[u8]) -> bool,
    ) -> bool {
        let route = self.routes.next_turn();
        let (from, frame) = match self.routes.all[route].transport.poll() {
            None => return false,
            Some(Event::Frame(peer, frame)) => {
                let Some(from) = self.protocol.sessions.served_by(route, peer.id()) else {
                    self.disown(route, peer);
                    return true;
                };
                (from, frame)
            }
            Some(Event::Failed(peer, error)) => return self.note_failure(route, peer, &error),
            Some(Event::Finished(peer, token, result)) => {
                if let Some(from) = self.member_on(route, peer) {
                    self.protocol.handle_finished(from, token, result);
                }
                return true;
            }
            Some(other) => unreachable!("the fabric of this release has no {other:?}"),
        };
        self.board.set_listening(false);
        if intercept(&mut self.protocol, from, frame) {
            return true;
        }
        match self.protocol.handle_frame(from, frame) {
            Ok(None) => {}
            Ok(Some(call)) => {
                let sessions = &mut self.protocol.sessions;
                if let Err(error) = self.handlers.run(call, from, sessions, &self.inbox) {
                    self.note(*error);
                }
            }
            Err(malformed) => self.cut_off(from, &malformed),
        }
        true
    }

    /// Gives true, since that is an event.
    #[cold]
    fn note_failure(&mut self, route: usize, peer: Peer, error: &dyn Display) -> bool {
        self.member_on(route, peer).inspect(|&from| self.cut_off(from, error));
        true
    }

    #[cold]
    fn member_on(&mut self, route: usize, peer: Peer) -> Option<Member> {
        let member = self.protocol.sessions.served_by(route, peer.id());
        if member.is_none() {
            self.disown(route, peer);
        }
        member
    }

    /// Receives a short message that is the very next thing to happen, with no operation.
    #[inline(always)]
    pub(crate) fn receive_at_once(&mut self, pattern: Pattern, space: Space) -> Option<Caught> {
        /// Enough for a round trip over shared memory.
        const POLLS: usize = 512;
        let routes = self.routes.polled();
        if !self.protocol.has_nothing_queued() || routes == 0 {
            return None;
        }
        self.board.note_progress();
        let mut receipt = None;
        for poll in 0..if may_spin() { POLLS } else { 1 } {
            if self.poll_next_route(
                #[inline(always)]
                |protocol, from, frame| {
                    receipt = protocol.catch(from, frame, pattern, space);
                    receipt.is_some()
                },
            ) {
                self.flush();
                return Some(Caught { receipt: receipt?, was_awaited: poll >= routes });
            }
        }
        None
    }

    /// Must follow every change to the protocol. True if anything moved.
    #[inline(always)]
    pub(crate) fn flush(&mut self) -> bool {
        let moved = self.protocol.is_due() && self.flush_what_is_due();
        if !self.protocol.finished.is_empty() {
            self.keep_promises();
        }
        moved
    }

    #[inline(always)]
    pub(crate) fn needs_flush(&self) -> bool {
        self.protocol.is_due() || !self.protocol.finished.is_empty()
    }

    fn flush_what_is_due(&mut self) -> bool {
        let mut broken = Vec::new();
        let moved = self.protocol.flush(&mut self.routes, |member| broken.push(member));
        if broken.is_empty() {
            return moved;
        }
        broken.into_iter().for_each(|member| self.note_fault(member));
        true
    }

    #[cold]
    fn note(&mut self, error: Error) {
        tracing::error!("{error}");
        self.fault.get_or_insert(error);
    }

    /// It looks first, since taking copies a whole error even if there is none.
    #[inline]
    pub(crate) fn take_fault(&mut self) -> Result<()> {
        if self.fault.is_none() { Ok(()) } else { self.fault.take().map_or(Ok(()), Err) }
    }
}

impl Sleeper for Engine {
    fn is_expecting(&self) -> bool {
        self.protocol.sessions.iter().any(|(_, session)| session.is_sending())
    }

    fn arm(&mut self) -> Sleep {
        self.membership.poller().clear();
        // An event loop may never come back.
        self.board.set_listening(!self.event_loop.is_in_use());
        let longest = if self.is_draining { Sleep::NAP } else { Sleep::UntilWoken };
        self.routes.all.iter_mut().map(|route| route.transport.arm()).fold(longest, Ord::min)
    }

    fn disarm(&mut self) {
        // Its loop may be parked on the descriptor.
        if !self.event_loop.is_in_use() {
            self.board.set_listening(false);
            self.routes.all.iter_mut().for_each(|route| route.transport.disarm());
        }
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.membership.poller().as_fd()
    }
}

impl Progress for Engine {
    fn wants_service(&self) -> bool {
        true
    }

    fn serve(&mut self) -> bool {
        let moved = self.steps();
        if moved {
            self.event_loop.wake();
        }
        moved
    }

    fn keep_time(&mut self) -> Sleep {
        self.show_promises().min(self.report_stalled_promises())
    }

    fn poller(&self) -> &Poller {
        self.membership.poller()
    }
}
