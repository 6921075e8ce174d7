//! System packages: which are missing, and getting them installed.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result, bail};
use nix::unistd::geteuid;
use xshell::{Shell, cmd};

use crate::processor::Processor;
use crate::shell;

const TABLE: &str = include_str!("../../ci/packages.txt");

/// What a package is needed for: the first column of `ci/packages.txt`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    Device,
    Guest,
    Tests,
}

impl Purpose {
    fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::Guest => "guest",
            Self::Tests => "tests",
        }
    }
}

/// Sees that the packages for `purposes` are installed, installing them as root or if the user
/// agrees. Otherwise the error holds the line that would install them.
///
/// Under an unknown package manager nothing is checked: a tool that is absent is named when run.
pub(crate) fn require(purposes: &[Purpose]) -> Result<()> {
    let Some(manager) = Manager::of_host() else { return Ok(()) };
    let missing = manager.missing(purposes)?;
    if missing.is_empty() {
        return Ok(());
    }

    let is_root = geteuid().is_root();
    let line = manager.install_line(&missing, if is_root { "" } else { "sudo " });
    if !is_root && !user_agrees(&line)? {
        bail!("system packages are missing; install them with\n\n    {line}\n");
    }
    let shell = shell::system()?;
    // Standard output belongs to the command that the user asked for.
    let mut install = std::process::Command::from(cmd!(shell, "sh -c {line}"));
    install.env("DEBIAN_FRONTEND", "noninteractive").stdout(io::stderr());
    eprintln!("$ {line}");
    if !install.status().context("cannot run sh")?.success() {
        bail!("system packages are missing, and this failed to install them:\n\n    {line}\n");
    }
    Ok(())
}

/// Whether [`require`] would have nothing to do.
pub(crate) fn are_installed(purposes: &[Purpose]) -> Result<bool> {
    Manager::of_host().map_or(Ok(true), |manager| Ok(manager.missing(purposes)?.is_empty()))
}

fn user_agrees(line: &str) -> Result<bool> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Ok(false);
    }
    eprint!("System packages are missing. Run `{line}`? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Manager {
    Apt,
    Dnf,
}

impl Manager {
    pub(crate) fn of_host() -> Option<Self> {
        [("/usr/bin/apt-get", Self::Apt), ("/usr/bin/dnf", Self::Dnf)]
            .into_iter()
            .find_map(|(program, manager)| Path::new(program).exists().then_some(manager))
    }

    fn missing(self, purposes: &[Purpose]) -> Result<Vec<&'static str>> {
        let shell = shell::system()?;
        let mut packages = self.packages(purposes, Processor::of_host()?);
        packages.retain(|package| !self.has(&shell, package));
        Ok(packages)
    }

    fn packages(self, purposes: &[Purpose], processor: Processor) -> Vec<&'static str> {
        rows()
            .filter(|[purpose, ..]| purposes.iter().any(|wanted| wanted.name() == *purpose))
            .filter(|[_, only_on, ..]| ["any", processor.name()].contains(only_on))
            .map(|[_, _, apt, dnf]| match self {
                Self::Apt => apt,
                Self::Dnf => dnf,
            })
            .collect()
    }

    fn has(self, shell: &Shell, package: &str) -> bool {
        match self {
            Self::Apt => {
                cmd!(shell, "dpkg-query --show --showformat '${db:Status-Status}\n' {package}")
                    .ignore_stderr()
                    .read()
                    .is_ok_and(|states| states.lines().any(|state| state == "installed"))
            }
            Self::Dnf => cmd!(shell, "rpm --query --whatprovides {package}").read().is_ok(),
        }
    }

    fn install_line(self, packages: &[&str], sudo: &str) -> String {
        let packages = packages.join(" ");
        match self {
            Self::Apt => format!(
                "{sudo}apt-get update && {sudo}apt-get install -y --no-install-recommends {packages}"
            ),
            Self::Dnf => format!("{sudo}dnf install -y {packages}"),
        }
    }
}

fn rows() -> impl Iterator<Item = [&'static str; 4]> {
    TABLE.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
        let columns: Vec<_> = line.split_whitespace().collect();
        columns.try_into().expect("each row of ci/packages.txt has four columns")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_is_given_the_emulator_for_its_own_processor_alone() {
        for (manager, processor, emulator) in [
            (Manager::Apt, Processor::X86_64, "qemu-system-x86"),
            (Manager::Apt, Processor::Aarch64, "qemu-system-arm"),
            (Manager::Dnf, Processor::X86_64, "qemu-system-x86-core"),
            (Manager::Dnf, Processor::Aarch64, "qemu-system-aarch64-core"),
        ] {
            let mut packages = manager.packages(&[Purpose::Guest], processor);
            packages.retain(|package| package.starts_with("qemu"));
            assert_eq!(packages, [emulator]);
        }
    }

    #[test]
    fn no_row_of_the_table_is_lost_to_a_misspelt_column() {
        let purposes = [Purpose::Device, Purpose::Guest, Purpose::Tests].map(Purpose::name);
        let processors = [Processor::X86_64, Processor::Aarch64].map(Processor::name);
        for [purpose, processor, package, _] in rows() {
            let is_known = ["build", "count"].contains(&purpose) || purposes.contains(&purpose);
            assert!(is_known, "{package}: {purpose}");
            assert!(
                processor == "any" || processors.contains(&processor),
                "{package}: {processor}"
            );
        }
    }
}
