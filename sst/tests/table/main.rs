//! One suite for tables, on every driver.

mod columns;
mod links;
mod puts;
mod triggers;

use std::fmt::Debug;
use std::time::{Duration, Instant};

use farside_fabric::internal::testing::run_job;
use farside_fabric::on_every_driver;
use farside_sst::{Counter, Departure, Driver, Error, Node, NodeId, Pod, Schema, Table, Value};

const PATIENCE: Duration = Duration::from_secs(60);
const FIRST: NodeId = NodeId(0);
const SECOND: NodeId = NodeId(1);
const THIRD: NodeId = NodeId(2);

on_every_driver!(
    members_agree_on_every_round,
    a_counter_never_overtakes_its_value_and_no_value_is_torn,
    a_put_that_a_link_cannot_take_at_once_goes_out_during_a_barrier,
    a_member_that_left_ends_only_the_waits_that_need_it,
    a_failure_ends_waits_until_the_row_is_frozen,
);

fn table<T: Pod + Debug>(node: &Node) -> (Table, Counter, Value<T>) {
    let mut schema = Schema::new();
    let (step, value) = (schema.counter("step"), schema.value("value"));
    (Table::create(node, "test", schema).unwrap(), step, value)
}

fn lost<T: Debug>(outcome: Result<T, Error>) -> (NodeId, Departure) {
    match outcome {
        Err(Error::PeerLost(lost)) => (lost.peer().id(), lost.departure()),
        other => panic!("expected a lost peer, not {other:?}"),
    }
}

fn members_agree_on_every_round(driver: Driver) {
    run_job(3, driver, |node| {
        let (mut table, step, value) = table::<[u8; 13]>(&node);
        assert_eq!(table.transport(node.peers()[0].id()).unwrap(), driver);
        for round in 1..=20_u8 {
            table.set(value, [round + node.id().0 as u8; 13]);
            for half in [2 * u64::from(round) - 1, 2 * u64::from(round)] {
                // Nobody sets the next round's value until all have passed the second half.
                table.advance_to(step, half);
                table.put().unwrap();
                table.wait_until(PATIENCE, |rows| rows.min(step) >= half).unwrap();
                let expected = (0..3).map(|id| (NodeId(id), [round + id as u8; 13]));
                assert!(half % 2 == 0 || table.rows().iter(value).eq(expected));
            }
        }
    });
}

fn a_counter_never_overtakes_its_value_and_no_value_is_torn(driver: Driver) {
    let rounds = if driver == Driver::Rdma { 500 } else { 50_000 };
    run_job(2, driver, |node| {
        let (mut table, step, value) = table::<[u64; 128]>(&node);
        if node.id() == FIRST {
            for round in 1..=rounds {
                table.set(value, [round; 128]);
                table.advance_to(step, round);
                table.put().unwrap();
            }
        } else {
            let consistent_to_the_end = table.wait_until(PATIENCE, |rows| {
                let (step, value) = (rows.get(FIRST, step), rows.get(FIRST, value));
                assert!(value[0] >= step && value == [value[0]; 128]);
                step == rounds
            });
            consistent_to_the_end.unwrap();
        }
    });
}

fn a_put_that_a_link_cannot_take_at_once_goes_out_during_a_barrier(driver: Driver) {
    let columns = if driver == Driver::Rdma { 400 } else { 4000 };
    run_job(2, driver, |node| {
        let mut schema = Schema::new();
        let done = schema.counter("done");
        let values: Vec<Value<[u64; 32]>> =
            (0..columns).map(|n| schema.value(&n.to_string())).collect();
        let mut table = Table::create(&node, "large", schema).unwrap();
        if node.id() == FIRST {
            for round in 1..=10 {
                values.iter().for_each(|&value| table.set(value, [round; 32]));
                table.advance_to(done, round);
                table.put().unwrap();
            }
        } else {
            table.wait_until(PATIENCE, |rows| rows.max(done) == 10).unwrap();
            assert!(values.iter().all(|&value| table.rows().get(FIRST, value) == [10; 32]));
        }
        node.barrier(2 * PATIENCE).unwrap();
    });
}

fn a_member_that_left_ends_only_the_waits_that_need_it(driver: Driver) {
    run_job(3, driver, |node| {
        let (mut table, step, _) = table::<u8>(&node);
        if node.id() == FIRST {
            table.advance_to(step, 1);
            return table.put().unwrap();
        }
        let gone = table.wait_until(PATIENCE, |rows| rows.get(FIRST, step) == 2);
        assert_eq!(lost(gone), (FIRST, Departure::Left));

        table.advance_to(step, 2);
        table.put().unwrap();
        table.wait_until(PATIENCE, |rows| rows.min(step) >= 1).unwrap();
        assert_eq!(lost(table.wait_until(PATIENCE, |rows| rows.min(step) >= 2)).0, FIRST);
        assert!(table.rows().all(step, |step| step >= 1));
        let stuck = table.wait_until(PATIENCE, |rows| rows.all(step, |step| step >= 2));
        assert_eq!(lost(stuck).0, FIRST);
    });
}

