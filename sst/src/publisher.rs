//! Our own row, and what each peer has yet to be sent of it. No I/O.

use std::collections::VecDeque;

use farside_fabric::Attempt;

use crate::Schema;
use crate::cell::Cell;
use crate::column_set::ColumnSet;

/// Columns are numbered here by their turn to be sent: the values first, then the counters.
#[derive(Debug)]
pub(crate) struct Publisher {
    /// What the application has set.
    draft: Box<[u64]>,
    /// The draft as it was at the last put. A slow peer is sent this, never the draft.
    published: Box<[u64]>,
    changed: ColumnSet,
    /// By schema index.
    turns: Box<[usize]>,
    cells: Box<[Cell]>,
    peers: Box<[Subscriber]>,
}

#[derive(Debug)]
struct Subscriber {
    /// Columns whose published value this peer has not been sent.
    stale: ColumnSet,
    versions: Box<[u64]>,
    /// The writes of one round that a busy link did not take. A new round starts only once they
    /// have gone, so the counters at its end cannot be starved by values that keep changing.
    backlog: VecDeque<(usize, Box<[u64]>)>,
}

impl Publisher {
    pub(crate) fn new(schema: &Schema, peers: usize) -> Self {
        let mut order: Vec<_> = schema.cells().enumerate().collect();
        order.sort_by_key(|&(_, (_, is_counter))| is_counter);
        let mut turns = vec![0; order.len()].into_boxed_slice();
        order.iter().enumerate().for_each(|(turn, &(index, _))| turns[index] = turn);

        let row: Box<[u64]> = vec![0; schema.last_cell().map_or(0, |cell| cell.own().end)].into();
        let subscriber = |_| Subscriber {
            stale: ColumnSet::new(order.len()),
            versions: vec![0; order.len()].into(),
            backlog: VecDeque::new(),
        };
        Self {
            draft: row.clone(),
            published: row,
            changed: ColumnSet::new(order.len()),
            turns,
            cells: order.iter().map(|&(_, (cell, _))| cell).collect(),
            peers: (0..peers).map(subscriber).collect(),
        }
    }

    #[inline]
    pub(crate) fn get(&self, cell: Cell, value: &mut [u8]) {
        value.copy_from_slice(&bytemuck::cast_slice(&self.draft[cell.own()])[..value.len()]);
    }

    #[inline]
    pub(crate) fn set(&mut self, index: usize, cell: Cell, value: &[u8]) {
        bytemuck::cast_slice_mut(&mut self.draft[cell.own()])[..value.len()].copy_from_slice(value);
        self.changed.insert(self.turns[index]);
    }

    /// Makes what has been set due to every peer.
    #[inline]
    pub(crate) fn publish(&mut self) {
        self.changed.drain().for_each(|turn| {
            match self.cells[turn].own() {
                word if word.len() == 1 => self.published[word.start] = self.draft[word.start],
                words => self.published[words.clone()].copy_from_slice(&self.draft[words]),
            }
            self.peers.iter_mut().for_each(|peer| peer.stale.insert(turn));
        });
    }

    /// Offers `write` what is due to one peer, until it answers busy.
    #[inline]
    pub(crate) fn send<E>(
        &mut self,
        peer: usize,
        mut write: impl FnMut(usize, &[u64]) -> Result<Attempt, E>,
    ) -> Result<(), E> {
        let Subscriber { stale, versions, backlog } = &mut self.peers[peer];
        while let Some((at, words)) = backlog.front() {
            if !write(*at, words)?.is_taken() {
                return Ok(());
            }
            backlog.pop_front();
        }
        stale.drain().try_for_each(|turn| {
            let cell = self.cells[turn];
            cell.write(&self.published[cell.own()], &mut versions[turn], |at, words| {
                if !(backlog.is_empty() && write(at, words)?.is_taken()) {
                    backlog.push_back((at, words.into()));
                }
                Ok(())
            })
        })
    }

    /// How many writes a busy link left over at the last `send`.
    #[inline]
    pub(crate) fn backlog(&self, peer: usize) -> usize {
        self.peers[peer].backlog.len()
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::atomic::{AtomicU64, Ordering};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A table in which round `n` sets every word of every column to `n`.
    struct Model {
        schema: Schema,
        publisher: Publisher,
        row: Vec<AtomicU64>,
    }

    impl Model {
        fn new() -> Self {
            let mut schema = Schema::new();
            schema.counter("first");
            schema.value::<[u64; 5]>("wide");
            schema.counter("second");
            schema.value::<u64>("narrow");
            let words = schema.last_cell().unwrap().shared_end();
            let row = (0..words).map(|_| AtomicU64::new(0)).collect();
            Self { publisher: Publisher::new(&schema, 1), schema, row }
        }

        fn set(&mut self, round: u64) {
            for (index, (cell, _)) in self.schema.cells().enumerate() {
                let value = vec![round; cell.own().len()];
                self.publisher.set(index, cell, bytemuck::cast_slice(&value));
            }
        }

        /// Lets `room` writes through, last word first. The owner could die after any word.
        fn send(&mut self, mut room: usize) {
            let Ok(()) = self.publisher.send(0, |at, words| {
                let Some(left) = room.checked_sub(1) else { return Ok(Attempt::Busy) };
                room = left;
                for (n, &word) in words.iter().enumerate().rev() {
                    self.row[at + n].store(word, Ordering::Relaxed);
                    let [first, wide, second, narrow] = read(&self.schema, &self.row);
                    assert!(wide >= first && narrow >= first && first >= second);
                }
                Ok::<_, Infallible>(Attempt::Taken)
            });
        }
    }

    fn read(schema: &Schema, row: &[AtomicU64]) -> [u64; 4] {
        let round = |(cell, _): (Cell, bool)| {
            let mut value = vec![0_u64; cell.own().len()];
            cell.read(row, bytemuck::cast_slice_mut(&mut value));
            assert!(value.iter().all(|&word| word == value[0]), "torn: {value:?}");
            value[0]
        };
        schema.cells().map(round).collect::<Vec<_>>().try_into().unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_row_is_whole_and_ordered_after_every_word_and_ends_as_it_was_put(
            rooms in prop::collection::vec(0..8_usize, 1..40)
        ) {
            let mut model = Model::new();
            for (round, &room) in (1..).zip(&rooms) {
                model.set(round);
                model.publisher.publish();
                model.send(room);
            }
            model.set(u64::MAX);
            model.send(usize::MAX);
            prop_assert_eq!(read(&model.schema, &model.row), [rooms.len() as u64; 4]);
        }
    }

    #[test]
    fn counters_arrive_through_a_link_that_never_keeps_up() {
        let mut model = Model::new();
        for round in 1..=100 {
            model.set(round);
            model.publisher.publish();
            model.send(1);
        }
        assert!(read(&model.schema, &model.row).iter().all(|&round| round > 90));
    }
}
