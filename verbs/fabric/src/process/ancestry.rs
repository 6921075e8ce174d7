//! The processes that this one descends from, as `/proc` shows them.

use std::os::unix::ffi::OsStrExt;
use std::{env, fs, iter};

/// The ids of a process's ancestors, from its parent's on.
pub(crate) fn ancestors_of(pid: u32) -> impl Iterator<Item = u32> {
    iter::successors(parent_of(&pid.to_string()), |pid| parent_of(&pid.to_string()))
}

/// The same for this process.
pub(crate) fn ancestors() -> impl Iterator<Item = u32> {
    iter::successors(parent_of("self"), |pid| parent_of(&pid.to_string()))
}

fn parent_of(process: &str) -> Option<u32> {
    const PARENT: usize = 4;
    stat_field(process, PARENT)?.parse().ok().filter(|&parent| parent != 0)
}

/// When a process started, in clock ticks after boot.
pub(crate) fn start_time(pid: u32) -> Option<String> {
    const START_TIME: usize = 22;
    stat_field(&pid.to_string(), START_TIME)
}

/// Whether a process was started with the values that we have for those of `names` that are set.
pub(crate) fn shares_variables(pid: u32, names: &[&str]) -> bool {
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let entry = |name: &&str| Some([name.as_bytes(), b"=", env::var_os(name)?.as_bytes()].concat());
    let is_theirs = |ours: Vec<u8>| environment.split(|&byte| byte == 0).any(|it| it == ours);
    names.iter().filter_map(entry).all(is_theirs)
}

/// A field of `/proc/PID/stat` from the third on, numbered as in proc(5).
fn stat_field(process: &str, number: usize) -> Option<String> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The second is the program's name in brackets, and may hold anything.
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit_once(") ")?.1.split(' ').nth(number - 3).map(str::to_owned)
}
