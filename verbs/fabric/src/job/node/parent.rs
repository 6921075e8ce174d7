//! A copy's way to the process that started it.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixStream};
use std::os::unix::process::parent_id;
use std::time::Instant;
use std::{env, process};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use serde::{Deserialize, Serialize};

use super::turn::this_thread;
use crate::error::During;
use crate::job::control::{JobId, decode, encode, random};
use crate::process::ancestry::ancestors;
use crate::process::exit;
use crate::settings::{self, variable};
use crate::socket::send_some;
use crate::{Deadline, Error, NodeId, Result};

/// How deep the jobs of one command may nest. Each level multiplies the processes.
const DEEPEST: u32 = 2;

/// What a copy is told in `FARSIDE_PARENT`. Its children inherit that, and so must be told from it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Parent {
    pid: u32,
    /// Names its sockets.
    name: u128,
    /// Its program and arguments, which are the copy's too.
    command: JobId,
    /// How many jobs of that command the copy is inside.
    depth: u32,
    /// The variables that make the copy a rank. `None` in the parent itself.
    variables: Option<JobId>,
    /// The name of its thread that called `from_env_or_spawn`.
    pub(super) thread: String,
}

/// What a process is that has `FARSIDE_PARENT`, and no ancestor that has joined as its rank.
pub(super) enum Kinship {
    /// The copy, or a child that it has forked to do its work.
    Copy,
    ChildOfACopy,
    /// Its rank is one of some other job.
    LaunchedByACopy,
}

/// The sockets on which the parent listens.
#[derive(Clone, Copy, Debug)]
pub(super) enum ParentSocket {
    /// Here it hands out each job's address and key.
    Jobs,
    /// Here a copy leaves its exit status, in case the program takes the kernel's.
    Exits,
}

impl Parent {
    pub(super) fn this_process() -> Result<Self> {
        let command = this_command();
        let outer = Self::from_env()?.filter(|outer| outer.command == command);
        let depth = outer.map_or(1, |outer| outer.depth + 1);
        if depth > DEEPEST {
            return Err(Error::Misuse(format!(
                "this program is inside {DEEPEST} jobs of its own already, and would go on nesting: \
                 the copies of a child's job run `main` from its start too, so tell them by an \
                 argument or a variable to go straight to that job"
            )));
        }
        let (name, thread) = (u128::from_le_bytes(random()?), this_thread());
        Ok(Self { pid: process::id(), name, command, depth, variables: None, thread })
    }

    pub(super) fn from_env() -> Result<Option<Self>> {
        variable(settings::PARENT, |text| {
            let bytes: Option<Vec<u8>> = text.split('.').map(|byte| byte.parse().ok()).collect();
            bytes.and_then(|it| decode(&it).ok()).ok_or_else(|| "only Farside sets this".to_owned())
        })
    }

    /// All that makes a process a copy.
    pub(super) fn variables_for(&self, id: NodeId, size: u32) -> [(&'static str, String); 3] {
        let (rank, size) = (id.to_string(), size.to_string());
        let parent = Self { variables: Some(digest_variables(&rank, &size)), ..self.clone() };
        let parent = Vec::from_iter(encode(&parent).iter().map(u8::to_string)).join(".");
        [(settings::RANK, rank), (settings::SIZE, size), (settings::PARENT, parent)]
    }

    pub(super) fn kinship(&self) -> Kinship {
        let [rank, size] =
            [settings::RANK, settings::SIZE].map(|it| env::var(it).unwrap_or_default());
        // A copy whose parent has ended must fail, and not start a job of its own.
        let may_be_the_copy =
            || self.is_an_ancestor() || self.connect(ParentSocket::Exits).is_err();
        if parent_id() == self.pid {
            Kinship::Copy
        } else if Some(digest_variables(&rank, &size)) != self.variables {
            Kinship::LaunchedByACopy
        } else if this_command() == self.command && may_be_the_copy() {
            Kinship::Copy
        } else {
            Kinship::ChildOfACopy
        }
    }

    fn is_an_ancestor(&self) -> bool {
        parent_id() == self.pid || ancestors().any(|pid| pid == self.pid)
    }

    pub(super) fn address(&self, socket: ParentSocket) -> io::Result<unix::SocketAddr> {
        unix::SocketAddr::from_abstract_name(format!("farside-{socket:?}-{:032x}", self.name))
    }

    fn connect(&self, socket: ParentSocket) -> io::Result<UnixStream> {
        UnixStream::connect_addr(&self.address(socket)?)
    }

    /// Waits for its next job, and gives that job's root and key.
    pub(super) fn next_job(&self, deadline: &mut Deadline) -> Result<(SocketAddr, String)> {
        let mut directions = Vec::new();
        let asked = self.connect(ParentSocket::Jobs).and_then(|mut stream| {
            // Once the parent has ended, anybody may take its socket's name.
            if getsockopt(&stream, PeerCredentials)?.pid() as u32 == self.pid
                && self.is_an_ancestor()
            {
                stream.set_read_timeout(Some(deadline.remaining(Instant::now())))?;
                stream.read_to_end(&mut directions)?;
            }
            Ok(())
        });
        match asked.as_ref().map_err(io::Error::kind) {
            Err(io::ErrorKind::WouldBlock) => Err(Error::timed_out(
                "node 0 to start its next job (FARSIDE_JOIN_TIMEOUT sets the limit)",
            )),
            Ok(()) | Err(io::ErrorKind::ConnectionRefused | io::ErrorKind::ConnectionReset)
                if directions.is_empty() =>
            {
                Err(Error::Misuse("node 0 has ended, and so will not start this job".to_owned()))
            }
            _ => asked.and_then(|()| decode(&directions)).during("ask node 0 for its address"),
        }
    }

    /// Has this process's exit leave its status.
    pub(super) fn tell_of_exit(self) {
        exit::finish_with(move |exit| {
            // A parent that has ended needs to know nothing.
            let _ = self.connect(ParentSocket::Exits).and_then(|it| send_some(it, &[exit.status]));
            None
        });
    }
}

fn this_command() -> JobId {
    let program = env::current_exe().unwrap_or_default().into_os_string();
    JobId::of(&(program, Vec::from_iter(env::args_os().skip(1))))
}

fn digest_variables(rank: &str, size: &str) -> JobId {
    JobId::of(&(rank, size, [settings::JOB, settings::ROOT].map(env::var_os)))
}
