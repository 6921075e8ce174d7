//! A doubly linked chain of entries for each key, oldest first.

use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;

use super::{Key, Order};

#[derive(Debug)]
pub(super) struct Chains<Id: slotmap::Key> {
    links: SecondaryMap<Id, Link<Id>>,
    /// One chain is kept out of the table, so a program that uses one key at a time never hashes.
    hot: (Key, Ends<Id>),
    /// Only chains that have entries.
    cold: FxHashMap<Key, Ends<Id>>,
    /// The entry that was last put back. Of many, the next often belongs right behind it.
    put_back: Id,
}

/// Null ids stand for nothing.
#[derive(Clone, Copy, Debug, Default)]
struct Ends<Id> {
    first: Id,
    last: Id,
}

#[derive(Debug)]
struct Link<Id> {
    key: Key,
    order: Order,
    previous: Id,
    next: Id,
}

impl<Id: slotmap::Key> Default for Chains<Id> {
    fn default() -> Self {
        let (links, cold) = Default::default();
        Self { links, hot: (Key(0, 0), Ends::default()), cold, put_back: Id::null() }
    }
}

impl<Id: slotmap::Key> Chains<Id> {
    #[inline]
    pub(super) fn first(&self, key: Key) -> Option<Id> {
        let ends = if key == self.hot.0 { &self.hot.1 } else { self.cold.get(&key)? };
        Some(ends.first).filter(|first| !first.is_null())
    }

    #[inline]
    pub(super) fn order(&self, id: Id) -> Order {
        self.links[id].order
    }

    #[inline]
    pub(super) fn insert(&mut self, id: Id, key: Key, order: Order) {
        if key != self.hot.0 {
            self.warm(key);
        }
        let Self { links, hot: (_, ends), put_back, .. } = self;
        let (mut previous, mut next) = (ends.last, Id::null());
        if !previous.is_null() && links[previous].order > order {
            (previous, next) = match links.get(*put_back) {
                Some(link) if link.key == key && link.order < order => (*put_back, link.next),
                _ => (Id::null(), ends.first),
            };
            *put_back = id;
            while links[next].order < order {
                (previous, next) = (next, links[next].next);
            }
        }
        *if previous.is_null() { &mut ends.first } else { &mut links[previous].next } = id;
        *if next.is_null() { &mut ends.last } else { &mut links[next].previous } = id;
        links.insert(id, Link { key, order, previous, next });
    }

    /// Gives its key, if it was there.
    #[inline]
    pub(super) fn remove(&mut self, id: Id) -> Option<Key> {
        let Link { key, previous, next, .. } = self.links.remove(id)?;
        if key != self.hot.0 {
            self.warm(key);
        }
        let Self { links, hot: (_, ends), .. } = self;
        *if previous.is_null() { &mut ends.first } else { &mut links[previous].next } = next;
        *if next.is_null() { &mut ends.last } else { &mut links[next].previous } = previous;
        Some(key)
    }

    fn warm(&mut self, key: Key) {
        let ends = if self.cold.is_empty() { None } else { self.cold.remove(&key) };
        let (key, ends) = std::mem::replace(&mut self.hot, (key, ends.unwrap_or_default()));
        if !ends.first.is_null() {
            self.cold.insert(key, ends);
        }
    }
}
