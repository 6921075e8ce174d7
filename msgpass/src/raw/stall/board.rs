//! What an endpoint shows the control thread.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use farside_fabric::internal::job::{PeerMap, StatusHandler, decode, encode};
use farside_fabric::internal::progress::Signal;
use serde::{Deserialize, Serialize};

use crate::core::{Counters, Sessions};
use crate::raw::Commands;
use crate::stall::Traffic;
use crate::{NodeId, Peer};

/// Nothing here guards other data, so every access is relaxed.
#[derive(Debug)]
pub(crate) struct Board {
    us: NodeId,
    counters: PeerMap<Arc<Counters>>,
    /// Set by every step, and cleared by the control thread, so that a step reads no clock.
    has_stepped: AtomicBool,
    is_listening: AtomicBool,
    /// The serial of the wait for which the notes hold a verdict, or zero.
    verdict_for: AtomicU64,
    notes: Mutex<Notes>,
    /// To wake the endpoint by.
    commands: Arc<Commands>,
}

#[derive(Debug)]
struct Notes {
    /// No step has been taken since.
    last_seen: Instant,
    /// Those of the threads that are in a call, by serial. Peers are told of the oldest.
    waits: BTreeMap<u64, (Wait, Instant)>,
    /// The frames that had come when one of those was last published.
    frames_received: u64,
    /// What the handles' futures wait for.
    futures: Option<(Wait, Instant)>,
    last_serial: u64,
    verdict: Option<Verdict>,
    /// The serial of the last wait that a verdict named. Its rank is about to go on.
    ended: Option<u64>,
}

/// A wait, in terms that mean the same on every node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Wait {
    /// The first few things that it is for: what, from whom, and where it was posted.
    pub(crate) items: Vec<(String, Option<NodeId>, String)>,
    pub(crate) more: usize,
    /// It cannot end until, from each of these sets, some node does something. It is empty if the
    /// wait could end without that.
    pub(crate) needs: Vec<Vec<NodeId>>,
    pub(crate) collective: Option<Call>,
    pub(crate) is_closing: bool,
    /// Tells it from the endpoint's other waits.
    pub(crate) serial: u64,
    /// What had passed to and from each node when this was written, if only a frame can end it.
    pub(crate) frames: Option<BTreeMap<NodeId, Frames>>,
}

