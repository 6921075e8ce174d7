//! What launchers tell the processes that they start, and how those find rank 0 on one host.

use std::env;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{geteuid, getppid};

use crate::control::{decode, encode};
use crate::error::During;
use crate::settings::{self, variable};
use crate::{Deadline, Error, NodeId, Result};

struct Launcher {
    rank: &'static str,
    size: &'static str,
    /// Variables that tell this job from others on the host. Failing those, the parent does.
    job: &'static [&'static str],
}

const SLURM_JOB: &[&str] = &["SLURM_JOB_ID", "SLURM_STEP_ID"];

/// Innermost first: `srun` often starts `torchrun` or `mpirun`, whose ranks inherit its variables.
const LAUNCHERS: &[Launcher] = &[
    Launcher { rank: settings::RANK, size: settings::SIZE, job: &[] },
    Launcher { rank: "RANK", size: "WORLD_SIZE", job: &["MASTER_ADDR", "MASTER_PORT"] },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        job: &["PMIX_NAMESPACE"],
    },
    Launcher { rank: "PMI_RANK", size: "PMI_SIZE", job: SLURM_JOB },
    // Not SLURM_NTASKS, which a batch script has too though it is one process.
    Launcher { rank: "SLURM_PROCID", size: "SLURM_STEP_NUM_TASKS", job: SLURM_JOB },
];

#[derive(Debug)]
pub(super) struct Launch {
    pub(super) id: NodeId,
    pub(super) size: u32,
    pub(super) root: Option<SocketAddr>,
    job: String,
}

impl Launch {
    pub(super) fn from_env() -> Result<Option<Self>> {
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        if is_set(settings::RANK) != is_set(settings::SIZE) {
            return Err(Error::Invalid("set both FARSIDE_RANK and FARSIDE_SIZE".to_owned()));
        }
        for launcher in LAUNCHERS.iter().filter(|l| is_set(l.rank) && is_set(l.size)) {
            let Some(size) = variable(launcher.size, settings::whole_number)? else { continue };
            let below_size = |text: &str| match settings::whole_number(text)? {
                rank if rank < size => Ok(NodeId(rank)),
                _ => Err(format!("ranks count from 0, and {} is {size}", launcher.size)),
            };
            let Some(id) = variable(launcher.rank, below_size)? else { continue };
            let root = variable(settings::ROOT, settings::host_and_port)?;
            let job: Vec<_> = launcher.job.iter().filter_map(env::var_os).collect();
            let job = if job.is_empty() { getppid().to_string() } else { format!("{job:?}") };
            return Ok(Some(Self { id, size, root, job }));
        }
        Ok(None)
    }

    fn desk_address(&self) -> io::Result<unix::SocketAddr> {
        let job = blake3::hash(self.job.as_bytes());
        unix::SocketAddr::from_abstract_name(format!("farside-job-{}-{job}", geteuid()))
    }

    /// Rank 0's side of a launch on one host.
    pub(super) fn open_desk(&self, root: SocketAddr, key: &str) -> Result<Desk> {
        let listener = (self.desk_address().and_then(|name| UnixListener::bind_addr(&name)))
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
            .during("become rank 0 of this job (is another rank 0 starting?)")?;
        Ok(Desk { listener, directions: encode(&(root, key)) })
    }

    /// The other ranks' side: rank 0's address and the key.
    pub(super) fn ask_desk(&self, deadline: &mut Deadline) -> Result<(SocketAddr, String)> {
        loop {
            let remaining = deadline.remaining(Instant::now());
            if remaining.is_zero() {
                return Err(Error::timed_out(
                    "rank 0 to start on this host; a job on several hosts needs FARSIDE_ROOT and \
                     FARSIDE_KEY",
                ));
            }
            match self.desk_address().and_then(|name| UnixStream::connect_addr(&name)) {
                Ok(stream) => return read_directions(stream, remaining).during("ask rank 0"),
                Err(_) => std::thread::sleep(Duration::from_millis(5)),
            }
        }
    }
}

fn read_directions(mut stream: UnixStream, timeout: Duration) -> io::Result<(SocketAddr, String)> {
    if !same_user(&stream) {
        return Err(io::Error::other("another user holds this job's socket"));
    }
    let mut directions = Vec::new();
    stream.set_read_timeout(Some(timeout))?;
    stream.read_to_end(&mut directions)?;
    decode(&directions)
}

/// Hands rank 0's address and the key to processes of the same user.
pub(super) struct Desk {
    listener: UnixListener,
    directions: Vec<u8>,
}

impl Desk {
    pub(super) fn serve(&self) {
        for mut stream in self.listener.incoming().map_while(Result::ok).filter(same_user) {
            // A rank that has died meanwhile is reported as one that never arrived.
            let _ = stream.write_all(&self.directions);
        }
    }
}

fn same_user(stream: &UnixStream) -> bool {
    getsockopt(stream, PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}
