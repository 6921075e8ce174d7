//! The checks that take more than one member's word.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use anyhow::{Result, bail, ensure};
use farside_fabric::{NodeId, Peer};

use super::talk::{Parting, Report, Tally};

#[derive(Debug, Default)]
pub(super) struct Audit {
    /// Whom the present fault may cost their place.
    pub(super) victims: Vec<NodeId>,
    /// By id, where each view starts and who is in it.
    pub(super) views: BTreeMap<u64, (u64, Vec<Peer>)>,
    /// The group's digests, by sequence number.
    pub(super) history: BTreeMap<u64, u32>,
    pub(super) tally: Tally,
    /// Who could not open which view's communicator.
    unopened: BTreeSet<(u64, NodeId)>,
    /// Members that were not struck and yet were lost, in which view, and the complaint.
    missed: Vec<((u64, NodeId), String)>,
}

impl Audit {
    pub(super) fn note(&mut self, from: NodeId, report: &Report) -> Result<()> {
        let is_victim = self.victims.contains(&from);
        match report {
            Report::View { id, sequence, members } => {
                let theirs = (*sequence, members.clone());
                let first = self.views.entry(*id).or_insert_with(|| theirs.clone());
                ensure!(*first == theirs, "node {from} has {theirs:?} as view {id}, not {first:?}");
            }
            Report::Delivered { first, digests, .. } => {
                for (sequence, &digest) in (*first..).zip(digests) {
                    let agrees = *self.history.entry(sequence).or_insert(digest) == digest;
                    ensure!(agrees, "node {from} disagrees on the order, at message {sequence}");
                }
            }
            Report::Round { tally, .. } => {
                self.tally.active += tally.active;
                self.tally.tagged += tally.tagged;
                self.tally.long += tally.long;
                self.tally.bytes += tally.bytes;
            }
            Report::Unopened { view, why } => {
                ensure!(!self.victims.is_empty(), "node {from} could not open view {view}: {why}");
                self.unopened.insert((*view, from));
            }
            Report::Lost { view, peer, why } if !is_victim && !self.victims.contains(peer) => {
                let complaint = format!("node {from} lost a survivor in view {view}: {why}");
                self.missed.push(((*view, *peer), complaint));
            }
            Report::Gone(Parting::ShutOut(why)) if !is_victim => {
                bail!("node {from} was shut out, though no fault struck it: {why}")
            }
            Report::Failed(why) => bail!("node {from}: {why}"),
            _ => {}
        }
        Ok(())
    }

    /// For when all have recovered from a fault, and so have told all that they saw of it.
    ///
    /// One member may finish opening a communicator, while another notices the fault and gives up.
    /// That is the only excuse for losing a survivor.
    pub(super) fn close_the_fault(&mut self) -> Result<()> {
        self.victims.clear();
        let unopened = mem::take(&mut self.unopened);
        match self.missed.drain(..).find(|(who, _)| !unopened.contains(who)) {
            Some((_, complaint)) => bail!(complaint),
            None => Ok(()),
        }
    }

    /// Fails unless every kind of traffic was carried, and the group's history has no hole.
    pub(super) fn check_work(&self) -> Result<()> {
        let (Tally { active, tagged, long, .. }, ordered) = (self.tally, self.history.len() as u64);
        ensure!(active > 0 && tagged > long && long > 0 && ordered > 0, "the run did no real work");
        ensure!(self.history.keys().copied().eq(0..ordered), "the group's order has a hole");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdict on a fault that strikes node 2.
    fn verdict(reports: impl IntoIterator<Item = (u32, Report)>) -> String {
        let mut audit = Audit { victims: vec![NodeId(2)], ..Audit::default() };
        let noted = reports.into_iter().try_for_each(|(id, it)| audit.note(NodeId(id), &it));
        let outcome = noted.and_then(|()| audit.close_the_fault());
        outcome.map_or_else(|error| error.to_string(), |()| "sound".to_owned())
    }

    #[test]
    fn members_that_disagree_on_the_order_or_on_a_view_are_caught() {
        let delivered = |first, digests: &[u32]| Report::Delivered {
            first,
            digests: digests.to_vec(),
            has_its_own: true,
        };
        assert_eq!(verdict([(0, delivered(0, &[5, 6, 7])), (1, delivered(1, &[6, 7]))]), "sound");
        assert_eq!(
            verdict([(2, delivered(0, &[5, 6, 7])), (1, delivered(1, &[6, 8]))]),
            "node 1 disagrees on the order, at message 2"
        );
        let view = |sequence| Report::View { id: 3, sequence, members: Vec::new() };
        assert!(verdict([(0, view(9)), (1, view(8))]).contains("as view 3"));
    }

    #[test]
    fn only_a_victim_may_be_lost_or_shut_out() {
        let lost = |id| Report::Lost { view: 4, peer: NodeId(id), why: String::new() };
        let unopened = |view| Report::Unopened { view, why: String::new() };
        let shut_out = || Report::Gone(Parting::ShutOut(String::new()));
        assert_eq!(verdict([(0, lost(2)), (2, lost(0)), (2, shut_out())]), "sound");
        assert_eq!(verdict([(0, lost(1)), (1, unopened(4))]), "sound");
        assert!(verdict([(0, lost(1)), (1, unopened(3))]).contains("lost a survivor"));
        assert!(verdict([(1, shut_out())]).contains("no fault struck it"));
    }

    #[test]
    fn a_run_that_carried_nothing_fails() {
        assert!(Audit::default().check_work().is_err());
    }
}
