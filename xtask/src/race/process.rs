//! A contender's process, which cannot outlast its turn.

use std::fs::File;
use std::io::{self, Seek};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use wait_timeout::ChildExt;

const PATIENCE: Duration = Duration::from_secs(120);

/// Dropping it ends the process.
pub(super) struct Process {
    child: Child,
    name: String,
    /// Files, so that the process never blocks on a pipe and nobody wakes up to read one.
    stdout: File,
    stderr: File,
}

/// Gives the standard output.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    Process::start(command)?.finish()
}

impl Process {
    pub(super) fn start(command: &mut Command) -> Result<Self> {
        let name = command.get_program().display().to_string();
        let file = || memfd_create("output", MFdFlags::MFD_CLOEXEC).map(File::from);
        let (stdout, stderr) = (file()?, file()?);
        command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let child = command.spawn().with_context(|| format!("cannot run {name}"))?;
        Ok(Self { child, name, stdout, stderr })
    }

    pub(super) fn has_ended(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    pub(super) fn finish(mut self) -> Result<String> {
        let Some(status) = self.child.wait_timeout(PATIENCE)? else {
            bail!("{} did not finish within {PATIENCE:?}", self.name);
        };
        let (stdout, stderr) = (read(&self.stdout)?, read(&self.stderr)?);
        if !status.success() {
            // UCX complains on its standard output.
            let lines = stderr.lines().chain(stdout.lines().filter(|line| line.contains("ERROR")));
            let words = lines.flat_map(str::split_whitespace).filter(|word| !word.contains("---"));
            bail!(
                "{} ended with {status}: {}",
                self.name,
                Vec::from_iter(words.take(50)).join(" ")
            );
        }
        Ok(stdout)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            // Gently at first, so that `mpirun` ends its ranks.
            _ = kill(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGTERM);
            if !matches!(self.child.wait_timeout(Duration::from_secs(5)), Ok(Some(_))) {
                _ = (self.child.kill(), self.child.wait());
            }
        }
    }
}

fn read(mut file: &File) -> io::Result<String> {
    file.rewind()?;
    io::read_to_string(file)
}
