//! Memory that is pinned and known to the device, and whatever keeps it alive.

use std::any::Any;
use std::mem::{self, ManuallyDrop};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::MemoryKind;
use super::fork::{self, Withheld};
use super::owner::Owner;
use super::pages::Pages;
use crate::error::{released, within};
use crate::{Error, ProtectionDomain, RemoteKey, RemoteRegion, Result, sys};

/// Memory that stays alive for as long as the device can reach it.
#[derive(Debug)]
pub(crate) struct Registration {
    /// Null once deregistered, which only the last owner sees.
    raw: *mut sys::ibv_mr,
    /// The device's address for the first byte, and for host memory ours too.
    start: *mut u8,
    kind: MemoryKind,
    access: sys::ibv_access_flags,
    withheld: Option<Withheld>,
    owner: Option<Owner>,
    domain: ProtectionDomain,
}

// SAFETY: any thread may deregister a region, and its C structure never changes.
unsafe impl Send for Registration {}
// SAFETY: as above. Access to the memory is the business of whoever holds a pointer to it.
unsafe impl Sync for Registration {}

impl Registration {
    /// Registers `len` zero bytes at the start of whole pages of their own.
    pub(super) fn new(
        domain: &ProtectionDomain,
        len: usize,
        access: sys::ibv_access_flags,
    ) -> Result<Self> {
        check_len(domain, len)?;
        let (pages, access) = (Pages::map(len)?, access | sys::IBV_ACCESS_LOCAL_WRITE);
        // SAFETY: the pages stay mapped until the registration drops them.
        let registration = unsafe { Self::pin(domain, pages.memory(), MemoryKind::Host, access) }?;
        Ok(registration.keeping(Owner::new(pages)))
    }

    /// Registers memory that came from elsewhere, with just the flags in `access`.
    ///
    /// # Safety
    ///
    /// `memory` stays allocated until it is deregistered.
    pub(super) unsafe fn foreign(
        domain: &ProtectionDomain,
        memory: NonNull<[u8]>,
        kind: MemoryKind,
        access: sys::ibv_access_flags,
    ) -> Result<Self> {
        check_len(domain, memory.len())?;
        let withheld = match kind {
            // SAFETY: the caller keeps the memory, and `deregister` drops the guard.
            MemoryKind::Host => unsafe { Withheld::if_needed(domain.device(), memory) }?,
            MemoryKind::Opaque => None,
        };
        // SAFETY: the caller keeps the memory.
        let mut registration = unsafe { Self::pin(domain, memory, kind, access) }?;
        registration.withheld = withheld;
        if kind == MemoryKind::Host {
            fork::share_neighbours(memory);
        }
        Ok(registration)
    }

    /// Registers part of a dma-buf, which the kernel keeps alive. Its addresses are its offsets.
    pub(super) fn dma_buf(
        domain: &ProtectionDomain,
        descriptor: BorrowedFd<'_>,
        offset: usize,
        len: usize,
        access: sys::ibv_access_flags,
    ) -> Result<Self> {
        check_len(domain, len)?;
        let (device, access) = (domain.device(), access | sys::IBV_ACCESS_LOCAL_WRITE);
        // SAFETY: the domain is live, and the kernel checks the descriptor and the range.
        let raw = unsafe {
            (device.library().ibv_reg_dmabuf_mr)(
                domain.as_raw(),
                offset as u64,
                len,
                offset as u64,
                descriptor.as_raw_fd(),
                access as _,
            )
        };
        let raw = NonNull::new(raw).ok_or_else(|| match Errno::last() {
            Errno::EOPNOTSUPP | Errno::EPROTONOSUPPORT | Errno::ENOSYS => Error::Unsupported {
                feature: "dma-buf registration",
                device: device.info().name.clone(),
                reason: "it needs Linux 5.12 and a driver that imports dma-bufs, such as mlx5; \
                         copy through host memory instead"
                    .into(),
            },
            errno => Error::system("register that range of a dma-buf", errno),
        })?;
        let start = ptr::without_provenance_mut(offset);
        Ok(Self::from_raw(domain, raw, start, MemoryKind::Opaque, access))
    }

    /// # Safety
    ///
    /// As for [`foreign`](Self::foreign).
    unsafe fn pin(
        domain: &ProtectionDomain,
        memory: NonNull<[u8]>,
        kind: MemoryKind,
        access: sys::ibv_access_flags,
    ) -> Result<Self> {
        let (start, len) = (memory.cast::<u8>().as_ptr(), memory.len());
        // SAFETY: the domain is live, and the caller keeps the memory.
        let raw = unsafe {
            (domain.device().library().ibv_reg_mr)(domain.as_raw(), start.cast(), len, access as _)
        };
        let raw = NonNull::new(raw).ok_or_else(|| explain(Errno::last(), len))?;
        Ok(Self::from_raw(domain, raw, start, kind, access))
    }

    fn from_raw(
        domain: &ProtectionDomain,
        raw: NonNull<sys::ibv_mr>,
        start: *mut u8,
        kind: MemoryKind,
        access: sys::ibv_access_flags,
    ) -> Self {
        let (raw, domain) = (raw.as_ptr(), domain.clone());
        Self { raw, start, kind, access, withheld: None, owner: None, domain }
    }

    /// Keeps `owner` until the memory is deregistered, and for ever if that fails.
    pub(super) fn keeping(mut self, owner: Owner) -> Self {
        self.owner = Some(owner);
        self
    }

    /// Deregisters the memory and gives back its owner, if that is an `M` and nothing else holds
    /// the registration. After `Some`, the registration is fit only to be dropped.
    pub(super) fn release<M: Any>(self: &mut Arc<Self>) -> Option<M> {
        let only = Arc::get_mut(self)?;
        let is_released = only.owner.as_ref()?.is::<M>() && only.deregister();
        only.owner.take_if(|_| is_released).map(Owner::into_inner)
    }

    fn deregister(&mut self) -> bool {
        // SAFETY: every request in flight and every window holds the registration, so none is left.
        let code = unsafe { (self.domain.device().library().ibv_dereg_mr)(self.raw) };
        if released("deregister memory", code) {
            (self.raw, self.withheld) = (ptr::null_mut(), None);
        }
        self.raw.is_null()
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.start
    }

    #[inline]
    pub(super) fn kind(&self) -> MemoryKind {
        self.kind
    }

    #[inline]
    pub(crate) fn domain(&self) -> &ProtectionDomain {
        &self.domain
    }

    pub(crate) fn as_raw(&self) -> *mut sys::ibv_mr {
        self.raw
    }

    pub(crate) fn allows_windows(&self) -> bool {
        self.access & sys::IBV_ACCESS_MW_BIND != 0
    }

    #[inline]
    pub(super) fn fields(&self) -> &sys::ibv_mr {
        // SAFETY: the structure never changes, and lives until `release` or `drop`, after which
        // nothing uses the registration.
        unsafe { &*self.raw }
    }

    /// What a peer needs in order to reach all of the memory.
    pub(super) fn remote(&self) -> RemoteRegion {
        let &sys::ibv_mr { length, rkey, .. } = self.fields();
        RemoteRegion::new(self.start.expose_provenance() as u64, length, RemoteKey(rkey))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let owner = ManuallyDrop::new(self.owner.take());
        if !self.domain.device().is_inherited() && (self.raw.is_null() || self.deregister()) {
            drop(ManuallyDrop::into_inner(owner));
        } else {
            mem::forget(self.withheld.take());
        }
    }
}

fn check_len(domain: &ProtectionDomain, len: usize) -> Result<()> {
    within("the length of a registration", len, 1, domain.device().info().limits.region_len)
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
