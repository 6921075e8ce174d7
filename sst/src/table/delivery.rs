//! Waiting for puts: until they have landed, or until the other members have made theirs.

use std::sync::atomic::Ordering;

use farside_fabric::internal::job::{name_nodes, worst};
use farside_fabric::internal::progress::{Step, wait};

use super::replica::Replica;
use crate::{Deadline, Error, NodeId, PeerLost, Result, Selection};

/// How a [confirmed put](crate::Table::put_and_confirm) went for one member.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Confirmation {
    /// It is in the member's memory, with every earlier put. That takes no help from the member's
    /// program, so it does not show that the program is running.
    Landed,
    /// The member is gone or frozen, and may or may not have got it.
    Lost(PeerLost),
    /// The deadline passed. The put stays on its way.
    TimedOut,
}

impl Confirmation {
    /// Whether it is [`Landed`](Self::Landed).
    pub fn has_landed(&self) -> bool {
        matches!(self, Self::Landed)
    }
}

/// Our syncs with one peer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Syncs {
    begun: u64,
    /// The last one has not succeeded yet, so the next call resumes it.
    is_open: bool,
}

impl Replica {
    /// Waits until all that was put has landed at each selected member, or that member is lost.
    ///
    /// It runs no triggers, whose puts could keep a link from ever being drained.
    pub(super) fn confirm(
        &mut self,
        selection: &Selection,
        mut deadline: Deadline,
    ) -> Vec<(NodeId, Confirmation)> {
        let mut report: Vec<_> =
            self.selected(selection).map(|peer| (peer, Confirmation::TimedOut)).collect();
        wait(self, &mut deadline, |replica| {
            let (moved, mut pending) = (replica.catch_up(), false);
            for (peer, confirmation) in &mut report {
                if matches!(confirmation, Confirmation::TimedOut) {
                    match replica.window.poll_flush(*peer) {
                        Ok(true) if !replica.publisher.is_behind(*peer) => {
                            *confirmation = Confirmation::Landed;
                        }
                        Ok(_) => pending = true,
                        Err(lost) => *confirmation = Confirmation::Lost(lost),
                    }
                }
            }
            if pending { moved.into() } else { Step::Done(()) }
        });
        report.into_iter().map(|(peer, confirmation)| (self.member(peer), confirmation)).collect()
    }

    /// Waits until all that was put has landed at every member that is not lost.
    pub(super) fn flush(&mut self, deadline: Deadline) -> Result<()> {
        let mut late = self.confirm(&Selection::all(), deadline);
        late.retain(|(_, confirmation)| matches!(confirmation, Confirmation::TimedOut));
        if late.is_empty() {
            return Ok(());
        }
        let late = name_nodes(late.into_iter().map(|(member, _)| member));
        Err(Error::timed_out(format!("puts to {} to land at {late}", self.window.label())))
    }

    pub(super) fn sync(&mut self, selection: &Selection, mut deadline: Deadline) -> Result<()> {
        self.put_only(selection)?;
        let peers: Vec<_> = self.selected(selection).collect();
        for &peer in &peers {
            let syncs = &mut self.syncs[peer];
            if !std::mem::replace(&mut syncs.is_open, true) {
                syncs.begun += 1;
                let count = syncs.begun;
                self.send(peer, |publisher, write| publisher.sync(peer, count, write));
            }
        }

        let mut absent = peers.clone();
        let met = wait(self, &mut deadline, |replica| {
            let moved = replica.progress();
            if let Err(panic) = replica.predicates.take_panic() {
                return Step::Done(Err(panic));
            }
            absent.retain(|&peer| !replica.has_synced(peer));
            match worst(absent.iter().filter_map(|&peer| replica.window.lost(peer).cloned())) {
                Some(lost) => Step::Done(Err(lost.into())),
                None if absent.is_empty() => Step::Done(Ok(())),
                None => moved.into(),
            }
        });
        met.unwrap_or_else(|| {
            let absent = name_nodes(absent.iter().map(|&peer| self.member(peer)));
            Err(Error::timed_out(format!("{absent} to sync {}", self.window.label())))
        })?;
        peers.into_iter().for_each(|peer| self.syncs[peer].is_open = false);
        Ok(())
    }

    /// Whether the peer has arrived, and needs no more from us to see that we have.
    fn has_synced(&self, peer: usize) -> bool {
        // Acquire pairs with the window's ordering of writes: the peer's put came first.
        let theirs = self.window.inbox_at(peer)[self.schema.sync_word()].load(Ordering::Acquire);
        let is_told = self.publisher.has_sent_sync(peer) || self.window.lost(peer).is_some();
        self.frozen[peer] || theirs >= self.syncs[peer].begun && is_told
    }

    fn selected(&self, selection: &Selection) -> impl Iterator<Item = usize> {
        (0..self.frozen.len()).filter(|&peer| selection.is_for(self.member(peer)))
    }
}
