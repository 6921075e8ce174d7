//! `cargo xtask demo`: builds `farside-bench` and runs its demo.

use std::env;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::lab::Lab;
use crate::{cargo, device};

/// More than connecting alone would send, and far fewer than the demo's messages.
const FEWEST_PACKETS: u64 = 100;
/// So that a job on several hosts has both kinds of link.
const RANKS_PER_HOST: u32 = 2;
/// What the solver says on two hosts.
const FACES_ON_TWO_HOSTS: [&str; 2] = ["shm: ranks 0-1, 2-3", "rdma: ranks 0-2, 1-3"];

/// What carries the demo's traffic.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Medium {
    /// Shared memory
    Shm,
    /// TCP over loopback
    Tcp,
    /// RDMA, on this host's device or in a guest with soft-RoCE
    Rxe,
}

/// How the demo is built.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Profile {
    Release,
    /// As the tests have built it already.
    Test,
}

pub(crate) fn run(medium: Medium, profile: Profile) -> Result<()> {
    match medium {
        Medium::Shm => start(&build(profile)?, "shm"),
        Medium::Tcp => start(&build(profile)?, "tcp"),
        Medium::Rxe => run_in(&Lab::nearest()?, profile),
    }
}

/// Runs the demo over RDMA, as one job across the hosts of `lab`.
pub(crate) fn run_in(lab: &Lab, profile: Profile) -> Result<()> {
    lab.run_task(&["demo-on-device".as_ref(), build(profile)?.as_ref()])
}

/// The half of [`run_in`] that runs on each host: the device must have carried the traffic.
pub(crate) fn run_on_device(bench: &Path) -> Result<()> {
    let before = device::sent_packets()?;
    match (number("LAB_HOST"), number("LAB_HOSTS")) {
        (Some(host), Some(hosts @ 2..)) => start_across(bench, host, hosts)?,
        _ => start(bench, "rdma")?,
    }
    let sent = device::sent_packets()?.saturating_sub(before);
    println!("the RDMA device sent {sent} packets");
    ensure!(
        sent >= FEWEST_PACKETS,
        "the demo did not run over RDMA: that would take at least {FEWEST_PACKETS} packets"
    );
    Ok(())
}

fn build(profile: Profile) -> Result<PathBuf> {
    let binaries = cargo::build(match profile {
        Profile::Release => &["build", "--release", "--package", "farside-bench"],
        Profile::Test => &["test", "--workspace", "--no-run", "--quiet"],
    })?;
    let bench =
        binaries.into_iter().find(|binary| binary.name == "farside-bench" && !binary.is_test);
    Ok(bench.context("cargo built no farside-bench")?.path)
}

fn start(bench: &Path, transport: &str) -> Result<()> {
    let shell = Shell::new()?;
    Ok(cmd!(shell, "{bench} demo --transport {transport}").run()?)
}

/// Runs this host's ranks, which use shared memory between them and RDMA to the rest.
fn start_across(bench: &Path, host: u32, hosts: u32) -> Result<()> {
    let start = |place: u32| {
        Command::new(bench)
            .arg("demo")
            .env("FARSIDE_RANK", (host * RANKS_PER_HOST + place).to_string())
            .env("FARSIDE_SIZE", (hosts * RANKS_PER_HOST).to_string())
            .env("FARSIDE_TRANSPORT", "shm,rdma")
            .stdout(Stdio::piped())
            .spawn()
    };
    let mut printed = Vec::new();
    for mut rank in (0..RANKS_PER_HOST).map(start).collect::<Result<Vec<_>, _>>()? {
        for line in BufReader::new(rank.stdout.take().expect("it is piped")).lines() {
            printed.push(line.inspect(|line| println!("{line}"))?);
        }
        let status = rank.wait()?;
        ensure!(status.success(), "a rank of the demo ended with {status}");
    }
    if (host, hosts) == (0, 2) {
        for faces in FACES_ON_TWO_HOSTS {
            let is_printed = printed.iter().any(|line| line.ends_with(faces));
            ensure!(is_printed, "the solver's faces did not go by {faces}");
        }
    }
    Ok(())
}

fn number(variable: &str) -> Option<u32> {
    env::var(variable).ok()?.parse().ok()
}
