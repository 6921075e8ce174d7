//! A copy's way to the process that started it.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixStream};
use std::thread;
use std::time::Instant;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use crate::control::{decode, random};
use crate::error::During;
use crate::process::PerProcess;
use crate::text::printable;
use crate::{Deadline, Error, Result};

/// What a copy is told in `FARSIDE_PARENT`.
#[derive(Debug)]
pub(super) struct Parent {
    /// Names the socket on which it hands out each job's address and key.
    socket: u128,
    /// The name of its thread that called `from_env_or_spawn`.
    pub(super) thread: String,
}

impl Parent {
    pub(super) fn this_process() -> Result<Self> {
        Ok(Self { socket: u128::from_le_bytes(random()?), thread: this_thread() })
    }

    pub(super) fn parse(value: &str) -> Result<Self, String> {
        let parse = |(socket, thread): (&str, &str)| {
            let (socket, thread) = (socket.parse().ok()?, thread.strip_suffix(']')?.to_owned());
            Some(Self { socket, thread })
        };
        value.split_once('[').and_then(parse).ok_or_else(|| "only Farside sets this".to_owned())
    }

    pub(super) fn to_variable(&self) -> String {
        format!("{}[{}]", self.socket, self.thread)
    }

    pub(super) fn address(&self) -> io::Result<unix::SocketAddr> {
        unix::SocketAddr::from_abstract_name(format!("farside-parent-{:032x}", self.socket))
    }

    /// Waits for its next job, and gives that job's root and key.
    pub(super) fn next_job(&self, deadline: &mut Deadline) -> Result<(SocketAddr, String)> {
        let mut directions = Vec::new();
        let asked =
            self.address().and_then(|it| UnixStream::connect_addr(&it)).and_then(|mut it| {
                // Once the parent has ended, anybody may take its socket's name.
                if getsockopt(&it, PeerCredentials)?.pid() as u32
                    == std::os::unix::process::parent_id()
                {
                    it.set_read_timeout(Some(deadline.remaining(Instant::now())))?;
                    it.read_to_end(&mut directions)?;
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
}

/// A call of `from_env_or_spawn` that is under way.
///
/// Each copy runs the whole program, and two threads' calls may come in any order in each. So would
/// those of two tests, whose threads bear their names. Calls are therefore made one at a time, and
/// on threads of one name.
pub(super) struct Turn(());

#[derive(Default)]
struct Turns {
    thread: Option<String>,
    is_taken: bool,
}

static TURNS: PerProcess<Turns> = PerProcess::new();

impl Turn {
    pub(super) fn take(parent: Option<&Parent>) -> Result<Self> {
        let (this, Turns { thread, is_taken }) = (this_thread(), &mut *TURNS.lock());
        let first = thread.get_or_insert_with(|| parent.map_or(&this, |it| &it.thread).clone());
        if *first == this && !std::mem::replace(is_taken, true) {
            return Ok(Self(()));
        }
        Err(Error::Misuse(format!(
            "`from_env_or_spawn` is called on thread `{this}` and on thread `{first}`, whose jobs \
             could be mixed up, since every copy runs the whole program; if these are tests, give \
             each a process of its own: a file in `tests/`, `cargo test -- --exact NAME`, or \
             `cargo nextest`"
        )))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        TURNS.lock().is_taken = false;
    }
}

fn this_thread() -> String {
    printable(thread::current().name().unwrap_or("<unnamed>"))
}
