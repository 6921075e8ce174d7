//! What launchers tell the processes that they start.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::{env, fs};

use crate::control::JobId;
use crate::settings::{self, variable};
use crate::{Error, NodeId, Result};

#[derive(Debug)]
struct Launcher {
    rank: &'static str,
    size: &'static str,
    /// Variables that name the job, alike on all of its hosts.
    job: &'static [&'static str],
    /// One more that is alike only within a host, where the name alone could be shared.
    within_host: Option<&'static str>,
}

/// Innermost first: `srun` often starts `torchrun` or `mpirun`, whose ranks inherit its variables.
const LAUNCHERS: &[Launcher] = &[
    Launcher { rank: settings::RANK, size: settings::SIZE, job: &[], within_host: None },
    // The run's id is "none" unless the user chose one. The port is torch's own, never ours.
    Launcher {
        rank: "RANK",
        size: "WORLD_SIZE",
        job: &["TORCHELASTIC_RUN_ID", "MASTER_PORT"],
        within_host: Some("MASTER_ADDR"),
    },
    // The namespace comes from `mpirun`'s process id, which containers repeat.
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        job: &["PMIX_NAMESPACE"],
        within_host: Some("PMIX_SERVER_URI2"),
    },
    // Slurm's variables will not do here: every `mpiexec` of a batch script has the same.
    Launcher { rank: "PMI_RANK", size: "PMI_SIZE", job: &[], within_host: None },
    // Not SLURM_NTASKS, which a batch script has too though it is one process.
    Launcher {
        rank: SLURM_RANK,
        size: "SLURM_STEP_NUM_TASKS",
        job: &["SLURM_JOB_ID", SLURM_STEP],
        within_host: None,
    },
];

const SLURM_RANK: &str = "SLURM_PROCID";
const SLURM_STEP: &str = "SLURM_STEP_ID";
/// The shell that `salloc` opens looks like a step of one task, but has this id.
const SLURM_INTERACTIVE_STEP: &str = "4294967290";

#[derive(Debug)]
pub(super) struct Launch {
    pub(super) id: NodeId,
    pub(super) size: u32,
    pub(super) root: Option<SocketAddr>,
    /// `None` if neither the user nor the launcher names the job.
    pub(super) job: Option<JobId>,
    launcher: &'static Launcher,
}

impl Launch {
    pub(super) fn from_env() -> Result<Option<Self>> {
        settings::check_names()?;
        if value(settings::RANK).is_some() != value(settings::SIZE).is_some() {
            return Err(Error::Misuse("set both FARSIDE_RANK and FARSIDE_SIZE".to_owned()));
        }
        for launcher in LAUNCHERS.iter().filter(|launcher| launcher.started_us()) {
            let Some(size) = variable(launcher.size, job_size)? else { continue };
            let below_size = |text: &str| match settings::whole_number(text)? {
                rank if rank < size => Ok(NodeId(rank)),
                _ => Err(format!("ranks count from 0, and {} is {size}", launcher.size)),
            };
            let Some(id) = variable(launcher.rank, below_size)? else { continue };
            let root = variable(settings::ROOT, settings::host_and_port)?;
            let name: Vec<_> = match value(settings::JOB) {
                Some(name) => vec![name],
                None => launcher.job.iter().copied().filter_map(value).collect(),
            };
            let job = (!name.is_empty()).then(|| JobId::of(&name));
            return Ok(Some(Self { id, size, root, job, launcher }));
        }
        Ok(None)
    }

    /// What this job's ranks on this host share with no other job's.
    pub(super) fn job_on_host(&self) -> Result<JobId> {
        match self.job {
            Some(job) if value(settings::JOB).is_some() => Ok(job),
            Some(job) => Ok(JobId::of(&(job, self.launcher.within_host.and_then(value)))),
            None => self.launcher.process().map(|process| JobId::of(&process)).ok_or_else(|| {
                Error::Misuse(
                    "the process that launched this one is out of sight, as from another PID \
                     namespace; set FARSIDE_JOB to a name that only this job's ranks have"
                        .to_owned(),
                )
            }),
        }
    }
}

impl Launcher {
    fn started_us(&self) -> bool {
        let is_shell = self.rank == SLURM_RANK
            && value(SLURM_STEP).is_some_and(|step| step == SLURM_INTERACTIVE_STEP);
        value(self.rank).is_some() && value(self.size).is_some() && !is_shell
    }

    /// The nearest ancestor that is not itself this rank, as a wrapper script or profiler is.
    ///
    /// It is known by its id and the time of its start, since containers repeat ids.
    fn process(&self) -> Option<(String, Option<String>)> {
        const PARENT: usize = 4;
        const START_TIME: usize = 22;
        let mut pid = "self".to_owned();
        loop {
            pid = stat_field(&pid, PARENT).filter(|parent| parent != "0")?;
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            let shares = |name: &str| {
                let ours = value(name).unwrap_or_default();
                let entry = [name.as_bytes(), b"=", ours.as_bytes()].concat();
                environment.split(|&byte| byte == 0).any(|theirs| theirs == entry)
            };
            if !(shares(self.rank) && shares(self.size)) {
                let started = stat_field(&pid, START_TIME);
                return Some((pid, started));
            }
        }
    }
}

/// A field of `/proc/PID/stat` from the third on, numbered as in proc(5).
fn stat_field(pid: &str, number: usize) -> Option<String> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The second is the program's name in brackets, and may hold anything.
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit_once(") ")?.1.split(' ').nth(number - 3).map(str::to_owned)
}

fn job_size(text: &str) -> Result<u32, String> {
    let size = settings::whole_number(text)?;
    super::join::check_size(size as usize).map(|()| size).map_err(|error| error.to_string())
}

fn value(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.as_bytes().trim_ascii().is_empty())
}
