//! Our own row, and what each peer has yet to be sent of it. No I/O.

use std::collections::VecDeque;
use std::ops::Range;

use farside_fabric::Attempt;

use super::cell::Cell;
use super::column::Handle;
use super::entry_set::EntrySet;
use crate::Schema;

/// Entries are numbered here by their *turn* to be sent: the values, then the counters and flags.
#[derive(Debug)]
pub(super) struct Publisher {
    /// What the application has set.
    draft: Box<[u64]>,
    order: TurnOrder,
    peers: Box<[Subscriber]>,
    /// A short cut for the usual put, of a few entries that were set in the order of their turns.
    /// While it is open it has all that any peer lacks, and no link is behind.
    journal: Vec<(usize, Cell)>,
    is_journal_open: bool,
}

/// The most entries in the journal.
const JOURNAL: usize = 8;

#[derive(Debug)]
struct TurnOrder {
    /// Each column's turns and first cell, in the order of the turns.
    columns: Box<[(Range<usize>, Cell)]>,
    /// Each column's first turn, by schema index.
    starts: Box<[usize]>,
    first_guard: usize,
    entries: usize,
    sync_word: usize,
}

#[derive(Debug)]
struct Subscriber {
    /// Set since it was last put to this peer.
    changed: EntrySet,
    /// Put while there was a backlog, to go out as the next round.
    due: EntrySet,
    /// Those entries as they were put. A slow peer is sent this, never the draft.
    held: Vec<u64>,
    /// A count of syncs that goes at the end of the next round.
    sync_due: Option<u64>,
    outbox: Outbox,
}

#[derive(Debug)]
struct Outbox {
    /// By turn.
    versions: Box<[u64]>,
    /// The writes of one round that a busy link did not take. A new round starts only once they
    /// have gone, so the counters at its end cannot be starved by values that keep changing.
    backlog: Backlog,
}

/// Writes, each with its offset.
type Backlog = VecDeque<(usize, Box<[u64]>)>;

/// Offers one peer's link some words for an offset.
pub(super) trait WriteWords<E>: FnMut(usize, &[u64]) -> Result<Attempt, E> {}

impl<E, F: FnMut(usize, &[u64]) -> Result<Attempt, E>> WriteWords<E> for F {}

impl Publisher {
    pub(super) fn new(schema: &Schema, peers: usize) -> Self {
        let order = TurnOrder::new(schema);
        let subscriber = |_| Subscriber {
            changed: EntrySet::new(order.entries),
            due: EntrySet::new(order.entries),
            held: Vec::new(),
            sync_due: None,
            outbox: Outbox { versions: vec![0; order.entries].into(), backlog: VecDeque::new() },
        };
        let peers = (0..peers).map(subscriber).collect();
        let (draft, journal) = (vec![0; schema.own_words()].into(), Vec::with_capacity(JOURNAL));
        Self { draft, order, peers, journal, is_journal_open: true }
    }

    #[inline]
    pub(super) fn get(&self, cell: Cell, value: &mut [u8]) {
        value.copy_from_slice(&bytemuck::cast_slice(&self.draft[cell.own()])[..value.len()]);
    }

    #[inline(always)]
    pub(super) fn set(&mut self, entry: Handle, cell: Cell, value: &[u8]) {
        let draft = &mut bytemuck::cast_slice_mut(&mut self.draft[cell.own()])[..value.len()];
        if draft != value {
            draft.copy_from_slice(value);
            self.note_change(entry, cell);
        }
    }

    /// Sets a counter, unless it is as high already.
    #[inline(always)]
    pub(super) fn raise(&mut self, counter: Handle, cell: Cell, count: u64) {
        let draft = &mut self.draft[cell.own().start];
        if count > *draft {
            *draft = count;
            self.note_change(counter, cell);
        }
    }

