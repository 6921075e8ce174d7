//! The cost of taking one completion, by each reader and by C.

pub(crate) fn run(_samples: u32, _json: bool) -> anyhow::Result<()> {
    anyhow::bail!("this build has only one completion reader, so there is nothing to compare")
}
