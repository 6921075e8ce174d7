//! What one member has sent under one name.
//!
//! A name can be opened, closed and opened again, and the two ends do so at their own pace. Each
//! opening sends messages and then exactly one farewell, so farewells tell the openings apart.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Farewell;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Mail {
    Message(Vec<u8>),
    Farewell(Farewell),
}

#[derive(Debug, Default)]
pub(super) struct Mailbox {
    queue: VecDeque<Mail>,
    /// Openings that have closed here, whose farewells are still on their way.
    stale: u32,
}

impl Mailbox {
    pub(super) fn deliver(&mut self, mail: Mail) {
        match (self.stale, mail) {
            (0, mail) => self.queue.push_back(mail),
            (_, Mail::Farewell(_)) => self.stale -= 1,
            (_, Mail::Message(_)) => {}
        }
    }

    pub(super) fn take_message(&mut self) -> Option<Vec<u8>> {
        let Some(Mail::Message(message)) = self.queue.front_mut() else { return None };
        let message = std::mem::take(message);
        self.queue.pop_front();
        Some(message)
    }

    /// The farewell to the present opening.
    pub(super) fn farewell(&self) -> Option<&Farewell> {
        self.queue.iter().find_map(|mail| match mail {
            Mail::Farewell(farewell) => Some(farewell),
            Mail::Message(_) => None,
        })
    }

    /// Ends the present opening.
    pub(super) fn close(&mut self) {
        self.stale += 1;
        std::mem::take(&mut self.queue).into_iter().for_each(|mail| self.deliver(mail));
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
            let farewell = Mail::Farewell(Farewell::new(Departure::Left, "left", None));
            let mut mail = [Mail::Message(vec![1]), farewell, Mail::Message(vec![2])].into_iter();
            let mut mailbox = Mailbox::default();
            mail.by_ref().take(closed_after).for_each(|mail| mailbox.deliver(mail));
            mailbox.close();
            mail.for_each(|mail| mailbox.deliver(mail));

            assert!(mailbox.farewell().is_none());
            assert_eq!(mailbox.take_message(), Some(vec![2]));
            assert!(mailbox.is_empty());
        }
    }
}
