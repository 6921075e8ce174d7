//! What a forked child gets of its parent's nodes: errors, and none of their sockets.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeSet;
use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{
    Mutex, MutexGuard, Once, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard,
};

use farside_verbs::Origin;
use nix::libc;
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::{Error, Result, lock};

/// What a forked child is told when it uses something of its parent's.
pub const INHERITED: &str = "this process is a forked child, and the node, with all that was \
                             opened on it, is its parent's; start a node of your own";

/// Fails in a forked child of the process `origin`.
#[inline]
pub fn check_origin(origin: Origin) -> Result<()> {
    if origin.is_inherited() { Err(Error::Misuse(INHERITED.to_owned())) } else { Ok(()) }
}

static FORKS_HELD_OFF: RwLock<()> = RwLock::new(());
static SOCKETS: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

type Guards = (RwLockWriteGuard<'static, ()>, MutexGuard<'static, BTreeSet<RawFd>>);

// It has no destructor, so that it is still there for a fork in an exit handler.
thread_local!(static DURING_FORK: Cell<Option<ManuallyDrop<Guards>>> = const { Cell::new(None) });

/// No thread forks while this is held, so a child never finds locked what is locked under it.
pub(crate) fn hold_off_forks() -> RwLockReadGuard<'static, ()> {
    FORKS_HELD_OFF.read().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    let others = FORKS_HELD_OFF.write().unwrap_or_else(PoisonError::into_inner);
    DURING_FORK.set(Some(ManuallyDrop::new((others, lock(&SOCKETS)))));
}

extern "C" fn in_parent() {
    drop(DURING_FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    crate::progress::forget_this_thread();
    let Some((_others, mut sockets)) = DURING_FORK.take().map(ManuallyDrop::into_inner) else {
        return;
    };
    // A placeholder keeps each number taken, since the child has a copy of its owner.
    if let Ok(placeholder) = EventFd::from_flags(EfdFlags::EFD_CLOEXEC) {
        for &socket in &*sockets {
            // SAFETY: the descriptor is open, and its owner is never used in this process.
            unsafe { libc::dup3(placeholder.as_raw_fd(), socket, libc::O_CLOEXEC) };
        }
    }
    // Not freed: an allocator may not work yet in a child.
    mem::forget(mem::take(&mut *sockets));
}

/// A socket that a forked child does not get, as with POSIX's `O_CLOFORK`, which Linux lacks.
///
/// A child that lived on would keep a listener's address taken, and hide our death from the peers.
#[derive(Debug)]
pub(crate) struct CloseOnFork<S: AsFd = OwnedFd>(S);

impl<S: AsFd> CloseOnFork<S> {
    pub(crate) fn new(socket: S) -> Self {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the child's handler makes only system calls, and releases locks that it holds.
            let code =
                unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
            assert_eq!(code, 0, "no memory for a fork handler");
        });
        lock(&SOCKETS).insert(socket.as_fd().as_raw_fd());
        Self(socket)
    }
}

impl<S: AsFd> Deref for CloseOnFork<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.0
    }
}

impl<S: AsFd> AsFd for CloseOnFork<S> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<S: AsFd> Drop for CloseOnFork<S> {
    fn drop(&mut self) {
        lock(&SOCKETS).remove(&self.0.as_fd().as_raw_fd());
    }
}

/// A global that starts afresh in a forked child, which may have found its parent's locked.
pub(crate) struct PerProcess<T>(OnceLock<Box<(Origin, Mutex<T>, Self)>>);

impl<T: Default> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        let fresh = || Box::new((Origin::here(), Mutex::default(), Self::new()));
        let (origin, value, of_descendants) = &**self.0.get_or_init(fresh);
        if origin.is_inherited() { of_descendants.lock() } else { lock(value) }
    }
}