fn a_failure_ends_waits_until_the_row_is_frozen(driver: Driver) {
    run_job(3, driver, |node| {
        let (mut table, step, value) = table::<[u32; 3]>(&node);
        if node.id() == FIRST {
            table.set(value, [1, 2, 3]);
            table.put().unwrap();
            return crash(table);
        }
        assert_eq!(lost(table.wait_until(PATIENCE, |_| false)), (FIRST, Departure::Exited));
        assert_eq!(lost(table.put()), (FIRST, Departure::Exited));

        table.freeze(FIRST).unwrap();
        table.advance_to(step, 5);
        table.put().unwrap();
        table.wait_until(PATIENCE, |rows| rows.min(step) == 5).unwrap();
        assert_eq!(table.rows().get(FIRST, value), [1, 2, 3]);

        // The frozen row does not hide the next failure.
        node.sync(NodeId(3 - node.id().0), PATIENCE).unwrap();
        if node.id() == NodeId(2) {
            return crash(table);
        }
        assert_eq!(lost(table.wait_until(PATIENCE, |_| false)), (NodeId(2), Departure::Exited));
    });
}

fn crash(table: Table) {
    let crash = std::panic::AssertUnwindSafe(move || {
        let _table = table;
        std::panic::resume_unwind(Box::new("a crash"));
    });
    assert!(std::panic::catch_unwind(crash).is_err());
}

#[test]
fn ten_million_reads_of_a_kibibyte_under_a_busy_writer_are_whole() {
    const READS: u64 = 10_000_000;
    /// Reads that must find a new value. Without them, the two might only have taken turns.
    const CHANGES: u64 = 10_000;
    run_job(2, Driver::Shm, |node| {
        let (mut table, done, value) = table::<[u64; 128]>(&node);
        let (mut reads, mut changes, mut last, start) = (0, 0, 0, Instant::now());
        while node.id() == FIRST && table.rows().max(done) == 0 {
            last += 1;
            table.set(value, [last; 128]);
            table.put().unwrap();
        }
        while node.id() == SECOND && (reads < READS || changes < CHANGES) {
            let words = table.rows().get(FIRST, value);
            assert!(words[1..] == words[..127] && words[0] >= last, "after {last}: {words:?}");
            (reads, changes, last) = (reads + 1, changes + u64::from(words[0] > last), words[0]);
            assert!(reads % 4096 != 0 || start.elapsed() < 5 * PATIENCE, "{reads}, {changes}");
        }
        println!("node {}: {reads} reads, {changes} changes, {last} writes", node.id());
        table.advance_to(done, 1);
        table.put().unwrap();
    });
}

#[test]
fn only_what_was_put_is_seen_and_a_counter_never_falls() {
    run_job(2, Driver::Tcp, |node| {
        let (mut table, step, value) = table::<f32>(&node);
        table.advance_to(step, 5);
        table.advance_to(step, 3);
        table.put().unwrap();
        table.set(value, 1.5);
        table.flush(PATIENCE).unwrap();
        node.barrier(PATIENCE).unwrap();

        let (rows, other) = (table.rows(), node.peers()[0].id());
        assert_eq!((rows.min(step), table.rows().max(step)), (5, 5));
        assert_eq!((rows.get(node.id(), value), rows.get(other, value)), (1.5, 0.0));
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
fn a_wait_that_nothing_ends_times_out() {
    run_job(1, Driver::Shm, |node| {
        let (mut table, step, _) = table::<()>(&node);
        let late = table.wait_until(Duration::from_millis(20), |rows| rows.min(step) > 0);
        let message = "timed out waiting for a predicate to hold on table `test`";
        assert_eq!(late.unwrap_err().to_string(), message);
    });
}

#[test]
fn schemas_that_differ_or_repeat_a_name_fail_naming_the_column() {
    run_job(2, Driver::Shm, |node| {
        let mut schema = Schema::new();
        schema.counter("step");
        let mut repeated = schema.clone();
        if node.id() == FIRST {
            schema.value::<f64>("residual");
            repeated.counter("step");
        } else {
            schema.value::<u64>("residual");
        }
        let error = Table::create(&node, "t", schema).unwrap_err().to_string();
        assert!(error.contains("column 1 is `residual`") && error.contains("f64"), "{error}");
        let error = Table::create(&node, "t", repeated).unwrap_err().to_string();
        assert!(error.contains("two columns are named `step`"), "{error}");
    });
}

#[test]
#[should_panic = "another table's schema"]
fn a_column_of_another_schema_is_refused() {
    run_job(1, Driver::Shm, |node| {
        table::<u8>(&node).0.advance_to(Schema::new().counter("step"), 1);
    });
}
