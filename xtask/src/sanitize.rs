//! `cargo xtask sanitize`: the libraries' tests, built with AddressSanitizer.

use std::env;
use std::process::Command;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::cargo::{self, LIBRARIES};
use crate::ignored::{self, Need};
use crate::lab::Lab;
use crate::processor::Processor;

/// Tests leak on purpose, to show that `mem::forget` is safe, and ask for more memory than exists.
const SETTINGS: &str = "detect_leaks=0:allocator_may_return_null=1";
/// For each simulation, in place of its hundreds.
const SEEDS: &str = "20";
/// Tests that expect what the sanitizer prevents.
const SKIPPED: [(&str, &str); 2] = [
    ("a_dropped_address_handle_lasts", "freed addresses to be reused"),
    ("the_limit_on_locked_memory_is_met", "`mlock` to have an effect"),
];

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Skip the tests that need an RDMA device
    #[arg(long)]
    skip_rxe: bool,
    /// Run only these test targets, such as `tagged` or `farside_verbs`
    targets: Vec<String>,
}

pub(crate) fn run(Options { skip_rxe, targets }: &Options) -> Result<()> {
    let mut binaries = cargo::products(build()?)?;
    for target in targets {
        ensure!(binaries.iter().any(|it| it.name == *target), "there is no test target {target}");
    }
    binaries.retain(|it| it.is_test && (targets.is_empty() || targets.contains(&it.name)));
    binaries.sort_by(|left, right| left.path.cmp(&right.path));
    // Of two settings with one name, the later counts.
    let settings = format!("{SETTINGS}:{}", env::var("ASAN_OPTIONS").unwrap_or_default());
    let seeds = env::var("FARSIDE_TEST_SEEDS").unwrap_or_else(|_| SEEDS.to_owned());
    let variables = [("ASAN_OPTIONS".into(), settings), ("FARSIDE_TEST_SEEDS".into(), seeds)];
    for (name, need) in SKIPPED {
        println!("skipped: the test with `{name}` in its name, which needs {need}");
    }
    for binary in &mut binaries {
        binary.variables = variables.to_vec();
        binary.filter = SKIPPED.map(|(name, _)| format!("--skip={name}")).into();
    }

    let on_host = ignored::run_all(&binaries, Need::Nothing);
    if *skip_rxe {
        return on_host;
    }
    binaries.retain(|binary| binary.name != ignored::BOOTS_GUESTS);
    let binaries = ignored::select(binaries, Need::Lab)?;
    if binaries.is_empty() {
        return on_host;
    }
    ignored::run_in(&Lab::nearest()?, &binaries).and(on_host)
}

fn build() -> Result<Command> {
    let shell = Shell::new()?;
    ensure!(
        cmd!(shell, "rustup run nightly rustc --version").quiet().output().is_ok(),
        "AddressSanitizer needs a nightly compiler; run `rustup toolchain install nightly`"
    );
    // Naming the target keeps the flag from build scripts, and this build apart from the usual one.
    let target = format!("{}-unknown-linux-gnu", Processor::of_host()?.name());
    let mut command = Command::new("rustup");
    command.args(["run", "nightly", "cargo", "--locked", "test", "--no-run", "--tests"]);
    command.args(["--target", &target]);
    command.args(LIBRARIES.map(|library| format!("--package={}", library.name)));
    command.env("RUSTFLAGS", "-Zsanitizer=address").env_remove("CARGO_ENCODED_RUSTFLAGS");
    command.env("CARGO_INCREMENTAL", "0").current_dir(cargo::workspace());
    Ok(command)
}
