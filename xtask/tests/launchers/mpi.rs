//! The real `mpirun` and `mpiexec`. `cargo xtask test` runs these on the host.

use std::env;
use std::path::PathBuf;

use crate::job::{self, SIZE, WRAPPER, assert_two_never_meet};

/// What a shell from `srun --pty` hands down to every launcher that it starts.
const ALLOCATION: [(&str, &str); 4] = [
    ("SLURM_JOB_ID", "7"),
    ("SLURM_STEP_ID", "0"),
    ("SLURM_PROCID", "0"),
    ("SLURM_STEP_NUM_TASKS", "1"),
];

#[test]
#[ignore = "needs Open MPI"]
fn jobs_form_under_open_mpi_and_never_meet() {
    if job::rank() {
        return;
    }
    let mpirun = find("mpirun.openmpi", "/usr/lib64/openmpi/bin/mpirun");
    let options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"];
    launch_in_every_way(&mpirun, &options, "OMPI_COMM_WORLD_RANK");
}

#[test]
#[ignore = "needs MPICH"]
fn jobs_form_under_mpich_and_never_meet() {
    if job::rank() {
        return;
    }
    let mpiexec = find("mpiexec.hydra", "/usr/lib64/mpich/bin/mpiexec");
    launch_in_every_way(&mpiexec, &["-launcher", "fork"], "PMI_RANK");
}

/// Debian has each launcher on the path under a name of its own, and Fedora in a folder.
fn find(debian: &str, fedora: &str) -> String {
    let path = env::var_os("PATH").unwrap_or_default();
    let places = env::split_paths(&path).map(|folder| folder.join(debian));
    let found = places.chain([PathBuf::from(fedora)]).find(|place| place.exists());
    found.unwrap_or_else(|| panic!("{debian} is not installed")).display().to_string()
}

fn launch_in_every_way(launcher: &str, options: &[&str], rank_variable: &str) {
    let size = SIZE.to_string();
    for (wrapper, inherited) in [(&[][..], &[][..]), (WRAPPER, &[]), (&[], &ALLOCATION)] {
        assert_two_never_meet(rank_variable, |_| {
            let mut command = job::command(&[&[launcher, "-n", &size], options, wrapper].concat());
            command.envs(inherited.iter().copied());
            vec![command]
        });
    }
}
