//! Lets a thread that waits on one table or endpoint keep its others moving.
//!
//! Each belongs to the thread that used it last. That thread uses it with no lock, and reaches it
//! from any wait through a thread-local list. Only a change of thread, and the waits, take the
//! `handover` lock.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, TryLockError, Weak};

use super::{Poller, Sleeper};
use crate::lock;

/// Something with work to do even while its owner waits for something else.
pub trait Serve: Sleeper + Send + 'static {
    /// Whether it has, or could get, such work.
    fn wants_service(&self) -> bool;

    /// Does some of it without blocking. True if anything moved.
    fn serve(&mut self) -> bool;

    /// Its descriptor, in a form that outlives it.
    fn poller(&self) -> &Poller;
}

/// Owns a `T`, and lends it to the waits of the thread that last borrowed it.
pub struct Served<T: Serve> {
    slot: Arc<Slot<T>>,
    /// One thread at a time: `Send`, but not `Sync`.
    not_sync: PhantomData<Cell<()>>,
}

struct Slot<T> {
    /// Changes only under `handover`, and only on the thread that holds the `Served`.
    owner: AtomicU64,
    handover: Mutex<()>,
    /// Empty once the `Served` is dropped.
    value: RefCell<Option<T>>,
}

// SAFETY: only the thread named in `owner` touches `value`, and it does so either through the
// `Served` or under `handover`. To become the owner another thread needs both: the `Served`, which
// cannot move while a borrow of it lives and is not `Sync`, and the lock.
unsafe impl<T: Send> Sync for Slot<T> {}

thread_local! {
    /// Zero until the thread first owns something. Never reused, unlike an address.
    static THREAD: Cell<u64> = const { Cell::new(0) };
    static OWNED: RefCell<Vec<Weak<dyn Visit>>> = const { RefCell::new(Vec::new()) };
}

impl<T: Serve> Served<T> {
    /// Gives `value` to the calling thread.
    pub fn new(value: T) -> Self {
        let slot = Slot {
            owner: AtomicU64::new(u64::MAX),
            handover: Mutex::new(()),
            value: RefCell::new(Some(value)),
        };
        let served = Self { slot: Arc::new(slot), not_sync: PhantomData };
        served.take_over();
        served
    }

    /// `None` if this thread is already changing the value further up its stack.
    #[inline]
    pub fn borrow(&self) -> Option<Ref<'_, T>> {
        Ref::filter_map(self.cell().try_borrow().ok()?, Option::as_ref).ok()
    }

    /// `None` if this thread is already using the value further up its stack.
    #[inline]
    pub fn borrow_mut(&self) -> Option<RefMut<'_, T>> {
        RefMut::filter_map(self.cell().try_borrow_mut().ok()?, Option::as_mut).ok()
    }

    #[inline]
    fn cell(&self) -> &RefCell<Option<T>> {
        // Relaxed: `owner` travels with the `Served`, and whatever moved that has synchronised.
        if self.slot.owner.load(Ordering::Relaxed) != THREAD.get() {
            self.take_over();
        }
        &self.slot.value
    }

    #[cold]
    fn take_over(&self) {
        static THREADS: AtomicU64 = AtomicU64::new(1);
        if THREAD.get() == 0 {
            THREAD.set(THREADS.fetch_add(1, Ordering::Relaxed));
        }
        let handover = lock(&self.slot.handover);
        self.slot.owner.store(THREAD.get(), Ordering::Relaxed);
        drop(handover);

        let slot: Weak<dyn Visit> = Arc::<Slot<T>>::downgrade(&self.slot);
        // A thread whose locals are being destroyed has no list, and serves nothing.
        let _ = OWNED.try_with(|owned| {
            let mut owned = owned.borrow_mut();
            owned.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&slot));
            owned.push(slot);
        });
    }
}

impl<T: Serve> Drop for Served<T> {
    fn drop(&mut self) {
        // Drop the value here and now, not on whichever thread lets go of the slot last.
        let value = self.cell().try_borrow_mut().ok().and_then(|mut value| value.take());
        drop(value);
    }
}

impl<T: Serve> fmt::Debug for Served<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Served").finish_non_exhaustive()
    }
}

trait Visit {
    fn visit(&self, action: &mut dyn FnMut(&mut dyn Serve));
}

impl<T: Serve> Visit for Slot<T> {
    fn visit(&self, action: &mut dyn FnMut(&mut dyn Serve)) {
        let ours = || self.owner.load(Ordering::Relaxed) == THREAD.get();
        if !ours() {
            return;
        }
        let _handover = match self.handover.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            // It is moving to another thread, or being served further up this one's stack.
            Err(TryLockError::WouldBlock) => return,
        };
        if ours()
            && let Ok(mut value) = self.value.try_borrow_mut()
            && let Some(value) = value.as_mut().filter(|value| value.wants_service())
        {
            action(value);
        }
    }
}

/// Visits what this thread owns, is not using just now, and wants service.
pub(super) fn for_each_other(mut action: impl FnMut(&mut dyn Serve)) {
    // By index, because `action` runs users' handlers, which may add to the list.
    let nth = |n| OWNED.try_with(|owned| owned.borrow().get(n).map(Weak::upgrade)).ok().flatten();
    (0..).map_while(nth).flatten().for_each(|slot| slot.visit(&mut action));
}

#[cfg(test)]
mod tests {
    use std::os::fd::{AsFd, BorrowedFd};
    use std::thread;

    use super::*;
    use crate::Sleep;

    struct Tally(u32, Poller);

    impl Sleeper for Tally {
        fn arm(&mut self) -> Sleep {
            Sleep::UntilWoken
        }
        fn disarm(&mut self) {}
        fn descriptor(&self) -> BorrowedFd<'_> {
            self.1.as_fd()
        }
    }

    impl Serve for Tally {
        fn wants_service(&self) -> bool {
            true
        }
        fn serve(&mut self) -> bool {
            self.0 += 1;
            true
        }
        fn poller(&self) -> &Poller {
            &self.1
        }
    }

    fn serve_all() {
        for_each_other(|other| assert!(other.serve()));
    }

    #[test]
    fn a_value_is_served_unless_it_is_borrowed() {
        let served = Served::new(Tally(0, Poller::new().unwrap()));
        serve_all();
        let borrowed = served.borrow().unwrap();
        serve_all();
        assert_eq!(borrowed.0, 1);
        assert!(served.borrow_mut().is_none());
    }

    #[test]
    fn a_value_is_served_by_the_thread_that_used_it_last() {
        let served = Served::new(Tally(0, Poller::new().unwrap()));
        let used_elsewhere = thread::spawn(move || {
            serve_all();
            assert_eq!(served.borrow().unwrap().0, 0);
            serve_all();
            served
        });
        let served = used_elsewhere.join().unwrap();
        serve_all();
        assert_eq!(served.borrow().unwrap().0, 1);
        serve_all();
        assert_eq!(served.borrow().unwrap().0, 2);
    }
}
