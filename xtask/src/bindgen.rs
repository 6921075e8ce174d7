//! `cargo xtask bindgen`: rewrites `verbs/sys/src/generated` from the system's rdma-core headers.
//!
//! It runs the `bindgen` program, so that building xtask needs neither that crate nor libclang.

use std::fmt::Write as _;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// It includes `infiniband/verbs.h`.
const HEADER: &str = "/usr/include/rdma/rdma_cma.h";
const INSTALL: &str = "install librdmacm-dev and libclang-dev (rdma-core-devel and clang-devel \
                       with dnf), then run `cargo install bindgen-cli`";

/// Types that C passes as plain integers or opaque pointers, so that no prototype leads to them.
const TYPES: &str = "ibv_(access_flags|cq_init_attr_mask|create_cq_(attr|wc)_flags|device_cap_flags|gid_type|port_attr\
                     |qp_attr_mask|send_flags|srq_attr_mask|wc_flags)|verbs_context|ib_uverbs_query_port_flags";
const CONSTANTS: &str = "IBV_LINK_LAYER_.*";

/// Regenerates the types, the prototypes of the functions that `library.rs` loads, and the list of
/// fields that the layout test checks.
pub(crate) fn run() -> Result<()> {
    let sys = Path::new(env!("CARGO_MANIFEST_DIR")).join("../verbs/sys");
    let library = fs::read_to_string(sys.join("src/library.rs"))?;
    let functions = loaded_functions(&library).join("|");

    let declarations = bindgen(&functions)?;
    let functions_start = declarations.find("unsafe extern \"C\" {").context("no prototypes")?;
    let (types, prototypes) = declarations.split_at(functions_start);
    write(
        &sys.join("src/generated/types.rs"),
        "use libc::{pthread_cond_t, pthread_mutex_t};",
        types,
    )?;
    write(&sys.join("src/generated/prototypes.rs"), "use super::types::*;", prototypes)?;
    write(&sys.join("tests/layout/generated.rs"), "", &layout_list(types)?)
}

fn loaded_functions(library: &str) -> Vec<&str> {
    let declarations = library.lines().filter(|line| line.trim_start().starts_with('"'));
    declarations.filter_map(|line| Some(line.split_once(" fn ")?.1.split_once('(')?.0)).collect()
}

/// Declares the functions and every type that they lead to, the functions last.
fn bindgen(functions: &str) -> Result<String> {
    let output = Command::new("bindgen")
        .arg(HEADER)
        .args(["--allowlist-function", functions])
        .args(["--allowlist-type", TYPES, "--allowlist-var", CONSTANTS])
        // The size of these differs between x86-64 and Arm; libc knows both.
        .args(["--blocklist-type", "_*pthread_.*|__atomic_wide_counter.*"])
        .args(["--ctypes-prefix", "libc", "--use-core", "--with-derive-default"])
        .args(["--no-prepend-enum-name", "--no-layout-tests", "--no-doc-comments"])
        .args(["--merge-extern-blocks", "--disable-header-comment"])
        .args(["--rust-target", env!("CARGO_PKG_RUST_VERSION"), "--rust-edition", "2024"])
        .output()
        .with_context(|| format!("cannot run `bindgen`; {INSTALL}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`bindgen` failed; {INSTALL}\n{complaint}");
    Ok(String::from_utf8(output.stdout)?)
}

/// Lists each structure with the fields that C can name, and each constant.
fn layout_list(types: &str) -> Result<String> {
    let (mut structures, mut constants) = (String::new(), String::new());
    let mut lines = types.lines();
    while let Some(line) = lines.next() {
        if let Some(name) = name_between(line, "pub const ", ':') {
            writeln!(constants, "    {name}")?;
        } else if let Some(name) = name_between(line, "pub struct ", ' ') {
            let body = lines.by_ref().take_while(|line| *line != "}");
            let fields: Vec<_> =
                body.filter_map(|line| name_between(line, "    pub ", ':')).collect();
            if !fields.is_empty() {
                writeln!(structures, "    {name} {{ {} }}", fields.join(" "))?;
            }
        }
    }
    Ok(format!("structures! {{\n{structures}}}\n\nconstants! {{\n{constants}}}\n"))
}

/// Leaves out names that are private to rdma-core or were made up by bindgen.
fn name_between<'a>(line: &'a str, before: &str, after: char) -> Option<&'a str> {
    let (name, _) = line.strip_prefix(before)?.split_once(after)?;
    (!name.starts_with('_') && !name.contains("__bindgen")).then_some(name)
}

fn write(path: &Path, imports: &str, items: &str) -> Result<()> {
    let banner = "// Written by `cargo xtask bindgen` from rdma-core's headers. Do not edit.";
    fs::write(path, format!("{banner}\n\n{imports}\n\n{items}"))
        .with_context(|| format!("cannot write {}", path.display()))?;
    let formatted = Command::new("rustfmt").args(["--edition", "2024"]).arg(path).status();
    ensure!(formatted.context("cannot run `rustfmt`")?.success(), "`rustfmt` failed");
    Ok(())
}
