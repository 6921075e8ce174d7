//! The manual's programs run, and print what their pages show.

use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::SNIPPETS;
use crate::markdown::{Block, Page, pages};

const PATIENCE: Duration = Duration::from_secs(120);

/// One run of one of the manual's programs.
#[derive(Default)]
struct Run {
    program: String,
    variables: Vec<(String, String)>,
    needs_device: bool,
    /// The lines that the page shows. If it shows none, the program only has to succeed.
    shown: Option<Vec<String>>,
    /// The page has a line of `...`, so the program may print more.
    is_abridged: bool,
    /// The page ends with `^C`, so the program hangs once it has printed the rest.
    is_interrupted: bool,
}

impl Run {
    fn all_on(page: &Page) -> Vec<Self> {
        let mut runs: Vec<Self> = Vec::new();
        for block in &page.blocks {
            if block.is_program() {
                let (program, needs_device) = (page.name(block), block.language == "rust,no_run");
                runs.push(Self { program, needs_device, ..Self::default() });
            } else if block.language == "console" {
                let program = runs.last().expect("output follows a program").program.clone();
                runs.pop_if(|run| run.shown.is_none());
                runs.push(Self::shown_in(block, program));
            }
        }
        runs
    }

    /// A `console` block has a command that runs the program above it, and then its output.
    fn shown_in(console: &Block, program: String) -> Self {
        let mut lines = console.code.lines();
        let command = lines.next().unwrap_or_default();
        let needs_device = command.starts_with("$ cargo xtask rxe -- ");
        assert!(needs_device || command.ends_with(" cargo run -q"), "cannot check `{command}`");
        let variables = command.split(' ').filter_map(|word| word.split_once('='));
        let (marks, shown): (Vec<_>, _) = lines.partition(|it| ["...", "^C"].contains(&it.trim()));
        Self {
            program,
            variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            needs_device,
            shown: Some(shown.into_iter().map(String::from).collect()),
            is_abridged: marks.iter().any(|mark| mark.trim() == "..."),
            is_interrupted: marks.contains(&"^C"),
        }
    }

    /// Gives the job's exit status, and all that its processes printed on either stream.
    fn execute(&self) -> io::Result<(ExitStatus, Vec<String>)> {
        let (reader, writer) = io::pipe()?;
        let mut child = Command::new(SNIPPETS)
            .arg(&self.program)
            .envs(self.variables.iter().cloned())
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || BufReader::new(reader).lines().try_for_each(|it| sender.send(it)));

        let wanted = self.shown.as_ref().filter(|_| self.is_interrupted).map(Vec::len);
        let mut output = Vec::new();
        while wanted != Some(output.len()) {
            match lines.recv_timeout(PATIENCE) {
                Ok(line) => output.push(line?),
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => return Ok((child.wait()?, output)),
            }
        }
        killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL)?;
        Ok((child.wait()?, output))
    }

    fn check(&self) -> io::Result<()> {
        let (status, output) = self.execute()?;
        let story =
            format!("{} ended with {status}, and printed:\n{}", self.program, output.join("\n"));
        let shows_error = self.shown.iter().flatten().any(|line| line.starts_with("Error: "));
        let code = (!self.is_interrupted).then_some(shows_error.into());
        assert_eq!(status.code(), code, "{story}");

        // The ranks print in any order.
        let Some(shown) = &self.shown else { return Ok(()) };
        let mut rest: Vec<_> = output.iter().map(|line| steady(line)).collect();
        for line in shown {
            let position = rest.iter().position(|it| *it == steady(line));
            rest.remove(position.unwrap_or_else(|| panic!("`{line}` is missing. {story}")));
        }
        assert!(rest.is_empty() || self.is_abridged, "the page lacks {rest:?}. {story}");
        Ok(())
    }
}

/// A line without what differs from run to run: durations, process ids, hosts, the folder of the
/// source file, and the rank at which a deadlock's cycle starts.
fn steady(line: &str) -> String {
    let mut words = Vec::new();
    for word in line.split(' ') {
        let unit = word.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
        words.push(match word.rfind("src/main.rs") {
            Some(start) => &word[start..],
            None if unit != word && ["s", "ms"].contains(&unit) => "DURATION",
            None if words.ends_with(&["(pid"]) => "PID",
            None if words.ends_with(&["PID", "on"]) => "HOST",
            None if words.contains(&"deadlock:") => unit,
            None => word,
        });
    }
    words.join(" ")
}

fn check_runs(needs_device: bool) -> io::Result<()> {
    let runs = pages("docs").flat_map(|page| Run::all_on(&page));
    let runs: Vec<_> = runs.filter(|run| run.needs_device == needs_device).collect();
    assert!(!runs.is_empty());
    runs.iter().try_for_each(Run::check)
}

#[test]
fn every_program_that_needs_no_device_prints_what_its_page_shows() -> io::Result<()> {
    check_runs(false)
}

#[test]
#[ignore = "needs an RDMA device"]
fn every_program_that_needs_a_device_prints_what_its_page_shows() -> io::Result<()> {
    check_runs(true)
}
