//! `cargo xtask outside`: the last commit, used as a stranger would use it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::cargo::{self, LIBRARIES, Library};
use crate::lab::{self, Job, Lab, Status};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// What our tools and tests use, and no library should bring along.
const TOOLS: [&str; 6] = ["anyhow", "clap", "loom", "plotters", "proptest", "tokio"];
/// What would make a user need more than cargo.
const BUILD_TOOLS: [&str; 3] = ["bindgen", "cmake", "cust"];

pub(crate) fn run() -> Result<()> {
    let (shell, scratch) = (Shell::new()?, tempfile::tempdir()?);
    let (workspace, clone) = (cargo::workspace(), scratch.path().join("farside"));
    // Here, and not among the scratch files, so that a guest sees what is built.
    let target = cargo::target_directory()?.join("outside");
    shell.set_var("CARGO_TARGET_DIR", &target);
    cmd!(shell, "git clone --quiet {workspace} {clone}").run()?;
    let url = format!("file://{}", clone.display());

    shell.change_dir(&clone);
    cmd!(shell, "cargo package --quiet --locked --workspace --exclude xtask --exclude manual")
        .run()?;
    shell.change_dir(scratch.path());
    let mut packages = String::new();
    for Library { name, .. } in LIBRARIES {
        cmd!(shell, "tar -xzf {target}/package/{name}-{VERSION}.crate").quiet().run()?;
        packages += &format!("{name} = {{ path = \"../{name}-{VERSION}\" }}\n");
    }

    for library @ Library { name, folder, .. } in LIBRARIES {
        let by_git = format!("{name} = {{ git = {url:?} }}\n");
        try_out(&shell, library, &by_git, &clone.join(folder), &target)
            .with_context(|| format!("{name} does not work from git"))?;
        let by_package = format!("{name} = \"{VERSION}\"\n[patch.crates-io]\n{packages}");
        let unpacked = scratch.path().join(format!("{name}-{VERSION}"));
        try_out(&shell, library, &by_package, &unpacked, &target)
            .with_context(|| format!("{name} does not work from its package"))?;
    }

    cmd!(shell, "cargo install --quiet --root installed --git {url} farside-bench").run()?;
    let bench = scratch.path().join("installed/bin/farside-bench");
    cmd!(shell, "{bench} demo").run()?;
    println!("every library works from git and from its package, and farside-bench installs");
    Ok(())
}

/// Makes a project with that one dependency, and runs the example of the README in `source`.
fn try_out(
    shell: &Shell,
    library: Library,
    dependency: &str,
    source: &Path,
    target: &Path,
) -> Result<()> {
    println!("\n== {}", dependency.lines().next().unwrap_or_default());
    let readme = shell.read_file(source.join("README.md"))?;
    let (_, rest) = readme.split_once("```rust").context("its README has no example")?;
    let (attributes, rest) = rest.split_once('\n').context("its example is empty")?;
    let (example, _) = rest.split_once("```").context("its example has no end")?;

    shell.remove_path("stranger")?;
    let _inside = shell.push_dir(shell.create_dir("stranger")?);
    let package = "[package]\nname = \"stranger\"\nedition = \"2024\"\n[workspace]\n";
    shell.write_file("Cargo.toml", format!("{package}[dependencies]\n{dependency}"))?;
    shell.write_file("src/main.rs", example)?;
    cmd!(shell, "cargo build --quiet").quiet().run()?;
    check_dependencies(shell, library)?;

    let program = target.join("debug/stranger");
    if attributes.contains("no_run") {
        let status = Lab::nearest()?.run(&Job::new([program])?, lab::DEFAULT_TIMEOUT)?;
        ensure!(status == Status::SUCCESS, "its example ended with {status} on an RDMA device");
        return Ok(());
    }
    Ok(cmd!(shell, "{program}").quiet().run()?)
}

fn check_dependencies(shell: &Shell, Library { name, needs, .. }: Library) -> Result<()> {
    let tree = cmd!(shell, "cargo tree --quiet --edges no-dev --prefix none").read()?;
    let all: BTreeSet<_> = tree.lines().skip(1).filter_map(|line| line.split(' ').next()).collect();
    let is_needless = |it: &&&str| match it.starts_with("farside-") {
        true => **it != name && !needs.contains(it),
        false => TOOLS.contains(it) || BUILD_TOOLS.contains(it),
    };
    let needless: Vec<_> = all.iter().filter(is_needless).collect();
    ensure!(needless.is_empty(), "it brings along {needless:?}");
    println!("{} crates: {}", all.len(), Vec::from_iter(all).join(" "));
    Ok(())
}
