//! Seeded runs of three ranks, in which callers give up, transfers fail and a rank may be lost.
//!
//! They use the same calls and the same delivery loop as an engine does.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::network::{Arrival, Shared};
use super::rank::{HANDLER, Held, LIMITS, RANKS, Rank};
use crate::Tag;
use crate::core::credit::Lane;
use crate::core::receive::{Body, Cost};
use crate::core::{Context, Delivery, Envelope, Failure, Kind, Member, Owner, State, Topic};
use crate::data::Data;

const SEEDS: u64 = 400;
const LONGEST: usize = 500;
/// The rank that may be lost.
const VICTIM: u32 = 2;

/// What callers do besides starting requests and waiting for them.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Temper {
    Patient,
    /// They withdraw requests, and have one receive at a time, as blocking calls do.
    Impatient,
    /// They withdraw any of many, after which order means nothing.
    Erratic,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Pending,
    Sent,
    NotSent,
}

struct Message {
    from: u32,
    to: u32,
    /// `None` for an active message.
    tag: Option<u32>,
    length: usize,
    fate: Fate,
    /// When the receive that got it was posted, or its handler ran.
    delivered: Option<u64>,
    is_answered: bool,
}

struct World {
    random: Rng,
    temper: Temper,
    /// Most messages are short, and receives take anything, so that they meet in bursts.
    is_streaming: bool,
    clock: u64,
    /// Deliveries that completed several receives, and backlogs that were started.
    bursts: u64,
    backlogs: u64,
    messages: Vec<Message>,
    /// Who has lost whom.
    parted: BTreeSet<(u32, u32)>,
    /// Before the requests, whose buffers it may borrow.
    ranks: Vec<Rank>,
    sends: Vec<(u32, usize, Held)>,
    receives: Vec<(u32, u64, Held)>,
    network: Shared,
}

