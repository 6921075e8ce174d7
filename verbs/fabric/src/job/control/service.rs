//! The thread that answers callers, reads the members' connections and keeps the heartbeat.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::handshake::{Answer, DialError};
use super::heartbeat::Heartbeat;
use super::key::Key;
use super::member::DepartureNotice;
use super::mesh::Mesh;
use super::node_info::{JobId, NodeInfo};
use super::wire::Wire;
use crate::error::During;
use crate::process::exit::{self, Exit};
use crate::process::{CloseOnFork, PerProcess};
use crate::progress::{Interest, Signal};
use crate::{Deadline, NodeId, Result, Sleep};

/// Callers that have proved nothing yet. Past this the oldest is dropped; a member dials again.
const MAX_CALLERS: usize = 128;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_secs(2);

static MESHES: PerProcess<Vec<Weak<Mesh>>> = PerProcess::new();

/// Tells the members of every node that this process exits, ahead of its end.
fn announce_exit(exit: Exit) {
    let meshes: Vec<_> = MESHES.lock().iter().filter_map(Weak::upgrade).collect();
    for mesh in meshes {
        let notice = DepartureNotice::on_exit(exit.status, mesh.first_failure());
        mesh.close().iter().for_each(|member| member.say_goodbye(notice.clone()));
    }
}

/// A running mesh. Dropping it leaves the job.
#[derive(Debug)]
pub(crate) struct Service {
    pub(crate) mesh: Arc<Mesh>,
    /// How long dropping waits for the members to read our goodbye, or to be suspected.
    pub(crate) linger: Deadline,
    stop: Arc<Signal>,
    thread: Option<JoinHandle<()>>,
}

