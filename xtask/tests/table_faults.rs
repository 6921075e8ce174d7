//! A table among real processes, one of which is killed or stopped while it writes.
//!
//! Each test starts this program again, to run that same test as a job of three nodes.

use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use farside_fabric::on_every_driver;
use farside_sst::{
    Confirmation, Counter, Departure, Driver, Node, NodeId, Schema, Selection, Table, Value,
};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const PATIENCE: Duration = Duration::from_secs(120);
const AS_NODE: &str = "RUN_TEST_AS_NODE";
const FIRST: NodeId = NodeId(0);
const VICTIM: NodeId = NodeId(2);
/// So long that the victim is in the middle of a write for most of its time.
const WORDS: usize = 1024;

on_every_driver!(
    a_writer_killed_in_mid_write_blocks_no_reader_and_is_reported_once,
    a_stopped_writer_does_the_same_and_changes_nothing_when_it_wakes,
);

struct Member {
    table: Table,
    step: Counter,
    value: Value<[u64; WORDS]>,
    victim: Pid,
    failures: Receiver<(NodeId, Departure)>,
    node: Node,
}

/// Runs `survivor` in two processes, while a third writes as fast as it can.
fn run(driver: Driver, peer_timeout: &str, survivor: impl FnOnce(&mut Member)) {
    const FINISHED: &str = "> finished";
    if env::var_os(AS_NODE).is_some() {
        let mut member = Member::join(driver);
        if member.node.id() == VICTIM {
            return member.write_until_cast_out();
        }
        survivor(&mut member);
        member.table.sync(PATIENCE).unwrap();
        assert_eq!(member.failures.try_recv().ok(), None);
        return println!("{FINISHED}");
    }
    let job = Command::new(env::current_exe().unwrap())
        .arg(thread::current().name().unwrap())
        .args(["--exact", "--include-ignored", "--nocapture", "--quiet"])
        .envs([(AS_NODE, "1"), ("FARSIDE_PEER_TIMEOUT", peer_timeout)])
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    let output = String::from_utf8(job.stdout).unwrap();
    assert!(job.status.success(), "{output}");
    assert_eq!(output.matches(FINISHED).count(), 2, "{output}");
}

impl Member {
    fn join(driver: Driver) -> Self {
        let node = Node::builder().transports([driver]).from_env_or_spawn(3).unwrap();
        let mut schema = Schema::new();
        let (step, value) = (schema.counter("step"), schema.value("value"));
        let pid = schema.value::<u32>("pid");
        let mut table = Table::create(&node, "faults", schema).unwrap();
        table.set(pid, process::id());
        table.sync(PATIENCE).unwrap();
        let victim = Pid::from_raw(table.rows().get(VICTIM, pid).try_into().unwrap());

        let (failed, failures) = mpsc::channel();
        table.on_failure(move |table, lost| {
            let _ = failed.send((lost.peer().id(), lost.departure()));
            table.freeze(lost.peer().id()).unwrap();
        });
        Self { table, step, value, victim, failures, node }
    }

    fn write_until_cast_out(&mut self) {
        for round in (1..).take_while(|_| self.node.peer(FIRST).is_ok()) {
            self.table.set(self.value, [round; WORDS]);
            self.table.advance_to(self.step, round);
            self.table.put().unwrap();
        }
    }

    /// The victim's counter and the round of its value, which must be whole.
    fn read(&self) -> (u64, u64) {
        let rows = self.table.rows();
        let (step, value) = (rows.get(VICTIM, self.step), rows.get(VICTIM, self.value));
        assert!(value[0] >= step && value == [value[0]; WORDS]);
        (step, value[0])
    }

    /// Sends the signal once both survivors have seen the victim write.
    fn strike(&mut self, signal: Signal) {
        let step = self.step;
        self.table.wait_until(PATIENCE, |rows| rows.get(VICTIM, step) >= 5).unwrap();
        self.meet();
        if self.node.id() == FIRST {
            kill(self.victim, signal).unwrap();
        }
    }

    fn meet(&mut self) {
        self.table.sync_with([FIRST, NodeId(1)], PATIENCE).unwrap();
    }

    /// Reads the victim's row until the callback has run: by our polls, or in the background.
    fn read_until_failure(&mut self) -> (NodeId, Departure) {
        let polls = self.node.id() == FIRST;
        if !polls {
            self.table.run_in_background().unwrap();
        }
        eventually(|| {
            assert!(self.read().0 >= 5);
            if polls {
                self.table.progress().unwrap();
            }
            self.failures.try_recv().ok()
        })
    }

    /// Its state in `/proc`, for as long as it has one.
    fn victims_state(&self) -> Option<char> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.victim)).ok()?;
        stat.rsplit_once(") ")?.1.chars().next()
    }

    fn put_and_confirm(&mut self, to: NodeId, deadline: Duration) -> Confirmation {
        let count = self.table.rows().get(self.node.id(), self.step) + 1;
        self.table.advance_to(self.step, count);
        self.table.put_and_confirm(&Selection::all().to([to]), deadline).unwrap().remove(0).1
    }
}

fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE);
        thread::sleep(Duration::from_millis(1));
    }
}

fn a_writer_killed_in_mid_write_blocks_no_reader_and_is_reported_once(driver: Driver) {
    run(driver, "60", |member| {
        member.strike(Signal::SIGKILL);
        assert_eq!(member.read_until_failure(), (VICTIM, Departure::Exited));
        assert!(member.read().0 >= 5);
        assert!(matches!(member.put_and_confirm(VICTIM, PATIENCE), Confirmation::Lost(_)));
        member.table.put().unwrap();
    });
}

fn a_stopped_writer_does_the_same_and_changes_nothing_when_it_wakes(driver: Driver) {
    run(driver, "3", |member| {
        member.strike(Signal::SIGSTOP);
        eventually(|| member.victims_state().filter(|&state| state == 'T'));
        if driver == Driver::Tcp {
            // Only here does landing take a thread of the stopped process.
            let late = member.put_and_confirm(VICTIM, Duration::from_millis(50));
            assert!(!late.has_landed(), "{late:?}");
        }
        assert_eq!(member.read_until_failure(), (VICTIM, Departure::Suspected));

        let frozen = member.read();
        member.meet();
        if member.node.id() == FIRST {
            kill(member.victim, Signal::SIGCONT).unwrap();
        }
        eventually(|| member.victims_state().is_none_or(|state| state == 'Z').then_some(()));
        assert_eq!(member.read(), frozen);
    });
}
