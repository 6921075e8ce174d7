//! `cargo xtask soak`: builds `farside-bench` and runs its soak, here or across two guests.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::cargo;
use crate::demo::Medium;
use crate::lab::{self, HostCount, Job, Lab, Status};

/// The first guest supervises, and the second keeps the members that can be cut off.
const IN_EACH_GUEST: &str = r#"
    export PATH="$PATH:/usr/sbin:/sbin"
    [ "$LAB_HOST" = 0 ] && role=supervisor || role=keeper
    exec "$@" --role $role --hub "$FARSIDE_ROOT" --cable eth0"#;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// How long to run on each medium
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Decides the faults and the messages [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// What carries the traffic; rxe always boots two guests [default: each in turn]
    #[arg(long, value_enum)]
    on: Option<Medium>,
}

pub(crate) fn run(&Options { seconds, seed, on }: &Options) -> Result<()> {
    // Not a release build: the libraries' debug assertions are checks too.
    let bench = build(&["build", "--package", "farside-bench"])?;
    let seed = seed.map(|seed| format!("--seed {seed}")).unwrap_or_default();
    for medium in on.map_or(vec![Medium::Shm, Medium::Tcp, Medium::Rxe], |medium| vec![medium]) {
        let size = if let Medium::Rxe = medium { "--members 3 --peer-timeout 5" } else { "" };
        let time = Duration::from_secs(seconds.into());
        start(&bench, medium, &format!("--seconds {seconds} {seed} {size}"), time)?;
    }
    Ok(())
}

/// For `cargo xtask test`: each fault that one host allows, once.
pub(crate) fn run_briefly(medium: Medium) -> Result<()> {
    let bench = build(&["test", "--workspace", "--no-run", "--quiet"])?;
    start(&bench, medium, "--seed 1 --faults 6 --members 3 --peer-timeout 2", Duration::ZERO)
}

fn build(arguments: &[&str]) -> Result<PathBuf> {
    let mut binaries = cargo::build(arguments)?.into_iter();
    let bench = binaries.find(|binary| binary.name == "farside-bench" && !binary.is_test);
    Ok(bench.context("cargo built no farside-bench")?.path)
}

/// `time` is how long the run is meant to last, on top of what any job in the lab may take.
fn start(bench: &Path, medium: Medium, arguments: &str, time: Duration) -> Result<()> {
    let transport = match medium {
        Medium::Shm => "shm",
        Medium::Tcp => "tcp",
        Medium::Rxe => "rdma",
    };
    let arguments =
        ["soak", "--transport", transport].into_iter().chain(arguments.split_whitespace());
    let status = if let Medium::Rxe = medium {
        let shell = ["sh", "-c", IN_EACH_GUEST, "sh"].map(OsString::from).into_iter();
        let job = Job::new(shell.chain([bench.into()]).chain(arguments.map(OsString::from)))?;
        Lab::guests(HostCount::TWO)?.run(&job, time + lab::DEFAULT_TIMEOUT)?
    } else {
        Command::new(bench).args(arguments).status().context("cannot run farside-bench")?.into()
    };
    ensure!(status == Status::SUCCESS, "the soak on {transport} ended with {status}");
    Ok(())
}
