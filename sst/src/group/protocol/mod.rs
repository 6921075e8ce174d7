//! One member's part in a group, with no clock and no I/O but through its [`Wire`]s.
//!
//! Each two members have a [`ring`] each way, which carries everything in order: messages, the
//! counters of their [`order`], the [`change`] of view, and a joiner's state. A member always reads
//! its rings to the end, and holds senders back by what it acknowledges. So a slow application
//! never keeps a view from changing.

mod change;
mod deliveries;
mod link;
mod order;
mod records;
mod ring;
mod state;
mod views;

use farside_fabric::internal::job::decode;
use serde::{Deserialize, Serialize};

use self::change::{Change, Ranks};
use self::deliveries::Deliveries;
pub(super) use self::deliveries::Pulled;
use self::link::Control;
pub(super) use self::link::{Closing, Link, Wire};
use self::order::{Order, Status};
pub(super) use self::records::SHORT;
use self::records::{Kind, Records};
pub(super) use self::ring::Ring;
use self::state::Awaited;
#[cfg(test)]
use super::simulation::planted;
use crate::group::Message;
use crate::{Peer, PeerLost};

pub(super) const MAX_MEMBERS: usize = Ranks::CAPACITY;

/// One stay in a group. A process that leaves and joins again has a new incarnation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct MemberId {
    pub(super) peer: Peer,
    pub(super) incarnation: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Limits {
    /// The size of each ring, and of the messages of ours that may await delivery.
    pub(super) ring_bytes: usize,
    /// While more than this is waiting to be pulled, we acknowledge nothing.
    pub(super) backlog_bytes: usize,
}

/// Mistakes that the simulation plants, to show that it would find them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bug {
    HeaderFirst,
    DeliversWhatOnlyWeHave,
    AcknowledgesDuringAChange,
    HalfIsAMajority,
    LeaderDecidesAlone,
    SuccessorStartsAfresh,
    CutsAtTheMost,
    ForgetsLeftovers,
}

#[cfg(not(test))]
#[inline(always)]
const fn planted(_: Bug) -> bool {
    false
}

#[derive(Debug)]
pub(super) struct Protocol<W> {
    us: MemberId,
    limits: Limits,
    pub(super) links: Vec<Link<W>>,
    phase: Phase,
    deliveries: Deliveries,
    /// Messages that were accepted during a change, for the next view.
    held: Records,
    awaited: Awaited,
    /// The joiners that we have yet to give the state, and the view that it is of.
    owed: Vec<(MemberId, u64)>,
    is_discarding: bool,
    is_leaving: bool,
    /// How many of our messages were accepted, and how many of those are certain to be delivered.
    pub(super) accepted: u64,
    pub(super) confirmed: u64,
    /// Of a member, to explain why we have stopped.
    pub(super) last_loss: Option<PeerLost>,
    /// Whether anything has happened since the last step drew its conclusions.
    is_dirty: bool,
}

#[derive(Debug)]
enum Phase {
    /// With the last view that we said we were ready for.
    Joining(Option<u64>),
    Member(Box<CurrentView>),
    Over(End),
}

#[derive(Debug)]
struct CurrentView {
    view: u64,
    members: Vec<MemberId>,
    us: usize,
    order: Order,
    suspects: Ranks,
    change: Option<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    Left,
    /// We could reach only so many members of that view, of that size.
    Minority {
        view: u64,
        reached: usize,
        size: usize,
    },
    /// The others went on to that view without us.
    Excluded {
        view: u64,
    },
}

/// The peer sent something that no member would.
struct Malformed;

impl<W: Wire> Protocol<W> {
    /// One that is yet to join, or to [`found`](Self::found) the group.
    pub(super) fn new(us: MemberId, limits: Limits) -> Self {
        Self {
            us,
            limits,
            links: Vec::new(),
            phase: Phase::Joining(None),
            deliveries: Deliveries::default(),
            held: Records::default(),
            awaited: Awaited::default(),
            owed: Vec::new(),
            is_discarding: false,
            is_leaving: false,
            accepted: 0,
            confirmed: 0,
            last_loss: None,
            is_dirty: true,
        }
    }

