//! Memory as kernels see it.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use super::memory::Access;
use super::region::Region;
use crate::timeline::Timeline;
use crate::{Error, Kind, Result};

/// An address that kernels can use. It can be passed to one as it is.
#[repr(transparent)]
#[doc(alias = "CUdeviceptr")]
pub struct DevicePointer<T>(u64, PhantomData<fn() -> T>);

impl<T> DevicePointer<T> {
    pub(super) fn to(region: Region<'_>) -> Result<Self> {
        let (memory, start) = (region.memory, region.addresses().start);
        let address = match region.kind() {
            Kind::Mapped => {
                memory.context().driver.device_address(memory.address)? + (start - memory.address)
            }
            kind if kind.needs_device() => start,
            kind => {
                let problem = format!("kernels cannot reach {kind} memory; use `Kind::Mapped`");
                return Err(Error::Misuse(problem));
            }
        };
        Ok(Self(address as u64, PhantomData))
    }

    /// As a `CUdeviceptr`.
    pub fn as_raw(self) -> u64 {
        self.0
    }
}

impl<T> Clone for DevicePointer<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for DevicePointer<T> {}

impl<T> fmt::Debug for DevicePointer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DevicePointer({:#x})", self.0)
    }
}

/// Memory that is [lent](crate::Stream::lend) to the kernels of one stream.
#[derive(Debug)]
#[must_use = "only kernels that are launched while the loan lives count as a use"]
pub struct Lent<'a, T> {
    region: Region<'a>,
    pointer: DevicePointer<T>,
    len: usize,
    access: Access,
    pub(crate) timeline: &'a Arc<Timeline>,
}

impl<'a, T> Lent<'a, T> {
    pub(crate) fn new(
        region: Region<'a>,
        len: usize,
        access: Access,
        timeline: &'a Arc<Timeline>,
    ) -> Result<Self> {
        let pointer = DevicePointer::to(region)?;
        region.claim_for(timeline, access)?;
        region.memory.note(timeline, access, 1);
        Ok(Self { region, pointer, len, access, timeline })
    }

    /// The first element.
    pub fn pointer(&self) -> DevicePointer<T> {
        self.pointer
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<T> Drop for Lent<'_, T> {
    fn drop(&mut self) {
        let Timeline { driver, handle, .. } = &**self.timeline;
        driver.after_foreign_work(*handle, self.region.addresses(), self.access == Access::Write);
        self.region.memory.note(self.timeline, self.access, -1);
    }
}

/// Memory that is [lent](crate::Stream::lend_mut) to kernels that write it.
///
/// A safe wrapper of such a kernel takes this, so that it cannot be given a loan for reading.
#[derive(Debug)]
#[must_use = "only kernels that are launched while the loan lives count as a use"]
pub struct LentMut<'a, T>(pub(crate) Lent<'a, T>);

impl<'a, T> Deref for LentMut<'a, T> {
    type Target = Lent<'a, T>;

    fn deref(&self) -> &Lent<'a, T> {
        &self.0
    }
}
