//! `farside-bench solve` finds the right answer however it is split, and says why when it cannot.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use farside_fabric::{Driver, on_every_driver};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

on_every_driver!(
    long_faces_go_in_bulk_where_they_can_and_change_nothing,
    scattered_faces_go_as_frames_and_change_nothing,
);

fn solve(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_farside-bench"));
    command.arg("solve").args(arguments.split(' '));
    command
}

fn report(arguments: &str) -> Value {
    let output = solve(arguments).arg("--json").output().unwrap();
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(report["converged"], output.status.success(), "{output:?}");
    report
}

fn number(report: &Value, name: &str) -> f64 {
    report[name].as_f64().unwrap()
}

fn links(report: &Value) -> &[Value] {
    report["links"].as_array().unwrap()
}

/// Sums are grouped by rank, so the last bits may differ.
fn assert_same_answer(split: &Value, whole: &Value) {
    assert_eq!(split["iterations"], whole["iterations"], "{split}");
    for name in ["residual", "max_error", "norm"] {
        let ratio = number(split, name) / number(whole, name);
        assert!((ratio - 1.0).abs() < 1e-6, "{name} differs:\n{split}\n{whole}");
    }
}

#[test]
fn any_number_of_ranks_gets_the_answer_of_one() {
    let whole = report("--points 7 --processes 1");
    assert!(number(&whole, "iterations") > 20.0 && number(&whole, "residual") <= 1e-8, "{whole}");
    for (transport, ranks, blocks, faces) in [
        ("shm", 2, [2, 1, 1], 1),
        ("shm", 7, [7, 1, 1], 6),
        ("shm", 12, [3, 2, 2], 20),
        ("tcp", 3, [3, 1, 1], 2),
        ("tcp", 6, [3, 2, 1], 7),
    ] {
        let split = report(&format!("--points 7 --processes {ranks} --transport {transport}"));
        assert_same_answer(&split, &whole);
        assert_eq!(split["blocks"], Value::from(blocks));
        assert_eq!(links(&split).len(), 2 * faces);
        assert!(links(&split).iter().all(|link| link["transport"] == transport), "{split}");
    }
}

#[test]
fn the_error_falls_fourfold_when_the_spacing_halves() {
    let errors = [7, 15, 31].map(|points| {
        number(&report(&format!("--points {points} --processes 2 --tolerance 1e-7")), "max_error")
    });
    for pair in errors.windows(2) {
        assert!((3.8..4.2).contains(&(pair[0] / pair[1])), "{errors:?}");
    }
}

fn long_faces_go_in_bulk_where_they_can_and_change_nothing(driver: Driver) {
    // The shortest face that, with its padding, is over 32 KiB. It is sent for the source, and
    // after each iteration.
    let problem = "--points 63 --max-iterations 2";
    let split = report(&format!("{problem} --processes 2 --transport {driver}"));
    assert_same_answer(&split, &report(&format!("{problem} --processes 1")));
    assert_eq!(links(&split).len(), 2);
    for link in links(&split) {
        assert_eq!(link["transport"], driver.name());
        assert_eq!(link["registered"], driver == Driver::Rdma);
        match driver {
            Driver::Rdma => assert_eq!(link["bulk_bytes"], 3 * 65 * 65 * 8),
            Driver::Tcp => assert_eq!(link["bulk_bytes"], 0),
            // It depends on whether a sandbox allows `process_vm_readv`.
            _ => {}
        }
    }
}

fn scattered_faces_go_as_frames_and_change_nothing(driver: Driver) {
    // Faces across the second axis are scattered. With 4 ranks they are between 0 and 1, and 2 and
    // 3, and these are the shortest that are over 32 KiB.
    let problem = "--points 89 --max-iterations 1";
    let split = report(&format!("{problem} --processes 4 --transport {driver}"));
    assert_same_answer(&split, &report(&format!("{problem} --processes 1")));
    assert_eq!(links(&split).len(), 8);
    for link in links(&split) {
        let is_scattered = (number(link, "rank") - number(link, "neighbour")).abs() == 1.0;
        if is_scattered || driver == Driver::Rdma {
            assert_eq!(link["bulk_bytes"] == 0, is_scattered, "{link}");
        }
    }
}

#[test]
fn the_least_tolerance_is_reached_and_leaves_the_answer_sound() {
    let [usual, least] = ["1e-10", "1e-15"]
        .map(|tolerance| report(&format!("--points 15 --processes 2 --tolerance {tolerance}")));
    assert!(number(&least, "residual") <= 1e-15, "{least}");
    let ratio = number(&least, "norm") / number(&usual, "norm");
    assert!((ratio - 1.0).abs() < 1e-9, "{usual}\n{least}");
}

#[test]
fn progress_is_a_few_plain_lines_where_there_is_no_terminal() {
    let output = solve("--points 7 --processes 3").output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let lines: Vec<_> = stderr.lines().collect();
    assert!(lines.len() <= 4 && !stderr.contains(['\r', '\x1b']), "{stderr}");
    assert!(lines.last().unwrap().starts_with(" 100%  iteration "), "{stderr}");
}

#[test]
fn what_cannot_be_solved_is_refused_with_the_reason() {
    for (arguments, reason) in [
        ("--points 0", "0 is not in 1..=65535"),
        ("--points 65535 --processes 2", "lower --points, or use more hosts"),
        ("--points 4 --processes 5", "cannot be cut into 5 blocks"),
        ("--tolerance NaN", "at least 1e-15, and less than 1"),
        ("--tolerance -1", "at least 1e-15, and less than 1"),
        ("--points 7 --max-iterations 3", "after 3 iterations; raise --max-iterations"),
    ] {
        let output = solve(arguments).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && stderr.contains(reason), "{stderr}");
    }
}

#[test]
fn a_rank_that_is_killed_is_named_and_ends_the_job() {
    let mut command = solve("--points 47 --processes 3 --tolerance 1e-15");
    let mut job = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stderr, mut said) = (BufReader::new(job.stderr.take().unwrap()), String::new());
    stderr.read_line(&mut said).unwrap();
    assert!(said.contains("%  iteration"), "{said}");

    let copies = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.id())).unwrap();
    let victim = copies.split_whitespace().next().unwrap();
    kill(Pid::from_raw(victim.parse().unwrap()), Signal::SIGKILL).unwrap();

    // Every rank holds the pipe, so its end is theirs.
    stderr.read_to_string(&mut said).unwrap();
    assert!(!job.wait().unwrap().success());
    let errors = said.lines().filter(|line| line.starts_with("farside-bench: "));
    assert_eq!(errors.filter(|line| line.contains(victim)).count(), 2, "{said}");
    assert!(said.contains(&format!("(pid {victim}) ended with signal: 9")), "{said}");
}