    pub(super) fn add_link(&mut self, id: MemberId, wire: W) {
        let mut link = Link::new(id, wire, self.limits.ring_bytes / 8);
        match &self.phase {
            Phase::Joining(_) => {}
            Phase::Member(current) => link.tell(&current.hello()),
            Phase::Over(_) => link.closing = Some(Closing::Abrupt),
        }
        self.links.push(link);
        self.is_dirty = true;
    }

    /// The view that we are in, which may be ahead of the last that was pulled.
    pub(super) fn view(&self) -> Option<(u64, &[MemberId])> {
        let Phase::Member(current) = &self.phase else { return None };
        Some((current.view, &current.members))
    }

    #[inline]
    pub(super) fn end(&self) -> Option<End> {
        if let Phase::Over(end) = self.phase { Some(end) } else { None }
    }

    /// Accepts a message, unless too many of ours await delivery. Any one will do if none does.
    #[inline]
    pub(super) fn try_send(&mut self, payload: &[u8]) -> bool {
        let Phase::Member(current) = &mut self.phase else { return false };
        let waiting = current.order.unconfirmed() + self.held.size();
        if waiting > 0 && waiting + Records::size_of(payload.len()) > self.limits.ring_bytes {
            return false;
        }
        match current.change {
            None => current.multicast(&mut self.links, payload),
            Some(_) => self.held.push(Kind::Message, 0, payload),
        }
        self.accepted += 1;
        // Nothing follows from it until another member answers.
        self.is_dirty |= current.members.len() == 1;
        true
    }

    /// Whether [`pull`](Self::pull) has anything to give.
    #[inline(always)]
    pub(super) fn can_pull(&self) -> bool {
        !self.deliveries.state.is_empty()
            || self.deliveries.size() > 0 && self.awaited.donor().is_none()
    }

    pub(super) fn pull(&mut self) -> Option<Pulled> {
        if self.is_taking_state() {
            return self.pull_state();
        }
        self.pull_message().map(Pulled::Message).or_else(|| self.deliveries.pull_notice())
    }

    /// As [`pull`](Self::pull), if that would give a message.
    #[inline(always)]
    pub(super) fn pull_message(&mut self) -> Option<Message> {
        if self.is_taking_state() {
            return None;
        }
        // This may be the one that ends it.
        self.is_dirty |= self.is_behind();
        self.deliveries.pull_message()
    }

    #[inline(always)]
    fn is_taking_state(&self) -> bool {
        !self.deliveries.state.is_empty() || self.awaited.donor().is_some()
    }

    /// Whether the application has so much to pull that it holds the group back.
    #[inline]
    pub(super) fn is_behind(&self) -> bool {
        self.deliveries.size() > self.limits.backlog_bytes
    }

    /// Nothing more will be pulled, so what waits to be holds nobody back.
    pub(super) fn discard_deliveries(&mut self) {
        (self.is_discarding, self.is_dirty) = (true, true);
    }

    /// Asks to leave as soon as our messages are delivered. No more may be sent.
    pub(super) fn leave(&mut self) {
        self.is_leaving = true;
        self.discard_deliveries();
    }

    /// The members that hold up the change of view, or else the next message.
    pub(super) fn laggards(&self) -> Vec<MemberId> {
        let Phase::Member(current) = &self.phase else { return Vec::new() };
        let ranks = match &current.change {
            Some(change) => change.silent().filter(|&it| !current.suspects.contains(it)).collect(),
            None => current.order.laggards(),
        };
        ranks.into_iter().map(|rank| current.members[rank]).collect()
    }

    /// Reads the rings, draws conclusions, and writes. True if anything moved.
    #[inline]
    pub(super) fn step(&mut self) -> bool {
        for position in 0..self.links.len() {
            let link = &mut self.links[position];
            // First, so that what it wrote before it went is still read.
            let is_lost = link.wire.is_lost();
            let read = link.receive().or(Err(Malformed));
            let handled = if link.inbox.is_empty() { Ok(()) } else { self.handle_inbox(position) };
            if is_lost || read.and(handled).is_err() {
                self.links[position].closing = Some(Closing::Abrupt);
                self.is_dirty = true;
            }
        }
        self.flush()
    }