impl Service {
    pub(crate) fn start(
        (id, job): (NodeId, Option<JobId>),
        at: SocketAddr,
        key: Key,
        timeout: Duration,
    ) -> Result<Self> {
        let tcp = (TcpListener::bind(at).map_err(with_cure))
            .during(format_args!("listen on {at} as node {id}"))?;
        let tcp = CloseOnFork::new(tcp);
        let info = NodeInfo::new(id, job, tcp.local_addr().during("listen")?)?;
        let mesh = Arc::new(Mesh::new(info, key)?);
        let unix = (mesh.info.local_address().and_then(|name| UnixListener::bind_addr(&name)))
            .map(CloseOnFork::new)
            .during("listen on a Unix socket")?;
        tcp.set_nonblocking(true).and(unix.set_nonblocking(true)).during("listen")?;
        let stop = Arc::new(Signal::new()?);
        mesh.poller.watch_as(&tcp, Interest::Read, PollToken::Listener.into())?;
        mesh.poller.watch_as(&unix, Interest::Read, PollToken::Listener.into())?;
        mesh.poller.watch_as(&mesh.nudge, Interest::Read, PollToken::Listener.into())?;
        mesh.poller.watch_as(&*stop, Interest::Read, PollToken::Listener.into())?;

        let worker = Worker {
            mesh: mesh.clone(),
            tcp,
            unix,
            callers: BTreeMap::new(),
            callers_seen: 0,
            heartbeat: Heartbeat::new(timeout),
        };
        let stopped = stop.clone();
        let thread = (thread::Builder::new().name("farside-control".to_owned()))
            .spawn(move || worker.run(&stopped))
            .during("start the control thread")?;
        exit::announce_with(announce_exit);
        let mut meshes = MESHES.lock();
        meshes.retain(|other| other.strong_count() > 0);
        meshes.push(Arc::downgrade(&mesh));
        Ok(Self { mesh, linger: LINGER.into(), stop, thread: Some(thread) })
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let members = self.mesh.close();
        let notice = DepartureNotice::on_drop("left the job", self.mesh.first_failure());
        members.iter().for_each(|member| member.say_goodbye(notice.clone()));
        // Closing a socket with unread pings resets it, and that could overtake the goodbye.
        let heard = || Ok(members.iter().all(|member| member.fate().is_some()).then_some(()));
        let _ = self.mesh.wait(&mut self.linger, Sleep::UntilWoken, heard);

        self.stop.raise();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn with_cure(error: io::Error) -> io::Error {
    let cure = match error.kind() {
        io::ErrorKind::AddrInUse => "choose another port, unless this node was started twice",
        io::ErrorKind::AddrNotAvailable => {
            "no interface here has that address, so check the node's id, or set FARSIDE_LISTEN"
        }
        io::ErrorKind::PermissionDenied => "choose a port above 1023",
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{error}; {cure}"))
}

/// What a descriptor in the mesh's poller is.
pub(super) enum PollToken {
    /// A listener, or a signal.
    Listener,
    Member(NodeId),
    /// A connection in its handshake, numbered from 1.
    Caller(u64),
}

impl From<PollToken> for u64 {
    fn from(token: PollToken) -> Self {
        match token {
            PollToken::Listener => 0,
            PollToken::Member(id) => Self::from(id.0) << 1 | 1,
            PollToken::Caller(number) => number << 1,
        }
    }
}

impl From<u64> for PollToken {
    fn from(bits: u64) -> Self {
        match bits {
            0 => Self::Listener,
            _ if bits & 1 == 1 => Self::Member(NodeId((bits >> 1) as u32)),
            _ => Self::Caller(bits >> 1),
        }
    }
}

struct Worker {
    mesh: Arc<Mesh>,
    tcp: CloseOnFork<TcpListener>,
    unix: CloseOnFork<UnixListener>,
    callers: BTreeMap<u64, Caller>,
    callers_seen: u64,
    heartbeat: Heartbeat,
}

struct Caller {
    answer: Answer,
    from: Option<IpAddr>,
    since: Instant,
}

impl Worker {
    fn run(mut self, stop: &Signal) {
        while !stop.take() {
            let longest = self.mesh.status_handlers.sample().unwrap_or(HANDSHAKE_TIMEOUT);
            let sleep = self.heartbeat.keep(&self.mesh).min(longest);
            let tokens = self.mesh.poller.next(sleep);
            if tokens.len() == 0 {
                // An accept that failed for want of descriptors brings no second event.
                self.accept();
            }
            for token in tokens {
                match token.into() {
                    PollToken::Listener => self.accept(),
                    PollToken::Member(id) => self.serve(id),
                    PollToken::Caller(number) => self.answer(number),
                }
            }
            self.callers.retain(|_, caller| caller.since.elapsed() < HANDSHAKE_TIMEOUT);
        }
    }

    fn accept(&mut self) {
        while let Some((stream, from)) = self.accepted(self.tcp.accept()) {
            // Fails only on a connection that has already broken.
            let _ = stream.set_nodelay(true);
            self.greet(Wire::new(stream), Some(from.ip()));
        }
        while let Some((stream, _)) = self.accepted(self.unix.accept()) {
            self.greet(Wire::new(stream), None);
        }
    }

    fn accepted<T>(&self, outcome: io::Result<T>) -> Option<T> {
        if outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            return None;
        }
        if outcome.as_ref().is_err_and(|error| error.raw_os_error() == Some(nix::libc::EMFILE)) {
            self.mesh.note_starvation();
        }
        let note = |error: &_| self.mesh.note_refusal(None, &format!("{error}"));
        outcome.during("accept a connection").inspect_err(note).ok()
    }

    fn greet(&mut self, wire: Wire, from: Option<IpAddr>) {
        self.callers_seen += 1;
        let number = self.callers_seen;
        match self.mesh.poller.watch_as(&wire, Interest::Read, PollToken::Caller(number).into()) {
            Ok(()) => {
                let answer = Answer::new(wire, &self.mesh.key);
                self.callers.insert(number, Caller { answer, from, since: Instant::now() });
            }
            Err(error) => self.mesh.note_refusal(from, &error.to_string()),
        }
        if self.callers.len() > MAX_CALLERS {
            self.callers.pop_first();
        }
    }

    fn answer(&mut self, number: u64) {
        let Some(mut caller) = self.callers.remove(&number) else { return };
        match caller.answer.poll() {
            Ok(None) => drop(self.callers.insert(number, caller)),
            Ok(Some(request)) => {
                self.mesh.poller.unwatch(&caller.answer);
                self.mesh.admit(caller.answer, request, caller.from);
            }
            Err(DialError::Refused(reason)) => self.mesh.note_refusal(caller.from, &reason),
            Err(DialError::Unanswered(_)) => {}
        }
    }

    fn serve(&mut self, id: NodeId) {
        let Ok(member) = self.mesh.member(id) else { return };
        if let Some(news) = member.serve(&self.mesh.status_handlers) {
            self.mesh.announce(news);
        }
        if member.take_alarm() {
            self.heartbeat.hear_alarm(&self.mesh);
        }
    }
}
