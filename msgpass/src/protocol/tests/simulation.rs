//! Seeded runs of three ranks, in which callers give up, transfers fail and a rank may be lost.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::network::Shared;
use super::rank::{HANDLER, Held, LIMITS, RANKS, Rank};
use crate::Tag;
use crate::buffer::Element;
use crate::matching::{Context, Member, Topic};
use crate::protocol::inbound::Body;
use crate::protocol::{Envelope, Failure, Lane, Mode, Outcome};

const SEEDS: u64 = 400;
const LONGEST: usize = 500;
/// The rank that may be lost.
const VICTIM: u32 = 2;

/// What callers do besides starting operations and waiting for them.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Temper {
    Patient,
    /// They withdraw operations, and have one receive at a time, as blocking calls do.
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
    clock: u64,
    messages: Vec<Message>,
    /// Who has lost whom.
    parted: BTreeSet<(u32, u32)>,
    /// Before the operations, whose buffers it may hold loans of.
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
            random,
            clock: 0,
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
        if self.parted.contains(&(from, to)) {
            return;
        }
        let length = *random.choice(&[2, 40, 41, 56, 57, 100, 101, 128, 300, LONGEST]).unwrap();
        let tag = random.u32(..3).checked_sub(1);
        let envelope = match tag {
            None => Envelope::Request(HANDLER),
            Some(tag) => Envelope::Matched(Context::FIRST, Topic::Tag(Tag(tag)), Element::OPAQUE),
        };
        let mode =
            if tag.is_some() && random.u8(..8) == 0 { Mode::Synchronous } else { Mode::Standard };
        let (address, how) = ((Member(to), envelope), (mode, random.bool()));
        let held = self.ranks[from as usize].send(address, contents(number, length), how);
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
        if self.receives.iter().filter(|receive| receive.0 == at).count() >= most {
            return;
        }
        let random = &mut self.random;
        let from = Some(random.u32(..RANKS)).filter(|_| is_picky && random.bool());
        let tag = Some(random.u32(..2)).filter(|_| is_picky && random.bool());
        let room = if is_picky && random.u8(..10) == 0 { 100 } else { LONGEST };
        let held = self.ranks[at as usize].post(from, tag, (room, random.bool()));
        self.receives.push((at, self.clock, held));
    }

    fn give_up(&mut self) {
        if self.random.bool() && !self.receives.is_empty() {
            let (at, _, held) = self.receives.remove(self.random.usize(..self.receives.len()));
            self.ranks[at as usize].withdraw(held);
        } else if !self.sends.is_empty() {
            let (from, number, held) = self.sends.remove(self.random.usize(..self.sends.len()));
            let rank = &mut self.ranks[from as usize];
            let is_sent = rank.protocol.operation(held.id).unwrap().outcome == Some(Outcome::Sent);
            let goes_on = held.is_owned && self.random.bool();
            self.messages[number].fate =
                if is_sent || goes_on { Fate::Sent } else { Fate::NotSent };
            if goes_on {
                rank.protocol.abandon(held.id, Some(Box::new(held.buffer)));
                rank.flush();
            } else {
                rank.withdraw(held);
            }
        }
    }

    /// Releases the operations that have their outcomes.
    fn collect(&mut self) {
        let outcome = |ranks: &[Rank], at: u32, held: &Held| {
            ranks[at as usize].protocol.operation(held.id).unwrap().outcome
        };
        while let Some(n) =
            self.sends.iter().position(|it| outcome(&self.ranks, it.0, &it.2).is_some())
        {
            let (from, number, held) = self.sends.remove(n);
            self.messages[number].fate = match outcome(&self.ranks, from, &held).unwrap() {
                Outcome::Sent => Fate::Sent,
                Outcome::Failed(Failure::Lost(to)) if self.parted.contains(&(from, to.0)) => {
                    Fate::NotSent
                }
                other => panic!("a send came to {other:?}"),
            };
            self.ranks[from as usize].withdraw(held);
        }
        while let Some(n) =
            self.receives.iter().position(|it| outcome(&self.ranks, it.0, &it.2).is_some())
        {
            let (at, posted, held) = self.receives.remove(n);
            match outcome(&self.ranks, at, &held).unwrap() {
                Outcome::Received(receipt) => {
                    let message = self.deliver(at, &held.buffer.bytes[..receipt.length], posted);
                    assert_eq!(receipt.label.from.0, message.from);
                    assert_eq!(receipt.label.topic, Topic::Tag(Tag(message.tag.unwrap())));
                    self.ranks[at as usize].protocol.collect(held.id);
                    continue;
                }
                Outcome::Failed(Failure::Misfit(it, _)) => {
                    assert!(it.length > held.buffer.bytes.len());
                }
                Outcome::Failed(Failure::Abandoned(from) | Failure::Lost(from)) => {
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

    /// Hands over one frame, or ends one transfer. False if there was neither.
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
        let Some(&(from, at)) = pairs.get(choice) else {
            let transfer = network.transfers.remove(choice - pairs.len());
            let (result, rank) =
                (network.perform(&transfer), &mut self.ranks[transfer.pair.0 as usize]);
            drop(network);
            rank.protocol.handle_finished(Member(transfer.pair.1), transfer.token, result);
            rank.flush();
            return true;
        };
        let frame = network.frames.get_mut(&(from, at)).unwrap().pop_front().unwrap();
        drop(network);
        match self.ranks[at as usize].protocol.handle_frame(Member(from), &frame).unwrap() {
            Some(call) if call.is_request => {
                self.deliver(at, &call.payload, self.clock);
                let sessions = &mut self.ranks[at as usize].protocol.sessions;
                sessions.queue_reply(Member(from), HANDLER, &call.payload);
                sessions.repay_request(Member(from));
            }
            Some(reply) => {
                let number = usize::from(u16::from_le_bytes([reply.payload[0], reply.payload[1]]));
                assert!(*reply.payload == contents(number, self.messages[number].length));
                assert!(!std::mem::replace(&mut self.messages[number].is_answered, true));
            }
            None => {}
        }
        self.ranks[at as usize].flush();
        true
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
            // A message that a receive gave back has been paid for once already.
            for inbound in protocol.inbounds.values().filter(|it| it.cost.messages > 0) {
                let (count, bytes) = &mut held[inbound.receipt.label.from.index()];
                *count += 1;
                if let (Body::Whole(whole), Temper::Patient) = (&inbound.body, self.temper) {
                    *bytes += whole.len();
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
                0..10 => self.send(),
                10..20 => self.post(rank, true),
                20..26 if self.temper != Temper::Patient => self.give_up(),
                26 if has_a_loss && self.clock > 200 => self.part(link),
                27..32 => self.collect(),
                32..37 => self.ranks[rank as usize].flush(),
                _ => drop(self.carry()),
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
                ranks[*at as usize].protocol.operation(held.id).unwrap().unmatched().is_some()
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
            assert!(protocol.operations.is_empty() && protocol.inbounds.is_empty());
            let live = protocol.sessions.iter().filter(|it| !self.parted.contains(&(us, it.0.0)));
            for (_, session) in live {
                assert!(session.incoming.is_empty() && session.in_bulk.is_empty());
                for lane in Lane::ALL {
                    let (window, mut credit) =
                        (LIMITS.window(lane), session.lanes[lane as usize].credit);
                    assert!(window.covers(credit), "credit has been made up");
                    credit.add(LIMITS.batch(lane));
                    assert!(credit.covers(window), "credit has been lost");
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
    let (mut delivered, mut in_bulk) = (0, 0);
    for seed in 0..seeds {
        let mut world = World::new(seed);
        let run = std::panic::AssertUnwindSafe(|| {
            world.run();
            world.check_end();
        });
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed}, {:?}", world.temper);
        delivered += world.messages.iter().filter(|it| it.delivered.is_some()).count() as u64;
        let sessions = world.ranks.iter().flat_map(|rank| rank.protocol.sessions.iter());
        in_bulk += sessions.map(|(_, it)| it.link.counters.bulk_bytes.get()).sum::<u64>();
    }
    assert!(delivered > 20 * seeds && in_bulk > 1000 * seeds, "the runs did too little");
}
