//! The copies of this program that a local launch starts.
//!
//! They belong to the process and not to a node. They stay for its next job, as a launcher's ranks
//! do, and it is the process's exit that waits for them and answers for their failures.

use std::net::SocketAddr;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, iter, thread};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use super::copy::Copy;
use super::name_nodes;
use super::parent::{Parent, ParentSocket};
use crate::error::During;
use crate::job::control::{Mesh, encode};
use crate::process::ancestry::ancestors_of;
use crate::process::exit::{self, Exit};
use crate::process::{CloseOnFork, PerProcess};
use crate::text::{print_warning, warn};
use crate::{Deadline, Error, NodeId, Result, settings};

/// How long the copies get to notice that the job is over and say so, before they are killed.
const GRACE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(2);

static COPIES: PerProcess<Copies> = PerProcess::new();

/// Open for as long as any copy runs.
type Listener = Option<CloseOnFork<UnixListener>>;

#[derive(Default)]
struct Copies {
    all: Vec<Copy>,
    job_listener: Listener,
    exit_listener: Listener,
    /// The jobs that we are in with them.
    jobs: Vec<Arc<Mesh>>,
    /// When we left the last.
    left_at: Option<Instant>,
}

/// Makes sure that `size - 1` copies will ask for the next job.
pub(super) fn provide(size: u32, deadline: &mut Deadline) -> Result<()> {
    // A copy of an earlier job either ends or goes on to this one.
    let mut copies = loop {
        let mut copies = COPIES.lock();
        let running = copies.update().report_failure(|copy| !copy.is_excused)?;
        if running.is_empty() {
            break copies;
        } else if deadline.remaining(Instant::now()).is_zero() {
            let late = name_nodes(running);
            return Err(Error::timed_out(format!("{late} of the last job to exit or to go on")));
        }
        drop(copies);
        thread::sleep(PAUSE);
    };
    let ended = copies.ids(|copy| !copy.is_ready());
    let (problem, cure) = match copies.all.len() {
        count if count == ended.len() => {
            return copies.start(size).inspect_err(|_| copies.abandon());
        }
        _ if !ended.is_empty() => (format!("not {}", name_nodes(ended)), "have all or none exit"),
        count if count + 1 == size as usize => return Ok(()),
        count => (format!("they are {count}"), "give every job the same size"),
    };
    Err(Error::Misuse(format!(
        "the next job is to have {size} nodes, and this program's copies go on from one job to the \
         next, but {problem}; {cure}"
    )))
}

/// Tells the copies that have asked where the job is. Fails if one has ended.
pub(super) fn direct(root: SocketAddr, key: &str) -> Result<()> {
    let mut copies = COPIES.lock();
    copies.update().report_failure(|_| true)?;
    if let Some(copy) = copies.all.iter().find(|copy| !copy.is_alive()) {
        return Err(Error::Misuse(format!("node {} exited before it joined the job", copy.id)));
    }
    let directions = encode(&(root, key));
    copies.all.iter_mut().for_each(|copy| copy.answer(&directions));
    Ok(())
}

/// Ends the copies of a job that could not form.
pub(super) fn abandon() {
    COPIES.lock().abandon();
}

/// Those that have neither ended nor asked for the next job. An error for each that has failed.
pub(super) fn check() -> Result<Vec<NodeId>> {
    COPIES.lock().update().report_failure(|_| true)
}

/// Node 0's hold on the copies. Dropping it gives them a while to end.
#[derive(Debug)]
pub(super) struct Lead(Arc<Mesh>);

impl Lead {
    pub(super) fn new(mesh: &Arc<Mesh>) -> Self {
        let mut copies = COPIES.lock();
        copies.all.iter_mut().for_each(|copy| copy.members.extend(mesh.member(copy.id)));
        copies.jobs.push(mesh.clone());
        Self(mesh.clone())
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        let (mut copies, now) = (COPIES.lock(), Instant::now());
        copies.update().jobs.retain(|mesh| !Arc::ptr_eq(mesh, &self.0));
        if !copies.jobs.is_empty() {
            return;
        }
        copies.left_at = Some(now);
        drop(copies);

        // It cannot wait for ever: `main` may be returning an error, which shows only after this.
        while COPIES.lock().update().all.iter().any(Copy::is_running) && now.elapsed() < GRACE {
            thread::sleep(PAUSE);
        }
        let mut copies = COPIES.lock();
        copies.kill(|copy| copy.is_running() && (copy.may_be_stuck() || thread::panicking()));
        let running = copies.update().ids(Copy::is_running);
        drop(copies);
        if !running.is_empty() {
            let running = name_nodes(running);
            warn(format_args!(
                "node 0 has left the job, and goes on without waiting for {running}"
            ));
        }
    }
}

