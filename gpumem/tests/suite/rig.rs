//! A context for one test, and the checks that follow every test.

use std::fmt::Debug;

use farside_gpumem::{Context, Error, Kind, OutOfMemory, Pool, Result, Settings, Simulator};

pub(crate) const KIB: usize = 1 << 10;
/// Pinned memory is scarce, so tests are small, and so is the simulated device's grain.
pub(crate) const GRANULARITY: usize = 64 * KIB;
pub(crate) const CAPACITY: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Driver {
    Host,
    Simulated,
    SimulatedWithoutMapping,
    Cuda,
}

pub(crate) struct Rig {
    driver: Driver,
    pub(crate) context: Context,
    simulator: Option<Simulator>,
}

/// The usual ones, whatever the environment says.
pub(crate) fn settings() -> Settings {
    Settings::new().pools(true).managed(false).prefetch(false)
}

impl Rig {
    /// A test must leave no fault, no buffer, and nothing of the driver's.
    pub(crate) fn run(driver: Driver, test: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let simulator = match driver {
            Driver::Simulated => Some(Simulator::new(CAPACITY).with_granularity(GRANULARITY)),
            Driver::SimulatedWithoutMapping => Some(Simulator::new(CAPACITY).without_mapping()),
            _ => None,
        };
        let context = open(driver, simulator.as_ref(), settings())?;
        let rig = Self { driver, context, simulator };
        test(&rig)?;
        assert_empty(&rig.context);
        drop(rig.context);
        rig.simulator.inspect(assert_unharmed);
        Ok(())
    }

    /// Another context on the same device.
    pub(crate) fn context_with(&self, settings: Settings) -> Result<Context> {
        open(self.driver, self.simulator.as_ref(), settings)
    }

    pub(crate) fn simulator(&self) -> &Simulator {
        self.simulator.as_ref().expect("this test is for the simulator")
    }

    pub(crate) fn has_device(&self) -> bool {
        self.driver != Driver::Host
    }

    /// Those that this driver has.
    pub(crate) fn kinds(&self) -> impl Iterator<Item = Kind> {
        Kind::ALL.iter().copied().filter(|kind| self.has_device() || !kind.needs_device())
    }

    pub(crate) fn pool_kinds(&self) -> impl Iterator<Item = Kind> {
        self.kinds().filter(|kind| matches!(kind, Kind::Device | Kind::Pinned))
    }

    /// One of each kind.
    pub(crate) fn pools(&self) -> Result<Vec<Pool>> {
        self.pool_kinds().map(|kind| self.context.pool(kind).create()).collect()
    }
}

fn open(driver: Driver, simulator: Option<&Simulator>, settings: Settings) -> Result<Context> {
    match (driver, simulator) {
        (_, Some(simulator)) => simulator.context_with(settings),
        (Driver::Cuda, _) => Context::cuda_with(0, settings),
        _ => Context::host_with(settings),
    }
}

#[track_caller]
pub(crate) fn assert_empty(context: &Context) {
    context.ledger().check_leaks().unwrap();
    for &kind in Kind::ALL {
        let usage = context.ledger().report().of(kind);
        assert_eq!((usage.live.now, usage.reserved.now), (0, 0), "{kind}");
    }
}

#[track_caller]
pub(crate) fn assert_unharmed(simulator: &Simulator) {
    assert_eq!(simulator.faults(), [""; 0]);
    assert_eq!((simulator.counts().objects, simulator.counts().device_bytes), (0, 0));
}

#[track_caller]
pub(crate) fn assert_misuse(outcome: Result<impl Debug>, words: &str) {
    match outcome {
        Err(Error::Misuse(problem)) if problem.contains(words) => {}
        other => panic!("expected a misuse that says {words:?}, and got {other:?}"),
    }
}

#[track_caller]
pub(crate) fn out_of_memory(outcome: Result<impl Debug>) -> OutOfMemory {
    match outcome {
        Err(Error::OutOfMemory(report)) => *report,
        other => panic!("expected memory to run out, and got {other:?}"),
    }
}

/// Elements that differ from their neighbours, and from those of another seed.
pub(crate) fn numbers(seed: usize, len: usize) -> Vec<u32> {
    (0..len).map(|n| (seed << 20 | n) as u32 + 1).collect()
}
