//! A node's RDMA device.

use std::sync::Mutex;

use farside_verbs::{DeviceOptions, ProtectionDomain};

use super::broken;
use crate::{Result, lock};

/// Opened on first use, so that a job on one host never loads libibverbs.
#[derive(Debug, Default)]
pub(crate) struct Adapter(Mutex<Option<ProtectionDomain>>);

impl Adapter {
    pub(super) fn domain(&self, options: &DeviceOptions) -> Result<ProtectionDomain> {
        let mut domain = lock(&self.0);
        if let Some(open) = &*domain {
            return Ok(open.clone());
        }
        let opened = options.open().and_then(|device| device.protection_domain());
        Ok(domain.insert(opened.map_err(broken)?).clone())
    }
}
