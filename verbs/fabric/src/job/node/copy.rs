//! One copy of this program, as the process that started it sees it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::Arc;

use nix::libc::SIGKILL;

use crate::job::control::Member;
use crate::process::CloseOnFork;
use crate::{Departure, Error, NodeId};

const VANISHED: &str = "was killed, or ended without `exit`; this program took its status, by \
                        waiting for any child or by ignoring SIGCHLD";

pub(super) struct Copy {
    pub(super) id: NodeId,
    child: Child,
    state: State,
    /// What it is in each of our jobs.
    pub(super) members: Vec<Arc<Member>>,
    /// Has the status with which it exits.
    pub(super) last_word: Option<CloseOnFork<UnixStream>>,
    /// The program was told that it had failed, or removed it.
    pub(super) is_excused: bool,
    is_reported: bool,
}

enum State {
    Running,
    /// It waits to be told of the next job.
    Ready(CloseOnFork<UnixStream>),
    Ended(ExitStatus),
    /// It has ended, and the program took its status, by `wait` or by ignoring `SIGCHLD`.
    Reaped,
    Killed(ExitStatus),
}

impl Copy {
    pub(super) fn new(id: NodeId, child: Child) -> Self {
        let (members, last_word, is_excused, is_reported) = Default::default();
        Self { id, child, state: State::Running, members, last_word, is_excused, is_reported }
    }

    pub(super) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(super) fn is_running(&self) -> bool {
        matches!(self.state, State::Running)
    }

    pub(super) fn is_ready(&self) -> bool {
        matches!(self.state, State::Ready(_))
    }

    pub(super) fn is_alive(&self) -> bool {
        self.is_running() || self.is_ready()
    }

    /// It was suspected, or removed while it was there, so that waiting for it could hang.
    pub(super) fn may_be_stuck(&self) -> bool {
        self.members.iter().any(|member| match member.fate().map(|lost| lost.departure()) {
            Some(Departure::Removed) => member.is_removed(),
            departure => departure == Some(Departure::Suspected),
        })
    }

    pub(super) fn check_pulse(&mut self) {
        if self.is_alive() {
            match self.child.try_wait() {
                Ok(None) => {}
                Ok(Some(status)) => self.state = State::Ended(status),
                Err(_) => self.state = State::Reaped,
            }
        }
    }

    /// Gives one that was reaped the status that it left, if any.
    pub(super) fn read_last_word(&mut self) {
        let (has_ended, mut status) = (!self.is_alive(), [0]);
        if let Some(stream) = self.last_word.take_if(|_| has_ended)
            && matches!(self.state, State::Reaped)
            && (&*stream).read_exact(&mut status).is_ok()
        {
            self.state = State::Ended(ExitStatus::from_raw(i32::from(status[0]) << 8));
        }
    }

    pub(super) fn asks_for_a_job(&mut self, stream: UnixStream) {
        self.state = State::Ready(CloseOnFork::new(stream));
    }

    /// Answers one that is ready. What befell it in earlier jobs then no longer counts.
    pub(super) fn answer(&mut self, directions: &[u8]) {
        let State::Ready(stream) = &self.state else { return };
        // One that has died meanwhile is found by its pulse.
        let _ = (&**stream).write_all(directions);
        (self.state, self.is_excused) = (State::Running, false);
        self.members.retain(|member| member.fate().is_none());
    }

    pub(super) fn kill(&mut self) {
        let status = self.child.kill().and_then(|()| self.child.wait());
        self.state = State::Killed(status.unwrap_or(ExitStatus::from_raw(SIGKILL)));
    }

    /// Gives its failure once, after which that is the program's to deal with.
    pub(super) fn report_failure(&mut self) -> Option<Error> {
        let error = match self.state {
            _ if self.is_reported => return None,
            State::Ended(status) | State::Killed(status) if !status.success() => {
                Error::CopyFailed { node: self.id, status }
            }
            State::Reaped => Error::Misuse(format!("node {} {VANISHED}", self.id)),
            _ => return None,
        };
        (self.is_excused, self.is_reported) = (true, true);
        Some(error)
    }

    /// The status that its failure gives the job, as a shell would have it.
    pub(super) fn blame(&self) -> Option<u8> {
        match self.state {
            _ if self.is_excused => None,
            State::Ended(status) => {
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                code.filter(|&code| code != 0).map(|code| code as u8)
            }
            State::Killed(_) | State::Reaped => Some(1),
            State::Running | State::Ready(_) => None,
        }
    }

    pub(super) fn obituary(&self) -> Option<String> {
        let end = match self.state {
            State::Ended(status) if !status.success() => &format!("ended with {status}"),
            State::Killed(_) if self.may_be_stuck() => "was stopped or removed, and is killed",
            State::Killed(_) => "was still running after the job had failed, and is killed",
            State::Reaped => VANISHED,
            _ => return None,
        };
        Some(format!("node {} (pid {}) {end}", self.id, self.pid()))
    }
}
