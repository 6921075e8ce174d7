//! What belongs to a whole process: its environment and its limits.

use std::env;
use std::process::Command;

use farside_gpumem::{Attachment, Context, Error, Kind, Result, Settings, Simulator};
use nix::sys::resource::{Resource, setrlimit};

use crate::rig::{KIB, assert_empty, out_of_memory, settings};

const VARIABLES: [&str; 3] = ["FARSIDE_GPU_POOLS", "FARSIDE_GPU_MANAGED", "FARSIDE_GPU_PREFETCH"];

/// Runs the calling test again in a process with these values, where it does `body`.
fn in_a_child(values: [&str; 3], body: impl FnOnce() -> Result<()>) -> Result<()> {
    const MARK: &str = "FARSIDE_TEST_CHILD";
    if let Ok(case) = env::var(MARK) {
        return if case == values.join(",") { body() } else { Ok(()) };
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", std::thread::current().name().unwrap()]);
    child.env(MARK, values.join(",")).envs(VARIABLES.into_iter().zip(values));
    let output = child.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains(" 1 passed"), "{said}");
    Ok(())
}

/// Whether pools, managed memory and prefetching are on, by what they do.
fn behaviour(settings: Settings) -> Result<[bool; 3]> {
    let simulator = Simulator::new(1 << 30);
    let context = simulator.context_with(settings)?;
    let pool = context.pool(Kind::Device).create()?;
    let kind = pool.alloc::<u8>(1)?.kind();
    let managed = context.alloc::<u8>(Kind::Managed(Attachment::Global), 1)?;
    drop(context.stream()?.lend(&managed)?);
    Ok([pool.usage().reserved > 0, kind != Kind::Device, simulator.counts().prefetches > 0])
}

#[test]
fn each_variable_switches_its_own_setting() -> Result<()> {
    for (values, expected) in [
        (["", "", ""], [true, false, false]),
        (["off", "false", "0"], [false, false, false]),
        (["1", " ON ", ""], [true, true, false]),
        (["", "", "true"], [true, false, true]),
    ] {
        in_a_child(values, || behaviour(Settings::new()).map(|it| assert_eq!(it, expected)))?;
    }
    Ok(())
}

#[test]
fn a_setting_in_code_beats_its_variable() -> Result<()> {
    in_a_child(["off", "on", "nonsense"], || {
        assert_eq!(behaviour(settings())?, [true, false, false]);
        assert_eq!(behaviour(Settings::new().prefetch(true))?, [false, true, true]);
        Ok(())
    })
}

#[test]
fn a_variable_that_makes_no_sense_is_named() -> Result<()> {
    in_a_child(["", "maybe", ""], || {
        let error = Context::host().unwrap_err();
        assert!(matches!(error, Error::Setting { .. }));
        assert!(error.to_string().starts_with("FARSIDE_GPU_MANAGED=\"maybe\": expected on"));
        Ok(())
    })
}

#[test]
fn the_limit_on_locked_memory_is_met_with_the_cache_and_then_named() -> Result<()> {
    unsafe extern "C" {
        safe fn setuid(user: u32) -> i32;
    }
    const LIMIT: usize = 512 * KIB;
    in_a_child([""; 3], || {
        setrlimit(Resource::RLIMIT_MEMLOCK, LIMIT as u64, LIMIT as u64).unwrap();
        // Root has no limit. For anybody else this fails, and need not work.
        setuid(65534);
        let context = Context::host()?;
        let pool = context.pool(Kind::Pinned).create()?;
        drop(pool.alloc::<u8>(LIMIT)?);
        let most = context.alloc::<u8>(Kind::Pinned, LIMIT - 128 * KIB)?;
        // The pool's usual growth does not fit, and this does.
        let rest = pool.alloc::<u8>(128 * KIB)?;
        for outcome in [pool.alloc::<u8>(1), context.alloc(Kind::Pinned, 1)] {
            let report = out_of_memory(outcome).to_string();
            assert!(report.contains("RLIMIT_MEMLOCK is 524288") && report.contains("ulimit -l"));
        }
        drop((most, rest, pool));
        assert_empty(&context);
        Ok(())
    })
}
