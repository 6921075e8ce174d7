//! Reading a table.

use std::cell::Cell;
use std::ops::Deref;

use farside_fabric::internal::progress::ReadGuard;
use smallvec::SmallVec;

use super::cell;
use super::replica::Replica;
use crate::{Column, Counter, NodeId, PeerLost, Vector};

/// Every member's row. Each read sees the latest that has landed; this is no snapshot.
///
/// Our own row shows what has been set, whether or not it has been put. Every method panics if it
/// is given a column of another schema. A row is *live* until it is [frozen](crate::Table::freeze).
///
/// Rows are only read. What writes, such as [`Table::set`](crate::Table::set), takes no member, so
/// there is no way to name another's row for writing.
///
/// ```
/// use farside_sst::{Node, Schema, Table};
/// use std::time::Duration;
///
/// # fn main() -> farside_sst::Result<()> {
/// let (node, patience) = (Node::from_env_or_spawn(3)?, Duration::from_secs(10));
/// let mut schema = Schema::new();
/// let stored = schema.counter("stored");
/// let mut table = Table::create(&node, "log", schema)?;
/// table.advance_to(stored, 10 * u64::from(node.id().0 + 1));
/// table.sync(patience)?;
///
/// let rows = table.rows();
/// assert_eq!((rows.min(stored), rows.quorum(stored, 2), rows.max(stored)), (10, 20, 30));
/// # drop(rows);
/// # Ok(node.wait_for_copies(patience)?)
/// # }
/// ```
#[derive(Debug)]
pub struct Rows<'a> {
    pub(super) replica: ReplicaRef<'a>,
    /// Whether a read so far could come out differently later.
    may_change: Cell<bool>,
    /// A peer that is gone, on whose row a read so far depended.
    stuck_on: Cell<Option<usize>>,
}

