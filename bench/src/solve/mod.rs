//! `farside-bench solve`.

use anyhow::{Result, bail};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {}

pub(crate) fn run(_: farside_fabric::NodeBuilder, _: &Options) -> Result<()> {
    bail!("not written yet")
}
