//! Telling what a process made from what it inherited through `fork`.
//!
//! A child has copies of its parent's handles, but the queues, sockets and shared pages behind them
//! are still the parent's, and the threads that served them are gone. So it must neither use them
//! nor release them.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use nix::libc;

/// How many forks lie behind this process. It changes only while a child has a single thread.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made. Comparing takes a load, and no system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin(u32);

impl Origin {
    /// This process.
    pub fn here() -> Self {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Relaxed);
        }

        static COUNTING: Once = Once::new();
        COUNTING.call_once(|| {
            // SAFETY: the handler only adds to an atomic.
            let code = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
            assert_eq!(code, 0, "no memory for a fork handler");
        });
        Self(FORKS.load(Relaxed))
    }

    /// Whether that was an ancestor of this process.
    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

/// A value that is dropped only in the process that made it. A forked child leaks its copy.
#[derive(Debug)]
pub struct ProcessBound<T> {
    value: ManuallyDrop<T>,
    origin: Origin,
}

impl<T> ProcessBound<T> {
    /// Binds `value` to this process.
    pub fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), origin: Origin::here() }
    }

    /// Where it was made.
    #[inline]
    pub fn origin(&self) -> Origin {
        self.origin
    }
}

impl<T> Deref for ProcessBound<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for ProcessBound<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> Drop for ProcessBound<T> {
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            // SAFETY: the value is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}
