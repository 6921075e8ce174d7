//! `farside-bench soak`.

use anyhow::{Result, bail};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {}

pub(crate) fn run(_: farside_fabric::NodeBuilder, _: Option<&str>, _: &Options) -> Result<()> {
    bail!("not written yet")
}
