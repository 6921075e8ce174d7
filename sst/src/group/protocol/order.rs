//! The total order within one view.
//!
//! A message has the next round of its sender's clock, and the order is by round and then by rank.
//! Each member publishes two counters, which only grow:
//!
//! - `clock`: it will send nothing more in this round or an earlier one. It jumps to the highest
//!   that it sees, which is how an idle sender passes all its turns at once.
//! - `have`: it holds every message of every member up to this round.
//!
//! A message is delivered once all members have it, so whatever one delivers, any other still can.

use super::deliveries::Deliveries;
use super::records::{Kind, Record, Records};
use super::{Bug, planted};

#[derive(Debug)]
pub(super) struct Order {
    rows: Box<[Row]>,
    us: usize,
    /// The last round that has been delivered.
    released: u64,
}

#[derive(Debug, Default)]
#[repr(align(64))]
struct Row {
    status: Status,
    /// Its messages that are not delivered yet.
    pending: Records,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Status {
    pub(super) clock: u64,
    pub(super) have: u64,
}

impl Order {
    pub(super) fn new(members: usize, us: usize) -> Self {
        Self { rows: (0..members).map(|_| Row::default()).collect(), us, released: 0 }
    }

    #[inline]
    pub(super) fn status(&self) -> Status {
        self.rows[self.us].status
    }

    /// The size of our own messages that are not delivered yet.
    #[inline]
    pub(super) fn unconfirmed(&self) -> usize {
        self.rows[self.us].pending.size()
    }

    /// Gives a message of ours its round. That is given back, with the record to send.
    #[inline(always)]
    pub(super) fn add_own(&mut self, bytes: &[u8]) -> (u64, &[u64]) {
        let (Row { status, pending }, rank) = (&mut self.rows[self.us], self.us);
        status.clock += 1;
        let number = status.clock;
        (number, pending.push_record(Record { kind: Kind::Message, rank, number, bytes }))
    }

    /// Takes the messages at the front of a member's `inbox`, of which there is at least one.
    #[inline(always)]
    pub(super) fn handle_messages(&mut self, from: usize, inbox: &mut Records) {
        let row = &mut self.rows[from];
        let is_message = |it: Record<'_>| it.kind == Kind::Message && it.rank == from;
        row.status.clock = inbox.move_while(&mut row.pending, is_message).last;
    }

    #[inline]
    pub(super) fn handle_status(&mut self, from: usize, status: Status) {
        self.rows[from].status = status;
    }

    /// Passes our turns, and says that we have what we have.
    #[inline]
    pub(super) fn acknowledge(&mut self) {
        let (mut clock, mut slowest) = (0, u64::MAX);
        for (rank, row) in self.rows.iter().enumerate() {
            clock = row.status.clock.max(clock);
            if rank != self.us {
                slowest = row.status.clock.min(slowest);
            }
        }
        let have = slowest.min(clock);
        self.rows[self.us].status = Status { clock, have };
    }

    /// The last round that every member has.
    #[inline]
    pub(super) fn stable(&self) -> u64 {
        if planted(Bug::DeliversWhatOnlyWeHave) {
            return self.status().have;
        }
        self.rows.iter().map(|row| row.status.have).min().unwrap_or(0)
    }

    /// The ranks that keep the next message from being delivered.
    pub(super) fn laggards(&self) -> Vec<usize> {
        let fronts = self.rows.iter().filter_map(|row| row.pending.front());
        let Some(round) = fronts.map(|message| message.number).min() else { return Vec::new() };
        let behind = |counter: fn(Status) -> u64| {
            Vec::from_iter((0..self.rows.len()).filter(|&n| counter(self.rows[n].status) < round))
        };
        // Nobody can have a round that another has not passed.
        Some(behind(|it| it.clock))
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| behind(|it| it.have))
    }

    /// Delivers the messages up to a round, in order. Gives how many of them were ours.
    #[inline(always)]
    pub(super) fn release(&mut self, last: u64, to: &mut Deliveries) -> u64 {
        let mut ours = 0;
        if last > self.released {
            self.released = last;
            let end = (last, usize::MAX);
            while let [first @ (_, rank), rival] = self.earliest_two(end)
                && first < end
            {
                let count = to.take(&mut self.rows[rank].pending, |it| (it.number, rank) < rival);
                ours += if rank == self.us { count } else { 0 };
                if rival == end {
                    break;
                }
            }
        }
        ours
    }

    /// The round and rank of the earliest message, and of the earliest from another sender. Neither
    /// is later than `end`.
    #[inline(always)]
    fn earliest_two(&self, end: (u64, usize)) -> [(u64, usize); 2] {
        let mut earliest = [end; 2];
        for (rank, row) in self.rows.iter().enumerate() {
            match row.pending.front().map(|message| (message.number, rank)) {
                Some(place) if place < earliest[0] => earliest = [place, earliest[0]],
                Some(place) if place < earliest[1] => earliest[1] = place,
                _ => {}
            }
        }
        earliest
    }

    /// Our own messages that this view did not deliver.
    pub(super) fn into_leftovers(mut self) -> Records {
        std::mem::take(&mut self.rows[self.us].pending)
    }
}
