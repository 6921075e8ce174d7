//! `cargo xtask cycles`: no library has an import cycle between its top-level modules.
//!
//! `source` reads a crate's modules, `resolve` turns the paths in them into imports, and `graph`
//! finds the cycles. What the crate root itself defines counts as one more module, `crate`.
//!
//! Only written paths are seen. A method call is no import, and nor is the use of a macro by its
//! bare name.

mod graph;
mod resolve;
mod source;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Result, ensure};

use self::graph::Cycle;
use self::source::Crate;
use crate::cargo::{self, LIBRARIES};

pub(crate) fn run() -> Result<()> {
    let mut cyclic = Vec::new();
    for library in LIBRARIES {
        let cycles = find(&cargo::workspace(), &Path::new(library.folder).join("src"))?;
        for cycle in &cycles {
            print!("{}: {cycle}", library.name);
        }
        if !cycles.is_empty() {
            cyclic.push(library.name);
        }
    }
    ensure!(
        cyclic.is_empty(),
        "modules import each other in {}. Move what they share into a module below them",
        cyclic.join(", ")
    );
    Ok(())
}

/// The cycles of the crate whose `lib.rs` is in `folder` of `workspace`.
fn find(workspace: &Path, folder: &Path) -> Result<Vec<Cycle>> {
    Ok(resolve::imports(&Crate::read(workspace, folder)?)?.cycles())
}