impl Wait {
    /// Its needs, if they are sure to stay as they are until a frame comes.
    pub(super) fn proved_needs(&self) -> &[Vec<NodeId>] {
        if self.frames.is_some() { &self.needs } else { &[] }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Frames {
    pub(super) sent: u64,
    pub(super) given: u64,
}

impl Frames {
    /// What the other end counts when none is on its way.
    pub(super) fn mirrored(self) -> Self {
        Self { sent: self.given, given: self.sent }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Question {
    Status,
    /// The same, once the wait that this names has been told to end.
    End(Verdict),
}

/// A deadlock that has been proved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Verdict {
    /// The serials of the waits that are to end.
    pub(super) ended: BTreeMap<NodeId, u64>,
    pub(super) cycle: Vec<NodeId>,
    /// The first few in the cycle, and how long each has lasted.
    pub(super) waits: Vec<(NodeId, Wait, Duration)>,
}

/// One rank's call of a collective.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(super) communicator: String,
    pub(super) sequence: u32,
    pub(super) what: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Answer {
    /// With the node that asked.
    pub(super) frames_sent: u64,
    pub(super) frames_received: u64,
    pub(super) doing: Doing,
    /// Whether it has found nothing to poll, and waits to be woken.
    pub(super) is_asleep: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Doing {
    Waiting(Wait, Duration),
    Listening,
    /// It has taken no step for at least this long.
    Elsewhere(Duration),
}

impl Board {
    pub(crate) fn new(us: NodeId, sessions: &Sessions, commands: Arc<Commands>) -> Self {
        let (last_seen, (waits, futures, last_serial, verdict, ended)) =
            (Instant::now(), Default::default());
        let connections = sessions.iter().map(|(_, session)| &session.connection);
        Self {
            us,
            counters: connections.map(|it| (it.peer.id(), it.counters.clone())).collect(),
            has_stepped: AtomicBool::new(false),
            is_listening: AtomicBool::new(false),
            verdict_for: AtomicU64::new(0),
            notes: Mutex::new(Notes {
                last_seen,
                waits,
                frames_received: 0,
                futures,
                last_serial,
                verdict,
                ended,
            }),
            commands,
        }
    }

    #[inline(always)]
    pub(crate) fn note_progress(&self) {
        self.has_stepped.store(true, Relaxed);
    }

    /// Whether a frame would wake a thread that handles it.
    #[inline(always)]
    pub(crate) fn set_listening(&self, is_listening: bool) {
        self.is_listening.store(is_listening, Relaxed);
    }

    /// A wait that is not `quiet` may be about to end, and so is part of no deadlock.
    pub(crate) fn publish(&self, mut wait: Wait, since: Instant, quiet: bool) {
        if !quiet {
            wait.needs.clear();
        }
        let mut notes = self.notes();
        notes.frames_received = self.frames_received();
        notes.waits.insert(wait.serial, (wait, since));
    }

    fn frames_received(&self) -> u64 {
        self.counters.iter().map(|counters| counters.read().frames_received).sum()
    }

    pub(crate) fn publish_futures(&self, futures: Option<(Wait, Instant)>) {
        self.notes().futures = futures;
    }

    /// Gives a wait its serial. `afterwards` is raised when it is over.
    pub(crate) fn open_notice(self: Arc<Self>, afterwards: Option<Arc<Signal>>) -> Notice {
        let mut notes = self.notes();
        notes.last_serial += 1;
        let serial = notes.last_serial;
        drop(notes);
        Notice { board: self, serial, afterwards }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.notes().waits.is_empty()
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One wait's place on the board, which it leaves also after a panic.
pub(crate) struct Notice {
    board: Arc<Board>,
    pub(crate) serial: u64,
    afterwards: Option<Arc<Signal>>,
}

impl Notice {
    /// Whether a peer has proved that the wait is in a deadlock.
    pub(crate) fn has_verdict(&self) -> bool {
        self.board.verdict_for.load(Relaxed) == self.serial
    }

    pub(crate) fn take_verdict(&self) -> Option<Verdict> {
        let mut notes = self.board.notes();
        let verdict = notes.verdict.take_if(|_| self.has_verdict())?;
        self.board.verdict_for.store(0, Relaxed);
        Some(verdict)
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        self.board.notes().waits.remove(&self.serial);
        self.take_verdict();
        self.afterwards.iter().for_each(|signal| signal.raise());
    }
}

impl StatusHandler for Board {
    fn sample(&self) -> bool {
        let (mut notes, is_listening) = (self.notes(), self.is_listening.load(Relaxed));
        if self.has_stepped.swap(false, Relaxed) || is_listening {
            notes.last_seen = Instant::now();
        }
        is_listening
    }

    fn answer(&self, asker: Peer, question: &[u8]) -> Vec<u8> {
        self.sample();
        let mut notes = self.notes();
        if let Ok(Question::End(verdict)) = decode(question)
            && let Some(&serial) = verdict.ended.get(&self.us)
            && notes.waits.contains_key(&serial)
        {
            (notes.ended, notes.verdict) = (Some(serial), Some(verdict));
            self.verdict_for.store(serial, Relaxed);
            self.commands.push(|_| {});
        }
        let is_asleep = self.is_listening.load(Relaxed);
        let doing = match notes.waits.values().next().or(notes.futures.as_ref()) {
            Some((wait, since)) if Some(wait.serial) == notes.ended => {
                Doing::Waiting(Wait { frames: None, ..wait.clone() }, since.elapsed())
            }
            // Its thread may still be at work on what has come, as on a very long copy.
            Some((wait, since))
                if !notes.waits.is_empty() && notes.frames_received != self.frames_received() =>
            {
                Doing::Waiting(Wait { needs: Vec::new(), ..wait.clone() }, since.elapsed())
            }
            Some((wait, since)) => Doing::Waiting(wait.clone(), since.elapsed()),
            None if is_asleep => Doing::Listening,
            None => Doing::Elsewhere(notes.last_seen.elapsed()),
        };
        let Some(traffic) = self.counters.find(asker.id()).map(|counters| counters.read()) else {
            return Vec::new();
        };
        let Traffic { frames_sent, frames_received, .. } = traffic;
        encode(&Answer { frames_sent, frames_received, doing, is_asleep })
    }
}
