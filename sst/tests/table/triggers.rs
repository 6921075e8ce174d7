//! Predicates, their triggers, and who runs them.

use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use farside_fabric::internal::testing::run_job;
use farside_fabric::on_every_driver;
use farside_sst::{Counter, Driver, Firing, Rows, Table, Trigger};

use crate::{FIRST, PATIENCE, SECOND, THIRD, crash, lost, table};

on_every_driver!(
    a_background_thread_answers_while_the_owner_is_elsewhere,
    a_thread_in_a_barrier_runs_its_tables_triggers,
);

/// Makes our counter follow the first member's.
fn echo(table: &mut Table, step: Counter) {
    table.when(
        Firing::Recurrent,
        move |rows| rows.min(step) < rows.get(FIRST, step),
        move |table| {
            let count = table.rows().get(FIRST, step);
            table.advance_to(step, count);
            table.put();
        },
    );
}

/// Counts to `rounds`, and waits for each echo. Some pauses are long enough to fall asleep in.
fn call(table: &mut Table, step: Counter, rounds: u64) {
    for round in 1..=rounds {
        thread::sleep(Duration::from_millis(round % 4));
        table.advance_to(step, round);
        table.put().unwrap();
        table.wait_until(PATIENCE, |rows| rows.min(step) == round).unwrap();
    }
}

fn a_background_thread_answers_while_the_owner_is_elsewhere(driver: Driver) {
    run_job(2, driver, |node| {
        let (mut table, step, _) = table::<u8>(&node);
        if node.id() == FIRST {
            return call(&mut table, step, 40);
        }
        let (halfway, reached) = mpsc::channel();
        table.run_in_background().unwrap();
        echo(&mut table, step);
        let signal = move |_: &mut Trigger<'_>| halfway.send(()).unwrap();
        table.when(Firing::Once, move |rows| rows.min(step) >= 20, signal);
        reached.recv_timeout(PATIENCE).unwrap();

        // Readers on this thread and triggers on that one take turns.
        loop {
            let (rows, again) = (table.rows(), table.rows());
            let own = rows.get(SECOND, step);
            thread::yield_now();
            assert_eq!(again.get(SECOND, step), own);
            if own == 40 {
                break;
            }
            drop((rows, again));
            thread::sleep(Duration::from_micros(200));
        }
        assert!(table.arm().is_err());
    });
}

fn a_thread_in_a_barrier_runs_its_tables_triggers(driver: Driver) {
    run_job(2, driver, |node| {
        let (mut table, step, _) = table::<u8>(&node);
        if node.id() == FIRST {
            call(&mut table, step, 8);
        } else {
            echo(&mut table, step);
        }
        node.barrier(2 * PATIENCE).unwrap();
        assert_eq!(table.rows().min(step), 8);
    });
}

#[test]
fn an_idle_background_thread_sleeps_and_ends_with_its_table() {
    run_job(2, Driver::Shm, |node| {
        let (mut table, step, _) = table::<u8>(&node);
        let (evaluated, evaluations) = mpsc::channel();
        let predicate = move |rows: &Rows<'_>| {
            evaluated.send(fs::read_link("/proc/thread-self").unwrap()).unwrap();
            rows.max(step) > 0
        };
        table.when(Firing::Recurrent, predicate, |_| unreachable!());
        table.run_in_background().unwrap();
        let background = evaluations.recv_timeout(PATIENCE).unwrap();
        assert_ne!(background, fs::read_link("/proc/thread-self").unwrap());
        thread::sleep(Duration::from_millis(300));
        // A thread that looked even every 10 ms would have done so 30 times.
        assert!(evaluations.try_iter().count() < 15);
        drop(table);
        assert!(evaluations.iter().count() < 15);
    });
}

#[test]
fn each_kind_of_predicate_fires_as_it_says_until_it_is_removed() {
    run_job(1, Driver::Shm, |node| {
        let (mut table, _, value) = table::<u8>(&node);
        let (fired, log) = mpsc::channel();
        let ids = [('o', Firing::Once), ('r', Firing::Recurrent), ('t', Firing::FalseToTrue)].map(
            |(letter, firing)| {
                let (fired, is_set) = (fired.clone(), |value| value > 0);
                let trigger = move |_: &mut Trigger<'_>| fired.send(letter).unwrap();
                table.when(firing, move |rows| rows.all(value, is_set), trigger)
            },
        );
        for (set, expected) in [(0, ""), (1, "ort"), (2, "r"), (0, ""), (1, "rt")] {
            table.set(value, set);
            assert_eq!(table.progress().unwrap(), !expected.is_empty());
            assert_eq!(String::from_iter(log.try_iter()), expected);
        }
        assert_eq!(ids.map(|id| table.remove(id)), [false, true, true]);
        assert!(!table.progress().unwrap());
    });
}

#[test]
fn a_trigger_adds_and_removes_predicates_and_itself() {
    run_job(1, Driver::Shm, |node| {
        let (mut table, step, _) = table::<u8>(&node);
        let (name, doomed) = mpsc::channel();
        table.when(
            Firing::Recurrent,
            |_| true,
            move |table| {
                assert!(table.remove(doomed.recv().unwrap()) && table.remove(table.id()));
                table.advance_to(step, 1);
                table.when(Firing::Once, |_| true, move |table| table.advance_to(step, 2));
            },
        );
        name.send(table.when(Firing::Once, |_| true, move |table| table.advance_to(step, 9)))
            .unwrap();
        for (moved, count) in [(true, 1), (true, 2), (false, 2)] {
            assert_eq!((table.progress().unwrap(), table.rows().max(step)), (moved, count));
        }
    });
}

#[test]
fn a_panicking_trigger_is_reported_once_and_the_others_go_on() {
    for in_background in [false, true] {
        run_job(1, Driver::Shm, |node| {
            let (mut table, step, _) = table::<u8>(&node);
            let (fired, log) = mpsc::channel();
            table.when(Firing::Recurrent, |_| true, |_| panic!("as asked"));
            table.when(Firing::Once, |_| true, move |_| fired.send(()).unwrap());
            if in_background {
                table.run_in_background().unwrap();
                log.recv_timeout(PATIENCE).unwrap();
            }
            let report = table.wait_until(PATIENCE, |_| false).unwrap_err().to_string();
            assert!(report.contains(file!()) && report.ends_with("as asked"), "{report}");
            assert!(in_background || log.try_recv().is_ok());

            table.when(Firing::Once, |_| true, move |table| table.advance_to(step, 1));
            table.wait_until(PATIENCE, |rows| rows.min(step) == 1).unwrap();
        });
    }
}

#[test]
fn a_failure_callback_hears_of_earlier_failures_and_of_no_one_who_left() {
    run_job(3, Driver::Tcp, |node| {
        let (mut table, step, _) = table::<u8>(&node);
        match node.id() {
            SECOND => return crash(table),
            THIRD => return,
            _ => {}
        }
        assert!(table.wait_until(PATIENCE, |_| false).is_err());
        let (failed, log) = mpsc::channel();
        table.on_failure(move |table, lost| {
            failed.send(lost.peer().id()).unwrap();
            table.freeze(lost.peer().id()).unwrap();
        });
        table.put().unwrap();
        let left = table.wait_until(PATIENCE, |rows| rows.get(THIRD, step) > 0);
        assert_eq!(lost(left).0, THIRD);
        assert_eq!(Vec::from_iter(log.try_iter()), [SECOND]);
    });
}
