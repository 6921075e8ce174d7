//! The processes of a benchmark, and what they tell each other between samples.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use farside_fabric::{Driver, Node, NodeId, Peer, Window};
use farside_msgpass::Comm;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
const THIS_THREAD: Pid = Pid::from_raw(0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// Starts each round, holds the clock and reports.
    Leader,
    Follower,
}

/// A leader and a follower. Only a collective has more followers than one.
pub(crate) struct Pair {
    pub(crate) node: Node,
    pub(crate) role: Role,
    /// The leader, or for the leader its first follower.
    pub(crate) other: NodeId,
    /// All who take part, but ourselves.
    others: Vec<NodeId>,
    /// A window, because an idle endpoint would be polled during the measured waits.
    notes: Window,
    swaps: u64,
    world: Option<Rc<Comm>>,
}

/// Dropping it lets this thread run on all its cores again.
pub(crate) struct Pinned(CpuSet);

impl Pair {
    pub(crate) fn new(node: &Node) -> Result<Self> {
        let size = node.peers().len() + 1;
        ensure!(size == 2, "this benchmark takes 2 processes, and the job has {size}");
        Self::of_everyone(node)
    }

    pub(crate) fn of_everyone(node: &Node) -> Result<Self> {
        Self::with(node, node.peers())
    }

    /// Every other rank sleeps in a barrier of the node until the two join it, and then gets `None`.
    pub(crate) fn of_the_first_two(node: &Node, world: Comm) -> Result<Option<Self>> {
        let Some(other) = 1_u32.checked_sub(world.rank().0) else {
            node.barrier(PATIENCE)?;
            return Ok(None);
        };
        let pair = Self::with(node, vec![world.peer(other)?])?;
        Ok(Some(Self { world: Some(Rc::new(world)), ..pair }))
    }

    fn with(node: &Node, peers: Vec<Peer>) -> Result<Self> {
        let others: Vec<_> = peers.iter().map(|peer| peer.id()).collect();
        let &other = others.iter().min().context("a benchmark takes at least 2 processes")?;
        let role = if node.id() < other { Role::Leader } else { Role::Follower };
        let notes = Window::builder("notes", 3).peers(peers).create(node)?;
        Ok(Self { node: node.clone(), role, other, others, notes, swaps: 0, world: None })
    }

    /// It opens on first use, and serves every size of a sweep, as MPI's does.
    pub(crate) fn world(&mut self) -> Result<Rc<Comm>> {
        Ok(match &self.world {
            Some(world) => world.clone(),
            None => self.world.insert(Rc::new(Comm::world(&self.node)?)).clone(),
        })
    }

    pub(crate) fn has_world(&self) -> bool {
        self.world.is_some()
    }

    /// The driver that any window between the two gets.
    pub(crate) fn driver(&self) -> Result<Driver> {
        Ok(self.notes.transport(self.other)?)
    }

    /// True if the two run under one kernel, and see each other's processes.
    pub(crate) fn is_on_one_host(&mut self) -> Result<bool> {
        let mut host = DefaultHasher::new();
        fs::read("/proc/sys/kernel/random/boot_id")?.hash(&mut host);
        fs::read_link("/proc/self/ns/pid")?.hash(&mut host);
        Ok(self.swap(host.finish())? == host.finish())
    }

    /// Gives the others `ours`, waits for theirs, and returns that of `other`.
    pub(crate) fn swap(&mut self, ours: u64) -> Result<u64> {
        self.swaps += 1;
        // Two slots by turns: another can be at most one swap ahead.
        let (swaps, slot) = (self.swaps, 1 + self.swaps as usize % 2);
        for &other in &self.others {
            for (at, word) in [(slot, ours), (0, swaps)] {
                while !self.notes.write(other, at, &[word])?.is_taken() {}
            }
        }
        self.notes.wait_until(PATIENCE, |notes| {
            let mut inboxes = self.others.iter().map(|&other| notes.inbox(other));
            inboxes.all(|inbox| inbox.is_ok_and(|inbox| inbox[0].load(Acquire) >= swaps))
        })?;
        Ok(self.notes.inbox(self.other)?[slot].load(Acquire))
    }

    /// As `swap`, for as many bytes as the other has.
    pub(crate) fn swap_bytes(&mut self, ours: &[u8]) -> Result<Vec<u8>> {
        ours.iter().map(|&byte| Ok(self.swap(byte.into())? as u8)).collect()
    }

    /// The leader's number, on all.
    pub(crate) fn agree(&mut self, ours: u64) -> Result<u64> {
        let theirs = self.swap(ours)?;
        Ok(if self.role == Role::Leader { ours } else { theirs })
    }

    /// True if there are just two processes, and `pin` keeps them apart.
    pub(crate) fn has_a_core_each(&mut self) -> Result<bool> {
        let core = self.core()? as u64;
        Ok(self.swap(core)? != core && self.others.len() == 1)
    }

    pub(crate) fn pin(&self) -> Result<Pinned> {
        let (before, mut only) = (sched_getaffinity(THIS_THREAD)?, CpuSet::new());
        only.set(self.core()?)?;
        sched_setaffinity(THIS_THREAD, &only)?;
        Ok(Pinned(before))
    }

    /// The processes take the cores that they may use by turns.
    fn core(&self) -> Result<usize> {
        let allowed = sched_getaffinity(THIS_THREAD)?;
        let cores: Vec<_> =
            (0..CpuSet::count()).filter(|&n| allowed.is_set(n) == Ok(true)).collect();
        let rank = self.others.iter().filter(|&&other| other < self.node.id()).count();
        Ok(cores[rank % cores.len()])
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // It fails only if those cores have all been taken away.
        _ = sched_setaffinity(THIS_THREAD, &self.0);
    }
}
