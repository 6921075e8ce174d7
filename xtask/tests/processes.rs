//! Jobs of real processes. Each test starts this program again, to run that same test as a node.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use farside_fabric::{Deadline, Driver, Node, NodeId, on_every_driver};
use farside_msgpass::{Comm, Source, Tag};
use farside_sst::{Schema, Table};
use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;

const PATIENCE: Duration = Duration::from_secs(120);
const AS_NODE: &str = "RUN_TEST_AS_NODE";

on_every_driver!(
    killing_a_process_ends_every_wait_naming_it_and_leaves_nothing_behind,
    killing_the_process_that_started_the_others_does_the_same,
);

fn is_node() -> bool {
    env::var_os(AS_NODE).is_some()
}

fn this_test() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    let name = thread::current().name().unwrap().to_owned();
    command.args([&name, "--exact", "--include-ignored", "--nocapture", "--quiet"]);
    command.env(AS_NODE, "1").stdout(Stdio::piped());
    command
}

/// What the nodes printed after "> ", which may follow the dot of another node's test harness. The
/// output ends only when all of them have exited.
fn reports(output: impl Read) -> impl Iterator<Item = String> {
    let report = |line: String| Some(line.split_once("> ")?.1.to_owned());
    BufReader::new(output).lines().map(Result::unwrap).filter_map(report)
}

fn finish(mut node: Child) -> Vec<String> {
    let reports = reports(node.stdout.take().unwrap()).collect();
    assert!(node.wait().unwrap().success(), "{reports:?}");
    reports
}

/// Five nodes, of which each but the victim waits in its own way for what never comes.
fn wait_on(victim: u32, driver: Driver) {
    let node = Node::builder().transports([driver]).from_env_or_spawn(5).unwrap();
    let world = Comm::world(&node).unwrap();
    world.set_deadline(PATIENCE);
    let mut schema = Schema::new();
    let step = schema.counter("step");
    let mut table = Table::create(&node, "doomed", schema).unwrap();
    node.barrier(PATIENCE).unwrap();

    let error = match (node.id().0 + 5 - victim) % 5 {
        0 => {
            println!("> {}", std::process::id());
            return thread::sleep(2 * PATIENCE);
        }
        1 => world.recv_vec::<u8>(Source::Any, Tag(0)).unwrap_err().to_string(),
        // This one's sender is alive, and leaves when its own wait has failed.
        2 => world.recv_vec::<u8>((victim + 1) % 5, Tag(0)).unwrap_err().to_string(),
        3 => table.wait_until(PATIENCE, |rows| rows.min(step) > 0).unwrap_err().to_string(),
        _ => node.barrier(PATIENCE).unwrap_err().to_string(),
    };
    println!("> {error}");
}

fn signal_the_victim(victim: u32, signal: Signal, fate: &str, command: &mut Command) {
    let scratch = tempfile::tempdir().unwrap();
    let mut job = command.current_dir(&scratch).env("TMPDIR", scratch.path()).spawn().unwrap();
    let mut reports = reports(job.stdout.take().unwrap());
    let pid = reports.next().unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    assert!(!maps.contains("/dev/shm"), "{maps}");
    kill(Pid::from_raw(pid.parse().unwrap()), signal).unwrap();

    let errors: Vec<_> = reports.collect();
    assert_eq!(errors.len(), 4, "{errors:#?}");
    for error in errors {
        let named = format!("node {victim} (pid {pid} on ");
        assert!(error.contains(&named) && error.contains(fate), "{error}");
    }
    assert_eq!(job.wait().unwrap().success(), victim != 0);
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

fn killing_a_process_ends_every_wait_naming_it_and_leaves_nothing_behind(driver: Driver) {
    if is_node() {
        return wait_on(2, driver);
    }
    signal_the_victim(2, Signal::SIGKILL, "died", &mut this_test());
}

fn killing_the_process_that_started_the_others_does_the_same(driver: Driver) {
    if is_node() {
        return wait_on(0, driver);
    }
    signal_the_victim(0, Signal::SIGKILL, "died", &mut this_test());
}

#[test]
fn a_stopped_process_is_suspected_and_does_not_outlive_the_job() {
    if is_node() {
        return wait_on(3, Driver::Shm);
    }
    let mut command = this_test();
    command.env("FARSIDE_PEER_TIMEOUT", "3");
    signal_the_victim(3, Signal::SIGSTOP, "silent for 3s", &mut command);
}

#[test]
fn all_of_a_crowded_host_suspect_a_process_whose_sentries_stopped_with_it() {
    const STOPPED: [NodeId; 3] = [NodeId(4), NodeId(5), NodeId(6)];
    if !is_node() {
        let job = this_test().env("FARSIDE_PEER_TIMEOUT", "3").spawn().unwrap();
        return assert_eq!(finish(job), ["[Suspected, Suspected, Suspected]"; 9]);
    }
    let node = Node::from_env_or_spawn(12).unwrap();
    node.barrier(PATIENCE).unwrap();
    if STOPPED.contains(&node.id()) {
        // Past a heartbeat, by when the others have been relieved.
        thread::sleep(Duration::from_secs(1));
        return raise(Signal::SIGSTOP).unwrap();
    }
    let departures = STOPPED.map(|id| match node.sync(id, PATIENCE) {
        Err(farside_fabric::Error::PeerLost(lost)) => lost.departure(),
        other => panic!("{other:?}"),
    });
    println!("> {departures:?}");
    // Nobody leaves early, which would give the stopped ones' watch to others.
    STOPPED.into_iter().for_each(|id| node.remove_node(id).unwrap());
    node.barrier(PATIENCE).unwrap();
}

#[test]
fn a_copy_that_fails_is_reported_whether_or_not_it_had_joined() {
    if !is_node() {
        for when in ["before", "after"] {
            let mut command = this_test();
            let reports = finish(command.env(AS_NODE, when).stderr(Stdio::null()).spawn().unwrap());
            assert_eq!(reports, ["node 1 ended with exit status: 101"]);
        }
        return;
    }
    let is_copy = env::var_os("FARSIDE_RANK").is_some();
    assert!(!is_copy || env::var(AS_NODE).unwrap() == "after", "as asked");
    let outcome = Node::from_env_or_spawn(2).and_then(|node| {
        assert_eq!(node.id(), NodeId(0), "as asked");
        node.wait_for_copies(Deadline::NEVER)
    });
    println!("> {}", outcome.unwrap_err());
}
