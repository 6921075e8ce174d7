//! One peer as the control mesh knows it: its connection, its mail and its fate.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use serde::{Deserialize, Serialize};

use super::handshake::Ticket;
use super::heartbeat::Sentries;
use super::key::random;
use super::mailbox::{Mail, Mailbox};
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
    line: Mutex<Line>,
}

#[derive(Debug, Default)]
struct Line {
    /// Until the member's fate is known.
    wire: Option<Wire>,
    unanswered_pings: u32,
    /// Who pings it in our stead, and who we have said pings us in its stead.
    their_sentries: Option<Sentries>,
    our_sentries: Option<Sentries>,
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
    Relieve(Option<Sentries>),
    Alarm,
    Arrived(Rendezvous),
    Mail {
        name: String,
        mail: Mail,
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
    Goodbye(Farewell),
}

/// Barriers and pairwise syncs are counted apart, so that one never satisfies the other.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Rendezvous {
    Sync,
    Barrier,
}

#[derive(Debug, Default)]
struct Tally {
    /// Whether we have announced an arrival that is not yet complete.
    announced: bool,
    /// The member's arrivals that no rendezvous has used yet.
    theirs: u64,
}

/// Why the sender is going, from the job or from one window, table or endpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Farewell {
    departure: Departure,
    /// What the sender did, as the rest of a sentence that starts with its name.
    deed: String,
    exit_status: Option<u8>,
    after: Option<Loss>,
}

impl Farewell {
    pub(crate) fn new(departure: Departure, deed: impl Into<String>, after: Option<Loss>) -> Self {
        /// A deed may quote a user's error, and must fit a control message.
        const LONGEST: usize = 4096;
        let deed = deed.into().chars().take(LONGEST).collect();
        Self { departure, deed, exit_status: None, after }
    }

    /// The farewell of a node whose process exits without dropping it.
    pub(crate) fn on_exit(status: u8, after: Option<Loss>) -> Self {
        let deed = format!("exited with status {status} without leaving the job");
        Self { exit_status: Some(status), ..Self::new(Departure::Exited, deed, after) }
    }

    /// The farewell of something that is being dropped.
    pub(crate) fn on_drop(deed: impl Into<String>, after: Option<Loss>) -> Self {
        if std::thread::panicking() {
            Self::new(Departure::Exited, "panicked", after)
        } else {
            Self::new(Departure::Left, deed, after)
        }
    }
}

