//! A doubly linked chain of entries for each pattern, oldest first.

use rustc_hash::FxHashMap;

use crate::core::envelope::{Order, Pattern};

/// Stands for no entry.
const NONE: u32 = u32::MAX;

/// Entries are small numbers, and a chain is named by a pattern that the caller remembers.
#[derive(Debug)]
pub(super) struct Chains {
    links: Vec<Link>,
    /// One chain is kept out of the table, so a program that uses one pattern at a time never hashes.
    hot: (Pattern, Ends),
    /// Only chains that have entries.
    cold: FxHashMap<Pattern, Ends>,
    /// The entry that was last put back. Of many, the next often belongs right behind it.
    put_back: (Pattern, u32),
}

#[derive(Clone, Copy, Debug)]
struct Ends {
    first: u32,
    last: u32,
}

const EMPTY: Ends = Ends { first: NONE, last: NONE };

#[derive(Clone, Copy, Debug, Default)]
struct Link {
    order: Order,
    previous: u32,
    next: u32,
}

impl Default for Chains {
    fn default() -> Self {
        let (links, cold, pattern) = Default::default();
        Self { links, hot: (pattern, EMPTY), cold, put_back: (pattern, NONE) }
    }
}

impl Chains {
    /// The oldest entry of a chain, and its order.
    #[inline]
    pub(super) fn first(&self, pattern: Pattern) -> Option<(Order, u32)> {
        let ends = if pattern == self.hot.0 { &self.hot.1 } else { self.cold.get(&pattern)? };
        Some((self.links.get(ends.first as usize)?.order, ends.first))
    }

    /// A chain's entries, oldest first.
    pub(super) fn iter(&self, pattern: Pattern) -> impl Iterator<Item = u32> {
        let next = |&entry: &u32| Some(self.links[entry as usize].next).filter(|&it| it != NONE);
        std::iter::successors(self.first(pattern).map(|(_, first)| first), next)
    }

    pub(super) fn insert(&mut self, entry: u32, pattern: Pattern, order: Order) {
        self.warm(pattern);
        if self.links.len() <= entry as usize {
            self.links.resize(entry as usize + 1, Link::default());
        }
        let Self { links, hot: (_, ends), put_back, .. } = self;
        let (mut previous, mut next) = (ends.last, NONE);
        if links.get(previous as usize).is_some_and(|last| last.order > order) {
            (previous, next) = match links.get(put_back.1 as usize) {
                Some(it) if put_back.0 == pattern && it.order < order => (put_back.1, it.next),
                _ => (NONE, ends.first),
            };
            *put_back = (pattern, entry);
            while links[next as usize].order < order {
                (previous, next) = (next, links[next as usize].next);
            }
        }
        *links.get_mut(previous as usize).map_or(&mut ends.first, |it| &mut it.next) = entry;
        *links.get_mut(next as usize).map_or(&mut ends.last, |it| &mut it.previous) = entry;
        links[entry as usize] = Link { order, previous, next };
    }

    /// The entry must be in that chain.
    pub(super) fn remove(&mut self, entry: u32, pattern: Pattern) {
        self.warm(pattern);
        let Self { links, hot: (_, ends), put_back, .. } = self;
        let Link { previous, next, .. } = links[entry as usize];
        *links.get_mut(previous as usize).map_or(&mut ends.first, |it| &mut it.next) = next;
        *links.get_mut(next as usize).map_or(&mut ends.last, |it| &mut it.previous) = previous;
        links[entry as usize].order = Order::default();
        if put_back.1 == entry {
            put_back.1 = NONE;
        }
    }

    pub(super) fn contains(&self, entry: u32) -> bool {
        self.links.get(entry as usize).is_some_and(|link| link.order != Order::default())
    }

    /// For when it has no entries.
    pub(super) fn trim(&mut self) {
        const KEPT: usize = 4096;
        if self.links.len() > KEPT {
            *self = Self::default();
        }
    }

    #[inline(always)]
    fn warm(&mut self, pattern: Pattern) {
        if pattern != self.hot.0 {
            self.swap_in(pattern);
        }
    }

    fn swap_in(&mut self, pattern: Pattern) {
        let ends = if self.cold.is_empty() { None } else { self.cold.remove(&pattern) };
        let (pattern, ends) = std::mem::replace(&mut self.hot, (pattern, ends.unwrap_or(EMPTY)));
        if ends.first != NONE {
            self.cold.insert(pattern, ends);
        }
    }
}
