//! Groups of real processes under load, some of which are killed or stopped.
//!
//! Each test starts this program again, to run that same test as a member. The first member founds
//! the group, and each of the others joins knowing one address.

mod replica;

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use farside_fabric::internal::testing::local_job;
use farside_fabric::on_every_driver;
use farside_sst::group::Group;
use farside_sst::{Driver, Node, NodeId};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use self::replica::{Logs, PATIENCE};

/// Holds the process's name, and for a joiner the name and address of its contact.
const AS_NODE: &str = "RUN_TEST_AS_NODE";
const LISTENING: &str = "listening at ";

on_every_driver!(
    the_promises_hold_when_members_are_killed_starting_with_the_leader,
    a_stopped_leader_is_left_behind_and_on_waking_delivers_nothing_of_its_own,
    an_idle_group_sleeps_and_leaves_no_threads_or_descriptors_behind,
);

/// A process's name is its node id, plus ten for each restart.
fn node_id(name: u64) -> NodeId {
    NodeId(name as u32 % 10)
}

fn this_test(role: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.arg(thread::current().name().unwrap()).env(AS_NODE, role);
    command.args(["--exact", "--include-ignored", "--nocapture", "--quiet"]);
    command
}

/// A member goes on until its input ends.
fn be_a_member(driver: Driver, role: &str) {
    let role: Vec<_> = role.split(' ').collect();
    let name = role[0].parse().unwrap();
    let node = Node::builder().transports([driver]).alone(node_id(name)).unwrap();
    println!("{LISTENING}{}", node.address());
    let settings = Group::builder("faults").ring_bytes(16 << 10);
    let group = if let [_, contact, address] = role[..] {
        let contact = node_id(contact.parse().unwrap());
        node.add_node(contact, address.parse().unwrap(), PATIENCE).unwrap();
        settings.join(&node)
    } else {
        settings.create(&node)
    };
    let input = thread::spawn(|| io::stdin().lines().count());
    // An emulated processor under full load would take long to start the next process.
    let (in_flight, pause) = if driver == Driver::Rdma { (2, 30) } else { (16, 0) };
    replica::run(group.unwrap(), name as u32, in_flight, |_| {
        thread::sleep(Duration::from_millis(pause));
        input.is_finished()
    });
}

struct Job {
    peer_timeout: &'static str,
    processes: BTreeMap<u64, Child>,
    addresses: BTreeMap<u64, String>,
    /// Each line with who printed it, and `None` at the end of its output.
    lines: (mpsc::Sender<Line>, mpsc::Receiver<Line>),
    logs: Logs,
    running: usize,
}

type Line = (u64, Option<String>);

/// Runs `script` on a group of processes named from 0.
fn run(driver: Driver, size: u64, peer_timeout: &'static str, script: impl FnOnce(&mut Job)) {
    if let Ok(role) = env::var(AS_NODE) {
        return be_a_member(driver, &role);
    }
    let (processes, addresses, logs) = Default::default();
    let lines = mpsc::channel();
    let mut job = Job { peer_timeout, processes, addresses, lines, logs, running: 0 };
    for name in 0..size {
        job.start(name, name.checked_sub(1));
        job.await_traffic_among(&Vec::from_iter(0..=name));
    }
    script(&mut job);
}

impl Job {
    fn start(&mut self, name: u64, contact: Option<u64>) {
        let contact = contact.map(|it| format!(" {it} {}", self.addresses[&it]));
        let mut command = this_test(&format!("{name}{}", contact.unwrap_or_default()));
        command.env("FARSIDE_PEER_TIMEOUT", self.peer_timeout);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, lines) = (process.stdout.take().unwrap(), self.lines.0.clone());
        let output = BufReader::new(output).lines().map(|line| Some(line.unwrap())).chain([None]);
        thread::spawn(move || output.map(|line| (name, line)).try_for_each(|it| lines.send(it)));
        self.processes.insert(name, process);
        self.running += 1;
    }

    fn signal(&self, name: u64, signal: Signal) {
        kill(Pid::from_raw(self.processes[&name].id() as i32), signal).unwrap();
    }

    #[track_caller]
    fn read_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while !is_done(self) {
            let patience = PATIENCE.checked_sub(start.elapsed());
            match patience.and_then(|patience| self.lines.1.recv_timeout(patience).ok()) {
                Some((name, Some(line))) => match line.strip_prefix(LISTENING) {
                    Some(address) => drop(self.addresses.insert(name, address.to_owned())),
                    None => self.logs.read(&line),
                },
                Some((_, None)) => self.running -= 1,
                None => {
                    let states = self.logs.0.iter().map(|(n, log)| (n, &log.latest, &log.ending));
                    panic!("stuck at {:?}", Vec::from_iter(states));
                }
            }
        }
    }

    /// Waits until each of these has delivered a few messages in a view of just them.
    #[track_caller]
    fn await_traffic_among(&mut self, names: &[u64]) {
        let ids = Vec::from_iter(names.iter().map(|&name| u64::from(node_id(name).0)));
        self.read_until(|job| {
            let latest = |name| job.logs.0.get(name).map(|log| &log.latest);
            names.iter().all(|name| latest(name).is_some_and(|it| it.0 == ids && it.1 >= 10))
        });
    }

    #[track_caller]
    fn await_shutting_out(&mut self, name: u64) {
        self.read_until(|job| job.logs.0[&name].ending.is_some());
        self.logs.assert_shut_out(name);
    }

    #[track_caller]
    fn finish(&mut self, survivors: &[u64]) {
        self.processes.values_mut().for_each(|process| process.stdin = None);
        self.read_until(|job| job.running == 0);
        self.logs.assert_promises(survivors);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        for process in self.processes.values_mut() {
            drop(process.kill().and_then(|()| process.wait()));
        }
    }
}

