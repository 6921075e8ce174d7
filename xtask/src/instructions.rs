//! `cargo xtask bench --instructions`: what one streamed 8-byte message over shared memory costs
//! each of its ends, by callgrind. `bench/src/instructions.rs` has the streams.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo;
use crate::race::process;

/// What is counted, the arguments of `farside-bench instructions`, and the budget on x86-64.
/// A budget is about 4% over the count, so that it fails a change which costs more than a little.
const ROWS: [(&str, &str, u64); 11] = [
    ("send", "sender blocking", 140),
    ("recv", "receiver blocking", 340),
    ("recv beside a wildcard", "receiver blocking --wildcard", 345),
    ("start_send and wait", "sender owned", 225),
    ("start_recv and wait", "receiver owned", 395),
    ("start_recv and wait beside a wildcard", "receiver owned --wildcard", 400),
    ("send in a scope", "sender scoped", 157),
    ("recv in a scope", "receiver scoped", 355),
    ("active message, sent", "sender active", 140),
    ("active message, delivered", "receiver active", 330),
    ("allreduce of two ranks", "receiver allreduce", 1850),
];

/// Callgrind counts while a thread is inside this function.
const COUNTED: &str = "farside_bench::instructions::counted*";

/// Fails if there is no valgrind, which is worth knowing before a build.
pub(crate) fn require_valgrind() -> Result<()> {
    process::run(Command::new("valgrind").arg("--version"))
        .map(drop)
        .context("instructions are counted by valgrind; install the package `valgrind`")
}

/// Prints every count of this `farside-bench`, and fails if one is past its budget.
pub(crate) fn run(bench: &Path) -> Result<()> {
    let folder = cargo::target_directory()?.join("instructions");
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;

    let mut over = Vec::new();
    println!("{:40}{:>12}{:>8}", "8 B over shm", "instructions", "budget");
    for (name, arguments, budget) in ROWS {
        let profile = folder.join(arguments.replace("--", "").replace(' ', "-"));
        let count = count(bench, arguments, &profile)
            .with_context(|| format!("cannot count the instructions of `{name}`"))?;
        println!("{name:40}{count:12}{budget:8}{}", if count > budget { "  over" } else { "" });
        if count > budget {
            over.push(name);
        }
    }
    eprintln!("`callgrind_annotate` reads the profiles in {}", folder.display());
    if !cfg!(target_arch = "x86_64") {
        eprintln!("the budgets are for x86-64, so they are not enforced on this processor");
        return Ok(());
    }
    ensure!(over.is_empty(), "past its budget of instructions: {}", over.join("; "));
    Ok(())
}

fn count(bench: &Path, arguments: &str, profile: &Path) -> Result<u64> {
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--quiet", "--tool=callgrind", "--collect-atstart=no"]);
    valgrind.arg(format!("--toggle-collect={COUNTED}"));
    valgrind.arg(format!("--callgrind-out-file={}", profile.display()));
    let printed = process::run(valgrind.arg(bench).arg("instructions").args(arguments.split(' ')))?;
    let messages = printed.trim().parse().context("farside-bench gave no number of messages")?;
    per_message(&fs::read_to_string(profile)?, messages)
}

/// A profile's instructions for each message, to the nearest.
fn per_message(profile: &str, messages: u64) -> Result<u64> {
    let total = profile.lines().find_map(|line| line.strip_prefix("totals:"));
    let total: u64 = total.context("callgrind's profile has no total")?.trim().parse()?;
    ensure!(
        messages > 0 && total >= messages,
        "callgrind counted next to nothing in {COUNTED}; was the program stripped of its symbols?"
    );
    Ok((total + messages / 2) / messages)
}

#[cfg(test)]
mod tests {
    use super::per_message;

    #[test]
    fn a_count_is_the_profiles_total_for_each_message_rounded() {
        let profile = "events: Ir\nfn=(1) counted\n0 1000\n\ntotals: 12060\n";
        assert_eq!(per_message(profile, 100).unwrap(), 121);
    }

    #[test]
    fn a_profile_that_counted_nothing_passes_no_budget() {
        assert!(per_message("totals: 0\n", 100).unwrap_err().to_string().contains("stripped"));
        assert!(per_message("events: Ir\n", 100).is_err());
    }
}
