//! A job as a test sees it, and the program that its ranks run.

use std::io::{self, BufRead, BufReader, Lines, PipeReader};
use std::process::{self, Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use farside_sst::{Node, Result, Schema, Table};

pub(crate) const SIZE: usize = 3;
const PATIENCE: Duration = Duration::from_secs(120);
const AS_RANK: &str = "RUN_TEST_AS_RANK";
/// The launcher's variable for the rank, and a file that the last rank waits for.
const GATE: [&str; 2] = ["GATE_RANK_VARIABLE", "GATE_FILE"];
const STARTED: &str = "started";

/// Runs this test again as a rank, through the launchers and wrappers in `prefix`.
pub(crate) fn command(prefix: &[&str]) -> Command {
    let (program, test) = (env::current_exe().unwrap(), thread::current());
    let options = [test.name().unwrap(), "--exact", "--include-ignored", "--nocapture", "--quiet"];
    let words = [prefix, &[program.to_str().unwrap()], &options].concat();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).env(AS_RANK, "1").stdin(Stdio::null());
    command
}

/// A script that runs the program as its child, and not in its own place.
pub(crate) const WRAPPER: &[&str] = &["sh", "-c", r#""$@"; exit $?"#, "wrapper"];

/// In a rank, joins the job, reports and is true. Every test starts with this.
pub(crate) fn rank() -> bool {
    if env::var_os(AS_RANK).is_none() {
        return false;
    }
    println!("> {STARTED}");
    if let [Ok(rank), Ok(gate)] = GATE.map(env::var)
        && env::var(rank) == Ok((SIZE - 1).to_string())
    {
        let start = Instant::now();
        while !fs::exists(&gate).unwrap() && start.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(5));
        }
    }
    println!("> {}", meet().unwrap_or_else(|error| error.to_string()));
    true
}

/// The sum of the ranks' process ids shows whom this one has met.
fn meet() -> Result<String> {
    let node = Node::from_env()?;
    let mut schema = Schema::new();
    let pid = schema.counter("pid");
    let mut table = Table::create(&node, "pids", schema)?;
    table.advance_to(pid, process::id().into());
    table.put()?;
    table.wait_until(PATIENCE, |rows| rows.min(pid) > 0)?;
    let sum: u64 = table.rows().iter(pid).map(|(_, pid)| pid).sum();
    let (id, place, places) = (node.id(), node.local_rank(), node.local_size());
    Ok(format!("node {id} is {place} of {places} here and met {sum} as {}", process::id()))
}

pub(crate) struct Job {
    processes: Vec<Child>,
    output: Lines<BufReader<PipeReader>>,
}

impl Job {
    pub(crate) fn start(commands: impl IntoIterator<Item = Command>) -> Self {
        let (output, input) = io::pipe().unwrap();
        let spawn = |mut command: Command| command.stdout(input.try_clone()?).spawn();
        let processes = commands.into_iter().map(spawn).collect::<io::Result<_>>().unwrap();
        Self { processes, output: BufReader::new(output).lines() }
    }

    /// What the ranks print after "> ", which may follow the dot of another's test harness.
    fn reports(&mut self) -> impl Iterator<Item = String> {
        self.output.by_ref().filter_map(|line| Some(line.unwrap().split_once("> ")?.1.to_owned()))
    }

    /// Waits until so many ranks are about to join.
    pub(crate) fn await_start(&mut self, ranks: usize) {
        assert_eq!(self.reports().take(ranks).collect::<Vec<_>>(), vec![STARTED; ranks]);
    }

    /// The last word of whichever rank ends next.
    pub(crate) fn next_outcome(&mut self) -> String {
        self.reports().find(|report| report != STARTED).unwrap()
    }

    /// Each rank's last word, in alphabetical order.
    pub(crate) fn finish(mut self) -> Vec<String> {
        let mut reports: Vec<_> = self.reports().filter(|report| report != STARTED).collect();
        for process in &mut self.processes {
            assert!(process.wait().unwrap().success(), "{reports:#?}");
        }
        reports.sort();
        reports
    }

    /// Checks that the ranks met each other and nobody else, and knew their places.
    #[track_caller]
    pub(crate) fn assert_formed(self) {
        let reports = self.finish();
        let pid = |report: &String| report.rsplit(' ').next()?.parse::<u64>().ok();
        let pids: Vec<_> = reports.iter().filter_map(pid).collect();
        assert_eq!(pids.len(), SIZE, "{reports:#?}");
        let sum: u64 = pids.iter().sum();
        let expected =
            |(id, pid)| format!("node {id} is {id} of {SIZE} here and met {sum} as {pid}");
        assert_eq!(reports, pids.iter().enumerate().map(expected).collect::<Vec<_>>());
    }
}

/// Runs a whole job while another, whose last rank is held back, still lacks a member.
pub(crate) fn assert_two_never_meet(rank_variable: &str, launch: impl Fn(u32) -> Vec<Command>) {
    let scratch = tempfile::tempdir().unwrap();
    let gate = scratch.path().join("open");
    let mut waiting = Job::start(launch(0).into_iter().map(|mut command| {
        command.env(GATE[0], rank_variable).env(GATE[1], &gate);
        command
    }));
    waiting.await_start(SIZE);
    Job::start(launch(1)).assert_formed();
    fs::write(&gate, "").unwrap();
    waiting.assert_formed();
}
