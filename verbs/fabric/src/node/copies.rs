//! The copies of this program that a local launch starts.
//!
//! They belong to the process and not to a node. They stay for its next job, as a launcher's ranks
//! do, and it is the process's exit that waits for them and answers for their failures.

use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::libc::SIGKILL;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use super::name_nodes;
use super::parent::Parent;
use crate::control::{self, Mesh, encode};
use crate::error::During;
use crate::process::exit::{self, Exit};
use crate::process::{CloseOnFork, PerProcess};
use crate::text::{print_warning, warn};
use crate::{Deadline, Departure, Error, NodeId, Result, settings};

/// How long the copies get to notice that the job is over and say so, before they are killed.
const GRACE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(2);

static COPIES: PerProcess<Copies> = PerProcess::new();

#[derive(Default)]
struct Copies {
    all: Vec<Copy>,
    /// Where they ask for each job, for as long as any of them runs.
    listener: Option<CloseOnFork<UnixListener>>,
    /// The jobs that we are in with them.
    jobs: Vec<Arc<Mesh>>,
    /// When we left the last.
    left_at: Option<Instant>,
}

struct Copy {
    id: NodeId,
    child: Child,
    state: State,
    /// The program was told that it had failed, or removed it.
    is_excused: bool,
    /// It was suspected or removed, so that waiting for it could hang.
    may_be_stuck: bool,
    /// Its connection said that it had crashed.
    has_crashed: bool,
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

/// Makes sure that `size - 1` copies will ask for the next job.
pub(super) fn provide(size: u32, deadline: &mut Deadline) -> Result<()> {
    // A copy of an earlier job either ends or goes on to this one.
    while !running()?.is_empty() {
        if deadline.remaining(Instant::now()).is_zero() {
            let late = name_nodes(running()?);
            return Err(Error::timed_out(format!("{late} of the last job to exit or to go on")));
        }
        thread::sleep(PAUSE);
    }
    let mut copies = COPIES.lock();
    let ready = copies.ids(|copy| matches!(copy.state, State::Ready(_)));
    match ready.len() as u32 {
        0 => copies.start(size).inspect_err(|_| copies.abandon()),
        count if count + 1 == size && ready.len() == copies.all.len() => Ok(()),
        _ => Err(Error::Misuse(format!(
            "the next job is to have {size} nodes, but this program's copies go on from one job to \
             the next, and those that do are {}; give every job the same size",
            name_nodes(ready)
        ))),
    }
}

/// Tells the copies that have asked where the job is. Fails if one has ended.
pub(super) fn direct(root: SocketAddr, key: &str) -> Result<()> {
    let mut copies = COPIES.lock();
    copies.update();
    copies.report_failure()?;
    for copy in &mut copies.all {
        if let State::Ready(stream) = &copy.state {
            // One that has died meanwhile is found by the next call.
            let _ = (&**stream).write_all(&encode(&(root, key)));
            copy.state = State::Running;
        } else if !copy.is_alive() {
            return Err(Error::Misuse(format!("node {} exited before it joined the job", copy.id)));
        }
    }
    Ok(())
}

/// Ends the copies of a job that could not form.
pub(super) fn abandon() {
    COPIES.lock().abandon();
}

/// Those that have neither ended nor asked for the next job. An error if one has failed.
pub(super) fn running() -> Result<Vec<NodeId>> {
    let mut copies = COPIES.lock();
    copies.update();
    copies.report_failure()?;
    Ok(copies.ids(|copy| matches!(copy.state, State::Running)))
}

/// Node 0's hold on the copies. Dropping it gives them a while to end.
#[derive(Debug)]
pub(super) struct Lead(Arc<Mesh>);

impl Lead {
    pub(super) fn new(mesh: &Arc<Mesh>) -> Self {
        COPIES.lock().jobs.push(mesh.clone());
        Self(mesh.clone())
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        let (mut copies, now) = (COPIES.lock(), Instant::now());
        copies.note_fates();
        copies.jobs.retain(|mesh| !Arc::ptr_eq(mesh, &self.0));
        if !copies.jobs.is_empty() {
            return;
        }
        copies.left_at = Some(now);
        drop(copies);

        // It cannot wait for ever: `main` may be returning an error, which shows only after this.
        let is_running = |copy: &Copy| matches!(copy.state, State::Running);
        while COPIES.lock().update().all.iter().any(is_running) && now.elapsed() < GRACE {
            thread::sleep(PAUSE);
        }
        let mut copies = COPIES.lock();
        copies.kill(|copy| is_running(copy) && (copy.may_be_stuck || thread::panicking()));
        let running = copies.update().ids(is_running);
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
    let (is_alone, left_at) = {
        let mut copies = COPIES.lock();
        copies.listener = None;
        for copy in copies.all.iter_mut().filter(|copy| copy.is_alive()) {
            copy.state = State::Running;
        }
        let left_at = copies.left_at.filter(|_| copies.jobs.is_empty());
        (!copies.update().all.iter().any(Copy::is_alive), left_at.unwrap_or_else(Instant::now))
    };
    if !is_alone {
        // They may be waiting for a node that was never dropped.
        control::announce_exit();
    }

    let mut failed_at = (!exit.is_success).then_some(left_at);
    loop {
        let mut copies = COPIES.lock();
        copies.note_fates();
        let is_over = failed_at.is_some_and(|since| since.elapsed() >= GRACE);
        copies.kill(|copy| is_over || copy.may_be_stuck && left_at.elapsed() >= GRACE);
        let blamed = copies.update().all.iter().find_map(Copy::blame);
        if !copies.all.iter().any(Copy::is_alive) {
            copies.all.iter().filter_map(Copy::obituary).for_each(print_warning);
            return blamed.filter(|_| exit.is_success);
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
        let listener = (parent.address().and_then(|name| UnixListener::bind_addr(&name)))
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        self.listener =
            Some(CloseOnFork::new(listener.during("listen for this program's copies")?));
        exit::finish_with(at_exit);
        for rank in 1..size {
            let child = Command::new(&program)
                .args(env::args_os().skip(1))
                .env(settings::RANK, rank.to_string())
                .env(settings::SIZE, size.to_string())
                .env(settings::PARENT, parent.to_variable())
                .env_remove(settings::LISTEN)
                .stdin(Stdio::null())
                .spawn()
                .during(format_args!("start {} as node {rank}", program.display()))?;
            let (id, state) = (NodeId(rank), State::Running);
            let (is_excused, may_be_stuck, has_crashed) = Default::default();
            self.all.push(Copy { id, child, state, is_excused, may_be_stuck, has_crashed });
        }
        Ok(())
    }

    /// Finds those that have ended, and those that ask for a job.
    fn update(&mut self) -> &mut Self {
        for copy in self.all.iter_mut().filter(|copy| copy.is_alive()) {
            match copy.child.try_wait() {
                Ok(None) => {}
                Ok(Some(status)) => copy.state = State::Ended(status),
                Err(_) => copy.state = State::Reaped,
            }
        }
        for stream in self.listener.iter().flat_map(|it| it.incoming().map_while(Result::ok)) {
            let pid = getsockopt(&stream, PeerCredentials).map(|caller| caller.pid() as u32);
            let is_caller = |copy: &&mut Copy| copy.is_alive() && pid == Ok(copy.child.id());
            if let Some(copy) = self.all.iter_mut().find(is_caller) {
                copy.state = State::Ready(CloseOnFork::new(stream));
            }
        }
        self.listener.take_if(|_| !self.all.iter().any(Copy::is_alive));
        self
    }

    /// Takes in what our nodes know of them.
    fn note_fates(&mut self) {
        for mesh in &self.jobs {
            for copy in &mut self.all {
                let fate = mesh.member(copy.id).map(|it| it.fate().map(|lost| lost.departure()));
                copy.is_excused |= mesh.known_failures.contains(copy.id);
                copy.may_be_stuck |= matches!(fate, Err(_) | Ok(Some(Departure::Suspected)));
                copy.has_crashed |= matches!(fate, Ok(Some(Departure::Exited)));
            }
        }
    }

    /// Once the program has this error, it is the program's to deal with.
    fn report_failure(&mut self) -> Result<()> {
        for copy in &mut self.all {
            if let State::Ended(status) | State::Killed(status) = copy.state
                && !status.success()
            {
                copy.is_excused = true;
                return Err(Error::CopyFailed { node: copy.id, status });
            }
        }
        Ok(())
    }

    fn kill(&mut self, is_doomed: impl Fn(&Copy) -> bool) {
        // First, since the id of one that the program has reaped may be another process's by now.
        for copy in self.update().all.iter_mut().filter(|it| it.is_alive() && is_doomed(it)) {
            let status = copy.child.kill().and_then(|()| copy.child.wait());
            copy.state = State::Killed(status.unwrap_or(ExitStatus::from_raw(SIGKILL)));
        }
    }

    fn abandon(&mut self) {
        self.kill(|_| true);
        *self = Self::default();
    }

    fn ids(&self, is_wanted: impl Fn(&Copy) -> bool) -> Vec<NodeId> {
        self.all.iter().filter(|copy| is_wanted(copy)).map(|copy| copy.id).collect()
    }
}

impl Copy {
    fn is_alive(&self) -> bool {
        matches!(self.state, State::Running | State::Ready(_))
    }

    /// The status that its failure gives the job, as a shell would have it.
    fn blame(&self) -> Option<u8> {
        match self.state {
            _ if self.is_excused => None,
            State::Ended(status) => {
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                code.filter(|&code| code != 0).map(|code| code as u8)
            }
            State::Killed(_) => Some(1),
            State::Reaped => self.has_crashed.then_some(1),
            State::Running | State::Ready(_) => None,
        }
    }

    fn obituary(&self) -> Option<String> {
        let end = match self.state {
            State::Ended(status) if !status.success() => format!("ended with {status}"),
            State::Killed(_) if self.may_be_stuck => {
                "was stopped or removed, and is killed".to_owned()
            }
            State::Killed(_) => {
                "was still running after the job had failed, and is killed".to_owned()
            }
            State::Reaped => "has ended, and may have failed: this program took its status, by \
                              waiting for any child or by ignoring SIGCHLD"
                .to_owned(),
            _ => return None,
        };
        Some(format!("node {} (pid {}) {end}", self.id, self.child.id()))
    }
}
