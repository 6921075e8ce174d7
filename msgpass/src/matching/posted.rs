//! Receives that wait for a message.
//!
//! Messages mostly come in the order in which their receives were posted. So receives stand in a
//! line, and are filed by pattern only when a message passes them over.

use std::collections::VecDeque;

use super::chains::Chains;
use super::{Key, Label, Order, Pattern, Shape};

#[derive(Debug, Default)]
pub(crate) struct Posted<Id: slotmap::Key> {
    /// Each is later than all that are filed.
    line: VecDeque<(Id, Key, Order)>,
    newest: Order,
    filed: Chains<Id>,
    /// While none is filed, a message is not looked up; while no wildcard is, it is looked up once.
    count: usize,
    wildcards: usize,
}

impl<Id: slotmap::Key> Posted<Id> {
    #[inline(always)]
    pub(crate) fn insert(&mut self, id: Id, pattern: Pattern, order: Order) {
        if order > self.newest {
            self.newest = order;
            self.line.push_back((id, pattern.key(), order));
        } else {
            self.file_all();
            self.file((id, pattern.key(), order));
        }
    }

    /// Does nothing if it is not there.
    pub(crate) fn remove(&mut self, id: Id) {
        self.file_all();
        self.unfile(id);
    }

    /// Takes out the earliest receive that accepts `label`.
    #[inline(always)]
    pub(crate) fn take(&mut self, label: Label) -> Option<Id> {
        match self.next_if_it_accepts(label) {
            None => self.search(label),
            next => next.inspect(|_| self.advance_line()),
        }
    }

    /// The earliest receive of all, if finding it takes no search.
    #[inline(always)]
    pub(crate) fn next_in_line(&self) -> Option<Id> {
        self.line.front().filter(|_| self.count == 0).map(|&(id, ..)| id)
    }

    #[inline(always)]
    pub(crate) fn next_if_it_accepts(&self, label: Label) -> Option<Id> {
        self.next_in_line().filter(|_| self.line[0].1.accepts(label))
    }

    /// Takes out the next in line.
    #[inline(always)]
    pub(crate) fn advance_line(&mut self) {
        self.line.pop_front();
    }

    #[inline(never)]
    fn search(&mut self, label: Label) -> Option<Id> {
        let first = |shape| self.filed.first(label.key(shape)?);
        let filed = match self.wildcards {
            0 => first(Shape::Exact),
            _ => Shape::ALL.into_iter().filter_map(first).min_by_key(|&id| self.filed.order(id)),
        };
        if let Some(id) = filed {
            self.unfile(id);
            return filed;
        }
        loop {
            let entry @ (id, key, _) = self.line.pop_front()?;
            if key.accepts(label) {
                return Some(id);
            }
            self.file(entry);
        }
    }

    fn file_all(&mut self) {
        while let Some(entry) = self.line.pop_front() {
            self.file(entry);
        }
    }

    fn file(&mut self, (id, key, order): (Id, Key, Order)) {
        self.filed.insert(id, key, order);
        self.count += 1;
        self.wildcards += usize::from(key.is_wild());
    }

    fn unfile(&mut self, id: Id) {
        if let Some(key) = self.filed.remove(id) {
            self.count -= 1;
            self.wildcards -= usize::from(key.is_wild());
        }
    }
}
