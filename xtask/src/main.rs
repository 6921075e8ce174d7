//! The soft-RoCE lab, the demo and the test runner. `docs/lab.md` is the manual.

mod device;
mod lab;
mod packages;
mod processor;
mod shell;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use crate::lab::{HostCount, Job, Lab};

/// The status of a failure in xtask itself, as opposed to one in a command that it ran.
/// `env` and `timeout` use the same.
const OWN_FAILURE: u8 = 125;

/// Farside's development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run a command where an RDMA device exists, booting a guest with soft-RoCE if need be
    Rxe(Rxe),
    /// Run a guest's command and report to the host
    #[command(hide = true)]
    Agent,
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
    #[arg(long, value_name = "SECONDS", default_value_t = 900, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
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
            Self::Rxe(rxe) => return rxe.run(),
            Self::Agent => lab::agent::serve()?,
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
                return Ok(lab.run(&job, Duration::from_secs(self.timeout.into()))?.into());
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
