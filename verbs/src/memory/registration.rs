//! Pages of our own, pinned and made known to the device.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use crate::error::{released, within};
use crate::{Error, ProtectionDomain, Result, sys};

/// Zeroed, page-aligned memory that stays mapped for as long as the device can reach it.
#[derive(Debug)]
pub(crate) struct Registration {
    raw: NonNull<sys::ibv_mr>,
    pages: ManuallyDrop<MmapRaw>,
    access: sys::ibv_access_flags,
    domain: ProtectionDomain,
}

// SAFETY: any thread may deregister a region, and its C structure never changes.
unsafe impl Send for Registration {}
// SAFETY: as above. Access to the pages is the business of whoever holds a pointer to them.
unsafe impl Sync for Registration {}

impl Registration {
    pub(super) fn new(
        domain: &ProtectionDomain,
        len: usize,
        access: sys::ibv_access_flags,
    ) -> Result<Self> {
        let device = domain.device();
        within("the length of a registration", len, 1, device.info().limits.region_len)?;
        let pages = MmapOptions::new().len(len).map_anon().map(MmapRaw::from);
        let pages = pages.map_err(|cause| Error::system("map memory to register", cause))?;
        // Before Linux 5.12, a fork would move the parent off the pages that the device uses.
        pages
            .advise(Advice::DontFork)
            .map_err(|cause| Error::system("keep memory from children", cause))?;

        // SAFETY: the domain is live, and the pages stay mapped until they are deregistered.
        let raw = unsafe {
            (device.library().ibv_reg_mr)(
                domain.as_raw(),
                pages.as_mut_ptr().cast(),
                len,
                access as _,
            )
        };
        let raw = NonNull::new(raw).ok_or_else(|| explain(Errno::last(), len))?;
        Ok(Self { raw, pages: ManuallyDrop::new(pages), access, domain: domain.clone() })
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.pages.as_mut_ptr()
    }

    #[inline]
    pub(crate) fn domain(&self) -> &ProtectionDomain {
        &self.domain
    }

    pub(crate) fn as_raw(&self) -> *mut sys::ibv_mr {
        self.raw.as_ptr()
    }

    #[allow(dead_code)]
    pub(crate) fn allows_windows(&self) -> bool {
        self.access & sys::IBV_ACCESS_MW_BIND != 0
    }

    #[inline]
    pub(super) fn fields(&self) -> &sys::ibv_mr {
        // SAFETY: the structure lives until `drop`, and never changes.
        unsafe { self.raw.as_ref() }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: every request in flight holds a `Buffer`, and so the registration; none is left.
        let code = unsafe { (self.domain.device().library().ibv_dereg_mr)(self.as_raw()) };
        if released("deregister memory", code) {
            // SAFETY: neither the device nor we will touch the pages again.
            unsafe { ManuallyDrop::drop(&mut self.pages) };
        }
    }
}

fn explain(errno: Errno, len: usize) -> Error {
    match (errno, getrlimit(Resource::RLIMIT_MEMLOCK)) {
        // The kernel answers EPERM when the limit is zero.
        (Errno::ENOMEM | Errno::EPERM, Ok((limit, _))) if limit != RLIM_INFINITY => {
            Error::MemoryLock { requested: len as u64, limit }
        }
        _ => Error::system("register memory", errno),
    }
}
