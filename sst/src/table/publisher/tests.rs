use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::table::column::Sealed;
use crate::{Counter, Flag, Selection, Value, Vector};

/// A row in which round `n` sets every word of every column to `n`, and two peers' copies of it.
struct Model {
    schema: Schema,
    publisher: Publisher,
    first: Counter,
    wide: Vector<Value<[u64; 5]>>,
    second: Counter,
    narrow: Vector<Value<u64>>,
    copies: [Vec<AtomicU64>; 2],
}

impl Model {
    fn new() -> Self {
        let mut schema = Schema::new();
        let (first, wide) = (schema.counter("first"), schema.values("wide", 2));
        let _: Vector<Flag> = schema.flags("none", 0);
        let (second, narrow) = (schema.counter("second"), schema.values("narrow", 3));
        let copies = [(); 2].map(|()| (0..schema.window_words()).map(|_| 0.into()).collect());
        Self { publisher: Publisher::new(&schema, 2), schema, first, wide, second, narrow, copies }
    }

    fn entries(&self) -> Vec<Handle> {
        let wide = self.wide.iter().map(|it| it.handle());
        let narrow = self.narrow.iter().map(|it| it.handle());
        [self.first.handle(), self.second.handle()].into_iter().chain(wide).chain(narrow).collect()
    }

    fn set(&mut self, round: u64) {
        for entry in self.entries() {
            let cell = self.schema.cell(entry);
            self.publisher.set(entry, cell, bytemuck::cast_slice(&vec![round; cell.own().len()]));
        }
    }

    /// Lets `room` writes through, last word first. The owner could die after any word.
    fn send(&mut self, peer: usize, selection: Option<&Selection>, mut room: usize) {
        let cells: Vec<_> = self.entries().into_iter().map(|it| self.schema.cell(it)).collect();
        let link = |at: usize, words: &[u64]| {
            let Some(left) = room.checked_sub(1) else { return Ok(Attempt::Busy) };
            room = left;
            for (n, &word) in words.iter().enumerate().rev() {
                self.copies[peer][at + n].store(word, Ordering::Relaxed);
                let row = read(&cells, &self.copies[peer]);
                assert!(row[0] >= row[1] && row[2..].iter().all(|&it| it >= row[0]), "{row:?}");
            }
            Ok::<_, Infallible>(Attempt::Taken)
        };
        let Ok(()) = match selection {
            Some(selection) => self.publisher.put(peer, selection.turns(&self.publisher), link),
            None => self.publisher.catch_up(peer, link),
        };
    }

    fn read(&self, peer: usize) -> Vec<u64> {
        let cells: Vec<_> = self.entries().into_iter().map(|it| self.schema.cell(it)).collect();
        read(&cells, &self.copies[peer])
    }
}

fn read(cells: &[Cell], row: &[AtomicU64]) -> Vec<u64> {
    let round = |cell: &Cell| {
        let mut value = vec![0_u64; cell.own().len()];
        cell.read(row, bytemuck::cast_slice_mut(&mut value));
        assert!(value.iter().all(|&word| word == value[0]), "torn: {value:?}");
        value[0]
    };
    cells.iter().map(round).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_row_is_whole_and_ordered_after_every_word_and_ends_as_it_was_put(
        puts in prop::collection::vec((0..2_usize, 0..4_usize, 0..10_usize), 1..40)
    ) {
        let mut model = Model::new();
        // Each with the entries that it sends.
        let selections: [(_, &[usize]); 4] = [
            (Selection::all(), &[0, 1, 2, 3, 4, 5, 6]),
            (Selection::of(model.second).and(model.first), &[0, 1, 2, 3, 4, 5, 6]),
            (Selection::of(model.first), &[0, 2, 3, 4, 5, 6]),
            (Selection::of(model.narrow.slice(1..)).and(model.wide.at(0)), &[2, 5, 6]),
        ];
        let mut expected = [[0; 7]; 2];
        for (round, &(peer, choice, room)) in (1..).zip(&puts) {
            let (selection, sent) = &selections[choice];
            model.set(round);
            model.send(peer, Some(selection), room);
            sent.iter().for_each(|&entry| expected[peer][entry] = round);
        }
        model.set(u64::MAX);
        for (peer, expected) in expected.iter().enumerate() {
            model.send(peer, None, usize::MAX);
            prop_assert_eq!(model.read(peer), expected);
        }
    }

    #[test]
    fn the_journal_makes_the_same_writes_as_the_sets(
        puts in prop::collection::vec((prop::collection::vec(0..7_usize, 0..4), 0..12_usize), 1..40)
    ) {
        let writes = |uses_journal: bool| {
            let (mut model, mut writes) = (Model::new(), Vec::new());
            let entries = model.entries();
            for (round, (changes, room)) in (1_u64..).zip(&puts) {
                for entry in changes.iter().map(|&n| entries[n]) {
                    let cell = model.schema.cell(entry);
                    let value = vec![round; cell.own().len()];
                    model.publisher.set(entry, cell, bytemuck::cast_slice(&value));
                }
                let (publisher, full) = (&mut model.publisher, writes.len() + room);
                for peer in 0..2 {
                    let link = |at: usize, words: &[u64]| {
                        if writes.len() == full {
                            return Ok(Attempt::Busy);
                        }
                        writes.push((peer, at, words.to_vec()));
                        Ok::<_, Infallible>(Attempt::Taken)
                    };
                    let Ok(()) = match uses_journal {
                        true => publisher.put_all(peer, link),
                        false => publisher.put(peer, [publisher.all_turns()], link),
                    };
                }
                if uses_journal {
                    publisher.restart_journal(publisher.is_behind(0) || publisher.is_behind(1));
                }
            }
            writes
        };
        prop_assert_eq!(writes(true), writes(false));
    }
}

#[test]
fn counters_arrive_through_a_link_that_never_keeps_up() {
    let mut model = Model::new();
    for round in 1..=100 {
        model.set(round);
        model.send(0, Some(&Selection::all()), 1);
    }
    assert!(model.read(0).iter().all(|&round| round > 80));
}

#[test]
fn a_put_writes_just_the_elements_that_changed_and_neighbours_together() {
    let mut schema = Schema::new();
    let vector = schema.values::<u64>("long", 1_000_000);
    let mut publisher = Publisher::new(&schema, 1);
    for (index, value) in [(999_999, 1_u64), (7, 2), (8, 3), (9, 0), (500_000, 4)] {
        let entry = vector.at(index).handle();
        publisher.set(entry, schema.cell(entry), &value.to_ne_bytes());
    }
    let mut writes = Vec::new();
    for _ in 0..2 {
        let Ok(()) = publisher.put(0, [publisher.all_turns()], |at, words: &[u64]| {
            writes.push((at, words.to_vec()));
            Ok::<_, Infallible>(Attempt::Taken)
        });
    }
    assert_eq!(writes, [(7, vec![2, 3]), (500_000, vec![4]), (999_999, vec![1])]);
}