fn contents(number: usize, length: usize) -> Vec<u8> {
    let rest = (2..length).map(|n| (n * 7 + number) as u8);
    (number as u16).to_le_bytes().into_iter().chain(rest).collect()
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut random, network) = (Rng::with_seed(!seed), Shared::new(seed));
        Self {
            temper: random.choice([Temper::Patient, Temper::Impatient, Temper::Erratic]).unwrap(),
            is_streaming: random.u8(..4) == 0,
            random,
            clock: 0,
            bursts: 0,
            backlogs: 0,
            messages: Vec::new(),
            parted: BTreeSet::new(),
            ranks: (0..RANKS).map(|us| Rank::new(us, &network)).collect(),
            sends: Vec::new(),
            receives: Vec::new(),
            network,
        }
    }

    fn send(&mut self) {
        let random = &mut self.random;
        let (from, to, number) = (random.u32(..RANKS), random.u32(..RANKS), self.messages.len());
        let length =
            *random.choice(&[2, 40, 41, 48, 49, 56, 57, 100, 101, 128, 300, LONGEST]).unwrap();
        let (to, length) =
            if self.is_streaming && random.u8(..8) > 0 { (0, 2) } else { (to, length) };
        if self.parted.contains(&(from, to)) {
            return;
        }
        let tag = random.u32(..3).checked_sub(1);
        let topic = tag.map_or(Topic::Active(HANDLER), |tag| Topic::Tag(Tag(tag)));
        let is_synchronous = tag.is_some() && random.u8(..8) == 0;
        let kind = if is_synchronous { Kind::SynchronousSend } else { Kind::Send };
        let what = (kind, Envelope::new(Member(to), Context::FIRST, topic));
        let held = self.ranks[from as usize].send(what, &contents(number, length), random.bool());
        let fate = if held.is_some() { Fate::Pending } else { Fate::Sent };
        self.sends.extend(held.map(|held| (from, number, held)));
        self.messages.push(Message {
            from,
            to,
            tag,
            length,
            fate,
            delivered: None,
            is_answered: false,
        });
    }

    fn post(&mut self, at: u32, is_picky: bool) {
        let most = if self.temper == Temper::Impatient || !is_picky { 1 } else { 4 };
        let is_picky = is_picky && !self.is_streaming;
        if self.receives.iter().filter(|receive| receive.0 == at).count() >= most {
            return;
        }
        let random = &mut self.random;
        let from = Some(random.u32(..RANKS)).filter(|_| is_picky && random.bool());
        let tag = Some(random.u32(..2)).filter(|_| is_picky && random.bool());
        let room = if is_picky && random.u8(..10) == 0 { 100 } else { LONGEST };
        let held = self.ranks[at as usize].post(from, tag, (room, random.bool()));
        self.clock += 1;
        self.receives.push((at, self.clock, held));
    }

    fn give_up(&mut self) {
        if self.random.bool() && !self.receives.is_empty() {
            let (at, _, held) = self.receives.remove(self.random.usize(..self.receives.len()));
            self.ranks[at as usize].withdraw(held);
        } else if !self.sends.is_empty() {
            let (from, number, held) = self.sends.remove(self.random.usize(..self.sends.len()));
            let rank = &mut self.ranks[from as usize];
            let is_sent = rank.request(&held).state() == State::Complete;
            let goes_on = !rank.request(&held).is_over() && held.is_owned && self.random.bool();
            self.messages[number].fate =
                if is_sent || goes_on { Fate::Sent } else { Fate::NotSent };
            if goes_on {
                rank.protocol.hand_over(held.id, Owner::NOBODY, Some(held.buffer.keep_alive()));
            } else {
                rank.withdraw(held);
            }
        }
    }

    /// Releases the requests that are over.
    fn collect(&mut self) {
        let is_over =
            |ranks: &[Rank], at: u32, held: &Held| ranks[at as usize].request(held).is_over();
        while let Some(n) = self.sends.iter().position(|it| is_over(&self.ranks, it.0, &it.2)) {
            let (from, number, held) = self.sends.remove(n);
            self.messages[number].fate = match self.ranks[from as usize].request(&held).failure() {
                None => Fate::Sent,
                Some(Failure::Lost(to)) if self.parted.contains(&(from, to.0)) => Fate::NotSent,
                other => panic!("a send came to {other:?}"),
            };
            self.ranks[from as usize].withdraw(held);
        }
        while let Some(n) = self.receives.iter().position(|it| is_over(&self.ranks, it.0, &it.2)) {
            let (at, posted, held) = self.receives.remove(n);
            let rank = &mut self.ranks[at as usize];
            match rank.request(&held).failure() {
                None => {
                    let receipt = rank.protocol.try_collect(held.id).unwrap_or_else(|| {
                        (rank.request(&held).receipt(), rank.protocol.collect(held.id)).0
                    });
                    let message = self.deliver(at, &held.buffer.bytes()[..receipt.length], posted);
                    assert_eq!(receipt.envelope.member().0, message.from);
                    assert_eq!(receipt.envelope.topic(), Topic::Tag(Tag(message.tag.unwrap())));
                    continue;
                }
                Some(Failure::Misfit(it, _)) => assert!(it.length > held.buffer.bytes().len()),
                Some(Failure::Exposed(from) | Failure::Lost(from)) => {
                    assert!(self.parted.contains(&(at, from.0)));
                }
                other => panic!("a receive came to {other:?}"),
            }
            self.ranks[at as usize].withdraw(held);
        }
    }

    fn deliver(&mut self, at: u32, bytes: &[u8], when: u64) -> &Message {
        let number = usize::from(u16::from_le_bytes([bytes[0], bytes[1]]));
        let message = self.messages.get_mut(number).expect("it is a message that was sent");
        assert!(bytes == contents(number, message.length), "message {number} is damaged");
        assert_eq!((message.to, message.delivered.replace(when)), (at, None));
        message
    }

    /// Lets a few frames of one pair arrive, or ends one transfer. False if there was neither.
    fn carry(&mut self) -> bool {
        let mut network = self.network.lock();
        let is_live = |pair: &(u32, u32)| !self.parted.contains(&(pair.1, pair.0));
        let queues = network.frames.iter().filter(|(pair, it)| !it.is_empty() && is_live(pair));
        let pairs: Vec<_> = queues.map(|(&pair, _)| pair).collect();
        let choices = pairs.len() + network.transfers.len();
        if choices == 0 {
            return false;
        }
        let choice = self.random.usize(..choices);
        let (at, arrivals) = match pairs.get(choice) {
            Some(&(from, at)) => {
                let queue = network.frames.get_mut(&(from, at)).unwrap();
                let frames = queue.drain(..self.random.usize(1..=queue.len().min(3)));
                (at, frames.map(|frame| Arrival::Frame(from, frame)).collect())
            }
            None => {
                let transfer = network.transfers.remove(choice - pairs.len());
                let ((at, with), result) = (transfer.pair, network.perform(&transfer));
                (at, [Arrival::Finished(with, transfer.token, result)].into())
            }
        };
        network.arrivals.insert(at, arrivals);
        drop(network);
        loop {
            let before = self.ranks[at as usize].protocol.outcomes;
            match self.ranks[at as usize].deliver() {
                Delivery::Nothing => return true,
                Delivery::Handled => {
                    self.bursts +=
                        u64::from(self.ranks[at as usize].protocol.outcomes > before + 1);
                }
                Delivery::Active => self.run_handler(at),
                Delivery::Trouble(_) => panic!("a frame was refused"),
            }
            self.ranks[at as usize].flush();
        }
    }

    /// A request is answered with its own payload.
    fn run_handler(&mut self, at: u32) {
        let active = &self.ranks[at as usize].active;
        let (envelope, payload) = (active.envelope, active.payload().to_vec());
        if let Topic::Active(_) = envelope.topic() {
            self.clock += 1;
            self.deliver(at, &payload, self.clock);
            let Rank { protocol, transports, .. } = &mut self.ranks[at as usize];
            protocol.reply(transports, (envelope.member(), HANDLER), &Data::new(&payload));
            protocol.sessions.repay_active(envelope.member());
        } else {
            let number = usize::from(u16::from_le_bytes([payload[0], payload[1]]));
            assert!(payload == contents(number, self.messages[number].length));
            assert!(!std::mem::replace(&mut self.messages[number].is_answered, true));
        }
    }

    /// One side gives the other up. That side runs on, as a suspected process may.
    fn part(&mut self, (us, them): (u32, u32)) {
        if self.parted.insert((us, them)) {
            self.ranks[us as usize].lose(Member(them), true);
        }
    }

    fn check_bounds(&self) {
        for Rank { protocol, .. } in &self.ranks {
            let mut held = [(0, 0); RANKS as usize];
            for (_, message) in protocol.contexts.iter() {
                let (count, bytes) = &mut held[message.receipt.envelope.member().index()];
                match &message.body {
                    // A message that a receive gave back has been paid for once already.
                    Body::Complete(_, Cost::Nothing) => {}
                    Body::Complete(all, Cost::Eager) => {
                        (*count, *bytes) = (*count + 1, *bytes + all.len());
                    }
                    _ => *count += 1,
                }
            }
            let window = LIMITS.window(Lane::Tagged);
            assert!(held.iter().all(|it| it.0 <= window.messages && it.1 <= window.bytes));
        }
    }

    fn run(&mut self) {
        let links = [(0, VICTIM), (VICTIM, 0), (1, VICTIM), (VICTIM, 1)];
        let has_a_loss = self.random.u8(..3) == 0;
        for _ in 0..600 {
            self.clock += 1;
            let (rank, link) = (self.random.u32(..RANKS), self.random.choice(links).unwrap());
            match self.random.u8(..100) {
                0..10 if self.is_streaming => (0..4).for_each(|_| self.send()),
                0..10 => self.send(),
                10..20 if self.is_streaming => {
                    self.collect();
                    (0..4).for_each(|_| self.post(0, true));
                }
                10..20 => self.post(rank, true),
                20..26 if self.temper != Temper::Patient => self.give_up(),
                26 if has_a_loss && self.clock > 200 => self.part(link),
                27..32 => self.collect(),
                32..37 => self.ranks[rank as usize].flush(),
                37..40 => {
                    let has_copied = self.ranks[rank as usize].start_backlogs(self.random.bool());
                    self.backlogs += u64::from(has_copied);
                }
                40..95 => drop(self.carry()),
                _ => self.send(),
            }
            self.check_bounds();
        }
        links.into_iter().filter(|_| has_a_loss).for_each(|link| self.part(link));

        // From here on, receives take whatever is left.
        self.network.lock().refusals = u32::MAX;
        let mut idle_rounds = 0;
        while idle_rounds < 3 {
            self.clock += 1;
            let finished =
                |ranks: &[Rank]| ranks.iter().map(|it| it.protocol.outcomes).sum::<u64>();
            let before = finished(&self.ranks);
            self.collect();
            let is_stuck = |ranks: &[Rank], (at, _, held): &(u32, u64, Held)| {
                ranks[*at as usize].request(held).unmatched().is_some()
            };
            while let Some(n) = self.receives.iter().rposition(|it| is_stuck(&self.ranks, it)) {
                let (at, _, held) = self.receives.remove(n);
                self.ranks[at as usize].withdraw(held);
            }
            (0..RANKS).for_each(|at| self.post(at, false));
            self.ranks.iter_mut().for_each(Rank::flush);
            idle_rounds =
                if self.carry() || finished(&self.ranks) > before { 0 } else { idle_rounds + 1 };
        }
        for (at, _, held) in std::mem::take(&mut self.receives) {
            self.ranks[at as usize].withdraw(held);
        }
    }

    fn check_end(&self) {
        let is_ordered = self.temper != Temper::Erratic;
        let mut last = BTreeMap::new();
        for (number, message) in self.messages.iter().enumerate() {
            let Message { from, to, tag, fate, delivered, is_answered, .. } = *message;
            assert_ne!(fate, Fate::Pending, "message {number} hangs");
            assert!(fate == Fate::Sent || delivered.is_none(), "{number} was not sent, and came");
            if fate == Fate::Sent && !self.parted.contains(&(from, to)) {
                assert!(delivered.is_some(), "message {number} is lost");
                assert!(tag.is_some() || is_answered, "the reply to {number} is lost");
            }
            if let Some(when) = delivered.filter(|_| tag.is_none() || is_ordered) {
                let before = last.insert((from, to, tag), when);
                assert!(before < Some(when), "message {number} overtook another");
            }
        }
        for (us, Rank { protocol, .. }) in (0..).zip(&self.ranks) {
            assert!(protocol.requests.iter().next().is_none() && !protocol.contexts.has_messages());
            let live = protocol.sessions.iter().filter(|it| !self.parted.contains(&(us, it.0.0)));
            for (_, session) in live {
                assert!(session.incoming.is_empty() && session.in_bulk.is_empty());
                for lane in Lane::ALL {
                    let (window, credit) =
                        (LIMITS.window(lane), session.lanes[lane as usize].credit);
                    assert!(window.covers(credit), "credit has been made up");
                    assert!(credit.plus(LIMITS.batch(lane)).covers(window), "credit has been lost");
                }
            }
        }
        let network = self.network.lock();
        assert!(network.grants.is_empty() && network.transfers.is_empty());
        assert!(network.lent.is_empty() || !self.parted.is_empty(), "a buffer has leaked");
    }
}

#[test]
fn what_is_sent_arrives_whole_once_and_in_order_and_no_transfer_outlives_its_buffer() {
    let seeds = std::env::var("FARSIDE_TEST_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    let (mut delivered, mut in_bulk, mut bursts, mut backlogs) = (0, 0, 0, 0);
    for seed in 0..seeds {
        let mut world = World::new(seed);
        let run = std::panic::AssertUnwindSafe(|| {
            world.run();
            world.check_end();
        });
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed}, {:?}", world.temper);
        delivered += world.messages.iter().filter(|it| it.delivered.is_some()).count() as u64;
        let sessions = world.ranks.iter().flat_map(|rank| rank.protocol.sessions.iter());
        in_bulk += sessions.map(|(_, it)| it.connection.counters.bulk_bytes.get()).sum::<u64>();
        (bursts, backlogs) = (bursts + world.bursts, backlogs + world.backlogs);
    }
    assert!(delivered > 20 * seeds && in_bulk > 1000 * seeds, "the runs did too little");
    assert!(bursts > seeds / 10 && backlogs > seeds / 4, "{bursts} bursts, {backlogs} backlogs");
}
