//! A full fence whose cost falls on one side.
//!
//! A sender stores a frame and then loads the sleeper's flag; the sleeper stores its flag and then
//! looks for frames. One of them must see the other's store, which takes a full fence on both
//! sides. `membarrier` lets the sleeper run the sender's fence for it.
//!
//! Since Linux 5.4 the global command can pass a core over, after a thread has ended there or while
//! the process registers. So it is trusted to be prompt, but not to be sure: each caller also looks
//! again once a store would have left any processor by itself.

use std::sync::atomic::{AtomicU64, Ordering, compiler_fence};

use nix::libc;

use super::word::Word;
use crate::membarrier::{membarrier, register_process};

/// The side that runs often.
#[derive(Clone, Copy, Debug)]
pub(super) struct LightBarrier {
    /// Sandboxes may refuse `membarrier` to either process.
    pub(super) both_registered: bool,
}

impl LightBarrier {
    #[inline]
    pub(super) fn pass<W: Word>(self) {
        if self.both_registered {
            compiler_fence(Ordering::SeqCst);
        } else {
            W::fence(Ordering::SeqCst);
        }
    }
}

/// The side that runs before a sleep or a fence. One call serves every link of the process.
pub(crate) fn heavy_barrier() {
    heavy_barrier_of::<AtomicU64>(register_process());
}

pub(super) fn heavy_barrier_of<W: Word>(registered: bool) {
    W::fence(Ordering::SeqCst);
    if registered {
        // The caller's second look also covers a failure.
        membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED);
    }
}