    #[inline(always)]
    fn note_change(&mut self, entry: Handle, cell: Cell) {
        let turn = self.turn(entry);
        // Neighbours in a vector are left to the sets, which send them as one write.
        let follows = |&(last, _): &(usize, Cell)| turn > last + usize::from(entry.element > 0);
        let has_room = self.is_journal_open && self.journal.len() < JOURNAL;
        if has_room && self.journal.last().is_none_or(follows) {
            self.journal.push((turn, cell));
        } else {
            self.mark(turn);
        }
    }

    #[inline(never)]
    fn mark(&mut self, turn: usize) {
        self.close_journal();
        self.peers.iter_mut().for_each(|peer| peer.changed.insert(turn));
    }

    #[inline]
    fn close_journal(&mut self) {
        self.is_journal_open = false;
        while let Some((turn, _)) = self.journal.pop() {
            self.peers.iter_mut().for_each(|peer| peer.changed.insert(turn));
        }
    }

    /// For when every peer that is left has been put the whole row.
    #[inline]
    pub(super) fn restart_journal(&mut self, is_any_behind: bool) {
        self.journal.clear();
        self.is_journal_open = !is_any_behind;
    }

    #[inline]
    pub(super) fn turn(&self, entry: Handle) -> usize {
        self.order.starts[entry.index] + entry.element
    }

    #[inline]
    pub(super) fn all_turns(&self) -> Range<usize> {
        0..self.order.entries
    }

    pub(super) fn value_turns(&self) -> Range<usize> {
        0..self.order.first_guard
    }

    /// As [`put`](Self::put) for the whole row. It must be done for every peer, and be followed by
    /// [`restart_journal`](Self::restart_journal).
    #[inline(always)]
    pub(super) fn put_all<E>(
        &mut self,
        peer: usize,
        mut link: impl WriteWords<E>,
    ) -> Result<(), E> {
        if !self.is_journal_open {
            return self.put(peer, [self.all_turns()], link);
        }
        let Outbox { versions, backlog } = &mut self.peers[peer].outbox;
        for &(turn, cell) in &self.journal {
            if cell.is_narrow() {
                // With its length known, this is one store.
                write(backlog, cell.shared(), &[self.draft[cell.own().start]], &mut link)?;
            } else {
                cell.write(&self.draft[cell.own()], &mut versions[turn], |at, words| {
                    write(backlog, at, words, &mut link)
                })?;
            }
        }
        Ok(())
    }

    /// Sends one peer what has changed among `turns`, or keeps it for when its link has room.
    #[inline(never)]
    pub(super) fn put<E>(
        &mut self,
        peer: usize,
        turns: impl IntoIterator<Item = Range<usize>>,
        mut link: impl WriteWords<E>,
    ) -> Result<(), E> {
        self.close_journal();
        if self.is_behind(peer) {
            self.hold(peer, turns);
            return self.catch_up(peer, link);
        }
        let Subscriber { changed, outbox, .. } = &mut self.peers[peer];
        for turns in turns {
            outbox.send(&self.order, changed, turns, &self.draft, &mut link)?;
        }
        Ok(())
    }

    #[cold]
    fn hold(&mut self, peer: usize, turns: impl IntoIterator<Item = Range<usize>>) {
        let Subscriber { changed, due, held, .. } = &mut self.peers[peer];
        held.resize(self.draft.len(), 0);
        for mut turns in turns {
            while let Some(run) = self.order.take_run(changed, &mut turns) {
                held[run.words.clone()].copy_from_slice(&self.draft[run.words]);
                run.turns.for_each(|turn| due.insert(turn));
            }
        }
    }

    /// Tells one peer our count of syncs with it, behind all that it has been put.
    pub(super) fn sync<E>(
        &mut self,
        peer: usize,
        count: u64,
        link: impl WriteWords<E>,
    ) -> Result<(), E> {
        self.close_journal();
        self.peers[peer].sync_due = Some(count);
        self.catch_up(peer, link)
    }

