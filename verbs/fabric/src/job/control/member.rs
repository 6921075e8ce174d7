//! One peer as the control mesh knows it: its connection, its messages and its fate.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use serde::{Deserialize, Serialize};

use super::handshake::Ticket;
use super::heartbeat::Monitors;
use super::key::random;
use super::mailbox::{Entry, Mailbox};
use super::mesh::News;
use super::node_info::NodeInfo;
use super::status::StatusHandlers;
use super::wire::{MAX_MESSAGE, Wire, decode, encode};
use crate::peer::{KnownFailures, Loss};
use crate::process::CloseOnFork;
use crate::{Departure, Peer, PeerLost, Result, lock};

#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) info: NodeInfo,
    fate: OnceLock<PeerLost>,
    /// Whether the program has removed it. It guards no other data.
    is_removed: AtomicBool,
    known_failures: KnownFailures,
    link: Mutex<ControlLink>,
}

#[derive(Debug, Default)]
struct ControlLink {
    /// Until the member's fate is known.
    wire: Option<Wire>,
    unanswered_pings: u32,
    /// Who pings it in our stead, and who we have said pings us in its stead.
    their_monitors: Option<Monitors>,
    our_monitors: Option<Monitors>,
    has_raised_alarm: bool,
    said_goodbye: bool,
    tallies: [Tally; 2],
    mailboxes: HashMap<String, Mailbox>,
    streams: HashMap<Ticket, Option<CloseOnFork>>,
    /// It starts at random, since with no key a ticket is all that a stream's caller proves.
    last_ticket: u128,
    /// Our questions that somebody still wants the answer to.
    answers: HashMap<Ticket, Option<Vec<u8>>>,
}

#[derive(Debug, Serialize, Deserialize)]
enum Message {
    Ping,
    Pong,
    /// If it would hear their alarm, the receiver need not ping the sender until then.
    Monitors(Option<Monitors>),
    Alarm,
    Arrived(SyncKind),
    Named {
        name: String,
        entry: Entry,
    },
    Question {
        name: String,
        ticket: Ticket,
        question: Vec<u8>,
    },
    Answer {
        ticket: Ticket,
        answer: Vec<u8>,
    },
    Goodbye(DepartureNotice),
}

/// Barriers and pairwise syncs are counted apart, so that one never satisfies the other.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum SyncKind {
    Sync,
    Barrier,
}

#[derive(Debug, Default)]
struct Tally {
    /// Whether we have announced an arrival that is not yet complete.
    announced: bool,
    /// The member's arrivals that no barrier or sync has used yet.
    theirs: u64,
}

/// Why the sender is going, from the job or from one window, table or endpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DepartureNotice {
    departure: Departure,
    /// What the sender did, as the rest of a sentence that starts with its name.
    reason: String,
    exit_status: Option<u8>,
    after: Option<Loss>,
}

impl DepartureNotice {
    pub(crate) fn new(
        departure: Departure,
        reason: impl Into<String>,
        after: Option<Loss>,
    ) -> Self {
        /// A reason may quote a user's error, and must fit a control message.
        const LONGEST: usize = 4096;
        let reason = reason.into().chars().take(LONGEST).collect();
        Self { departure, reason, exit_status: None, after }
    }

    /// The notice of a node whose process exits without dropping it.
    pub(crate) fn on_exit(status: u8, after: Option<Loss>) -> Self {
        let reason = format!("exited with status {status} without leaving the job");
        Self { exit_status: Some(status), ..Self::new(Departure::Exited, reason, after) }
    }

    /// The notice of something that is being dropped.
    pub(crate) fn on_drop(reason: impl Into<String>, after: Option<Loss>) -> Self {
        if std::thread::panicking() {
            Self::new(Departure::Exited, "panicked", after)
        } else {
            Self::new(Departure::Left, reason, after)
        }
    }
}

impl Member {
    pub(super) fn new(info: NodeInfo, wire: Wire, known_failures: KnownFailures) -> Result<Self> {
        let last_ticket = u128::from_le_bytes(random()?);
        let link =
            Mutex::new(ControlLink { wire: Some(wire), last_ticket, ..ControlLink::default() });
        let (fate, is_removed) = Default::default();
        Ok(Self { info, fate, is_removed, known_failures, link })
    }

    pub(crate) fn is_removed(&self) -> bool {
        self.is_removed.load(Ordering::Relaxed)
    }

    pub(super) fn note_removal(&self) {
        self.is_removed.store(true, Ordering::Relaxed);
        self.known_failures.insert(self.peer().id());
    }

    pub(crate) fn peer(&self) -> Peer {
        self.info.peer
    }

