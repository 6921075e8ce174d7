//! Real hangs, and what is said about them.

mod causes;
mod deadlocks;
mod outlets;
mod wire;

use std::fmt::Debug;
use std::time::{Duration, Instant};

use farside_fabric::internal::testing::run_job;
use farside_msgpass::stall::StallReport;
use farside_msgpass::{Comm, Driver, Node, Result};

const PATIENCE: Duration = Duration::from_secs(60);
/// Long enough for a wait to ask its peers.
const A_WHILE: Duration = Duration::from_millis(200);

fn run(size: u32, program: impl Fn(Comm, &Node) + Sync) {
    run_job(size, Driver::Shm, |node| {
        let world = Comm::world(&node).unwrap();
        world.set_deadline(PATIENCE);
        program(world, &node);
    });
}

/// The report of a call that never ends by itself.
fn stall<T: Debug>(world: &Comm, call: impl FnOnce() -> Result<T>) -> StallReport {
    world.set_deadline(A_WHILE);
    let error = call().unwrap_err();
    world.set_deadline(PATIENCE);
    error.stall_report().unwrap_or_else(|| panic!("no report in: {error}")).clone()
}

/// On a busy machine a peer may be slow to reach its own hang, so this hangs until it has.
fn until_reported(
    mut hang: impl FnMut() -> StallReport,
    is_there: impl Fn(&StallReport) -> bool,
) -> StallReport {
    let start = Instant::now();
    loop {
        match hang() {
            report if is_there(&report) => return report,
            report => assert!(start.elapsed() < PATIENCE / 2, "{report}"),
        }
    }
}
