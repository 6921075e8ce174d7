//! A full fence on every thread of this process, paid for by the one that asks.
//!
//! Memory safety rests on this, so it uses `membarrier`'s private command. The global one can
//! pass a core over, as `shm/barrier.rs` tells.

use std::sync::atomic::{Ordering, compiler_fence, fence};
use std::sync::{LazyLock, Once};

use nix::libc;

use crate::membarrier::membarrier;
use crate::text::warn;

/// How a thread that only has a compiler fence is made to run a real one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fences {
    /// By whoever needs it to.
    OnDemand,
    /// It cannot be, since a sandbox refuses the call. Each thread runs its own.
    Own,
}

impl Fences {
    /// The first call takes milliseconds once the process has a second thread, so make it early.
    pub(super) fn of_this_process() -> Self {
        static REGISTERED: LazyLock<bool> =
            LazyLock::new(|| membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED));
        if *REGISTERED { Self::OnDemand } else { Self::Own }
    }

    /// The side that runs often.
    #[inline(always)]
    pub(super) fn light(self) {
        match self {
            Self::OnDemand => compiler_fence(Ordering::SeqCst),
            Self::Own => fence(Ordering::SeqCst),
        }
    }

    /// The other side. False if the kernel is short of memory, or a sandbox has closed since.
    #[must_use]
    pub(super) fn heavy(self) -> bool {
        fence(Ordering::SeqCst);
        let has_run = self == Self::Own || membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
        if !has_run {
            let cause = std::io::Error::last_os_error();
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                warn(format_args!(
                    "membarrier failed, so nothing can pass between threads: {cause}"
                ));
            });
        }
        has_run
    }
}

/// Registers this process, which is quick only before it has a second thread.
pub(crate) fn prepare_threads() {
    Fences::of_this_process();
}
