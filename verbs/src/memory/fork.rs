//! Keeping registered pages with the parent when a process forks.
//!
//! A fork shares pages until either side writes, and the writer gets the copy. If that is the
//! parent, its device goes on using pages that only the child has. Since Linux 5.12 a fork copies
//! pinned pages at once. Before that, they must be left out of the child, and only whole pages can
//! be: a page of the heap also holds things that the child needs. libibverbs does the same on any
//! kernel if a variable tells it to, and rounds out to pages, so there too we take only whole ones.

use std::env;
use std::ptr::NonNull;
use std::sync::LazyLock;

use nix::sys::mman::{MmapAdvise, madvise};
use nix::unistd::{SysconfVar, sysconf};

use crate::{Device, Error, Result, sys};

/// What tells libibverbs to withhold pages itself.
const VARIABLES: [&str; 2] = ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE"];

/// Pages that children do not get, until this is dropped.
#[derive(Debug)]
pub(super) struct Withheld(NonNull<[u8]>);

impl Withheld {
    /// Withholds `memory`, unless the kernel or libibverbs sees to it.
    ///
    /// # Safety
    ///
    /// `memory` stays allocated until the result is dropped.
    pub(super) unsafe fn if_needed(device: &Device, memory: NonNull<[u8]>) -> Result<Option<Self>> {
        static IS_TOLD: LazyLock<bool> =
            LazyLock::new(|| VARIABLES.iter().any(|name| env::var_os(name).is_some()));
        // SAFETY: the function has no preconditions.
        let status = unsafe { (device.library().ibv_is_fork_initialized)() };
        let name = &device.info().name;
        match status {
            sys::IBV_FORK_UNNEEDED if !*IS_TOLD => {}
            sys::IBV_FORK_UNNEEDED => {
                check_whole(name, memory, "unset RDMAV_FORK_SAFE and IBV_FORK_SAFE")?;
            }
            _ => check_whole(name, memory, "run Linux 5.12 or later")?,
        }
        // SAFETY: the caller keeps the memory.
        (status == sys::IBV_FORK_DISABLED).then(|| unsafe { Self::new(memory) }).transpose()
    }

    /// # Safety
    ///
    /// As for [`if_needed`](Self::if_needed).
    unsafe fn new(memory: NonNull<[u8]>) -> Result<Self> {
        // SAFETY: the advice changes nothing in this process.
        unsafe { madvise(memory.cast(), memory.len(), MmapAdvise::MADV_DONTFORK) }
            .map_err(|errno| Error::system("keep memory from children", errno))?;
        Ok(Self(memory))
    }
}

/// Lets children have the pages round memory that has just been registered. If another library has
/// called `ibv_fork_init`, libibverbs has withheld them, and has no way of saying so.
pub(super) fn share_neighbours(memory: NonNull<[u8]>) {
    let pages = pages_of(memory);
    if pages.len() != memory.len() {
        // SAFETY: the advice changes nothing in this process.
        let _ = unsafe { madvise(pages.cast(), pages.len(), MmapAdvise::MADV_DOFORK) };
    }
}

fn pages_of(memory: NonNull<[u8]>) -> NonNull<[u8]> {
    let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("Linux has pages") as usize;
    let before = memory.addr().get() % page;
    let start = NonNull::new(memory.cast::<u8>().as_ptr().wrapping_sub(before));
    let start = start.expect("no memory lies in the first page");
    NonNull::slice_from_raw_parts(start, (before + memory.len()).next_multiple_of(page))
}

fn check_whole(device: &str, memory: NonNull<[u8]>, cure: &str) -> Result<()> {
    if pages_of(memory).len() == memory.len() {
        return Ok(());
    }
    Err(Error::Unsupported {
        feature: "registering your own memory in parts of pages",
        device: device.into(),
        reason: format!(
            "its pages would be kept from child processes, with all else that they hold; \
             register whole pages, use `ProtectionDomain::buffer`, or {cure}"
        ),
    })
}

impl Drop for Withheld {
    fn drop(&mut self) {
        // SAFETY: the advice changes nothing in this process.
        if let Err(errno) = unsafe { madvise(self.0.cast(), self.0.len(), MmapAdvise::MADV_DOFORK) }
        {
            tracing::warn!("cannot let children have deregistered memory again: {errno}");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use memmap2::MmapMut;
    use nix::sys::mman::{MsFlags, msync};

    use super::super::pages::Pages;
    use super::*;

    /// Whole pages of any size that Linux has.
    const LEN: usize = 256 << 10;

    fn a_child_has(memory: NonNull<[u8]>) -> bool {
        let address = memory.addr();
        let mut child = Command::new("true");
        // SAFETY: the closure makes one system call, which only looks whether a page is mapped.
        unsafe {
            child.pre_exec(move || {
                Ok(msync(NonNull::dangling().with_addr(address), 1, MsFlags::MS_ASYNC)?)
            });
        }
        child.status().is_ok()
    }

    #[test]
    fn children_lack_whole_pages_just_while_they_are_withheld() {
        let mut mapping = MmapMut::map_anon(LEN).unwrap();
        let memory = NonNull::from(&mut mapping[..]);
        // SAFETY: the mapping outlives the guard.
        let withheld = unsafe { Withheld::new(memory) }.unwrap();
        assert!(!a_child_has(memory));
        drop(withheld);
        assert!(a_child_has(memory));
    }

    #[test]
    fn part_of_a_page_is_refused_with_the_cure() {
        let mut mapping = MmapMut::map_anon(2 * LEN).unwrap();
        for range in [16..LEN + 16, 0..LEN - 1] {
            let memory = NonNull::from(&mut mapping[range]);
            let error = check_whole("a", memory, "do this").unwrap_err();
            assert!(error.to_string().ends_with("or do this"), "{error}");
        }
    }

    #[test]
    fn children_never_have_the_pages_that_the_library_maps() {
        let pages = Pages::map(100).unwrap();
        assert!(!a_child_has(pages.memory()));
    }
}
