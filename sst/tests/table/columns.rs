//! What columns hold, how rows are summed up, and how they print.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use farside_fabric::internal::testing::run_job;
use farside_fabric::on_every_driver;
use farside_sst::{Departure, Driver, Error, NodeId, Schema, Table};

use crate::{FIRST, PATIENCE, SECOND, THIRD, lost, table};

on_every_driver!(vectors_of_every_kind_arrive_element_by_element);

fn vectors_of_every_kind_arrive_element_by_element(driver: Driver) {
    run_job(2, driver, |node| {
        let (mut schema, len) = (Schema::new(), 100 * (node.peers().len() + 1));
        let (counts, flags) = (schema.counters("counts", len), schema.flags("flags", len));
        let narrow = schema.values::<u16>("narrow", len);
        let wide = schema.values::<[u8; 11]>("wide", len);
        let mut table = Table::create(&node, "vectors", schema).unwrap();
        let (us, other) = (node.id().0 as usize, node.peers()[0].id());

        table.set_elements(narrow, &Vec::from_iter((us as u16..).take(len)));
        for n in (us..len).step_by(7) {
            table.set(wide.at(n), [n as u8; 11]);
            table.advance_to(counts.at(n), n as u64);
            table.set_flag(flags.at(n), true);
        }
        table.set_flag(flags.at(us), false);
        table.sync(PATIENCE).unwrap();

        let (rows, them) = (table.rows(), 1 - us);
        let set = || (0..len).map(|n| if n % 7 == them { n } else { 0 });
        assert!(rows.elements(other, narrow).eq((them as u16..).take(len)));
        assert!(rows.elements(other, wide).eq(set().map(|n| [n as u8; 11])));
        assert!(rows.elements(other, counts).eq(set().map(|n| n as u64)));
        assert!(rows.elements(other, flags).eq(set().map(|n| n > 1)));
        assert_eq!(rows.max(counts.slice(7..).slice(1..=2).at(0)), 8);
    });
}

#[test]
fn a_quorum_counts_live_rows_and_its_wait_ends_when_too_few_can_move() {
    run_job(3, Driver::Shm, |node| {
        let (mut table, step, _) = table::<u8>(&node);
        table.advance_to(step, 10 * u64::from(node.id().0 + 1));
        table.sync(PATIENCE).unwrap();
        let quorums = |table: &Table| [1, 2, 3, 4].map(|size| table.rows().quorum(step, size));
        assert_eq!(quorums(&table), [30, 20, 10, 0]);
        table.sync(PATIENCE).unwrap();
        if node.id() == FIRST {
            return;
        }
        let stuck = table.wait_until(PATIENCE, |rows| rows.quorum(step, 3) > 10);
        assert_eq!(lost(stuck), (FIRST, Departure::Left));
        table.advance_to(step, 40);
        table.put().unwrap();
        table.wait_until(PATIENCE, |rows| rows.quorum(step, 2) == 40).unwrap();

        table.freeze(FIRST).unwrap();
        assert_eq!(quorums(&table), [40, 40, 0, 0]);
        assert_eq!(
            [FIRST, SECOND, NodeId(9)].map(|id| table.rows().is_live(id)),
            [false, true, false]
        );
        assert!(matches!(table.freeze(node.id()), Err(Error::Misuse(_))));
    });
}

#[test]
fn vectors_that_differ_in_length_or_kind_fail_naming_the_column() {
    run_job(2, Driver::Shm, |node| {
        let mut schema = Schema::new();
        schema.counters("acks", 3 + node.id().0 as usize);
        let error = Table::create(&node, "length", schema).unwrap_err().to_string();
        for len in [3, 4] {
            assert!(
                error.contains(&format!("`acks` (a vector of {len}, each a counter)")),
                "{error}"
            );
        }

        let mut schema = Schema::new();
        if node.id() == FIRST {
            schema.flag("done");
        } else {
            schema.counter("done");
        }
        let error = Table::create(&node, "kind", schema).unwrap_err().to_string();
        assert!(error.contains("`done` (a flag)") && error.contains("(a counter)"), "{error}");
    });
}

#[test]
fn a_row_that_is_too_long_is_refused() {
    run_job(1, Driver::Shm, |node| {
        let mut schema = Schema::new();
        schema.values::<[u64; 4]>("endless", usize::MAX);
        schema.flag("after");
        let error = Table::create(&node, "long", schema).unwrap_err().to_string();
        assert!(error.contains("a table holds at most"), "{error}");
    });
}

#[test]
#[should_panic = "a vector of 2 has no element 2"]
fn a_slice_does_not_reach_the_rest_of_its_vector() {
    Schema::new().flags("flags", 5).slice(1..3).at(2);
}

/// Prints as what would clear a terminal.
#[derive(Clone, Copy)]
#[repr(C)]
struct Unruly(u8);

// SAFETY: it is one byte, of any value.
unsafe impl Zeroable for Unruly {}
// SAFETY: as above.
unsafe impl Pod for Unruly {}

impl fmt::Debug for Unruly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\x1b[2J\n{}", self.0)
    }
}

#[test]
fn a_table_prints_aligned_whatever_its_names_and_values() {
    run_job(3, Driver::Shm, |node| {
        let mut schema = Schema::new();
        let (step, done) = (schema.counter("歩数"), schema.flag("a\tb\u{202e}"));
        schema.value::<Unruly>("odd");
        let grid = schema.values::<f32>("grid", 9);
        let mut table = Table::create(&node, "shown", schema).unwrap();
        table.advance_to(step, 1000_u64.pow(node.id().0) % 9999);
        table.set_flag(done, node.id() == SECOND);
        table.set(grid.at(1), 1.5);
        table.sync(PATIENCE).unwrap();
        if node.id() == FIRST {
            table.freeze(THIRD).unwrap();
            let expected = r"
node       | 歩数 | a\tb\u{202e} | odd          | grid
---------- | ---- | ------------ | ------------ | -------------------------------------------
0 (own)    | 1    | false        | \u{1b}[2J\n0 | [0.0, 1.5, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,...
1          | 1000 | true         | \u{1b}[2J\n0 | [0.0, 1.5, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,...
2 (frozen) | 100  | false        | \u{1b}[2J\n0 | [0.0, 1.5, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,...";
            assert_eq!(format!("\n{table}"), expected);
            assert!(format!("{table:#}").ends_with("0.0, 0.0]"));
        }
        node.barrier(PATIENCE).unwrap();
    });
}