    /// Offers the link what it was too busy for, until it is busy again.
    #[cold]
    pub(super) fn catch_up<E>(
        &mut self,
        peer: usize,
        mut link: impl WriteWords<E>,
    ) -> Result<(), E> {
        let turns = self.all_turns();
        let Subscriber { due, held, sync_due, outbox, .. } = &mut self.peers[peer];
        while let Some((at, words)) = outbox.backlog.front() {
            if !link(*at, words)?.is_taken() {
                return Ok(());
            }
            outbox.backlog.pop_front();
        }
        outbox.send(&self.order, due, turns, held, &mut link)?;
        let Some(count) = sync_due.take() else { return Ok(()) };
        write(&mut outbox.backlog, self.order.sync_word, &[count], &mut link)
    }

    /// Whether the link has taken the last count of syncs.
    pub(super) fn has_sent_sync(&self, peer: usize) -> bool {
        let Subscriber { sync_due, outbox, .. } = &self.peers[peer];
        sync_due.is_none() && outbox.backlog.iter().rev().all(|(at, _)| *at != self.order.sync_word)
    }

    /// Whether a busy link has yet to take something that was put.
    #[inline]
    pub(super) fn is_behind(&self, peer: usize) -> bool {
        !self.peers[peer].outbox.backlog.is_empty()
    }
}

/// Entries that go out together: one that is wide, or narrow neighbours in one vector.
struct Run {
    turns: Range<usize>,
    first: Cell,
    /// In the owner's row.
    words: Range<usize>,
}

impl TurnOrder {
    fn new(schema: &Schema) -> Self {
        let mut fields: Vec<_> = schema.fields().iter().enumerate().collect();
        fields.sort_by_key(|(_, field)| field.is_guard());
        let (mut columns, mut starts) = (Vec::new(), vec![0; fields.len()]);
        let (mut entries, mut first_guard) = (0, 0);
        for (index, field) in fields {
            starts[index] = entries;
            entries += field.entries();
            columns.push((starts[index]..entries, field.cell));
            if !field.is_guard() {
                first_guard = entries;
            }
        }
        let sync_word = schema.sync_word();
        Self { columns: columns.into(), starts: starts.into(), first_guard, entries, sync_word }
    }

    /// Takes the first run among `turns` out of `set`, and moves `turns` past it.
    #[inline(always)]
    fn take_run(&self, set: &mut EntrySet, turns: &mut Range<usize>) -> Option<Run> {
        let start = set.first_from(turns.start).filter(|&turn| turn < turns.end)?;
        let (column, cell) = &self.columns[self.columns.partition_point(|(it, _)| it.end <= start)];
        let first = cell.nth(start - column.start);
        let limit = if first.is_narrow() { column.end.min(turns.end) } else { start + 1 };
        let mut end = start;
        while end < limit && set.remove(end) {
            end += 1;
        }
        turns.start = end;
        let words = first.own().start..first.own().end + (end - start - 1);
        Some(Run { turns: start..end, first, words })
    }
}

impl Outbox {
    /// Takes `turns` out of `set`, and writes those entries as they are in `row`.
    #[inline(always)]
    fn send<E>(
        &mut self,
        order: &TurnOrder,
        set: &mut EntrySet,
        mut turns: Range<usize>,
        row: &[u64],
        link: &mut impl WriteWords<E>,
    ) -> Result<(), E> {
        while let Some(Run { turns, first, words }) = order.take_run(set, &mut turns) {
            first.write(&row[words], &mut self.versions[turns.start], |at, words| {
                write(&mut self.backlog, at, words, link)
            })?;
        }
        Ok(())
    }
}

/// Hands a write to the link, or else queues it. It never overtakes the queue.
#[inline(always)]
fn write<E>(
    backlog: &mut Backlog,
    at: usize,
    words: &[u64],
    link: &mut impl WriteWords<E>,
) -> Result<(), E> {
    if !(backlog.is_empty() && link(at, words)?.is_taken()) {
        queue(backlog, at, words);
    }
    Ok(())
}

#[cold]
#[inline(never)]
fn queue(backlog: &mut Backlog, at: usize, words: &[u64]) {
    backlog.push_back((at, words.into()));
}

#[cfg(test)]
mod tests;
