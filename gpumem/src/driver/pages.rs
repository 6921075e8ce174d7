//! Host memory, straight from the system.

use std::alloc::{self, Layout};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::{self, NonNull};

use nix::sys::mman::{MapFlags, ProtFlags, mlock, mmap_anonymous, munmap};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{SysconfVar, sysconf};

use super::{ALIGNMENT, Address, Refusal};
use crate::{Error, Result};

/// Below this, ordinary memory comes from the program's allocator, and not as pages of its own.
const SMALL: usize = 64 << 10;

pub(crate) fn page_size() -> Result<usize> {
    let size = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().and_then(|it| it.try_into().ok());
    size.ok_or_else(|| Error::driver("find the size of a page", "the system does not say"))
}

fn small(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes, ALIGNMENT).ok().filter(|_| (1..SMALL).contains(&bytes))
}

/// Zeroed memory for [`Kind::Host`](crate::Kind::Host).
pub(crate) fn allocate(bytes: usize) -> Result<Address, Refusal> {
    let Some(layout) = small(bytes) else { return map(bytes) };
    // SAFETY: the size is not zero.
    let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
    let start = start.ok_or_else(|| Refusal::Exhausted("the host has no more".to_owned()))?;
    Ok(start.as_ptr().expose_provenance())
}

/// # Safety
///
/// It came from [`allocate`], and nothing uses it any more.
pub(crate) unsafe fn free(memory: Range<Address>) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe {
        let Some(layout) = small(memory.len()) else { return unmap(memory) };
        alloc::dealloc(ptr::with_exposed_provenance_mut(memory.start), layout);
    }
    Ok(())
}

/// Zeroed pages.
pub(super) fn map(bytes: usize) -> Result<Address, Refusal> {
    let length = NonZeroUsize::new(bytes).unwrap_or(NonZeroUsize::MIN);
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: the system chooses an address that is not in use.
    let start = unsafe { mmap_anonymous(None, length, access, MapFlags::MAP_PRIVATE) };
    let start = start.map_err(|error| Refusal::Exhausted(format!("the host refuses ({error})")))?;
    Ok(start.as_ptr().expose_provenance())
}

/// Zeroed pages that are never swapped out. [`unmap`] frees them.
pub(super) fn map_locked(bytes: usize) -> Result<Address, Refusal> {
    let start = map(bytes)?;
    // SAFETY: they have just been mapped.
    let Err(error) = (unsafe { mlock(pointer(start), bytes) }) else { return Ok(start) };
    // SAFETY: nobody else has seen them.
    unsafe { unmap(start..start + bytes) }?;
    let limit = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(0, |(soft, _)| soft);
    Err(Refusal::Exhausted(format!(
        "the pages cannot be locked ({error}); RLIMIT_MEMLOCK is {limit} bytes, and `ulimit -l` \
         raises it"
    )))
}

/// # Safety
///
/// It came from [`map`], and nothing uses it any more.
pub(crate) unsafe fn unmap(memory: Range<Address>) -> Result<()> {
    // SAFETY: as the caller promises.
    let unmapped = unsafe { munmap(pointer(memory.start), memory.len().max(1)) };
    unmapped.map_err(|error| Error::driver("unmap host memory", error))
}

fn pointer(address: Address) -> NonNull<std::ffi::c_void> {
    NonNull::new(ptr::with_exposed_provenance_mut(address)).expect("a mapping is never at zero")
}

/// # Safety
///
/// Both are host memory, do not overlap, and are not in use.
pub(crate) unsafe fn copy(to: Address, from: Address, bytes: usize) {
    let to = ptr::with_exposed_provenance_mut::<u8>(to);
    // SAFETY: as the caller promises.
    unsafe { to.copy_from_nonoverlapping(ptr::with_exposed_provenance(from), bytes) };
}

/// # Safety
///
/// It is initialised host memory, a whole number of patterns long, and not in use.
pub(crate) unsafe fn fill(memory: Range<Address>, pattern: &[u8]) {
    let start = ptr::with_exposed_provenance_mut::<u8>(memory.start);
    // SAFETY: as the caller promises.
    let bytes = unsafe { std::slice::from_raw_parts_mut(start, memory.len()) };
    if let [byte] = pattern {
        return bytes.fill(*byte);
    }
    bytes[..pattern.len()].copy_from_slice(pattern);
    let mut filled = pattern.len();
    while filled < bytes.len() {
        let more = filled.min(bytes.len() - filled);
        bytes.copy_within(..more, filled);
        filled += more;
    }
}
