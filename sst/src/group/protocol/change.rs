//! Agreeing on the next view, and on where this one ends. It is Paxos, with ranks as ballots.
//!
//! A member that suspects another, wants to leave, or hears of such a thing stops acknowledging
//! messages and tells everyone its `Report`. Suspicion is for good, and its leader is the lowest
//! rank that it does not suspect; so a report is also a promise to hear no lower rank again.
//!
//! A leader waits for the reports of all that it does not suspect. If one of them has accepted a
//! proposal, that may have been chosen, and the leader repeats the latest. A proposal is chosen
//! once a majority has accepted it from one leader. Members that are leaving vote too, which is why
//! they never count against the majority.

use serde::{Deserialize, Serialize};

use super::{Bug, MemberId, planted};

/// A set of ranks in one view.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ranks(u64);

impl Ranks {
    pub(super) const CAPACITY: usize = u64::BITS as usize;

    pub(super) fn insert(&mut self, rank: usize) {
        self.0 |= 1 << rank;
    }

    pub(super) fn contains(self, rank: usize) -> bool {
        self.0 >> rank & 1 == 1
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// For a member with these suspects.
    pub(super) fn leader(self) -> usize {
        self.0.trailing_ones() as usize
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Report {
    /// It holds all messages up to this round, and has acknowledged no later one.
    pub(super) have: u64,
    pub(super) suspects: Ranks,
    pub(super) is_leaving: bool,
    /// It will give nobody the application's state, not even those that it was to.
    pub(super) is_retiring: bool,
    /// The member from which it has yet to get the application's state.
    pub(super) donor: Option<MemberId>,
    /// The last proposal that it accepted, and the rank of the leader that made it.
    pub(super) accepted: Option<(usize, Decision)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Decision {
    /// The id of the new view.
    pub(super) view: u64,
    /// Oldest first.
    pub(super) members: Vec<MemberId>,
    pub(super) leavers: Vec<MemberId>,
    /// The last round that the old view delivers.
    pub(super) cut: u64,
    /// Who gets the application's state as of the new view's start, and from whom.
    pub(super) transfers: Vec<(MemberId, MemberId)>,
}

/// One member's knowledge of a change that is under way.
#[derive(Debug)]
pub(super) struct Change {
    /// The latest from each rank, ours included.
    reports: Box<[Option<Report>]>,
    pub(super) accepted: Option<(usize, Decision)>,
}

/// Whether so many are more than half of a view.
pub(super) fn is_majority(count: usize, of: usize) -> bool {
    2 * count > of || planted(Bug::HalfIsAMajority) && 2 * count == of
}

/// The members that can all reach each other are no majority.
#[derive(Debug)]
pub(super) struct NoQuorum(pub(super) usize);

impl Change {
    pub(super) fn new(members: usize) -> Self {
        Self { reports: vec![None; members].into(), accepted: None }
    }

    /// False if it says nothing new.
    pub(super) fn handle_report(&mut self, from: usize, report: &Report) -> bool {
        self.reports[from].replace(report.clone()).as_ref() != Some(report)
    }

    /// The ranks that we have no report from.
    pub(super) fn silent(&self) -> impl Iterator<Item = usize> {
        (0..self.reports.len()).filter(|&rank| self.reports[rank].is_none())
    }

    pub(super) fn chosen(&self) -> Option<&Decision> {
        let votes = || self.reports.iter().flatten().filter_map(|report| report.accepted.as_ref());
        let is_chosen = |(leader, _): &&(usize, Decision)| {
            let count = votes().filter(|(other, _)| other == leader).count();
            is_majority(count, self.reports.len()) || planted(Bug::LeaderDecidesAlone)
        };
        votes().find(is_chosen).map(|(_, decision)| decision)
    }

    /// What the member of rank `us` proposes, once it leads all that it can hear.
    pub(super) fn proposal(
        &self,
        (view, members): (u64, &[MemberId]),
        us: usize,
        joiner: Option<MemberId>,
    ) -> Option<Result<Decision, NoQuorum>> {
        let suspects = self.reports[us].as_ref()?.suspects;
        if self.accepted.as_ref().is_some_and(|(leader, _)| *leader == us) {
            return None;
        }
        let follows = |report: &&Report| report.suspects.leader() == us;
        let heard = (0..members.len()).filter(|&rank| !suspects.contains(rank));
        let reports: Vec<_> = heard
            .map(|rank| Some((rank, self.reports[rank].as_ref().filter(follows)?)))
            .collect::<Option<_>>()?;

        // A member that is suspected and does not suspect back is dead, or has yet to notice.
        let is_one_sided = |&(accuser, report): &(usize, &Report)| {
            let mut accused = reports.iter().filter(|(rank, _)| report.suspects.contains(*rank));
            accused.any(|(_, theirs)| !theirs.suspects.contains(accuser))
        };
        if reports.iter().any(is_one_sided) {
            return None;
        }

        let earlier = reports.iter().filter_map(|(_, report)| report.accepted.as_ref());
        match earlier.max_by_key(|(leader, _)| leader) {
            Some((_, earlier)) if !planted(Bug::SuccessorStartsAfresh) => Some(Ok(earlier.clone())),
            _ => Some(draft((view, members), &reports, joiner)),
        }
    }
}

fn draft(
    (view, members): (u64, &[MemberId]),
    reports: &[(usize, &Report)],
    joiner: Option<MemberId>,
) -> Result<Decision, NoQuorum> {
    // Until all can reach each other, the one that reaches the fewest goes, or else the youngest.
    let mut staying: Vec<_> = reports.iter().filter(|(_, it)| !it.is_leaving).copied().collect();
    loop {
        let apart =
            |report: &Report| staying.iter().filter(|it| report.suspects.contains(it.0)).count();
        match staying.iter().map(|(_, report)| apart(report)).zip(0..).max() {
            Some((1.., position)) => staying.remove(position),
            _ => break,
        };
    }
    let leavers = reports.iter().filter(|(_, report)| report.is_leaving);
    let leavers: Vec<_> = leavers.map(|&(rank, _)| members[rank]).collect();
    if !is_majority(staying.len() + leavers.len(), members.len()) {
        return Err(NoQuorum(staying.len() + leavers.len()));
    }

    let donors = staying.iter().filter(|(_, it)| it.donor.is_none() && !it.is_retiring);
    let donors: Vec<_> = donors.map(|&(rank, _)| members[rank]).collect();
    let is_orphan = |report: &Report| report.donor.is_some_and(|donor| !donors.contains(&donor));
    // With nobody left to give them the state, those that lack it cannot stay or join.
    let donor = donors.first().copied();
    staying.retain(|(_, report)| donor.is_some() || report.donor.is_none());
    let joiner = joiner.filter(|_| donor.is_some() && staying.len() < Ranks::CAPACITY);
    let ids: Vec<_> = staying.iter().map(|&(rank, _)| members[rank]).chain(joiner).collect();
    let orphans = staying.iter().filter(|(_, report)| is_orphan(report)).map(|it| members[it.0]);
    let transfers = orphans.chain(joiner).filter_map(|id| Some((id, donor?))).collect();

    let haves = staying.iter().map(|(_, report)| report.have);
    let cut = if planted(Bug::CutsAtTheMost) { haves.max() } else { haves.min() };
    Ok(Decision { view: view + 1, members: ids, leavers, cut: cut.unwrap_or(0), transfers })
}