/// Waits for the copies, ends them if the job has failed, and names those that did.
fn at_exit(exit: Exit) -> Option<u8> {
    let left_at = {
        let mut copies = COPIES.lock();
        // There is no next job.
        copies.update().job_listener = None;
        copies.all.iter_mut().for_each(|copy| copy.answer(&[]));
        copies.left_at.filter(|_| copies.jobs.is_empty()).unwrap_or_else(Instant::now)
    };
    let mut failed_at = (!exit.is_success()).then_some(left_at);
    loop {
        let mut copies = COPIES.lock();
        let is_over = failed_at.is_some_and(|since| since.elapsed() >= GRACE);
        copies.kill(|copy| is_over || copy.may_be_stuck() && left_at.elapsed() >= GRACE);
        let blamed = copies.all.iter().find_map(Copy::blame);
        if !copies.all.iter().any(Copy::is_alive) {
            copies.all.iter().filter_map(Copy::obituary).for_each(print_warning);
            return blamed.filter(|_| exit.is_success());
        }
        drop(copies);
        failed_at = failed_at.or(blamed.map(|_| Instant::now()));
        thread::sleep(5 * PAUSE);
    }
}

impl Copies {
    fn start(&mut self, size: u32) -> Result<()> {
        *self = Self::default();
        if size == 1 {
            return Ok(());
        }
        let program = env::current_exe().during("find this program's file")?;
        let parent = Parent::this_process()?;
        let listen = |socket| {
            (parent.address(socket).and_then(|name| UnixListener::bind_addr(&name)))
                .and_then(|it| it.set_nonblocking(true).map(|()| Some(CloseOnFork::new(it))))
                .during("listen for this program's copies")
        };
        (self.job_listener, self.exit_listener) =
            (listen(ParentSocket::Jobs)?, listen(ParentSocket::Exits)?);
        exit::finish_with(at_exit);
        for id in (1..size).map(NodeId) {
            let child = Command::new(&program)
                .args(env::args_os().skip(1))
                .envs(parent.variables_for(id, size))
                .env_remove(settings::LISTEN)
                .stdin(Stdio::null())
                .spawn()
                .during(format_args!("start {} as node {id}", program.display()))?;
            self.all.push(Copy::new(id, child));
        }
        Ok(())
    }

    /// Finds those that have ended, those that ask for a job, and those that are excused.
    fn update(&mut self) -> &mut Self {
        self.all.iter_mut().for_each(Copy::check_pulse);
        for (pid, stream) in callers(&self.exit_listener) {
            if let Some(copy) = self.all.iter_mut().find(|copy| copy.pid() == pid) {
                copy.last_word = Some(CloseOnFork::new(stream));
            }
        }
        for (pid, stream) in callers(&self.job_listener) {
            let copy_at = |pid| self.all.iter().position(|it| it.is_running() && it.pid() == pid);
            if let Some(position) = iter::once(pid).chain(ancestors_of(pid)).find_map(copy_at) {
                self.all[position].asks_for_a_job(stream);
            }
        }
        for copy in &mut self.all {
            copy.read_last_word();
            self.jobs.iter().for_each(|mesh| copy.is_excused |= mesh.known_failures.take(copy.id));
        }
        if !self.all.iter().any(Copy::is_alive) {
            (self.job_listener, self.exit_listener) = (None, None);
        }
        self
    }

    /// The next failure among those that count, or else the copies that are running.
    fn report_failure(&mut self, counts: impl Fn(&Copy) -> bool) -> Result<Vec<NodeId>> {
        let failure = self.all.iter_mut().filter(|it| counts(it)).find_map(Copy::report_failure);
        failure.map_or_else(|| Ok(self.ids(Copy::is_running)), Err)
    }

    fn kill(&mut self, is_doomed: impl Fn(&Copy) -> bool) {
        // First, since the id of one that the program has reaped may be another process's by now.
        let all = self.update().all.iter_mut();
        all.filter(|copy| copy.is_alive() && is_doomed(copy)).for_each(Copy::kill);
    }

    fn abandon(&mut self) {
        self.kill(|_| true);
        *self = Self::default();
    }

    fn ids(&self, is_wanted: impl Fn(&Copy) -> bool) -> Vec<NodeId> {
        self.all.iter().filter(|copy| is_wanted(copy)).map(|copy| copy.id).collect()
    }
}

/// Those that are waiting to be accepted, each with its process id.
fn callers(listener: &Listener) -> impl Iterator<Item = (u32, UnixStream)> {
    let streams = listener.iter().flat_map(|it| it.incoming().map_while(Result::ok));
    streams.filter_map(|it| Some((getsockopt(&it, PeerCredentials).ok()?.pid() as u32, it)))
}
