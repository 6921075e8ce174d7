//! Whether shared memory can be had. Asked for too much, Linux kills rather than refuses.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit};

/// A memfd counts as a file, and growing one past the limit raises `SIGXFSZ`.
pub(super) fn check_file_size(length: u64) -> io::Result<()> {
    let (limit, _) = getrlimit(Resource::RLIMIT_FSIZE)?;
    if length > limit {
        let cause = format!("RLIMIT_FSIZE is {limit} bytes; raise it with `ulimit -f`");
        return Err(io::Error::new(ErrorKind::FileTooLarge, cause));
    }
    Ok(())
}

/// Refuses what clearly does not fit. Others allocate too, so this cannot promise that it does.
pub(super) fn check_memory(length: u64) -> io::Result<()> {
    // Reading the limits would cost more than so small an allocation.
    const ALWAYS_FITS: u64 = 1 << 20;
    let refuse = |cause: String| Err(io::Error::new(ErrorKind::OutOfMemory, cause));
    if length <= ALWAYS_FITS {
        Ok(())
    } else if let Some(free) = available().filter(|&free| length > free) {
        refuse(format!("this host has only {} MiB available; ask for less", free >> 20))
    } else if let Some(limit) = group_limit().filter(|&limit| length > limit) {
        refuse(format!("the control group's memory.max is {} MiB; raise it", limit >> 20))
    } else if length > isize::MAX as u64 / 2 {
        refuse("no address space is so large; ask for less".to_owned())
    } else {
        Ok(())
    }
}

fn available() -> Option<u64> {
    let table = fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = |name| {
        let value = table.lines().find_map(|line| line.strip_prefix(name))?;
        value.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    };
    Some((kibibytes("MemAvailable:")? + kibibytes("SwapFree:")?) << 10)
}

/// The tightest limit on the version 2 control groups that hold this process.
fn group_limit() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let group = Path::new(groups.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let limit = |group| {
        let file = Path::new("/sys/fs/cgroup").join(group).join("memory.max");
        fs::read_to_string(file).ok()?.trim().parse().ok()
    };
    group.ancestors().filter_map(limit).min()
}
