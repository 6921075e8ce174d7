//! The tests that plain `cargo test` ignores. In this workspace, they need the lab or a GPU.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use xshell::{Cmd, Shell, cmd};

use crate::cargo::{self, Binary};
use crate::lab::{HostCount, Lab};
use crate::{device, examples};

/// The tests in a target of this name boot guests themselves, so they run on the host.
pub(crate) const BOOTS_GUESTS: &str = "guests";
/// So do those that start a job under a real launcher.
const ON_HOST: [&str; 2] = [BOOTS_GUESTS, "launchers"];
/// Under a launcher, these targets deal the nodes of each test out among its processes. Of the large
/// ones, only the tests that a real link could change are run that way.
const SPAN_HOSTS: [(&str, &[&str]); 6] = [
    ("active", &[]),
    ("node", &["own_host"]),
    ("rdma_link", &[]),
    ("table", &["torn", "frozen", "links::"]),
    ("tagged", &["sizes::", "departures::"]),
    ("window", &[]),
];

/// What a test needs. If it is ignored, its name tells which.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Nothing,
    Lab,
    Gpu,
}

impl Need {
    fn filter(self) -> &'static [&'static str] {
        match self {
            Self::Nothing => &[],
            Self::Lab => &["--ignored", "--skip", "cuda"],
            Self::Gpu => &["--ignored", "cuda"],
        }
    }
}

/// Runs the ignored tests and the examples that need a device, in one visit to the nearest lab.
pub(crate) fn run_on_device() -> Result<()> {
    let mut binaries = find(|name| !ON_HOST.contains(&name))?;
    binaries.extend(examples::build()?);
    run_in(&Lab::nearest()?, &binaries)
}

/// Runs the libraries' RDMA suites again, with their nodes on different hosts.
pub(crate) fn run_across_guests() -> Result<()> {
    let all = find(|name| SPAN_HOSTS.iter().any(|(target, _)| *target == name))?;
    ensure!(all.len() == SPAN_HOSTS.len(), "expected one target for each of {SPAN_HOSTS:?}");
    let narrow = |binary: Binary| {
        let only = SPAN_HOSTS.iter().filter(|(target, _)| *target == binary.name);
        Binary { filter: only.flat_map(|(_, only)| *only).map(|&it| it.into()).collect(), ..binary }
    };
    let binaries: Vec<_> = all.into_iter().map(narrow).collect();
    run_in(&Lab::guests(HostCount::TWO)?, &binaries)
}

/// Runs the tests of these binaries that need a device, in one visit to `lab`.
pub(crate) fn run_in(lab: &Lab, binaries: &[Binary]) -> Result<()> {
    lab.run_task(&["ignored-on-device".as_ref(), serde_json::to_string(binaries)?.as_ref()])
}

/// Runs the ignored tests that boot guests or use a real launcher.
pub(crate) fn run_with_guests() -> Result<()> {
    run_all(&find(|name| ON_HOST.contains(&name))?, Need::Lab)
}

/// Runs the ignored tests that need a GPU.
pub(crate) fn run_on_gpu() -> Result<()> {
    run_all(&find_in(&["--workspace"], Need::Gpu, |_| true)?, Need::Gpu)
}

/// How many GPUs this host's driver reports, whatever our own code makes of them.
pub(crate) fn gpus() -> usize {
    let list =
        Command::new("nvidia-smi").arg("-L").output().map(|it| it.stdout).unwrap_or_default();
    String::from_utf8_lossy(&list).lines().filter(|line| line.starts_with("GPU ")).count()
}

/// Runs every binary's tests with this need here and now, also after one has failed.
pub(crate) fn run_all(binaries: &[Binary], need: Need) -> Result<()> {
    let shell = Shell::new()?;
    if env::var_os("FARSIDE_RANK").is_some() || need == Need::Gpu {
        // The hosts of one job must take the tests in the same order, and one test may fill a GPU.
        shell.set_var("RUST_TEST_THREADS", "1");
    }
    let mut filter = Vec::new();
    let mut skip = |word, need| {
        println!("skipped: the tests with `{word}` in their name, which need {need}");
        filter.extend(["--skip", word]);
    };
    if need == Need::Lab && device::has_hardware() {
        skip("direct", "soft-RoCE");
    }
    if need == Need::Lab && !geteuid().is_root() {
        skip("as_root", "root");
    }
    if need == Need::Gpu && gpus() < 2 {
        skip("two_devices", "two GPUs");
    }
    let mut failed = Vec::new();
    for binary in binaries {
        if let Err(error) = tests(&shell, binary, need)?.args(&filter).args(&binary.filter).run() {
            eprintln!("error: {error}");
            failed.push(binary.name.as_str());
        }
    }
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(", "));
    Ok(())
}

fn find(is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Binary>> {
    find_in(&["--workspace"], Need::Lab, is_wanted)
}

/// Builds test binaries, and gives those that have a wanted name and a test with this need.
pub(crate) fn find_in(
    options: &[&str],
    need: Need,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<Binary>> {
    let mut binaries = cargo::build(&[&["test", "--no-run", "--quiet"], options].concat())?;
    binaries.retain(|binary| binary.is_test && is_wanted(&binary.name));
    let found = select(binaries, need)?;
    ensure!(!found.is_empty(), "there is no such test to run");
    Ok(found)
}

/// Those of these test binaries that have a test with this need.
pub(crate) fn select(binaries: Vec<Binary>, need: Need) -> Result<Vec<Binary>> {
    let shell = Shell::new()?;
    let mut found = Vec::new();
    for binary in binaries {
        let list = tests(&shell, &binary, need)?.arg("--list").read()?;
        if list.lines().any(|line| line.ends_with(": test")) {
            found.push(binary);
        }
    }
    found.sort_by(|left, right| left.path.cmp(&right.path));
    Ok(found)
}

/// The command for a binary's tests with this need, in the folder where cargo would run it.
fn tests<'shell>(shell: &'shell Shell, binary: &Binary, need: Need) -> Result<Cmd<'shell>> {
    let Binary { path, manifest, variables, .. } = binary;
    let package = manifest.parent().context("a manifest lies in a folder")?;
    shell.change_dir(package);
    // What we inherited under these names describes xtask, not the package under test.
    let stale =
        env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CARGO_PKG_"));
    let command = cmd!(shell, "{path}").args(need.filter()).envs(variables.iter().cloned());
    let command = stale.fold(command, |command, (name, _)| command.env_remove(name));
    Ok(command.env("CARGO_MANIFEST_DIR", package).env("CARGO_MANIFEST_PATH", manifest))
}
