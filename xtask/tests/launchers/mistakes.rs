//! A launch that cannot work says why.

use std::net::Ipv4Addr;
use std::process::{self, Command};

use crate::job::{self, Job};

fn rank(id: u32, size: u32, variables: &[(&str, &str)]) -> Command {
    let mut command = job::command(&[]);
    command.env("FARSIDE_RANK", id.to_string()).env("FARSIDE_SIZE", size.to_string());
    command.envs(variables.iter().copied());
    command
}

/// A loopback address of this process's own. Each test takes a port that the kernel does not.
fn root(port: u16) -> String {
    format!("{}:{port}", Ipv4Addr::from_bits(0x7f80_0000 | process::id()))
}

#[track_caller]
fn assert_says(command: Command, message: &str) {
    let reports = Job::start([command]).finish();
    assert!(reports[0].contains(message), "{reports:?}");
}

#[test]
fn a_mistyped_setting_is_named() {
    if job::rank() {
        return;
    }
    for (name, value, message) in [
        ("FARSIDE_RANK", "one", "FARSIDE_RANK=\"one\": expected a whole number"),
        ("FARSIDE_RANK", "1", "ranks count from 0, and FARSIDE_SIZE is 1"),
        ("FARSIDE_RANK", " ", "set both FARSIDE_RANK and FARSIDE_SIZE"),
        ("FARSIDE_SIZE", "-1", "FARSIDE_SIZE=\"-1\": expected a whole number"),
        ("FARSIDE_SIZE", "4097", "FARSIDE_SIZE=\"4097\": a job has 1 to 4096 nodes, not 4097"),
        ("FARSIDE_ROOT", "127.0.0.1", "FARSIDE_ROOT=\"127.0.0.1\": expected host:port"),
        ("FARSIDE_ROOT", "0.0.0.0:7000", "so the job needs a key"),
        ("FARSIDE_LISTEN", "eth0", "FARSIDE_LISTEN=\"eth0\": expected an IP address"),
        ("FARSIDE_PEER_TIMEOUT", "10s", "FARSIDE_PEER_TIMEOUT=\"10s\": expected a number of"),
        ("FARSIDE_JOIN_TIMEOUT", "0", "FARSIDE_JOIN_TIMEOUT=\"0\": expected a number of"),
        ("FARSIDE_STALL_TIME", "nevr", "FARSIDE_STALL_TIME=\"nevr\": expected a number of"),
        ("FARSIDE_TRANSPORT", "shm,,tcp", "expected names with commas between them"),
        ("FARSIDE_TRANSPORT", "ib", "FARSIDE_TRANSPORT=\"ib\": expected one or more of shm, "),
        ("FARSIDE_TRANSPORT", "rmda,tcp", "did you mean rdma by rmda?"),
        ("FARSIDE_RDMA_DEVICE", "no-such", "the FARSIDE_RDMA_* settings cannot be met"),
        ("FARSIDE_RDMA_PORT", "256", "FARSIDE_RDMA_PORT=\"256\": expected a number up to 255"),
        ("FARSIDE_RDMA_GID", "v2", "FARSIDE_RDMA_GID=\"v2\": expected a number up to 255"),
        (
            "FARSIDE_TRANSPROT",
            "tcp",
            "FARSIDE_TRANSPROT is no setting; did you mean FARSIDE_TRANSPORT",
        ),
        ("FARSIDE_key", "secret", "did you mean FARSIDE_KEY?"),
        ("FARSIDE_GPU_POOL", "off", "did you mean FARSIDE_GPU_POOLS?"),
    ] {
        assert_says(rank(0, 1, &[(name, value)]), message);
    }
}

#[test]
fn a_variable_that_is_like_no_setting_draws_one_warning() {
    if job::rank() {
        return;
    }
    let variables = [("FARSIDE_PORT", "80"), ("FARSIDE_GPU_POOLS", "off")];
    let output = rank(0, 1, &variables).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("node 0 is 0 of 1"), "{output:?}");
    let warning = "farside: no setting is named FARSIDE_PORT, so it has no effect\n";
    assert_eq!(String::from_utf8_lossy(&output.stderr), warning);
}

#[test]
fn a_rank_with_a_wrong_key_or_of_another_job_is_refused_and_leaves_its_seat_free() {
    if job::rank() {
        return;
    }
    let root = root(20_000);
    let member = |id, key, job| {
        rank(id, 3, &[("FARSIDE_ROOT", &root), ("FARSIDE_KEY", key), ("FARSIDE_JOB", job)])
    };
    let early = Job::start([0, 1].map(|id| member(id, "key", "first")));
    assert_says(member(2, "guess", "first"), "the job keys differ; set FARSIDE_KEY");
    assert_says(member(2, "key", "second"), "the two are in different jobs");
    assert_says(member(0, "key", "second"), &format!("cannot listen on {root} as node 0: Address"));
    assert_says(member(2, "key", "first"), "node 2 is 2 of 3");
    assert!(early.finish().iter().all(|report| report.contains("of 3 here")));
}

#[test]
fn of_two_processes_with_one_rank_one_is_refused() {
    if job::rank() {
        return;
    }
    for twin in [0, 1] {
        let name = format!("twins {} {twin}", process::id());
        let member = |id| rank(id, 3, &[("FARSIDE_JOB", &name)]);
        let mut early = Job::start([0, 1, twin].map(member));
        let refusal = early.next_outcome();
        assert!(refusal.contains(&format!("the job already has a node {twin}")), "{refusal}");
        assert_says(member(2), "node 2 is 2 of 3");
        assert_eq!(early.finish().len(), 2);
    }
}

#[test]
fn every_rank_names_the_one_that_never_arrives() {
    if job::rank() {
        return;
    }
    let root = root(20_001);
    let member =
        |id, timeout| rank(id, 3, &[("FARSIDE_ROOT", &root), ("FARSIDE_JOIN_TIMEOUT", timeout)]);
    let mut follower = Job::start([member(1, "60")]);
    follower.await_start(1);
    let reports = [Job::start([member(0, "2")]).finish().remove(0), follower.finish().remove(0)];
    for report in reports {
        assert!(report.contains("timed out waiting for node 2 to join"), "{report}");
    }
    let alone = rank(1, 2, &[("FARSIDE_JOIN_TIMEOUT", "0.05")]);
    assert_says(alone, "node 0 to start on this host; ranks on several hosts need FARSIDE_ROOT");
}

#[test]
fn a_job_too_large_for_the_limit_on_open_files_is_refused_before_it_waits() {
    if job::rank() {
        return;
    }
    let mut command = job::command(&["sh", "-c", r#"ulimit -Sn 256 && exec "$@""#, "limit"]);
    command.envs([("FARSIDE_RANK", "7"), ("FARSIDE_SIZE", "300")]);
    assert_says(command, "but RLIMIT_NOFILE is 256; raise it with `ulimit -n 2048`");
}
