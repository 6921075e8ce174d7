//! What one member has sent under one name.
//!
//! A name can be opened, closed and opened again, and the two ends do so at their own pace. Each
//! opening sends messages and then exactly one departure notice, so notices tell the openings
//! apart.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::DepartureNotice;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Entry {
    Message(Vec<u8>),
    Departure(DepartureNotice),
}

#[derive(Debug, Default)]
pub(super) struct Mailbox {
    queue: VecDeque<Entry>,
    /// Openings that have closed here, whose notices are still on their way.
    stale: u32,
}

impl Mailbox {
    pub(super) fn deliver(&mut self, entry: Entry) {
        match (self.stale, entry) {
            (0, entry) => self.queue.push_back(entry),
            (_, Entry::Departure(_)) => self.stale -= 1,
            (_, Entry::Message(_)) => {}
        }
    }

    pub(super) fn take_message(&mut self) -> Option<Vec<u8>> {
        let Some(Entry::Message(message)) = self.queue.front_mut() else { return None };
        let message = std::mem::take(message);
        self.queue.pop_front();
        Some(message)
    }

    /// The departure notice of the present opening.
    pub(super) fn departure(&self) -> Option<&DepartureNotice> {
        self.queue.iter().find_map(|entry| match entry {
            Entry::Departure(notice) => Some(notice),
            Entry::Message(_) => None,
        })
    }

    /// Ends the present opening.
    pub(super) fn close(&mut self) {
        self.stale += 1;
        std::mem::take(&mut self.queue).into_iter().for_each(|entry| self.deliver(entry));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.stale == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Departure;

    #[test]
    fn an_opening_sees_only_its_own_mail_whenever_the_last_one_closed() {
        for closed_after in 0..=3 {
            let notice = Entry::Departure(DepartureNotice::new(Departure::Left, "left", None));
            let mut entry = [Entry::Message(vec![1]), notice, Entry::Message(vec![2])].into_iter();
            let mut mailbox = Mailbox::default();
            entry.by_ref().take(closed_after).for_each(|entry| mailbox.deliver(entry));
            mailbox.close();
            entry.for_each(|entry| mailbox.deliver(entry));

            assert!(mailbox.departure().is_none());
            assert_eq!(mailbox.take_message(), Some(vec![2]));
            assert!(mailbox.is_empty());
        }
    }
}
