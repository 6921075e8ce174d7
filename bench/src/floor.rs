//! A ping-pong on two bare cache lines, one for each direction, with no library in between.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use farside_fabric::{Node, NodeId};
use memmap2::MmapRaw;
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::cases::Workload;
use crate::pair::{Pair, Role};

/// Two lines, because processors fetch lines in pairs.
const BLOCK_BYTES: usize = 128;
/// A line's latency depends on its address, so each run takes the next two of these.
const BLOCKS: usize = 126;

pub(crate) struct Floor {
    mapping: MmapRaw,
    node: Node,
    other: NodeId,
    role: Role,
    runs: usize,
    count: u64,
}

impl Floor {
    /// Both processes must be on one host, and on different cores.
    pub(crate) fn new(pair: &mut Pair) -> Result<Self> {
        let ours = File::from(memfd_create("floor", MFdFlags::MFD_CLOEXEC)?);
        ours.set_len((BLOCKS * BLOCK_BYTES) as u64)?;
        let pid = pair.agree(std::process::id().into())?;
        let descriptor = pair.agree(ours.as_raw_fd() as u64)?;
        let path = format!("/proc/{pid}/fd/{descriptor}");
        let leaders = File::options().read(true).write(true).open(&path).context(path)?;
        // Keeps the leader's descriptor open until the follower has its own.
        pair.swap(0)?;
        let (node, other, role) = (pair.node.clone(), pair.other, pair.role);
        Ok(Self { mapping: MmapRaw::map_raw(&leaders)?, node, other, role, runs: 0, count: 0 })
    }

    fn line(&self, block: usize) -> &AtomicU64 {
        let offset = block % BLOCKS * BLOCK_BYTES;
        assert!(offset + BLOCK_BYTES <= self.mapping.len());
        // SAFETY: the word is aligned and inside the mapping, and both processes use it atomically.
        unsafe { AtomicU64::from_ptr(self.mapping.as_mut_ptr().add(offset).cast()) }
    }

    #[inline]
    fn spin_until(&self, line: &AtomicU64, count: u64) -> Result<()> {
        while !(0..1 << 24).any(|_| line.load(Ordering::Acquire) == count) {
            self.node.peer(self.other)?;
        }
        Ok(())
    }
}

impl Workload for Floor {
    fn run(&mut self, rounds: u64) -> Result<()> {
        let (ping, pong) = (self.line(2 * self.runs), self.line(2 * self.runs + 1));
        for count in self.count + 1..=self.count + rounds {
            if self.role == Role::Leader {
                ping.store(count, Ordering::Release);
                self.spin_until(pong, count)?;
            } else {
                self.spin_until(ping, count)?;
                pong.store(count, Ordering::Release);
            }
        }
        self.runs += 1;
        self.count += rounds;
        Ok(())
    }

    fn transport(&self) -> String {
        "shm".to_owned()
    }
}
