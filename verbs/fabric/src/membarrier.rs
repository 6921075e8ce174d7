//! Linux's `membarrier`, which runs a full fence on other cores.

#![allow(unsafe_code)]

use std::sync::LazyLock;

use nix::libc;

/// Runs one of its commands. False if that failed.
pub(crate) fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Whether other processes can run this one's fences.
///
/// The first call takes milliseconds once the process has a second thread, so make it early.
pub(crate) fn register_process() -> bool {
    static REGISTERED: LazyLock<bool> =
        LazyLock::new(|| membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED));
    *REGISTERED
}