    /// The part of a step that does not read.
    #[inline(always)]
    pub(super) fn flush(&mut self) -> bool {
        let mut moved = self.is_dirty;
        while std::mem::take(&mut self.is_dirty) {
            self.conclude();
        }
        let status = match &self.phase {
            Phase::Member(current) => Some(current.order.status()),
            _ => None,
        };
        let mut is_any_closing = false;
        for link in &mut self.links {
            if let (Some(status), Some(_)) = (status, link.rank) {
                link.tell_status(status);
            }
            moved |= link.send();
            is_any_closing |= link.closing.is_some();
        }
        if moved && is_any_closing {
            self.close_links();
        }
        moved
    }

    #[cold]
    fn close_links(&mut self) {
        let is_done = |link: &mut Link<W>| match link.closing {
            Some(Closing::Graceful) => link.is_drained(),
            closing => closing.is_some(),
        };
        for link in self.links.extract_if(.., is_done) {
            let lost = link.wire.close(link.closing.unwrap_or(Closing::Abrupt));
            self.last_loss = lost.filter(|_| link.rank.is_some()).or(self.last_loss.take());
        }
    }

    #[inline(never)]
    fn handle_inbox(&mut self, position: usize) -> Result<(), Malformed> {
        loop {
            let link = &mut self.links[position];
            let Some(record) = link.inbox.front() else { return Ok(()) };
            self.is_dirty = true;
            let sender = match &mut self.phase {
                Phase::Member(it) if link.view == it.view => link.rank.map(|rank| (it, rank)),
                _ => None,
            };
            match (record.kind, sender) {
                (Kind::Message, Some((_, rank))) if record.rank != rank => return Err(Malformed),
                (Kind::Message, Some((it, rank))) => {
                    it.order.handle_messages(rank, &mut link.inbox);
                    continue;
                }
                (Kind::Status, Some((it, rank))) => {
                    let have = u64::from_ne_bytes(record.bytes.try_into().or(Err(Malformed))?);
                    it.order.handle_status(rank, Status { clock: record.number, have });
                }
                (Kind::Message | Kind::Status, None) => {}
                (Kind::Chunk, _) => {
                    let (view, chunk) = (record.number, record.bytes.to_vec());
                    self.handle_chunk(position, view, chunk);
                }
                (Kind::Control, _) => {
                    let control: Control = decode(record.bytes).or(Err(Malformed))?;
                    self.handle_control(position, control)?;
                }
            }
            self.links[position].inbox.pop();
        }
    }

    #[inline(never)]
    fn conclude(&mut self) {
        let is_behind = self.is_behind() && !self.is_discarding;
        let Phase::Member(current) = &mut self.phase else { return self.get_ready() };
        if !is_behind && (current.change.is_none() || planted(Bug::AcknowledgesDuringAChange)) {
            current.order.acknowledge();
        }
        let stable = current.order.stable();
        self.confirmed += current.order.release(stable, &mut self.deliveries);
        if self.is_discarding {
            self.deliveries.clear();
        }
        let is_steady = current.change.is_none()
            && current.suspects.len() == 0
            && self.links.iter().all(|link| link.rank.is_some() && link.closing.is_none());
        if !is_steady || self.is_discarding {
            self.change_view();
        }
    }
}

impl CurrentView {
    #[inline(always)]
    fn multicast<W: Wire>(&mut self, links: &mut [Link<W>], payload: &[u8]) {
        let (round, record) = self.order.add_own(payload);
        for link in links.iter_mut().filter(|link| link.rank.is_some()) {
            link.post(record);
            // The message says as much.
            link.told.clock = round;
        }
    }

    fn hello(&self) -> Control {
        Control::Hello { view: self.view, members: self.members.clone() }
    }
}
