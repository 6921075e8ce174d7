//! Whether anything else in this process could run the program's code.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::Mutex;

use nix::libc;
use nix::unistd::{Pid, getpid, gettid};

use super::others;
use crate::sync::lock;

static RANK_THREADS: Mutex<BTreeSet<Pid>> = Mutex::new(BTreeSet::new());

/// Marks its thread as a rank of a job of threads, or as the one that waits for those.
#[derive(Debug)]
pub struct RankThread(Option<Pid>);

impl RankThread {
    /// Marks the calling thread, until this is dropped.
    pub fn mark() -> Self {
        Self(Some(gettid()).filter(|&id| lock(&RANK_THREADS).insert(id)))
    }
}

impl Drop for RankThread {
    fn drop(&mut self) {
        self.0.inspect(|id| _ = lock(&RANK_THREADS).remove(id));
    }
}

/// Whether no other thread can call into Farside for this rank before this one returns from its wait.
///
/// That is so if each is one of ours that runs none of the program's code, or is parked with no
/// time-out, as an idle pool's are, and no signal handler could wake it. For a [`RankThread`], the
/// other ranks do not count either, nor does the main thread, which is a test harness's.
pub fn is_only_runnable_thread() -> bool {
    // A thread may wake one that we have passed, and then park. The second look would show that.
    let Some(parked) = parked_threads() else { return false };
    parked.is_empty() || has_no_signal_handler() && parked_threads() == Some(parked)
}

/// Whether only what this thread is waiting on can run the program's code: there is
/// [no other thread](is_only_runnable_thread) and no signal handler, and it serves nothing else.
pub fn is_only_thread() -> bool {
    let mut serves_others = false;
    others::for_each(|_| serves_others = true)
        && !serves_others
        && is_only_runnable_thread()
        && has_no_signal_handler()
}

/// The program's other threads, and how often each has gone to sleep. `None` unless all are parked.
fn parked_threads() -> Option<BTreeMap<Pid, String>> {
    const INERT: [&[u8]; 3] = [b"farside-control\n", b"farside-tcp\n", b"farside-backlog\n"];
    let mut excused = Some(lock(&RANK_THREADS).clone()).filter(|ranks| ranks.contains(&gettid()));
    excused.iter_mut().for_each(|ranks| _ = ranks.insert(getpid()));
    let excused = excused.unwrap_or_else(|| [gettid()].into());
    let mut parked = BTreeMap::new();
    for task in fs::read_dir("/proc/self/task").ok()? {
        let (id, task) = task.map(|task| (task.file_name(), task.path())).ok()?;
        let id = Pid::from_raw(id.to_str()?.parse().ok()?);
        if !excused.contains(&id) && !INERT.contains(&&fs::read(task.join("comm")).ok()?[..]) {
            is_parked(&task).filter(|&is_parked| is_parked)?;
            parked.insert(id, status(&task, "voluntary_ctxt_switches:")?);
        }
    }
    Some(parked)
}

/// Whether it waits for ever on a futex that only this process can wake.
fn is_parked(task: &Path) -> Option<bool> {
    let call = fs::read_to_string(task.join("syscall")).ok()?;
    let [number, _, operation, _, timeout, ..] = call.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let operation = u64::from_str_radix(operation.strip_prefix("0x")?, 16).ok()? as i32;
    let waits = [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].map(|it| it | libc::FUTEX_PRIVATE_FLAG);
    Some(
        number.parse() == Ok(libc::SYS_futex)
            && waits.contains(&(operation & !libc::FUTEX_CLOCK_REALTIME))
            && timeout == "0x0",
    )
}

fn has_no_signal_handler() -> bool {
    /// Rust's for a stack overflow, and the two that glibc keeps for its threads.
    const RUNTIMES: [i32; 4] = [libc::SIGSEGV, libc::SIGBUS, 32, 33];
    let caught = status(Path::new("/proc/self"), "SigCgt:");
    let caught = caught.and_then(|bits| u64::from_str_radix(&bits, 16).ok());
    caught.map(|bits| RUNTIMES.iter().fold(bits, |bits, signal| bits & !(1 << (signal - 1))))
        == Some(0)
}

fn status(task: &Path, field: &str) -> Option<String> {
    let status = fs::read(task.join("status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.trim().to_owned()))
}
