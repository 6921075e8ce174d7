//! Building the workspace, and learning where cargo put the results.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// A published crate that programs depend on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Library {
    pub(crate) name: &'static str,
    pub(crate) folder: &'static str,
    /// The other libraries that a program gets by depending on it.
    pub(crate) needs: &'static [&'static str],
}

const SYS: &str = "farside-rdma-core-sys";
const VERBS: &str = "farside-verbs";
const FABRIC: &str = "farside-fabric";

pub(crate) const LIBRARIES: [Library; 6] = [
    Library { name: SYS, folder: "verbs/sys", needs: &[] },
    Library { name: VERBS, folder: "verbs", needs: &[SYS] },
    Library { name: FABRIC, folder: "verbs/fabric", needs: &[SYS, VERBS] },
    Library { name: "farside-msgpass", folder: "msgpass", needs: &[SYS, VERBS, FABRIC] },
    Library { name: "farside-sst", folder: "sst", needs: &[SYS, VERBS, FABRIC] },
    Library { name: "farside-gpumem", folder: "gpumem", needs: &[] },
];

/// A program that cargo built.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Binary {
    /// The name of its target.
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    pub(crate) manifest: PathBuf,
    pub(crate) is_test: bool,
    /// The test harness's arguments that choose among its tests.
    pub(crate) filter: Vec<String>,
    /// Added to its environment when its tests are run.
    pub(crate) variables: Vec<(String, String)>,
}

/// Runs a cargo subcommand on this workspace.
pub(crate) fn run(arguments: &[&str]) -> Result<()> {
    let status = command(arguments).status().context("cannot run cargo")?;
    ensure!(status.success(), "`cargo {}` failed", arguments.join(" "));
    Ok(())
}

/// Runs a cargo subcommand that builds, and lists the programs among its products.
pub(crate) fn build(arguments: &[&str]) -> Result<Vec<Binary>> {
    products(command(arguments)).with_context(|| format!("`cargo {}` failed", arguments.join(" ")))
}

/// As [`build`], for a call of cargo that the caller has put together.
pub(crate) fn products(mut cargo: Command) -> Result<Vec<Binary>> {
    cargo.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    let output = cargo.output().context("cannot run cargo")?;
    ensure!(output.status.success(), "the build ended with {}", output.status);

    let mut binaries = Vec::new();
    for message in serde_json::Deserializer::from_slice(&output.stdout).into_iter() {
        if let Message::CompilerArtifact {
            executable: Some(path),
            manifest_path,
            target,
            profile,
        } = message.context("cannot read cargo's messages")?
        {
            binaries.push(Binary {
                name: target.name,
                path,
                manifest: manifest_path,
                is_test: profile.test,
                filter: Vec::new(),
                variables: Vec::new(),
            });
        }
    }
    Ok(binaries)
}

pub(crate) fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// Where cargo builds, whatever chose the place.
pub(crate) fn target_directory() -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Metadata {
        target_directory: PathBuf,
    }
    let mut command = command(&["metadata", "--no-deps", "--format-version=1"]);
    let output = command.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    ensure!(output.status.success(), "`cargo metadata` failed");
    Ok(serde_json::from_slice::<Metadata>(&output.stdout)?.target_directory)
}

/// A cargo subcommand whose rustdoc takes these unstable options.
pub(crate) fn with_unstable_rustdoc(arguments: &[&str], options: &[&str]) -> Command {
    let mut cargo = command(arguments);
    cargo.env("RUSTDOC", workspace().join("ci/unstable-rustdoc"));
    cargo.env(
        "CARGO_ENCODED_RUSTDOCFLAGS",
        [&["-Zunstable-options"], options].concat().join("\x1f"),
    );
    cargo
}

fn command(arguments: &[&str]) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace()).arg("--locked").args(arguments);
    cargo
}

#[derive(Deserialize)]
#[serde(tag = "reason", rename_all = "kebab-case")]
enum Message {
    CompilerArtifact {
        executable: Option<PathBuf>,
        manifest_path: PathBuf,
        target: Target,
        profile: Profile,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Target {
    name: String,
}

#[derive(Deserialize)]
struct Profile {
    test: bool,
}
