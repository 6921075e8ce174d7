//! How the ranks of a launch on one host find rank 0, with no settings.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use nix::unistd::geteuid;

use crate::error::During;
use crate::job::control::{JobId, decode, encode};
use crate::process::CloseOnFork;
use crate::socket::is_same_user;
use crate::{Deadline, Error, Result};

/// Hands rank 0's address and the key to processes of the same user.
pub(super) struct RendezvousSocket {
    listener: CloseOnFork<UnixListener>,
    directions: Vec<u8>,
}

impl RendezvousSocket {
    /// Rank 0's side.
    pub(super) fn open(job: JobId, root: SocketAddr, key: &str) -> Result<Self> {
        let listener = (address(job).and_then(|name| UnixListener::bind_addr(&name)))
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        if listener.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse) {
            return Err(Error::Misuse(
                "the job already has a node 0; if these are two jobs, give each its own FARSIDE_JOB"
                    .to_owned(),
            ));
        }
        let listener = CloseOnFork::new(listener.during("listen for this job's other ranks")?);
        Ok(Self { listener, directions: encode(&(root, key)) })
    }

    pub(super) fn serve(&self) {
        for mut stream in self.listener.incoming().map_while(Result::ok).filter(is_same_user) {
            // A rank that has died meanwhile is reported as one that never arrived.
            let _ = stream.write_all(&self.directions);
        }
    }

    /// The other ranks' side: rank 0's address and the key.
    pub(super) fn ask(job: JobId, deadline: &mut Deadline) -> Result<(SocketAddr, String)> {
        loop {
            let remaining = deadline.remaining(Instant::now());
            if remaining.is_zero() {
                return Err(Error::timed_out(
                    "node 0 to start on this host; ranks on several hosts need FARSIDE_ROOT and \
                     FARSIDE_KEY, and ranks that no one process started need the same FARSIDE_JOB",
                ));
            }
            match address(job).and_then(|name| UnixStream::connect_addr(&name)) {
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    std::thread::sleep(Duration::from_millis(5));
                }
                stream => {
                    let directions = stream.and_then(|stream| read_directions(stream, remaining));
                    return directions.during("ask node 0 for its address");
                }
            }
        }
    }
}

fn address(job: JobId) -> io::Result<unix::SocketAddr> {
    unix::SocketAddr::from_abstract_name(format!("farside-job-{}-{job}", geteuid()))
}

fn read_directions(mut stream: UnixStream, timeout: Duration) -> io::Result<(SocketAddr, String)> {
    if !is_same_user(&stream) {
        return Err(io::Error::other("another user holds this job's socket"));
    }
    let mut directions = Vec::new();
    stream.set_read_timeout(Some(timeout))?;
    stream.read_to_end(&mut directions)?;
    decode(&directions)
}
