//! A context's settings, and the variables behind them.

use std::env;

use crate::{Error, Result};

/// Settings for a [`Context`](crate::Context). One that is not set here comes from its environment
/// variable, which is `on` or `off`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Settings {
    pools: Option<bool>,
    managed: Option<bool>,
    prefetch: Option<bool>,
}

/// What a context makes of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resolved {
    pub(crate) pools: bool,
    pub(crate) managed: bool,
    pub(crate) prefetch: bool,
}

impl Settings {
    /// Leaves everything to the environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// With `false`, a pool gives each buffer an allocation of its own and frees it at once, so that
    /// a memory checker sees overruns past the next multiple of 256 bytes (`FARSIDE_GPU_POOLS`; on).
    pub fn pools(self, on: bool) -> Self {
        Self { pools: Some(on), ..self }
    }

    /// With `true`, whoever asks for [`Kind::Device`](crate::Kind::Device) gets managed memory,
    /// which may exceed the device's (`FARSIDE_GPU_MANAGED`; off).
    pub fn managed(self, on: bool) -> Self {
        Self { managed: Some(on), ..self }
    }

    /// With `true`, managed memory is prefetched to the device whenever it is
    /// [lent](crate::Stream::lend) to a stream (`FARSIDE_GPU_PREFETCH`; off).
    pub fn prefetch(self, on: bool) -> Self {
        Self { prefetch: Some(on), ..self }
    }

    pub(crate) fn resolve(self) -> Result<Resolved> {
        Ok(Resolved {
            pools: switch(self.pools, "FARSIDE_GPU_POOLS", true)?,
            managed: switch(self.managed, "FARSIDE_GPU_MANAGED", false)?,
            prefetch: switch(self.prefetch, "FARSIDE_GPU_PREFETCH", false)?,
        })
    }
}

/// An empty variable counts as unset.
fn switch(set: Option<bool>, name: &'static str, usual: bool) -> Result<bool> {
    let value = env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
    match (set, &*value.trim().to_ascii_lowercase()) {
        (Some(set), _) => Ok(set),
        (_, "") => Ok(usual),
        (_, "on" | "true" | "1") => Ok(true),
        (_, "off" | "false" | "0") => Ok(false),
        _ => Err(Error::Setting { name, value }),
    }
}
