//! A full fence on every thread of this process, paid for by the one that asks.
//!
//! Memory safety rests on this, so it uses `membarrier`'s private command. The global one, which
//! the shared-memory doorbell uses, can pass a core over.

use std::sync::atomic::{Ordering, fence};
use std::sync::{LazyLock, Once};

use nix::libc;

use crate::membarrier::membarrier;
use crate::text::warn;

/// False where a sandbox refuses the call.
pub(super) fn is_available() -> bool {
    static REGISTERED: LazyLock<bool> =
        LazyLock::new(|| membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED));
    *REGISTERED
}

/// Pairs with a compiler fence on any other thread. False if the kernel is short of memory, or a
/// sandbox has closed since.
#[must_use]
pub(super) fn heavy() -> bool {
    fence(Ordering::SeqCst);
    let has_run = membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    if !has_run {
        let cause = std::io::Error::last_os_error();
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            warn(format_args!("membarrier failed, so nothing can pass between threads: {cause}"));
        });
    }
    has_run
}

/// Registers this process, which takes milliseconds once it has a second thread.
pub(crate) fn prepare_threads() {
    is_available();
}
