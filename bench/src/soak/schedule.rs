//! Which fault strikes whom, as a seed decides.

use std::fmt;
use std::ops::Range;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use farside_fabric::NodeId;
use fastrand::Rng;

/// The member that is never struck, so that its leaks add up.
pub(super) const ANCHOR: NodeId = NodeId(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(super) enum Fault {
    /// Kill a member, and start another with its id at once
    Kill,
    /// Kill as many as the group can spare, a moment apart
    KillMany,
    /// Kill a member, and then its successor as it joins
    KillJoiner,
    /// Stop a member for less than the peer timeout
    Pause,
    /// Stop a member until the others have gone on without it
    Stop,
    /// Have a member leave and join again
    Leave,
    /// Lose packets between the hosts, and meanwhile kill a member
    Loss,
    /// Cut one host off for longer than the peer timeout
    Cut,
}

/// One fault, dealt.
#[derive(Debug, PartialEq)]
pub(super) struct Blow {
    pub(super) fault: Fault,
    pub(super) victims: Vec<NodeId>,
    /// From 0 to 1: where in their ranges the fault's delays lie.
    pub(super) timing: f64,
}

/// Endless. It goes through all its faults, in a new order each time.
#[derive(Debug)]
pub(super) struct Schedule {
    rng: Rng,
    members: u32,
    faults: Vec<Fault>,
    deck: Vec<Fault>,
}

/// The ids on the second host, if there is one: the most that the group can spare.
pub(super) fn far_ids(members: u32) -> Range<u32> {
    members / 2 + 1..members
}

impl Schedule {
    pub(super) fn new(seed: u64, members: u32, has_cable: bool, only: &[Fault]) -> Result<Self> {
        let can_deal = |fault: &Fault| has_cable || !matches!(fault, Fault::Loss | Fault::Cut);
        ensure!(only.iter().all(can_deal), "loss and cut need two hosts; use `cargo xtask soak`");
        let faults = if only.is_empty() { Fault::value_variants() } else { only };
        let faults = faults.iter().copied().filter(can_deal).collect();
        Ok(Self { rng: Rng::with_seed(seed), members, faults, deck: Vec::new() })
    }
}

impl Iterator for Schedule {
    type Item = Blow;

    fn next(&mut self) -> Option<Blow> {
        if self.deck.is_empty() {
            self.deck.clone_from(&self.faults);
            self.rng.shuffle(&mut self.deck);
        }
        let (fault, far) = (self.deck.pop()?, far_ids(self.members));
        let mut ids = Vec::from_iter(ANCHOR.0 + 1..self.members);
        self.rng.shuffle(&mut ids);
        match fault {
            Fault::Cut => ids = far.collect(),
            Fault::Loss => ids = vec![self.rng.u32(far)],
            Fault::KillMany => ids.truncate(far.len()),
            _ => ids.truncate(1),
        }
        Some(Blow { fault, victims: ids.into_iter().map(NodeId).collect(), timing: self.rng.f64() })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}

impl fmt::Display for Blow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let victims = Vec::from_iter(self.victims.iter().map(|id| format!("node {id}")));
        write!(f, "{} of {}", self.fault, victims.join(" and "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_decides_the_faults_which_spare_the_anchor_and_a_majority() {
        for members in 3..=16 {
            let deal = |seed| Schedule::new(seed, members, true, &[]).unwrap().take(80);
            assert!(deal(1).eq(deal(1)) && deal(1).ne(deal(2)));
            assert_eq!(deal(1).filter(|blow| blow.fault == Fault::Cut).count(), 10);
            for Blow { victims, .. } in deal(1) {
                assert!(!victims.is_empty() && !victims.contains(&ANCHOR));
                assert!(2 * victims.len() < members as usize);
            }
        }
    }
}
