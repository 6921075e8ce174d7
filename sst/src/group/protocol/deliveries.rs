//! What is ready for the application to pull.

use std::collections::VecDeque;

use super::MemberId;
use super::records::{Kind, Record, Records};
use crate::group::delivery::Payload;
use crate::group::{Message, Position, View};

/// One delivery, before it is put in public terms.
#[derive(Debug, PartialEq)]
pub(in crate::group) enum Pulled {
    Message(Message),
    View(View),
    /// We are to give this member the application's state as it is at that position.
    StateWanted(MemberId, Position),
    StateStart(Position),
    StateChunk(Vec<u8>),
    StateEnd,
}

#[derive(Debug, Default)]
pub(super) struct Deliveries {
    /// That of the next message to be queued.
    pub(super) sequence: u64,
    /// Messages, and a mark in the place of each notice.
    queue: Records,
    notices: VecDeque<Pulled>,
    /// The application's state, which comes before all of those.
    pub(super) state: VecDeque<Pulled>,
    /// The last one that was pulled.
    view: Option<View>,
    /// The sequence number of the next message to be pulled.
    next: u64,
}

impl Deliveries {
    /// Of what is queued, in bytes.
    #[inline]
    pub(super) fn size(&self) -> usize {
        self.queue.size()
    }

    /// Takes messages from the front of a queue while they are `due`, and gives how many.
    #[inline(always)]
    pub(super) fn take(&mut self, from: &mut Records, due: impl Fn(Record<'_>) -> bool) -> u64 {
        let count = from.move_while(&mut self.queue, due).count;
        self.sequence += count;
        count
    }

    pub(super) fn push_notice(&mut self, notice: Pulled) {
        self.queue.push(Kind::Control, 0, &[]);
        self.notices.push_back(notice);
    }

    pub(super) fn clear(&mut self) {
        *self = Self { sequence: self.sequence, ..Self::default() };
    }

    /// The next delivery, if it is a message.
    #[inline(always)]
    pub(super) fn pull_message(&mut self) -> Option<Message> {
        let Record { rank, bytes, .. } =
            self.queue.front().filter(|it| it.kind == Kind::Message)?;
        let view = self.view.as_ref().expect("a view comes first");
        let (sender, position) =
            (view.members()[rank], Position { view: view.id(), sequence: self.next });
        let payload = Payload::new(bytes, self.queue.short_front());
        self.queue.pop();
        self.next += 1;
        Some(Message { sender, position, payload })
    }

    /// The next delivery, which is not a message.
    pub(super) fn pull_notice(&mut self) -> Option<Pulled> {
        let notice = self.notices.pop_front()?;
        self.queue.pop();
        if let Pulled::View(view) = &notice {
            (self.view, self.next) = (Some(view.clone()), view.sequence());
        }
        Some(notice)
    }
}