impl Member {
    pub(super) fn new(info: NodeInfo, wire: Wire, known_failures: KnownFailures) -> Result<Self> {
        let last_ticket = u128::from_le_bytes(random()?);
        let line = Mutex::new(Line { wire: Some(wire), last_ticket, ..Line::default() });
        let (fate, is_removed) = Default::default();
        Ok(Self { info, fate, is_removed, known_failures, line })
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

    /// Puts the member's name to a farewell.
    pub(crate) fn lost(&self, farewell: Farewell) -> PeerLost {
        let Farewell { departure, deed, exit_status, after } = farewell;
        let NodeInfo { peer, pid, host, .. } = &self.info;
        let story = format!("{peer} (pid {pid} on {host}) {deed}");
        PeerLost::new(
            Loss { peer: *peer, departure, exit_status, story },
            after,
            &self.known_failures,
        )
    }

    /// Reads and writes what the socket allows, and says whom that concerns.
    pub(super) fn serve(&self, status_handlers: &StatusHandlers) -> Option<News> {
        let mut line = lock(&self.line);
        let mut news = None;
        let farewell = loop {
            match line.receive() {
                Ok(None) => return news,
                Ok(Some(Message::Ping)) => line.send(&Message::Pong),
                Ok(Some(Message::Pong)) => {}
                Ok(Some(Message::Relieve(sentries))) => line.their_sentries = sentries,
                Ok(Some(Message::Alarm)) => line.has_raised_alarm = true,
                Ok(Some(Message::Arrived(kind))) => {
                    line.tallies[kind as usize].theirs += 1;
                    news = news.max(Some(News::Any));
                }
                Ok(Some(Message::Mail { name, mail })) => {
                    let leaving = matches!(mail, Mail::Farewell(_));
                    news = news.max(Some(if leaving { News::Departure } else { News::Any }));
                    line.with_mailbox(&name, |mailbox| mailbox.deliver(mail));
                }
                Ok(Some(Message::Question { name, ticket, question })) => {
                    let answer = status_handlers.answer(&name, self.peer(), &question);
                    line.send(&Message::Answer { ticket, answer });
                }
                Ok(Some(Message::Answer { ticket, answer })) => {
                    line.answers.entry(ticket).and_modify(|slot| *slot = Some(answer));
                    news = news.max(Some(News::Any));
                }
                Ok(Some(Message::Goodbye(farewell))) => break farewell,
                Err(_) if line.said_goodbye => {
                    break Farewell::new(Departure::Left, "saw this node off", None);
                }
                Err(error) => break broken(&error),
            }
        };
        self.end(&mut line, farewell);
        Some(News::Departure)
    }

    /// Pings the member unless we can rely on its sentries, and says how many pings in a row it had
    /// left unanswered.
    pub(super) fn ping(&self, can_rely_on: impl Fn(Peer) -> bool) -> u32 {
        let mut line = lock(&self.line);
        let unanswered = line.unanswered_pings;
        if unanswered > 0 || !line.their_sentries.into_iter().flatten().any(can_rely_on) {
            line.send(&Message::Ping);
            line.unanswered_pings += 1;
        }
        unanswered
    }

    pub(super) fn relieve(&self, sentries: Option<Sentries>) {
        let mut line = lock(&self.line);
        if std::mem::replace(&mut line.our_sentries, sentries) != sentries {
            line.send(&Message::Relieve(sentries));
        }
    }

    pub(super) fn alarm(&self) {
        lock(&self.line).send(&Message::Alarm);
    }

    pub(super) fn take_alarm(&self) -> bool {
        std::mem::take(&mut lock(&self.line).has_raised_alarm)
    }

    /// Asks the member to hang up, which it does once it has read all that we sent.
    pub(super) fn say_goodbye(&self, farewell: Farewell) {
        let mut line = lock(&self.line);
        line.said_goodbye = true;
        line.send(&Message::Goodbye(farewell));
    }

    /// Hangs up on the member. `ours` is what it reads; `theirs` is what callers here are told.
    pub(super) fn dismiss(&self, ours: Farewell, theirs: Farewell) {
        let mut line = lock(&self.line);
        line.send(&Message::Goodbye(ours));
        self.end(&mut line, theirs);
    }

    fn end(&self, line: &mut Line, farewell: Farewell) {
        if let Some(wire) = line.wire.take() {
            let lost = self.fate.get_or_init(|| self.lost(farewell));
            if lost.departure().is_failure() {
                tracing::warn!("{lost}");
            }
            wire.hang_up();
        }
    }

    /// Announces our arrival, unless a rendezvous that failed already has.
    pub(crate) fn arrive(&self, kind: Rendezvous) {
        let mut line = lock(&self.line);
        if !std::mem::replace(&mut line.tallies[kind as usize].announced, true) {
            line.send(&Message::Arrived(kind));
        }
    }

    pub(crate) fn has_arrived(&self, kind: Rendezvous) -> bool {
        lock(&self.line).tallies[kind as usize].theirs > 0
    }

    pub(crate) fn complete(&self, kind: Rendezvous) {
        let tally = &mut lock(&self.line).tallies[kind as usize];
        *tally = Tally { announced: false, theirs: tally.theirs.saturating_sub(1) };
    }

    pub(crate) fn send(&self, name: &str, message: Vec<u8>) {
        lock(&self.line)
            .send(&Message::Mail { name: name.to_owned(), mail: Mail::Message(message) });
    }

    pub(crate) fn take_message(&self, name: &str) -> Option<Vec<u8>> {
        lock(&self.line).with_mailbox(name, Mailbox::take_message)
    }

    /// Whether the member has closed `name`, or left the job.
    pub(crate) fn gone_from(&self, name: &str) -> Option<PeerLost> {
        let mut line = lock(&self.line);
        let farewell = line.with_mailbox(name, |mailbox| mailbox.farewell().cloned());
        farewell.map(|farewell| self.lost(farewell)).or_else(|| self.fate().cloned())
    }

    /// Ends our opening of `name`. To be called once for each.
    pub(crate) fn close(&self, name: &str, farewell: Farewell) {
        let mut line = lock(&self.line);
        line.send(&Message::Mail { name: name.to_owned(), mail: Mail::Farewell(farewell) });
        line.with_mailbox(name, Mailbox::close);
    }

    /// Puts a question to the member's status handler for `name`. End it with `take_answer`.
    pub(crate) fn ask(&self, name: &str, question: &[u8]) -> Ticket {
        let mut line = lock(&self.line);
        let ticket = line.issue_ticket();
        line.answers.insert(ticket, None);
        line.send(&Message::Question {
            name: name.to_owned(),
            ticket,
            question: question.to_vec(),
        });
        ticket
    }

    pub(crate) fn has_answered(&self, ticket: Ticket) -> bool {
        matches!(lock(&self.line).answers.get(&ticket), Some(Some(_)))
    }

    pub(crate) fn take_answer(&self, ticket: Ticket) -> Option<Vec<u8>> {
        lock(&self.line).answers.remove(&ticket)?
    }

    pub(crate) fn expect_stream(&self) -> Ticket {
        let mut line = lock(&self.line);
        let ticket = line.issue_ticket();
        line.streams.insert(ticket, None);
        ticket
    }

    pub(super) fn expects_stream(&self, ticket: Ticket) -> bool {
        matches!(lock(&self.line).streams.get(&ticket), Some(None))
    }

    pub(super) fn deliver_stream(&self, ticket: Ticket, socket: CloseOnFork) {
        lock(&self.line).streams.entry(ticket).and_modify(|slot| *slot = Some(socket));
    }

    pub(crate) fn take_stream(&self, ticket: Ticket) -> Option<CloseOnFork> {
        lock(&self.line).streams.get_mut(&ticket)?.take()
    }

    pub(crate) fn forget_stream(&self, ticket: Ticket) {
        lock(&self.line).streams.remove(&ticket);
    }
}

fn broken(error: &io::Error) -> Farewell {
    match error.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
            Farewell::new(Departure::Exited, "died without leaving the job", None)
        }
        _ => Farewell::new(Departure::Suspected, format!("cannot be heard: {error}"), None),
    }
}

impl Line {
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
