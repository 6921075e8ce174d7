//! Launchers as their manuals describe them. The tests set the variables themselves.

use std::net::{Ipv4Addr, TcpListener};
use std::process::{self, Command};

use crate::job::{self, Job, SIZE, WRAPPER, assert_two_never_meet};

/// The highest first, so that they look for a rank 0 that is not there yet.
fn ranks([rank, size]: [&str; 2], others: &[(&str, &str)]) -> Vec<Command> {
    let command = |id: usize| {
        let mut command = job::command(&[]);
        command.env(rank, id.to_string()).env(size, SIZE.to_string()).envs(others.iter().copied());
        command
    };
    (0..SIZE).rev().map(command).collect()
}

#[test]
fn jobs_with_one_parent_are_told_apart_by_their_launchers_variables() {
    if job::rank() {
        return;
    }
    let slurm = ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"];
    for (variables, shared, own) in [
        (["FARSIDE_RANK", "FARSIDE_SIZE"], "FARSIDE_KEY", "FARSIDE_JOB"),
        (["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"], "PMIX_NAMESPACE", "PMIX_SERVER_URI2"),
        (slurm, "SLURM_JOB_ID", "SLURM_STEP_ID"),
        (slurm, "SLURM_STEP_ID", "SLURM_JOB_ID"),
        (["RANK", "WORLD_SIZE"], "MASTER_PORT", "TORCHELASTIC_RUN_ID"),
        (["RANK", "WORLD_SIZE"], "TORCHELASTIC_RUN_ID", "MASTER_PORT"),
    ] {
        let pid = process::id().to_string();
        assert_two_never_meet(variables[0], |job| {
            ranks(variables, &[(shared, &pid), (own, &format!("{pid}{job}"))])
        });
    }
}

#[test]
fn jobs_with_no_name_are_told_apart_by_what_launched_them_even_through_a_wrapper() {
    if job::rank() {
        return;
    }
    for prefix in ["FARSIDE", "PMI"] {
        let script =
            format!(r#"for id in 2 1 0; do {prefix}_RANK=$id {prefix}_SIZE=3 "$@" & done; wait"#);
        let launcher = [&["sh", "-c", &script, "launcher"], WRAPPER].concat();
        assert_two_never_meet(&format!("{prefix}_RANK"), |_| vec![job::command(&launcher)]);
    }
}

#[test]
fn torchrun_keeps_its_port_and_may_start_the_same_job_again() {
    if job::rank() {
        return;
    }
    let store = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = store.local_addr().unwrap().port().to_string();
    for restarts in ["0", "1"] {
        let variables = [
            ("MASTER_ADDR", "127.0.0.1"),
            ("MASTER_PORT", &port),
            ("TORCHELASTIC_RUN_ID", "none"),
            ("TORCHELASTIC_RESTART_COUNT", restarts),
            // From the `srun` that started `torchrun`.
            ("SLURM_PROCID", "0"),
            ("SLURM_STEP_NUM_TASKS", "1"),
        ];
        Job::start(ranks(["RANK", "WORLD_SIZE"], &variables)).assert_formed();
    }
}

#[test]
fn a_batch_script_and_an_allocations_shell_are_no_launch() {
    if job::rank() {
        return;
    }
    let shell = [("SLURM_STEP_ID", "4294967290"), ("SLURM_STEP_NUM_TASKS", "1")];
    for step in [&[][..], &shell] {
        let mut command = job::command(&[]);
        command.envs([("SLURM_JOB_ID", "7"), ("SLURM_PROCID", "0"), ("SLURM_NTASKS", "4")]);
        command.envs(step.iter().copied());
        let reports = Job::start([command]).finish();
        assert!(reports[0].starts_with("no launcher's variables are set"), "{reports:?}");
    }
}
