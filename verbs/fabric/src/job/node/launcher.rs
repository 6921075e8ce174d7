//! What launchers tell the processes that they start.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::{env, fs};

use farside_verbs::Origin;
use memmap2::MmapOptions;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::parent::{Kinship, Parent};
use crate::error::During;
use crate::job::control::JobId;
use crate::process::ancestry::{ancestors, shares_variables, start_time};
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

/// The name of a mapping by which a process shows its children that the rank's variables, which
/// they inherit, are its own. Changing the environment is not safe in a process with threads.
const CLAIM: &str = "farside-rank";
/// Who has made it, and for which values of the variables.
static CLAIMANT: OnceLock<(Origin, JobId)> = OnceLock::new();

#[derive(Debug)]
pub(super) struct Launch {
    pub(super) id: NodeId,
    pub(super) size: u32,
    pub(super) root: Option<SocketAddr>,
    /// `None` if neither the user nor the launcher names the job.
    pub(super) job: Option<JobId>,
    /// Set in a copy that `from_env_or_spawn` has started.
    pub(super) parent: Option<Parent>,
    launcher: &'static Launcher,
}

impl Launch {
    pub(super) fn from_env() -> Result<Option<Self>> {
        settings::check_names()?;
        if value(settings::RANK).is_some() != value(settings::SIZE).is_some() {
            return Err(Error::Misuse("set both FARSIDE_RANK and FARSIDE_SIZE".to_owned()));
        }
        for launcher in LAUNCHERS.iter().filter(|launcher| launcher.started_us()) {
            let parent = Parent::from_env()?.filter(|_| launcher.rank == settings::RANK);
            let parent = match parent.map(|parent| (parent.kinship(), parent)) {
                Some((Kinship::Copy, parent)) => Some(parent),
                Some((Kinship::ChildOfACopy, _)) => continue,
                Some((Kinship::LaunchedByACopy, _)) | None => None,
            };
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
            return Ok(Some(Self { id, size, root, job, parent, launcher }));
        }
        Ok(None)
    }

    /// From now on, no child of this process takes itself for this rank.
    pub(super) fn claim(&self) -> Result<()> {
        const ACTION: &str = "mark this process as a rank";
        if CLAIMANT.get().is_none() {
            let file = memfd_create(CLAIM, MFdFlags::MFD_CLOEXEC).during(ACTION)?;
            std::mem::forget(MmapOptions::new().len(1).map_raw_read_only(&file).during(ACTION)?);
            CLAIMANT.get_or_init(|| (Origin::here(), self.launcher.digest()));
        }
        Ok(())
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
        let is_set = value(self.rank).is_some() && value(self.size).is_some();
        is_set && !is_shell && !self.started_an_ancestor()
    }

    /// Whether we are only a child of the rank that the variables describe.
    fn started_an_ancestor(&self) -> bool {
        if let Some((claimant, _)) = CLAIMANT.get().filter(|(_, digest)| *digest == self.digest()) {
            return claimant.is_inherited();
        }
        let is_rank = |pid: u32| {
            let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
            String::from_utf8_lossy(&maps).contains(&format!("/memfd:{CLAIM} "))
        };
        ancestors().take_while(|&pid| shares_variables(pid, &self.variables())).any(is_rank)
    }

    /// Those that tell one rank of one job from all others.
    fn variables(&self) -> Vec<&'static str> {
        [&[self.rank, self.size, settings::JOB, settings::ROOT, settings::PARENT], self.job]
            .concat()
    }

    fn digest(&self) -> JobId {
        JobId::of(&Vec::from_iter(self.variables().into_iter().map(|name| (name, value(name)))))
    }

    /// The nearest ancestor that is not itself this rank, as a wrapper script or profiler is.
    ///
    /// It is known by its id and the time of its start, since containers repeat ids.
    fn process(&self) -> Option<(u32, Option<String>)> {
        let pid = ancestors().find(|&pid| !shares_variables(pid, &[self.rank, self.size]))?;
        Some((pid, start_time(pid)))
    }
}

fn job_size(text: &str) -> Result<u32, String> {
    let size = settings::whole_number(text)?;
    super::join::check_size(size as usize).map(|()| size).map_err(|error| error.to_string())
}

fn value(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.as_bytes().trim_ascii().is_empty())
}
