//! A place to run a command where an RDMA device exists: this host, or QEMU guests.
//!
//! ```text
//! kernel -> image -> qemu -> boot.sh -> start.sh -> agent -> the command
//!                      ^                              |
//!                   cluster <------- report ----------+
//! ```
//!
//! All that a run hands to QEMU is an unnamed file or socket, so there is nothing to clean up
//! however the run ends.

pub(crate) mod agent;
mod cluster;
mod hosts;
mod image;
mod job;
mod kernel;
mod qemu;
mod report;

use std::ffi::OsStr;
use std::iter;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use wait_timeout::ChildExt;

pub(crate) use self::hosts::HostCount;
use self::image::Image;
pub(crate) use self::job::{Job, Status};
use crate::device;
use crate::packages::{self, Purpose};

/// How long a command may run unless the user says otherwise.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(crate) enum Lab {
    /// This host, with a device that it already has.
    Native,
    /// Guests with one soft-RoCE device each.
    Guests(Image, HostCount),
}

impl Lab {
    const NATIVE_NEEDS: &[Purpose] = &[Purpose::Device];
    pub(crate) const GUEST_NEEDS: &[Purpose] = &[Purpose::Device, Purpose::Guest];

    /// This host if it has a device, and otherwise one guest.
    pub(crate) fn nearest() -> Result<Self> {
        if !device::is_usable() {
            return Self::guests(HostCount::ONE);
        }
        packages::require(Self::NATIVE_NEEDS)?;
        Ok(Self::Native)
    }

    /// The packages that [`Lab::nearest`] needs.
    pub(crate) fn nearest_needs() -> &'static [Purpose] {
        if device::is_usable() { Self::NATIVE_NEEDS } else { Self::GUEST_NEEDS }
    }

    pub(crate) fn guests(count: HostCount) -> Result<Self> {
        packages::require(Self::GUEST_NEEDS)?;
        Ok(Self::Guests(Image::cached()?, count))
    }

    /// Runs `job` on every host, passing its output on, and gives the first failing status.
    ///
    /// A job that is still running after `timeout`, or whose guest stops, is an error.
    pub(crate) fn run(&self, job: &Job, timeout: Duration) -> Result<Status> {
        match self {
            Self::Native => run_here(job, timeout),
            Self::Guests(image, count) => cluster::run(image, *count, job, timeout),
        }
    }

    /// Runs one of xtask's own subcommands on every host. Any failure is an error.
    pub(crate) fn run_task(&self, arguments: &[&OsStr]) -> Result<()> {
        // Whoever starts the job is xtask, here as in a guest.
        let command = iter::once(OsStr::new("/proc/self/exe")).chain(arguments.iter().copied());
        let status = self.run(&Job::new(command)?, DEFAULT_TIMEOUT)?;
        ensure!(status == Status::SUCCESS, "the run in the lab ended with {status}");
        Ok(())
    }
}

fn run_here(job: &Job, timeout: Duration) -> Result<Status> {
    let mut child = match job.command().spawn() {
        Ok(child) => child,
        Err(error) => {
            eprintln!("{}", job.explain(&error));
            return Ok(Status::of_failed_start(&error));
        }
    };
    if let Some(status) = child.wait_timeout(timeout)? {
        return Ok(status.into());
    }
    child.kill()?;
    child.wait()?;
    bail!("the command did not finish within {timeout:?}")
}
