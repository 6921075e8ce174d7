//! One seeded run: who does what, and what goes wrong.

use std::collections::BTreeSet;

use farside_fabric::internal::testing::imagined_peer;
use fastrand::Rng;

use super::network::{End, Shared, link};
use super::process::Process;
use crate::NodeId;
use crate::group::protocol::{Limits, MemberId, Protocol};

const LIMITS: Limits = Limits { ring_bytes: 512, backlog_bytes: 600 };
const STEPS: u32 = 1500;
const MOST_PROCESSES: usize = 9;

/// The faults of one run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Weather {
    /// Only joins and leaves.
    Calm,
    /// Less than half of the founders crash, and nobody joins or leaves.
    Crashes,
    /// Joins, and one crash.
    OneCrash,
    /// Joins, and one link is cut.
    OneCut,
    /// Crashes, cut links, partitions, joins and leaves, in any number.
    Storm,
}

pub(super) struct World {
    random: Rng,
    pub(super) weather: Weather,
    pub(super) processes: Vec<Process>,
    directions: Vec<Shared>,
    linked: BTreeSet<(usize, usize)>,
    /// Ends of new links, which reach their processes at different times.
    opening: Vec<(usize, MemberId, End)>,
    crashes_left: usize,
    /// Of four that install a view, so many crash at once.
    fury: u8,
    /// How many leaders have crashed after they had proposed.
    pub(super) leaders_felled: u32,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        use Weather::*;
        let weather =
            random.choice([Calm, Crashes, Crashes, OneCrash, OneCut, Storm, Storm, Storm]);
        let weather = weather.unwrap();
        let founders = match weather {
            Crashes => random.choice([3, 4, 5, 5, 7, 7]).unwrap(),
            OneCrash | OneCut => random.usize(3..=5),
            Calm | Storm => random.usize(1..=6),
        };
        let (processes, directions, linked, opening) = Default::default();
        let crashes_left = match weather {
            Calm | OneCut => 0,
            OneCrash => 1,
            Crashes => (founders - 1) / 2,
            Storm => random.usize(..4),
        };
        let mut world = Self {
            random,
            weather,
            processes,
            directions,
            linked,
            opening,
            crashes_left,
            fury: (seed % 2) as u8,
            leaders_felled: 0,
        };
        (0..founders).for_each(|_| world.add_process());
        (0..founders).for_each(|a| (0..a).for_each(|b| world.link(a, b)));
        while world.hand_over_a_link() {}
        let ids: Vec<_> = world.processes.iter().map(|process| process.id).collect();
        world.processes.iter_mut().for_each(|process| process.protocol.found(ids.clone()));
        world
    }

    fn add_process(&mut self) {
        let place = self.processes.len();
        let id = MemberId { peer: imagined_peer(NodeId(place as u32)), incarnation: place as u64 };
        self.processes.push(Process::new(id, Protocol::new(id, LIMITS)));
    }

    fn link(&mut self, a: usize, b: usize) {
        if self.linked.insert((a.min(b), a.max(b))) {
            let ([ours, theirs], directions) =
                link((a, b), LIMITS.ring_bytes / 8, &mut self.random);
            self.opening.push((a, self.processes[b].id, ours));
            self.opening.push((b, self.processes[a].id, theirs));
            self.directions.extend(directions);
        }
    }

    fn hand_over_a_link(&mut self) -> bool {
        let Some(position) = self.random.choice(0..self.opening.len()) else { return false };
        let (to, id, end) = self.opening.swap_remove(position);
        self.processes[to].protocol.add_link(id, end);
        true
    }

    /// As the join service does: a joiner opens a link to any member that it hears of.
    fn request_join(&mut self, joiner: usize, member: usize) {
        let (ours, theirs) = (&self.processes[joiner], &self.processes[member]);
        if !ours.is_crashed
            && !ours.is_member()
            && ours.protocol.end().is_none()
            && theirs.is_member()
        {
            self.link(joiner, member);
        }
    }

    fn crash(&mut self, victim: usize) {
        if self.crashes_left > 0 && !std::mem::replace(&mut self.processes[victim].is_crashed, true)
        {
            self.crashes_left -= 1;
            self.cut(|(from, _)| from == victim);
        }
    }

    fn cut(&mut self, which: impl Fn((usize, usize)) -> bool) {
        let directions = self.directions.iter().map(|direction| direction.borrow_mut());
        directions.filter(|direction| which(direction.ends)).for_each(|mut it| it.cut());
    }

    /// Holds up the links between two sides, or ends that by healing or by suspicion.
    fn partition(&mut self) {
        let (sides, heals) = (self.random.u16(..), self.random.bool());
        let was_split = self.directions.iter().any(|direction| direction.borrow().is_held);
        for mut direction in self.directions.iter().map(|direction| direction.borrow_mut()) {
            if direction.is_held && !heals {
                direction.cut();
            }
            let (from, to) = direction.ends;
            direction.is_held = !was_split && (sides >> from ^ sides >> to) & 1 == 1;
        }
    }

    /// Crashes are likeliest where they hurt most: after a proposal or a decision, and in a donor.
    fn step(&mut self, place: usize) -> bool {
        let process = &mut self.processes[place];
        if process.is_crashed {
            return false;
        }
        let view = |process: &Process| process.protocol.view().map(|(view, _)| view);
        let (had_proposed, before) = (process.protocol.has_proposed(), view(process));
        let moved = process.protocol.step();
        if self.crashes_left == 0 {
            return moved;
        }
        if !had_proposed && process.protocol.has_proposed() && self.random.u8(..4) > 0 {
            self.fell_the_leader(place);
        } else if process.is_giving() && self.random.u8(..40) == 0 {
            self.crash(place);
        } else if view(process) > before && self.random.u8(..4) < self.fury {
            // It acts on the new view, and tells nobody.
            while process.work() {}
            self.hold(|(from, _)| from == place);
            self.crash(place);
        }
        moved
    }

    /// Some hear of its proposal first, and may even decide on it, though not its successor.
    fn fell_the_leader(&mut self, leader: usize) {
        let deaf = self.random.u16(..) & self.random.u16(..) | 2 << leader;
        self.hold(|(from, to)| from == leader && deaf >> to & 1 == 1);
        self.crashes_left -= 1;
        let steps = if self.fury == 0 { 30 } else { 600 };
        let usual = self.fury;
        self.fury = 4 * usual.min(1);
        for _ in 0..self.random.u16(..steps) {
            let other = self.random.usize(..self.processes.len());
            self.land();
            self.step(other);
        }
        (self.crashes_left, self.leaders_felled) = (self.crashes_left + 1, self.leaders_felled + 1);
        self.fury = usual;
        while !self.processes[leader].is_crashed && self.processes[leader].work() {}
        self.crash(leader);
    }

    /// For the links of a process that is about to crash.
    fn hold(&mut self, which: impl Fn((usize, usize)) -> bool) {
        let directions = self.directions.iter().map(|direction| direction.borrow_mut());
        directions.filter(|direction| which(direction.ends)).for_each(|mut it| it.is_held = true);
    }

    fn land(&mut self) -> bool {
        let start = self.random.usize(..=self.directions.len());
        let (before, after) = self.directions.split_at(start);
        let found = after.iter().chain(before).find(|direction| direction.borrow().is_active());
        found
            .inspect(|direction| {
                (0..self.random.u8(1..6)).for_each(|_| direction.borrow_mut().advance());
            })
            .is_some()
    }

    pub(super) fn run(&mut self) {
        let (is_storm, may_join) =
            (self.weather == Weather::Storm, self.weather != Weather::Crashes);
        let may_leave = is_storm || self.weather == Weather::Calm;
        let mut may_cut = is_storm || self.weather == Weather::OneCut;
        for _ in 0..STEPS {
            let [a, b] = [(); 2].map(|()| self.random.usize(..self.processes.len()));
            let is_up = !self.processes[a].is_crashed;
            match self.random.u16(..2000) {
                0..3 => self.crash(a),
                3 if may_cut => {
                    may_cut = is_storm;
                    self.cut(|ends| ends == (a, b) || ends == (b, a));
                }
                4..6 if is_storm => self.partition(),
                6..10 if may_join && self.processes.len() < MOST_PROCESSES - 1 => {
                    (0..self.random.u8(1..=2)).for_each(|_| self.add_process());
                }
                10..12 if may_leave && is_up => self.processes[a].leave(),
                12..100 if is_up => self.processes[a].send(),
                100..300 => self.request_join(a, b),
                300..400 => drop(self.hand_over_a_link()),
                400..700 if is_up => drop(self.processes[a].work()),
                700..1200 => drop(self.step(a)),
                _ => drop(self.land()),
            }
        }
        self.settle();
    }

    /// Lets everything that is under way finish.
    fn settle(&mut self) {
        self.crashes_left = 0;
        if self.directions.iter().any(|direction| direction.borrow().is_held) {
            self.partition();
        }
        for _ in 0..100_000 {
            let (count, mut moved) = (self.processes.len(), false);
            (0..count * count).for_each(|pair| self.request_join(pair / count, pair % count));
            while self.hand_over_a_link() || self.land() {
                moved = true;
            }
            for place in 0..count {
                while !self.processes[place].is_crashed && self.processes[place].work() {
                    moved = true;
                }
                moved |= self.step(place);
            }
            if !moved {
                return;
            }
        }
        panic!("the group never comes to rest");
    }
}
