//! The examples in the API docs of `verbs/`, as programs. `cargo test` only compiles those that are
//! marked `no_run`, since they need an RDMA device.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use crate::cargo::{self, Binary};

pub(crate) fn build() -> Result<Vec<Binary>> {
    let (shell, folder) = (Shell::new()?, cargo::target_directory()?.join("doc-examples"));
    shell.remove_path(&folder)?;
    // With `--show-output`, rustdoc makes a program of each example, and not one of all.
    let arguments = ["test", "--workspace", "--doc", "--quiet", "--", "--show-output", "verbs/"];
    let mut command = cargo::with_unstable_rustdoc(
        &arguments,
        &["--no-run", &format!("--persist-doctests={}", folder.display())],
    );
    let output = command.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    let report = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success(), "the examples in the docs do not build:\n{report}");

    let mut examples = Vec::new();
    for example in shell.read_dir(&folder)? {
        let name = example.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (path, manifest) = (example.join("rust_out"), cargo::workspace().join("Cargo.toml"));
        // Those that must fail to compile leave none.
        if path.exists() {
            let (filter, variables) = Default::default();
            examples.push(Binary { name, path, manifest, is_test: false, filter, variables });
        }
    }
    ensure!(!examples.is_empty(), "rustdoc left no example in {}", folder.display());
    Ok(examples)
}
