//! `cargo xtask test`: every step that can run does, and a summary tells how each went.

use std::fmt;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::demo::{self, Medium, Profile};
use crate::lab::{HostCount, Lab};
use crate::packages::{self, Purpose};
use crate::{cargo, ignored, soak};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Everything,
    /// Only what needs neither an RDMA device nor a guest.
    HostOnly,
}

struct Step {
    name: &'static str,
    /// Empty for a step that needs no lab.
    needs: Vec<Purpose>,
    needs_gpu: bool,
    run: fn() -> Result<()>,
}

fn steps() -> [Step; 11] {
    let step = |name, needs, run| Step { name, needs, needs_gpu: false, run };
    let (device, guests) = (Lab::nearest_needs(), Lab::GUEST_NEEDS);
    [
        step("tests on the host", vec![], || {
            cargo::run(&["test", "--workspace", "--no-fail-fast"])
        }),
        step(
            "tests on an RDMA device",
            [device, &[Purpose::Tests]].concat(),
            ignored::run_on_device,
        ),
        step(
            "tests on guests and MPI",
            [guests, &[Purpose::Tests]].concat(),
            ignored::run_with_guests,
        ),
        step("tests across two guests", guests.into(), ignored::run_across_guests),
        Step { needs_gpu: true, ..step("tests on a GPU", vec![], ignored::run_on_gpu) },
        step("demo on shm", vec![], || demo::run(Medium::Shm, Profile::Test)),
        step("demo on tcp", vec![], || demo::run(Medium::Tcp, Profile::Test)),
        step("demo on rxe", device.into(), || demo::run(Medium::Rxe, Profile::Test)),
        step("demo on two guests", guests.into(), || {
            demo::run_in(&Lab::guests(HostCount::TWO)?, Profile::Test)
        }),
        step("soak on shm", vec![], || soak::run_briefly(Medium::Shm)),
        step("soak on tcp", vec![], || soak::run_briefly(Medium::Tcp)),
    ]
}

pub(crate) fn run(scope: Scope) -> Result<()> {
    let steps = steps();
    // Any question to the user comes first, and a refusal is reported last.
    let needs: Vec<_> = steps.iter().flat_map(|step| step.needs.clone()).collect();
    let installed = if scope == Scope::Everything { packages::require(&needs) } else { Ok(()) };

    let outcomes: Vec<_> = steps.iter().map(|step| step.attempt(scope)).collect();

    println!("\n== summary");
    for (step, outcome) in steps.iter().zip(&outcomes) {
        println!("{:<26}{outcome}", step.name);
    }
    let count = |kind: fn(&&Outcome) -> bool| outcomes.iter().filter(kind).count();
    let failed = count(|outcome| matches!(outcome, Outcome::Failed(_)));
    let skipped = count(|outcome| matches!(outcome, Outcome::Skipped(_)));
    println!(
        "steps: {} passed, {failed} failed, {skipped} skipped",
        steps.len() - failed - skipped
    );

    installed?;
    ensure!(failed == 0, "{failed} of {} steps failed", steps.len());
    Ok(())
}

impl Step {
    fn attempt(&self, scope: Scope) -> Outcome {
        if scope == Scope::HostOnly && !self.needs.is_empty() {
            return Outcome::Skipped("--skip-rxe");
        } else if self.needs_gpu && ignored::gpus() == 0 {
            return Outcome::Skipped("nvidia-smi finds no GPU");
        }
        match packages::are_installed(&self.needs) {
            Ok(true) => {}
            Ok(false) => return Outcome::Skipped("system packages are missing"),
            Err(error) => return Outcome::Failed(error),
        }
        println!("\n== {}", self.name);
        let start = Instant::now();
        match (self.run)() {
            Ok(()) => Outcome::Passed { seconds: start.elapsed().as_secs() },
            Err(error) => {
                eprintln!("error: {error:#}");
                Outcome::Failed(error)
            }
        }
    }
}

enum Outcome {
    Passed { seconds: u64 },
    Failed(anyhow::Error),
    Skipped(&'static str),
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed { seconds } => write!(formatter, "passed   {seconds} s"),
            Self::Failed(error) => write!(formatter, "FAILED   {error}"),
            Self::Skipped(reason) => write!(formatter, "skipped  {reason}"),
        }
    }
}
