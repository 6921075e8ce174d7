//! A command in a form that can travel to a guest, and the status that comes back.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::{env, fmt, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// A program with its arguments, working directory and environment. No shell ever parses them.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Job {
    program: OsString,
    arguments: Vec<OsString>,
    directory: OsString,
    /// Of two entries with one name, the later counts.
    environment: Vec<(OsString, OsString)>,
}

impl Job {
    /// A job that runs `command` in this process's working directory and environment.
    pub(crate) fn new(command: impl IntoIterator<Item: Into<OsString>>) -> Result<Self> {
        let mut words = command.into_iter().map(Into::into);
        Ok(Self {
            program: words.next().context("the command is empty")?,
            arguments: words.collect(),
            directory: env::current_dir().context("cannot find the working directory")?.into(),
            environment: env::vars_os().collect(),
        })
    }

    pub(super) fn with_variables(mut self, variables: BTreeMap<&str, String>) -> Self {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        self.environment.extend(variables);
        self
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).current_dir(&self.directory).stdin(Stdio::null());
        command.env_clear().envs(self.environment.iter().cloned());
        command
    }

    /// Says why the job could not be started.
    pub(super) fn explain(&self, error: &io::Error) -> String {
        let directory = PathBuf::from(&self.directory);
        format!("error: cannot run {} in {}: {error}", self.program.display(), directory.display())
    }
}

/// How a command ended, as a shell would put it: 128 + N stands for signal N.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Status(pub(super) u8);

impl Status {
    pub(crate) const SUCCESS: Self = Self(0);

    pub(super) fn of_failed_start(error: &io::Error) -> Self {
        Self(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
    }
}

impl From<ExitStatus> for Status {
    fn from(status: ExitStatus) -> Self {
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Self(code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX))
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        status.0.into()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "status {}", self.0)
    }
}
