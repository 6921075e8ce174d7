//! The messages of one communicator that wait for a receive.

use super::chains::Chains;
use crate::core::envelope::{Envelope, Order, Pattern, Shape};

/// A message's place in its queue, until the queue is [compacted](Unexpected::compact).
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::core) struct Position(u32);

#[derive(Debug)]
pub(in crate::core) struct Unexpected<M> {
    entries: Vec<Option<Entry<M>>>,
    free: Vec<u32>,
    /// The lines, one for tagged messages and one for those of collectives.
    lines: Chains,
    /// An index for each other shape of pattern, kept from when one first passes a message over.
    indexes: [Option<Box<Chains>>; Shape::ALL.len() - 1],
}

#[derive(Debug)]
struct Entry<M> {
    envelope: Envelope,
    order: Order,
    message: M,
}

impl<M> Default for Unexpected<M> {
    fn default() -> Self {
        let (entries, free, lines, indexes) = Default::default();
        Self { entries, free, lines, indexes }
    }
}

const QUEUED: &str = "a position is used only while its message is queued";

impl<M> Unexpected<M> {
    pub(in crate::core) fn len(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.entries.capacity()
    }

    #[inline(always)]
    pub(in crate::core) fn insert(
        &mut self,
        envelope: Envelope,
        order: Order,
        message: M,
    ) -> Position {
        let position = self.free.pop().unwrap_or_else(|| {
            self.entries.push(None);
            u32::try_from(self.entries.len() - 1).expect("memory runs out first")
        });
        self.entries[position as usize] = Some(Entry { envelope, order, message });
        self.for_each_index(|index, shape| index.insert(position, envelope.widened(shape), order));
        Position(position)
    }

    #[inline(always)]
    pub(in crate::core) fn remove(&mut self, Position(position): Position) -> M {
        let Entry { envelope, message, .. } = self.entries[position as usize].take().expect(QUEUED);
        self.free.push(position);
        self.for_each_index(|index, shape| index.remove(position, envelope.widened(shape)));
        message
    }

    #[inline(always)]
    fn for_each_index(&mut self, mut action: impl FnMut(&mut Chains, Shape)) {
        action(&mut self.lines, Shape::ANYTHING);
        for (index, shape) in self.indexes.iter_mut().zip(Shape::ALL) {
            index.iter_mut().for_each(|index| action(index, shape));
        }
    }

    /// The earliest message that the pattern accepts.
    #[inline(always)]
    pub(in crate::core) fn first(&mut self, pattern: Pattern) -> Option<Position> {
        let (_, front) = self.lines.first(pattern.envelope().widened(Shape::ANYTHING))?;
        if pattern.accepts(self.entries[front as usize].as_ref().expect(QUEUED).envelope) {
            return Some(Position(front));
        }
        self.look_up(pattern)
    }

    #[inline(never)]
    fn look_up(&mut self, pattern: Pattern) -> Option<Position> {
        let (entries, shape) = (&self.entries, pattern.shape());
        let index = self.indexes[shape.index()].get_or_insert_with(|| {
            let mut index = Box::<Chains>::default();
            for (position, Entry { envelope, order, .. }) in in_order(entries) {
                index.insert(position, envelope.widened(shape), *order);
            }
            index
        });
        index.first(pattern).map(|(_, position)| Position(position))
    }

    pub(in crate::core) fn get_mut(&mut self, Position(position): Position) -> &mut M {
        &mut self.entries[position as usize].as_mut().expect(QUEUED).message
    }

    /// Those in the same line as `like`, oldest first.
    pub(in crate::core) fn line(&self, like: Envelope) -> impl Iterator<Item = &M> {
        let positions = self.lines.iter(like.widened(Shape::ANYTHING));
        positions.map(|position| &self.entries[position as usize].as_ref().expect(QUEUED).message)
    }

    /// In no particular order.
    pub(in crate::core) fn iter(&self) -> impl Iterator<Item = (Position, &M)> {
        let entries = (0..).map(Position).zip(&self.entries);
        entries.filter_map(|(position, entry)| Some((position, &entry.as_ref()?.message)))
    }

    pub(in crate::core) fn into_messages(self) -> impl Iterator<Item = M> {
        self.entries.into_iter().flatten().map(|entry| entry.message)
    }

    /// Gives back the memory that a flood took, once most of it has been received. True if it did,
    /// which changes every position.
    #[inline]
    pub(in crate::core) fn compact(&mut self) -> bool {
        const KEPT: usize = 1024;
        let is_sparse = self.entries.len() > KEPT && self.len() <= self.entries.len() / 8;
        if is_sparse {
            self.rebuild();
        }
        is_sparse
    }

    #[cold]
    fn rebuild(&mut self) {
        let mut entries = Vec::with_capacity(self.len());
        entries.extend(std::mem::take(self).entries.into_iter().flatten());
        entries.sort_unstable_by_key(|entry| entry.order);
        for Entry { envelope, order, message } in entries {
            self.insert(envelope, order, message);
        }
    }
}

fn in_order<M>(entries: &[Option<Entry<M>>]) -> Vec<(u32, &Entry<M>)> {
    let queued = (0..).zip(entries).filter_map(|(position, it)| Some((position, it.as_ref()?)));
    let mut queued: Vec<_> = queued.collect();
    queued.sort_unstable_by_key(|(_, entry)| entry.order);
    queued
}
