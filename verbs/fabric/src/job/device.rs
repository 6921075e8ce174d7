//! A node's RDMA device.

use std::sync::Mutex;

use farside_verbs::{DeviceOptions, ProtectionDomain};

use crate::{Error, Result, lock};

/// Opened on first use, so that a job on one host never loads libibverbs.
#[derive(Debug)]
pub(crate) struct LazyDevice(Mutex<Option<ProtectionDomain>>);

impl LazyDevice {
    /// A device that the user has `chosen` is opened now, so that TCP never stands in for it.
    pub(crate) fn new(chosen: Option<&DeviceOptions>) -> Result<Self> {
        let domain = chosen.map(open).transpose().map_err(|error| {
            Error::Misuse(format!("the FARSIDE_RDMA_* settings cannot be met: {error}"))
        })?;
        Ok(Self(Mutex::new(domain)))
    }

    pub(crate) fn domain(&self) -> Result<ProtectionDomain> {
        let mut domain = lock(&self.0);
        if let Some(open) = &*domain {
            return Ok(open.clone());
        }
        Ok(domain.insert(open(&DeviceOptions::default())?).clone())
    }
}

fn open(options: &DeviceOptions) -> farside_verbs::Result<ProtectionDomain> {
    options.open()?.protection_domain()
}
