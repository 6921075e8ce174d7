//! Receives that wait for a message.

use super::chains::Chains;
use crate::core::envelope::{Envelope, Order, Pattern, Shape};
use crate::core::request::{Request, Requests, Slot};

#[derive(Debug)]
pub(in crate::core) struct Posted {
    /// The ends of the line, whose receives are later than all that are filed.
    first: Slot,
    last: Slot,
    filed: Chains,
    /// Of the filed receives, in all and by shape. A shape that has none is not looked up.
    count: usize,
    counts: [usize; Shape::ALL.len()],
    /// No filed receive accepts this. So a receive that stays posted for long, such as a wildcard
    /// for a rare message, costs a stream of others one comparison.
    passes: Pattern,
}

impl Posted {
    pub(in crate::core) fn new() -> Self {
        let (filed, count, counts, passes) = Default::default();
        Self { first: Slot::NONE, last: Slot::NONE, filed, count, counts, passes }
    }

    /// Adds the latest receive of all, which is new.
    #[inline(always)]
    pub(in crate::core) fn push(&mut self, requests: &mut Requests, slot: Slot) {
        let last = std::mem::replace(&mut self.last, slot);
        if self.first == Slot::NONE {
            self.first = slot;
        } else {
            requests[last].next = slot;
        }
    }

    /// Adds a receive in its old place.
    pub(in crate::core) fn put_back(&mut self, requests: &mut Requests, slot: Slot) {
        self.file_all(requests);
        self.file(slot, requests[slot].key, requests[slot].order);
    }

    /// Does nothing if it is not there.
    pub(in crate::core) fn remove(&mut self, requests: &mut Requests, slot: Slot) {
        self.file_all(requests);
        if self.filed.contains(slot.0) {
            self.unfile(slot, requests[slot].key);
        }
    }

    /// Whether a receive has been posted since a message last passed over them all.
    #[inline(always)]
    pub(in crate::core) fn has_a_line(&self) -> bool {
        self.first != Slot::NONE
    }

    /// What [`take`](Self::take) would give, if that is the first in line.
    #[inline(always)]
    pub(in crate::core) fn first_for<'r>(
        &self,
        requests: &'r mut Requests,
        envelope: Envelope,
    ) -> Option<(Slot, &'r mut Request)> {
        let first = requests.at(self.first)?;
        (self.lets_pass(envelope) && first.key.accepts(envelope)).then_some((self.first, first))
    }

    /// Takes out what [`first_for`](Self::first_for) has just given.
    #[inline(always)]
    pub(in crate::core) fn take_first(&mut self, first: &Request) {
        self.first = first.next;
    }

    #[inline(always)]
    fn lets_pass(&self, envelope: Envelope) -> bool {
        self.count == 0 || self.passes == envelope.exactly()
    }

    /// Takes out the earliest receive that accepts the envelope.
    pub(in crate::core) fn take(
        &mut self,
        requests: &mut Requests,
        envelope: Envelope,
    ) -> Option<Slot> {
        if !self.lets_pass(envelope) {
            let shapes = Shape::ALL.into_iter().filter(|shape| self.counts[shape.index()] > 0);
            let first = shapes.filter_map(|shape| self.filed.first(envelope.widened(shape))).min();
            if let Some(slot) = first.map(|(_, slot)| Slot(slot)) {
                self.unfile(slot, requests[slot].key);
                return Some(slot);
            }
        }
        let found = loop {
            let slot = self.first;
            let Some(&mut Request { key, order, next, .. }) = requests.at(slot) else { break None };
            self.first = next;
            if key.accepts(envelope) {
                break Some(slot);
            }
            self.file(slot, key, order);
        };
        self.passes = envelope.exactly();
        found
    }

    fn file_all(&mut self, requests: &mut Requests) {
        while let Some(&mut Request { key, order, next, .. }) = requests.at(self.first) {
            let slot = std::mem::replace(&mut self.first, next);
            self.file(slot, key, order);
        }
    }

    fn file(&mut self, slot: Slot, pattern: Pattern, order: Order) {
        self.filed.insert(slot.0, pattern, order);
        self.count += 1;
        self.counts[pattern.shape().index()] += 1;
        self.passes = Pattern::default();
    }

    fn unfile(&mut self, slot: Slot, pattern: Pattern) {
        self.filed.remove(slot.0, pattern);
        self.count -= 1;
        self.counts[pattern.shape().index()] -= 1;
    }

    /// Gives back the memory of an index that is no longer in use.
    pub(in crate::core) fn trim(&mut self) {
        if self.count == 0 {
            self.filed.trim();
        }
    }
}
