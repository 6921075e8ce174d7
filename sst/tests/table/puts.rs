//! Partial puts, completions, syncs and freezing.

use std::time::Duration;

use farside_fabric::internal::testing::run_job;
use farside_fabric::on_every_driver;
use farside_sst::{
    Confirmation, Departure, Driver, Error, FabricError, NodeId, Schema, Selection, Table,
};

use crate::{FIRST, PATIENCE, SECOND, THIRD, lost, table};

on_every_driver!(
    a_partial_put_reaches_only_what_it_names_but_a_flag_brings_every_value,
    a_frozen_row_stops_changing_under_a_busy_writer_who_is_told_per_member,
    a_sync_shows_all_that_was_set_and_resumes_after_a_time_out,
);

fn a_partial_put_reaches_only_what_it_names_but_a_flag_brings_every_value(driver: Driver) {
    run_job(3, driver, |node| {
        let mut schema = Schema::new();
        let (ready, step) = (schema.flag("ready"), schema.counter("step"));
        let (grid, wide) = (schema.values::<u8>("grid", 4), schema.value::<[u64; 2]>("wide"));
        let mut table = Table::create(&node, "partial", schema).unwrap();
        table.set_elements(grid, &[1, 2, 3, 4]);
        table.set(wide, [5, 6]);
        table.set_flag(ready, true);
        table.advance_to(step, 7);

        let nothing = (vec![0; 4], [0; 2], false, 0);
        let range = (vec![0, 2, 3, 0], [0; 2], false, 0);
        let columns = (vec![1, 0, 0, 0], [5, 6], false, 0);
        let flagged = (vec![1, 2, 3, 4], [5, 6], true, 0);
        let all = (vec![1, 2, 3, 4], [5, 6], true, 7);
        for (selection, seen) in [
            (Selection::of(grid.slice(1..3)).to([SECOND]), [&range, &nothing]),
            (Selection::of(wide).and(grid.at(0)).to([THIRD, FIRST]), [&range, &columns]),
            (Selection::of(ready).to([SECOND]), [&flagged, &columns]),
            (Selection::all(), [&all, &all]),
        ] {
            if node.id() == FIRST {
                table.put_only(&selection).unwrap();
                table.flush(PATIENCE).unwrap();
            }
            node.barrier(PATIENCE).unwrap();
            if let Some(reader) = node.id().0.checked_sub(1) {
                let rows = table.rows();
                let grid = Vec::from_iter(rows.elements(FIRST, grid));
                let row =
                    (grid, rows.get(FIRST, wide), rows.get(FIRST, ready), rows.get(FIRST, step));
                assert_eq!(&row, seen[reader as usize]);
            }
            node.barrier(PATIENCE).unwrap();
        }
        let stranger = table.put_only(&Selection::all().to([NodeId(9)]));
        assert!(matches!(stranger, Err(Error::Fabric(FabricError::UnknownNode(NodeId(9))))));
    });
}

fn a_frozen_row_stops_changing_under_a_busy_writer_who_is_told_per_member(driver: Driver) {
    run_job(3, driver, |node| {
        let (mut table, step, value) = table::<[u64; 128]>(&node);
        let read = |table: &Table| (table.rows().get(FIRST, step), table.rows().get(FIRST, value));
        let mut frozen = None;
        if node.id() == FIRST {
            let mut round = 0;
            let mut put = || {
                round += 1;
                table.set(value, [round; 128]);
                table.advance_to(step, round);
                table.put_and_confirm(&Selection::all(), PATIENCE).unwrap()
            };
            while put().iter().all(|(_, confirmation)| confirmation.has_landed()) {}
            let report = put();
            let [(SECOND, Confirmation::Lost(lost)), (THIRD, Confirmation::Landed)] = &report[..]
            else {
                panic!("{report:?}");
            };
            assert_eq!(lost.departure(), Departure::Removed);
        } else if node.id() == SECOND {
            table.wait_until(PATIENCE, |rows| rows.get(FIRST, step) >= 10).unwrap();
            table.freeze(FIRST).unwrap();
            frozen = Some(read(&table));
        }
        node.barrier(PATIENCE).unwrap();

        let (count, words) = read(&table);
        assert!(count >= 10 && words[0] >= count && words == [words[0]; 128]);
        assert!(frozen.is_none_or(|frozen| frozen == (count, words)));
        node.barrier(PATIENCE).unwrap();
    });
}

fn a_sync_shows_all_that_was_set_and_resumes_after_a_time_out(driver: Driver) {
    run_job(3, driver, |node| {
        let (mut table, _, value) = table::<[u32; 5]>(&node);
        if node.id() == FIRST {
            let late = table.sync(Duration::from_millis(10)).unwrap_err().to_string();
            assert_eq!(late, "timed out waiting for nodes 1, 2 to sync table `test`");
        } else {
            table.sync_with([SECOND, THIRD], PATIENCE).unwrap();
        }
        node.barrier(PATIENCE).unwrap();
        table.sync(PATIENCE).unwrap();

        for round in 1..=5 {
            table.set(value, [round; 5]);
            table.sync(PATIENCE).unwrap();
            assert!(table.rows().all(value, |value| value == [round; 5]));
            table.sync(PATIENCE).unwrap();
        }
        if node.id() != FIRST {
            assert_eq!(lost(table.sync(PATIENCE)), (FIRST, Departure::Left));
            table.freeze(FIRST).unwrap();
            table.sync(PATIENCE).unwrap();
        }
    });
}
