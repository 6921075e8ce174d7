//! Per-peer state that is cheap to find on the fast path.

use std::ops::{Deref, DerefMut};

use crate::{Error, NodeId, Result};

/// Lower ids are found in a table, and the rest by a search. Every rank is lower.
const TABLE_LIMIT: usize = 4096;
const ABSENT: u32 = u32::MAX;

/// Values in the order of their node's id. Dereferences to the slice of them.
#[derive(Debug)]
pub struct PeerMap<T> {
    /// Positions, indexed by id. It reaches every id that is present and below the limit.
    table: Vec<u32>,
    ids: Vec<NodeId>,
    values: Vec<T>,
}

impl<T> PeerMap<T> {
    /// Where the node's value is in the slice.
    #[inline(always)]
    pub fn position(&self, id: NodeId) -> Option<usize> {
        let position = match self.table.get(id.0 as usize) {
            Some(&position) => position,
            None => self.search(id),
        };
        // The test for `ABSENT` doubles as the caller's bounds check.
        Some(position as usize).filter(|&position| position < self.values.len())
    }

    #[cold]
    #[inline(never)]
    fn search(&self, id: NodeId) -> u32 {
        self.ids.binary_search(&id).map_or(ABSENT, |position| position as u32)
    }

    /// As [`position`](Self::position), for a node that a caller has named.
    #[inline]
    pub fn require(&self, id: NodeId) -> Result<usize> {
        // Not `ok_or`, which would build and drop an error on the fast path.
        let Some(position) = self.position(id) else { return Err(Error::UnknownNode(id)) };
        Ok(position)
    }

    /// The node's value.
    #[inline]
    pub fn find(&self, id: NodeId) -> Option<&T> {
        self.values.get(self.position(id)?)
    }

    /// The node's value.
    #[inline(always)]
    pub fn find_mut(&mut self, id: NodeId) -> Option<&mut T> {
        let position = self.position(id)?;
        self.values.get_mut(position)
    }

    /// As [`find_mut`](Self::find_mut), but `None` also where that would have to search.
    #[inline(always)]
    pub(crate) fn find_in_table(&mut self, id: NodeId) -> Option<&mut T> {
        self.values.get_mut(*self.table.get(id.0 as usize)? as usize)
    }

    /// Sets the node's value.
    pub fn insert(&mut self, id: NodeId, value: T) {
        match self.ids.binary_search(&id) {
            Ok(position) => self.values[position] = value,
            Err(position) => {
                self.ids.insert(position, id);
                self.values.insert(position, value);
                self.index_from(position);
            }
        }
    }

    /// The values, in order.
    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.values.into_iter()
    }

    /// Takes the node's value out.
    pub fn remove(&mut self, id: NodeId) -> Option<T> {
        let position = self.position(id)?;
        self.ids.remove(position);
        if let Some(entry) = self.table.get_mut(id.0 as usize) {
            *entry = ABSENT;
        }
        self.index_from(position);
        Some(self.values.remove(position))
    }

    /// Enters the positions from `first` on in the table.
    fn index_from(&mut self, first: usize) {
        let ids = self.ids[first..].iter().map(|id| id.0 as usize);
        for (id, position) in ids.take_while(|&id| id < TABLE_LIMIT).zip(first as u32..) {
            self.table.resize(self.table.len().max(id + 1), ABSENT);
            self.table[id] = position;
        }
    }
}

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self { table: Vec::new(), ids: Vec::new(), values: Vec::new() }
    }
}

impl<T> FromIterator<(NodeId, T)> for PeerMap<T> {
    fn from_iter<I: IntoIterator<Item = (NodeId, T)>>(entries: I) -> Self {
        let mut map = Self::default();
        entries.into_iter().for_each(|(id, value)| map.insert(id, value));
        map
    }
}

impl<T> Deref for PeerMap<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.values
    }
}

impl<T> DerefMut for PeerMap<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.values
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dense_and_sparse_ids_are_found_and_absent_ones_are_not() {
        let ids = [7, 0, 2, 3, u32::MAX];
        let map: PeerMap<u32> = ids.into_iter().map(|id| (NodeId(id), id)).collect();
        assert_eq!(*map, [0, 2, 3, 7, u32::MAX]);
        for id in (0..10).chain([u32::MAX]) {
            assert_eq!(map.find(NodeId(id)), ids.contains(&id).then_some(&id));
        }
    }

    #[test]
    fn the_others_are_still_found_after_a_removal() {
        let ids = [1, 5, 4095, 4096, 70_000];
        for gone in ids {
            let mut map: PeerMap<u32> = ids.into_iter().map(|id| (NodeId(id), id)).collect();
            assert_eq!(map.remove(NodeId(gone)), Some(gone));
            for id in ids {
                assert_eq!(map.find(NodeId(id)), (id != gone).then_some(&id));
            }
        }
    }
}