#[derive(Debug)]
pub(super) enum ReplicaRef<'a> {
    Guarded(ReadGuard<'a, Replica>),
    Borrowed(&'a Replica),
}

/// Our own row, or a peer's by its position in the window.
#[derive(Clone, Copy, Debug)]
pub(super) enum Row {
    Own,
    Peer(usize),
}

impl<'a> Rows<'a> {
    #[inline]
    pub(super) fn new(replica: ReplicaRef<'a>) -> Self {
        Self { replica, may_change: Cell::new(false), stuck_on: Cell::new(None) }
    }

    /// One member's entry in a column.
    ///
    /// # Panics
    ///
    /// If `member` has no row in this table.
    #[inline(always)]
    #[track_caller]
    pub fn get<C: Column>(&self, member: NodeId, column: C) -> C::Item {
        let row = self.row(member);
        self.depend_on(row);
        self.read(row, column)
    }

    /// One member's elements of a vector.
    ///
    /// # Panics
    ///
    /// If `member` has no row in this table.
    #[track_caller]
    pub fn elements<C: Column>(
        &self,
        member: NodeId,
        vector: Vector<C>,
    ) -> impl ExactSizeIterator<Item = C::Item> {
        let row = self.row(member);
        self.depend_on(row);
        vector.iter().map(move |element| self.read(row, element))
    }

    /// Who has a row, frozen or not, in the order of their ids.
    pub fn members(&self) -> impl Iterator<Item = NodeId> {
        let (own, peers) = (self.replica.id, || self.replica.window.peers().map(|peer| peer.id()));
        peers().filter(move |&id| id < own).chain([own]).chain(peers().filter(move |&id| id > own))
    }

    /// Whether `member` has a row that is not frozen.
    pub fn is_live(&self, member: NodeId) -> bool {
        let Replica { window, frozen, id, .. } = &*self.replica;
        window.position(member).map_or(member == *id, |peer| !frozen[peer])
    }

    /// A column's entry for each of the [`members`](Self::members).
    pub fn iter<C: Column>(&self, column: C) -> impl Iterator<Item = (NodeId, C::Item)> {
        self.members().map(move |member| (member, self.get(member, column)))
    }

    /// Whether `test` holds for a column's entry in every live row.
    ///
    /// In a wait, prefer this to [`iter`](Self::iter): it knows which rows the answer hangs on, so
    /// the wait ends if one of their writers leaves.
    #[track_caller]
    pub fn all<C: Column>(&self, column: C, mut test: impl FnMut(C::Item) -> bool) -> bool {
        let rows = self.unfrozen().map(Row::Peer).chain([Row::Own]);
        let is_gone =
            |row: &Row| matches!(*row, Row::Peer(p) if self.replica.window.lost(p).is_some());
        let failing = rows.filter(|&row| !test(self.read(row, column))).max_by_key(is_gone);
        failing.inspect(|&row| self.depend_on(row)).is_none()
    }

    /// The lowest entry in a counter, over the live rows.
    #[inline]
    #[track_caller]
    pub fn min(&self, counter: Counter) -> u64 {
        let mut lowest = (self.read(Row::Own, counter), Row::Own);
        for peer in self.unfrozen() {
            let count = self.read(Row::Peer(peer), counter);
            if count < lowest.0 || count == lowest.0 && self.replica.window.lost(peer).is_some() {
                lowest = (count, Row::Peer(peer));
            }
        }
        // The minimum cannot move until this row does.
        self.depend_on(lowest.1);
        lowest.0
    }

    /// The highest entry in a counter, over the live rows.
    #[track_caller]
    pub fn max(&self, counter: Counter) -> u64 {
        let rows = self.unfrozen().map(Row::Peer).inspect(|&row| self.depend_on(row));
        rows.map(|row| self.read(row, counter)).fold(self.read(Row::Own, counter), u64::max)
    }

    /// The highest count that at least `size` live rows have reached, or 0 if fewer are live.
    ///
    /// A quorum of 1 is the maximum, and one of all live rows is the minimum.
    ///
    /// # Panics
    ///
    /// If `size` is 0.
    #[track_caller]
    pub fn quorum(&self, counter: Counter, size: usize) -> u64 {
        assert!(size > 0, "a quorum has at least one member");
        let Replica { window, frozen, .. } = &*self.replica;
        let rows = self.unfrozen().map(Row::Peer).chain([Row::Own]);
        let mut counts: SmallVec<[_; 32]> =
            rows.map(|row| (self.read(row, counter), row)).collect();
        let reached = match counts.len().checked_sub(size) {
            Some(below) => counts.select_nth_unstable_by_key(below, |&(count, _)| count).1.0,
            None => 0,
        };

        // The answer can rise for as long as enough rows are above it or can get there.
        let stuck = counts.iter().filter_map(|&(count, row)| match row {
            Row::Peer(peer) if count <= reached && window.lost(peer).is_some() => Some(peer),
            _ => None,
        });
        if counts.len() - stuck.clone().count() >= size {
            self.may_change.set(true);
        } else if let Some(peer) = stuck.chain(frozen.iter().position(|&frozen| frozen)).next() {
            self.stuck_on.set(Some(peer));
        }
        reached
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn row(&self, member: NodeId) -> Row {
        let Replica { window, id, .. } = &*self.replica;
        match window.position(member) {
            Some(peer) => Row::Peer(peer),
            None if member == *id => Row::Own,
            None => panic!("node {member} has no row in {}", window.label()),
        }
    }

    #[inline]
    fn unfrozen(&self) -> impl Iterator<Item = usize> {
        self.replica.frozen.iter().enumerate().filter(|(_, frozen)| !**frozen).map(|(peer, _)| peer)
    }

    #[inline(always)]
    #[track_caller]
    fn read<C: Column>(&self, row: Row, column: C) -> C::Item {
        let cell = self.replica.schema.cell(column.handle());
        C::read(
            #[inline(always)]
            |bytes| self.copy(row, cell, bytes),
        )
    }

    #[inline(always)]
    pub(super) fn copy(&self, row: Row, cell: cell::Cell, bytes: &mut [u8]) {
        match row {
            Row::Own => self.replica.publisher.get(cell, bytes),
            Row::Peer(peer) => cell.read(self.replica.window.inbox_at(peer), bytes),
        }
    }

    #[inline]
    fn depend_on(&self, row: Row) {
        match row {
            Row::Own if self.replica.may_be_triggered() => self.may_change.set(true),
            Row::Own => {}
            Row::Peer(peer) if self.replica.window.lost(peer).is_none() => {
                self.may_change.set(true);
            }
            Row::Peer(peer) => self.stuck_on.set(Some(peer)),
        }
    }

    /// The departure that keeps the reads made so far from ever giving another answer.
    #[inline]
    pub(super) fn dead_end(&self) -> Option<PeerLost> {
        let peer = self.stuck_on.get().filter(|_| !self.may_change.get())?;
        self.replica.window.lost(peer).cloned()
    }
}

impl Deref for ReplicaRef<'_> {
    type Target = Replica;

    #[inline]
    fn deref(&self) -> &Replica {
        match self {
            Self::Guarded(replica) => replica,
            Self::Borrowed(replica) => replica,
        }
    }
}
