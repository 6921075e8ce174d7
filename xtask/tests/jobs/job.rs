//! Runs a closure as the `main` of a program, by starting the test that has it again.

use std::fmt::Debug;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::{env, thread};

use nix::libc;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid};

use crate::{Outcome, PATIENCE};

const CASE: &str = "RUN_TEST_CASE";

/// How a job's processes are started.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    /// As one, which starts the others.
    Alone,
    /// The same, and the test harness has no thread of its own.
    OnOneThread,
    /// As so many ranks, with these variables too.
    Launched(u32, &'a [(&'a str, &'a str)]),
}

/// A job that is over.
#[derive(Debug)]
pub(crate) struct Ended {
    case: String,
    statuses: Vec<ExitStatus>,
    /// All that its processes printed.
    pub(crate) output: String,
}

impl Ended {
    #[track_caller]
    pub(crate) fn exited_with(&self, code: i32) -> &Self {
        let Self { case, statuses, output } = self;
        assert!(
            statuses.iter().all(|it| it.code() == Some(code)),
            "{case}: {statuses:?}\n{output}"
        );
        self
    }

    #[track_caller]
    pub(crate) fn said(&self, text: &str) -> &Self {
        assert!(self.output.contains(text), "{}: `{text}` is not in:\n{}", self.case, self.output);
        self
    }

    #[track_caller]
    pub(crate) fn succeeded_quietly(&self) {
        let output = &self.exited_with(0).output;
        assert!(!output.contains("farside: "), "{}:\n{output}", self.case);
    }
}

/// This test, as a program that runs its case number `case`.
pub(crate) fn command(case: usize) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([
        thread::current().name().unwrap(),
        "--exact",
        "--include-ignored",
        "--nocapture",
    ]);
    command.env(CASE, case.to_string()).env("RUST_BACKTRACE", "0").stdin(Stdio::null());
    command
}

pub(crate) fn run(start: Start<'_>, main: impl Fn() -> Outcome) -> Ended {
    let [ended] = run_each(start, [()], |()| main());
    ended
}

/// Runs a job for each case, all at once.
pub(crate) fn run_each<C: Copy + Debug, const N: usize>(
    start: Start<'_>,
    cases: [C; N],
    main: impl Fn(C) -> Outcome,
) -> [Ended; N] {
    if let Ok(case) = env::var(CASE) {
        exit_as_main(main(cases[case.parse::<usize>().unwrap()]));
    }
    let mut numbers = 0..;
    let jobs = cases.map(|case| (format!("{case:?}"), Job::start(start, numbers.next().unwrap())));
    jobs.map(|(case, job)| job.finish(case))
}

#[allow(clippy::exit, reason = "it stands for the end of `main`")]
pub(crate) fn exit_as_main(outcome: Outcome) -> ! {
    std::process::exit(outcome.inspect_err(|error| eprintln!("Error: {error:?}")).is_err().into())
}

/// Runs `child` in a forked child, which then exits as a `main` would.
pub(crate) fn fork(child: impl FnOnce() -> Outcome) -> Pid {
    // SAFETY: the other threads are Farside's, and the harness's, which holds no lock as it waits.
    match unsafe { nix::unistd::fork() }.unwrap() {
        ForkResult::Parent { child } => child,
        ForkResult::Child => {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child));
            exit_as_main(outcome.unwrap_or_else(|_| Err("the child panicked".into())))
        }
    }
}

pub(crate) fn reap(child: Pid) -> Outcome {
    match waitpid(child, None)? {
        WaitStatus::Exited(_, 0) => Ok(()),
        status => Err(format!("a forked child ended with {status:?}").into()),
    }
}

/// As `kill -9` does.
pub(crate) fn die() -> ! {
    // SAFETY: the call takes no pointers.
    unsafe { libc::raise(libc::SIGKILL) };
    unreachable!()
}

struct Job {
    processes: Vec<Child>,
    output: mpsc::Receiver<String>,
}

impl Job {
    fn start(start: Start<'_>, case: usize) -> Self {
        let (mut reader, writer) = io::pipe().unwrap();
        let name = format!("{} {:?} {case}", std::process::id(), thread::current().name());
        let commands = match start {
            Start::Alone => vec![command(case)],
            Start::OnOneThread => {
                let mut command = command(case);
                command.env("RUST_TEST_THREADS", "1");
                vec![command]
            }
            Start::Launched(size, variables) => Vec::from_iter((0..size).map(|rank| {
                let mut command = command(case);
                command.env("FARSIDE_RANK", rank.to_string()).env("FARSIDE_SIZE", size.to_string());
                command.env("FARSIDE_JOB", &name).envs(variables.iter().copied());
                command
            })),
        };
        let spawn = |mut command: Command| {
            command.stdout(writer.try_clone()?).stderr(writer.try_clone()?).process_group(0).spawn()
        };
        let processes = commands.into_iter().map(spawn).collect::<io::Result<_>>().unwrap();
        let (sender, output) = mpsc::channel();
        thread::spawn(move || {
            let mut text = String::new();
            reader.read_to_string(&mut text).unwrap();
            sender.send(text)
        });
        Self { processes, output }
    }

    /// Every process of the job holds the pipe, so its end is theirs.
    fn finish(mut self, case: String) -> Ended {
        let Ok(output) = self.output.recv_timeout(PATIENCE) else {
            // None is reaped yet, so these are still the groups that we made.
            for leader in &self.processes {
                let _ = killpg(Pid::from_raw(leader.id() as i32), Signal::SIGKILL);
            }
            panic!("{case} hangs:\n{}", self.output.recv().unwrap());
        };
        let statuses = self.processes.iter_mut().map(|it| it.wait().unwrap()).collect();
        Ended { case, statuses, output }
    }
}
