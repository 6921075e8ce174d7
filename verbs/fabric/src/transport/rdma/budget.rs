//! How much memory long messages may lock.
//!
//! The kernel counts per process, so this does too. Transfers get a quarter of `RLIMIT_MEMLOCK`,
//! and lasting registrations another. The other half is left for frames and windows.

use std::fs;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{SysconfVar, sysconf};

use crate::{Error, Result};

/// What memory is locked for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Account {
    Transfers,
    Lasting,
}

impl Account {
    /// Relaxed throughout: it guards no data.
    fn locked(self) -> &'static AtomicUsize {
        static LOCKED: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
        &LOCKED[self as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    limit: usize,
    page: usize,
}

impl Budget {
    pub(super) fn new() -> Self {
        let limit = getrlimit(Resource::RLIMIT_MEMLOCK).ok().filter(|_| !may_lock_anything());
        let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten();
        Self {
            limit: limit.map_or(usize::MAX, |(soft, _)| soft as usize),
            page: page.map_or(64 << 10, |page| page as usize),
        }
    }

    /// The bytes that a sender should register at a time.
    pub(super) fn source_piece(self) -> usize {
        (self.limit / 16).clamp(64 << 10, 16 << 20)
    }

    /// The bytes of one read.
    pub(super) fn read_piece(self) -> usize {
        (self.limit / 32).clamp(64 << 10, 1 << 20)
    }

    /// Counts the pages that `bytes` touch as locked.
    pub(super) fn charge(self, account: Account, bytes: NonNull<[u8]>) -> Result<Charge> {
        let len = (bytes.addr().get() % self.page + bytes.len()).next_multiple_of(self.page);
        let add = |locked: usize| locked.checked_add(len).filter(|&sum| sum <= self.limit / 4);
        match account.locked().fetch_update(Relaxed, Relaxed, add) {
            Ok(_) => Ok(Charge { account, len }),
            Err(locked) => Err(Error::Misuse(format!(
                "cannot lock {len} bytes on top of {locked}: long messages get a quarter of \
                 RLIMIT_MEMLOCK, which is {} bytes; raise it with `ulimit -l`",
                self.limit
            ))),
        }
    }
}

/// Bytes that count as locked until this is dropped.
#[derive(Debug)]
pub(super) struct Charge {
    account: Account,
    len: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.locked().fetch_sub(self.len, Relaxed);
    }
}

/// Whether the process has `CAP_IPC_LOCK` in the first user namespace, the only one that counts.
fn may_lock_anything() -> bool {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let status = read("/proc/self/status");
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let effective = effective.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok());
    effective.is_some_and(|bits| bits & CAP_IPC_LOCK != 0)
        && read("/proc/self/uid_map").split_whitespace().eq(["0", "0", "4294967295"])
}
