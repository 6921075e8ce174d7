//! `cargo xtask bench`.

use anyhow::{Result, bail};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {}

pub(crate) fn run(_: &Options) -> Result<()> {
    bail!("not written yet")
}