fn the_promises_hold_when_members_are_killed_starting_with_the_leader(driver: Driver) {
    run(driver, 3, "60", |job| {
        job.signal(0, Signal::SIGKILL);
        job.await_traffic_among(&[1, 2]);
        if driver == Driver::Rdma {
            // Under emulation, each process takes seconds to start.
            return job.finish(&[1, 2]);
        }
        job.start(10, Some(2));
        job.await_traffic_among(&[1, 2, 10]);
        // This one comes back before the others need have noticed.
        job.signal(2, Signal::SIGKILL);
        job.processes.get_mut(&2).unwrap().wait().unwrap();
        job.start(12, Some(10));
        job.await_traffic_among(&[1, 10, 12]);
        job.finish(&[1, 10, 12]);
    });
}

#[test]
fn five_go_on_without_their_leader_and_its_successor_and_one_of_three_does_not() {
    run(Driver::Shm, 5, "60", |job| {
        [0, 1].into_iter().for_each(|name| job.signal(name, Signal::SIGKILL));
        job.await_traffic_among(&[2, 3, 4]);
        [2, 4].into_iter().for_each(|name| job.signal(name, Signal::SIGKILL));
        job.await_shutting_out(3);
        job.finish(&[]);
    });
}

fn a_stopped_leader_is_left_behind_and_on_waking_delivers_nothing_of_its_own(driver: Driver) {
    run(driver, 3, "3", |job| {
        job.signal(0, Signal::SIGSTOP);
        job.await_traffic_among(&[1, 2]);
        job.signal(0, Signal::SIGCONT);
        job.await_shutting_out(0);
        job.finish(&[1, 2]);
    });
}

/// It counts what a whole process has, so it runs in one of its own.
fn an_idle_group_sleeps_and_leaves_no_threads_or_descriptors_behind(driver: Driver) {
    if env::var_os(AS_NODE).is_none() {
        let output = this_test("alone").stderr(Stdio::inherit()).output().unwrap();
        return assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
    let holdings = || ["task", "fd"].map(|it| fs::read_dir(format!("/proc/self/{it}")).unwrap());
    let before = holdings().map(Iterator::count);
    let nodes = local_job(3, &Node::builder().transports([driver]));
    let settings = Group::builder("idle").ring_bytes(4096);
    let mut groups = vec![settings.clone().peers([]).create(&nodes[0]).unwrap()];
    groups.extend(nodes[1..].iter().map(|node| settings.clone().join(node).unwrap()));
    groups[2].send_confirmed(b"and then nothing", PATIENCE).unwrap();

    // One member's owner waits for a delivery, and the others make no call.
    eventually("the group goes quiet", || {
        let (switches, ticks) = activity();
        while groups[0].recv(Duration::from_millis(300)).is_ok() {}
        let (switches_now, ticks_now) = activity();
        // The waiting member's thread looks every 10 ms whether its owner has come back.
        // A thread that spun would take 30 ticks. Under emulation, waking takes several too.
        let allowed = if driver == Driver::Rdma { 20 } else { 3 };
        switches_now < switches + 80 && ticks_now <= ticks + allowed
    });
    // A joiner may ask for a link to a member that is gone by then.
    for _ in 0..if driver == Driver::Rdma { 0 } else { 5 } {
        groups.truncate(2);
        let leaver = groups.pop();
        thread::scope(|scope| {
            let joiner = scope.spawn(|| settings.clone().join(&nodes[2]).unwrap());
            drop(leaver);
            drop(joiner.join().unwrap());
        });
        groups.push(settings.clone().join(&nodes[1]).unwrap());
    }
    drop((groups, nodes));
    eventually("all is released", || holdings().map(Iterator::count) == before);
}

/// How often this process's threads have gone to sleep, and how many clock ticks it has run for.
fn activity() -> (u64, u64) {
    let switches = fs::read_dir("/proc/self/task").unwrap().filter_map(|task| {
        let status = fs::read_to_string(task.ok()?.path().join("status")).ok()?;
        let count = status.lines().find_map(|it| it.strip_prefix("voluntary_ctxt_switches:"))?;
        count.trim().parse::<u64>().ok()
    });
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    (switches.sum(), times.map(|ticks| ticks.parse::<u64>().unwrap()).sum())
}

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        // Shorter than the join timeout, which would end a thread that had been left waiting.
        assert!(start.elapsed() < Duration::from_secs(45), "waited in vain until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}
