//! Zeroed pages, ordinary or huge, that child processes do not get.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fs, io};

use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw};
use nix::libc::{EFAULT, ENOMEM};

use crate::error::within;
use crate::{Error, ProcessBound, Result};

/// Zeroed memory in huge pages of the system's default size, which spare a device's address cache.
///
/// The pages come from those that an administrator has reserved. Child processes do not get them.
///
/// ```
/// # use farside_verbs::*;
/// # fn f(domain: ProtectionDomain) -> Result<()> {
/// let buffer = domain.register(HugePages::new(64 << 20)?)?;
/// let region = domain.expose_owned(HugePages::new(64 << 20)?, RemoteAccess::READ)?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[doc(alias = "MAP_HUGETLB", alias = "hugetlbfs")]
pub struct HugePages(ProcessBound<MmapMut>);

impl HugePages {
    /// Maps `len` bytes, rounded up to whole pages. It never falls back to ordinary pages.
    pub fn new(len: usize) -> Result<Self> {
        const ACTION: &str = "map huge pages";
        within("the length of a mapping", len, 1, isize::MAX as usize)?;
        let page_size = default_huge_page_size().map_err(|cause| Error::system(ACTION, cause))?;
        let pages = len.div_ceil(page_size);
        let explain = |cause: io::Error| match cause.raw_os_error() {
            Some(ENOMEM | EFAULT) => Error::NoHugePages { pages, page_size },
            _ => Error::system(ACTION, cause),
        };
        let mapping =
            MmapOptions::new().len(pages * page_size).huge(None).map_anon().map_err(explain)?;
        // Even a kernel that copies pinned pages would need spare huge pages for each fork.
        mapping.advise(Advice::DontFork).map_err(kept_from_children)?;
        // A container's limit shows only when a page is touched, as SIGBUS. Since Linux 5.14 this
        // finds it beforehand.
        match mapping.advise(Advice::PopulateWrite) {
            Err(cause) if cause.kind() != io::ErrorKind::InvalidInput => Err(explain(cause)),
            _ => Ok(Self(ProcessBound::new(mapping))),
        }
    }
}

impl Deref for HugePages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for HugePages {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl AsMut<[u8]> for HugePages {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

fn default_huge_page_size() -> io::Result<usize> {
    let kibibytes = |line: &str| {
        line.strip_prefix("Hugepagesize:")?.strip_suffix("kB")?.trim().parse::<usize>().ok()
    };
    let size = fs::read_to_string("/proc/meminfo")?.lines().find_map(kibibytes);
    let lacking = || io::Error::other("this kernel has none; use ordinary memory");
    size.filter(|&size| size != 0).map(|size| size << 10).ok_or_else(lacking)
}

/// The ordinary pages behind memory that the library allocates.
pub(super) struct Pages(MmapRaw);

impl Pages {
    pub(super) fn map(len: usize) -> Result<Self> {
        let pages = MmapOptions::new().len(len).map_anon().map(MmapRaw::from);
        let pages = pages.map_err(|cause| Error::system("map memory to register", cause))?;
        pages.advise(Advice::DontFork).map_err(kept_from_children)?;
        Ok(Self(pages))
    }

    pub(super) fn memory(&self) -> NonNull<[u8]> {
        let start = NonNull::new(self.0.as_mut_ptr()).expect("no mapping starts at zero");
        NonNull::slice_from_raw_parts(start, self.0.len())
    }
}

fn kept_from_children(cause: io::Error) -> Error {
    Error::system("keep memory from children", cause)
}
