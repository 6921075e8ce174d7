//! The soft-RoCE lab, the demo and the test runner. `docs/reference/lab.md` is the manual.

mod api;
mod bindgen;
mod bundle;
mod cargo;
mod cycles;
mod demo;
mod device;
mod examples;
mod ignored;
mod instructions;
mod lab;
mod outside;
mod packages;
mod processor;
mod race;
mod sanitize;
mod shell;
mod soak;
mod suite;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use crate::demo::{Medium, Profile};
use crate::ignored::Need;
use crate::lab::{HostCount, Job, Lab};
use crate::suite::Scope;

/// The status of a failure in xtask itself, as opposed to one in a command that it ran.
/// `env` and `timeout` use the same.
const OWN_FAILURE: u8 = 125;

/// Farside's development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the main job: processes that exchange messages and replicate state
    Demo {
        /// What carries the traffic
        #[arg(long, value_enum, default_value_t = Medium::Shm)]
        on: Medium,
    },
    /// Run every test, those that need an RDMA device included, and a GPU's if there is one
    Test {
        /// Skip all that needs an RDMA device or a guest
        #[arg(long)]
        skip_rxe: bool,
    },
    /// Run checked traffic under kills, stops, lost packets and cut links
    Soak(soak::Options),
    /// Run the tests of the unsafe modules under a memory checker
    Sanitize(sanitize::Options),
    /// Race Open MPI and UCX, and write a table, JSON and plots; or count instructions
    Bench(race::Options),
    /// Run a command where an RDMA device exists, booting a guest with soft-RoCE if need be
    Rxe(Rxe),
    /// Pack the GPU tests and benchmarks, for a host that has only NVIDIA's driver
    GpuBundle {
        /// The cargo profile to build them with
        #[arg(long, default_value = "release")]
        profile: String,
    },
    /// Compare the public API with the listings in ci/api
    Api(api::Options),
    /// Check that no library has an import cycle between its top-level modules
    Cycles,
    /// Package the last commit, and use each crate from a project of its own
    Outside,
    /// Regenerate the rdma-core declarations in verbs/sys (needs the `bindgen` program)
    Bindgen,
    /// Run a guest's command and report to the host
    #[command(hide = true)]
    Agent,
    /// Run the demo over RDMA and check the device's counters
    #[command(hide = true)]
    DemoOnDevice { bench: PathBuf },
    /// Run the ignored tests of some test binaries, given as JSON
    #[command(hide = true)]
    IgnoredOnDevice { binaries: String },
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Rxe {
    #[command(subcommand)]
    native: Option<Native>,
    /// Run the command in each of N guests on a private cable, even if this host has a device
    #[arg(long, value_name = "N")]
    hosts: Option<HostCount>,
    /// Fail if the command runs for longer than this
    #[arg(long, value_name = "SECONDS", default_value_t = lab::DEFAULT_TIMEOUT.as_secs())]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=u32::MAX.into()))]
    timeout: u64,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(Subcommand)]
enum Native {
    /// Add a soft-RoCE device to this host's own kernel (needs root)
    Up {
        /// The network interface to carry it [default: a new one that leads nowhere]
        #[arg(long, value_name = "INTERFACE")]
        netdev: Option<String>,
    },
    /// Remove what `up` added
    Down,
}

fn main() -> ExitCode {
    Task::parse().run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(OWN_FAILURE)
    })
}

impl Task {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Demo { on } => demo::run(on, Profile::Release)?,
            Self::Test { skip_rxe } => {
                suite::run(if skip_rxe { Scope::HostOnly } else { Scope::Everything })?;
            }
            Self::Soak(options) => soak::run(&options)?,
            Self::Sanitize(options) => sanitize::run(&options)?,
            Self::Bench(options) => race::run(&options)?,
            Self::Rxe(rxe) => return rxe.run(),
            Self::GpuBundle { profile } => bundle::build(&profile)?,
            Self::Api(options) => api::run(&options)?,
            Self::Cycles => cycles::run()?,
            Self::Outside => outside::run()?,
            Self::Bindgen => bindgen::run()?,
            Self::Agent => lab::agent::serve()?,
            Self::DemoOnDevice { bench } => demo::run_on_device(&bench)?,
            Self::IgnoredOnDevice { binaries } => {
                ignored::run_all(&serde_json::from_str::<Vec<_>>(&binaries)?, Need::Lab)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Rxe {
    fn run(self) -> Result<ExitCode> {
        match self.native {
            Some(Native::Up { netdev }) => device::up(netdev.as_deref())?,
            Some(Native::Down) => device::down()?,
            None => {
                let job = Job::new(self.command)?;
                let lab = self.hosts.map_or_else(Lab::nearest, Lab::guests)?;
                return Ok(lab.run(&job, Duration::from_secs(self.timeout))?.into());
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