    /// Set after all that the member sent has been delivered.
    pub(crate) fn fate(&self) -> Option<&PeerLost> {
        self.fate.get()
    }

    /// Puts the member's name to a notice.
    pub(crate) fn lost(&self, notice: DepartureNotice) -> PeerLost {
        let DepartureNotice { departure, reason, exit_status, after } = notice;
        let NodeInfo { peer, pid, host, .. } = &self.info;
        let description = format!("{peer} (pid {pid} on {host}) {reason}");
        PeerLost::new(
            Loss { peer: *peer, departure, exit_status, description },
            after,
            &self.known_failures,
        )
    }

    /// Reads and writes what the socket allows, and says whom that concerns.
    pub(super) fn serve(&self, status_handlers: &StatusHandlers) -> Option<News> {
        let mut link = lock(&self.link);
        let mut news = None;
        let notice = loop {
            match link.receive() {
                Ok(None) => return news,
                Ok(Some(Message::Ping)) => link.send(&Message::Pong),
                Ok(Some(Message::Pong)) => {}
                Ok(Some(Message::Monitors(monitors))) => link.their_monitors = monitors,
                Ok(Some(Message::Alarm)) => link.has_raised_alarm = true,
                Ok(Some(Message::Arrived(kind))) => {
                    link.tallies[kind as usize].theirs += 1;
                    news = news.max(Some(News::Any));
                }
                Ok(Some(Message::Named { name, entry })) => {
                    let leaving = matches!(entry, Entry::Departure(_));
                    news = news.max(Some(if leaving { News::Departure } else { News::Any }));
                    link.with_mailbox(&name, |mailbox| mailbox.deliver(entry));
                }
                Ok(Some(Message::Question { name, ticket, question })) => {
                    let answer = status_handlers.answer(&name, self.peer(), &question);
                    link.send(&Message::Answer { ticket, answer });
                }
                Ok(Some(Message::Answer { ticket, answer })) => {
                    link.answers.entry(ticket).and_modify(|slot| *slot = Some(answer));
                    news = news.max(Some(News::Any));
                }
                Ok(Some(Message::Goodbye(notice))) => break notice,
                Err(_) if link.said_goodbye => {
                    break DepartureNotice::new(Departure::Left, "saw this node off", None);
                }
                Err(error) => break broken(&error),
            }
        };
        self.end(&mut link, notice);
        Some(News::Departure)
    }

    /// Pings the member unless we can rely on its monitors, and says how many pings in a row it had
    /// left unanswered.
    pub(super) fn ping(&self, can_rely_on: impl Fn(Peer) -> bool) -> u32 {
        let mut link = lock(&self.link);
        let unanswered = link.unanswered_pings;
        if unanswered > 0 || !link.their_monitors.into_iter().flatten().any(can_rely_on) {
            link.send(&Message::Ping);
            link.unanswered_pings += 1;
        }
        unanswered
    }

    pub(super) fn set_monitors(&self, monitors: Option<Monitors>) {
        let mut link = lock(&self.link);
        if std::mem::replace(&mut link.our_monitors, monitors) != monitors {
            link.send(&Message::Monitors(monitors));
        }
    }

    pub(super) fn alarm(&self) {
        lock(&self.link).send(&Message::Alarm);
    }

    pub(super) fn take_alarm(&self) -> bool {
        std::mem::take(&mut lock(&self.link).has_raised_alarm)
    }

    /// Asks the member to hang up, which it does once it has read all that we sent.
    pub(super) fn say_goodbye(&self, notice: DepartureNotice) {
        let mut link = lock(&self.link);
        link.said_goodbye = true;
        link.send(&Message::Goodbye(notice));
    }

    /// Hangs up on the member. `ours` is what it reads; `theirs` is what callers here are told.
    pub(super) fn dismiss(&self, ours: DepartureNotice, theirs: DepartureNotice) {
        let mut link = lock(&self.link);
        link.send(&Message::Goodbye(ours));
        self.end(&mut link, theirs);
    }

    fn end(&self, link: &mut ControlLink, notice: DepartureNotice) {
        if let Some(wire) = link.wire.take() {
            let lost = self.fate.get_or_init(|| self.lost(notice));
            if lost.departure().is_failure() {
                tracing::warn!("{lost}");
            }
            wire.hang_up();
        }
    }

    /// Announces our arrival, unless a barrier or sync that failed already has.
    pub(crate) fn arrive(&self, kind: SyncKind) {
        let mut link = lock(&self.link);
        if !std::mem::replace(&mut link.tallies[kind as usize].announced, true) {
            link.send(&Message::Arrived(kind));
        }
    }

    pub(crate) fn has_arrived(&self, kind: SyncKind) -> bool {
        lock(&self.link).tallies[kind as usize].theirs > 0
    }

    pub(crate) fn complete(&self, kind: SyncKind) {
        let tally = &mut lock(&self.link).tallies[kind as usize];
        *tally = Tally { announced: false, theirs: tally.theirs.saturating_sub(1) };
    }

    pub(crate) fn send(&self, name: &str, message: Vec<u8>) {
        lock(&self.link)
            .send(&Message::Named { name: name.to_owned(), entry: Entry::Message(message) });
    }

    pub(crate) fn take_message(&self, name: &str) -> Option<Vec<u8>> {
        lock(&self.link).with_mailbox(name, Mailbox::take_message)
    }

    /// Whether the member has closed `name`, or left the job.
    pub(crate) fn gone_from(&self, name: &str) -> Option<PeerLost> {
        let mut link = lock(&self.link);
        let notice = link.with_mailbox(name, |mailbox| mailbox.departure().cloned());
        notice.map(|notice| self.lost(notice)).or_else(|| self.fate().cloned())
    }

    /// Ends our opening of `name`. To be called once for each.
    pub(crate) fn close(&self, name: &str, notice: DepartureNotice) {
        let mut link = lock(&self.link);
        link.send(&Message::Named { name: name.to_owned(), entry: Entry::Departure(notice) });
        link.with_mailbox(name, Mailbox::close);
    }

    /// Puts a question to the member's status handler for `name`. End it with `take_answer`.
    pub(crate) fn ask(&self, name: &str, question: &[u8]) -> Ticket {
        let mut link = lock(&self.link);
        let ticket = link.issue_ticket();
        link.answers.insert(ticket, None);
        link.send(&Message::Question {
            name: name.to_owned(),
            ticket,
            question: question.to_vec(),
        });
        ticket
    }

    pub(crate) fn has_answered(&self, ticket: Ticket) -> bool {
        matches!(lock(&self.link).answers.get(&ticket), Some(Some(_)))
    }

    pub(crate) fn take_answer(&self, ticket: Ticket) -> Option<Vec<u8>> {
        lock(&self.link).answers.remove(&ticket)?
    }

    pub(crate) fn expect_stream(&self) -> Ticket {
        let mut link = lock(&self.link);
        let ticket = link.issue_ticket();
        link.streams.insert(ticket, None);
        ticket
    }

    pub(super) fn expects_stream(&self, ticket: Ticket) -> bool {
        matches!(lock(&self.link).streams.get(&ticket), Some(None))
    }

    pub(super) fn deliver_stream(&self, ticket: Ticket, socket: CloseOnFork) {
        lock(&self.link).streams.entry(ticket).and_modify(|slot| *slot = Some(socket));
    }

    pub(crate) fn take_stream(&self, ticket: Ticket) -> Option<CloseOnFork> {
        lock(&self.link).streams.get_mut(&ticket)?.take()
    }

    pub(crate) fn forget_stream(&self, ticket: Ticket) {
        lock(&self.link).streams.remove(&ticket);
    }
}

fn broken(error: &io::Error) -> DepartureNotice {
    match error.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
            DepartureNotice::new(Departure::Exited, "died without leaving the job", None)
        }
        _ => DepartureNotice::new(Departure::Suspected, format!("cannot be heard: {error}"), None),
    }
}

impl ControlLink {
    fn issue_ticket(&mut self) -> Ticket {
        self.last_ticket = self.last_ticket.wrapping_add(1);
        Ticket(self.last_ticket)
    }

    fn send(&mut self, message: &Message) {
        if let Some(wire) = &mut self.wire {
            // Reading finds the same fault, after whatever the member sent before it.
            let _ = wire.send(&encode(message));
        }
    }

    fn receive(&mut self) -> io::Result<Option<Message>> {
        let Some(wire) = &mut self.wire else { return Ok(None) };
        // As in `send`.
        let _ = wire.flush();
        let Some(message) = wire.receive(MAX_MESSAGE)? else { return Ok(None) };
        self.unanswered_pings = 0;
        decode(&message).map(Some)
    }

    fn with_mailbox<T>(&mut self, name: &str, action: impl FnOnce(&mut Mailbox) -> T) -> T {
        let mut mailbox = self.mailboxes.remove(name).unwrap_or_default();
        let outcome = action(&mut mailbox);
        if !mailbox.is_empty() {
            self.mailboxes.insert(name.to_owned(), mailbox);
        }
        outcome
    }
}
