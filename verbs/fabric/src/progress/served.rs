//! Lets a thread that waits on one table or endpoint keep its others moving.
//!
//! Each belongs to the thread that used it last. That thread uses it with no lock, and reaches it
//! from any wait through a thread-local list.

use std::cell::RefCell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};

use farside_verbs::Origin;

use super::tenure::{Entry, Key, Tenure, Visitor};
use super::{Poller, Signal, Sleep, Sleeper};

/// Something with work to do even while its owner waits for something else.
pub trait Progress: Sleeper + Send + 'static {
    /// Whether it has, or could get, such work.
    fn wants_service(&self) -> bool;

    /// Does some of it without blocking. True if anything moved.
    fn serve(&mut self) -> bool;

    /// For an [`ProgressThread`](super::ProgressThread): does what is due by the clock, and says how long it
    /// may be until the next call.
    fn keep_time(&mut self) -> Sleep {
        Sleep::UntilWoken
    }

    /// Its descriptor, in a form that outlives it.
    fn poller(&self) -> &Poller;
}

/// A share in a `T`, which is lent to the waits of the thread that last borrowed it.
///
/// It is `Send`, but not `Sync`. The value is dropped with the last share.
pub struct BiasedLock<T: Progress> {
    /// The value is taken out only when the last share is dropped.
    key: Key<Option<T>>,
    /// Counts shares. The tenure's own count includes the threads that are serving it.
    shares: ManuallyDrop<Arc<()>>,
}

thread_local!(static OWNED: RefCell<Vec<Weak<dyn Visit>>> = const { RefCell::new(Vec::new()) });

impl<T: Progress> BiasedLock<T> {
    /// Gives `value` to the calling thread.
    pub fn new(value: T) -> Self {
        let served = Self { key: Key::new(Some(value)), shares: ManuallyDrop::default() };
        drop(served.borrow());
        served
    }

    /// Another share in the same value.
    pub fn share(&self) -> Self {
        Self { key: self.key.duplicate(), shares: self.shares.clone() }
    }

    /// A way to the value that does not keep it alive.
    pub fn downgrade(&self) -> WeakBiasedLock<T> {
        WeakBiasedLock(Arc::downgrade(self.key.tenure()))
    }

    /// The process that can borrow the value.
    pub fn origin(&self) -> Origin {
        self.key.tenure().origin
    }

    /// Whether there is no other share.
    pub fn is_alone(&self) -> bool {
        let alone = Arc::strong_count(&self.shares) == 1;
        // Pairs with the release in the drop of the other shares.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        alone
    }

    /// `None` if it is being changed further up this thread's stack, or used through another share
    /// on another thread, or if this is a forked child.
    #[inline(always)]
    pub fn borrow(&self) -> Option<ReadGuard<'_, T>> {
        self.enter(false).map(ReadGuard)
    }

    /// As [`borrow`](Self::borrow), and also `None` if it is being read.
    #[inline(always)]
    pub fn borrow_mut(&self) -> Option<WriteGuard<'_, T>> {
        self.enter(true).map(WriteGuard)
    }

    /// Borrows the value for a moment, and leaves it with its thread, which waits if it wants it.
    /// `None` if it is in use. Whoever uses it next raises `signal`.
    pub(super) fn visit<R>(
        &self,
        signal: Option<&Arc<Signal>>,
        action: impl FnOnce(&mut T) -> R,
    ) -> Option<R> {
        let guest = Visitor::Guest { alone: self.is_alone(), signal };
        self.key.tenure().visit(guest, |value| value.as_mut().map(action))?
    }

    #[inline(always)]
    fn enter(&self, exclusive: bool) -> Option<Entry<'_, Option<T>>> {
        self.key.enter(exclusive, || self.is_alone(), || self.enlist())
    }

    #[cold]
    fn enlist(&self) {
        let tenure: Weak<dyn Visit> = Arc::<Tenure<_>>::downgrade(self.key.tenure());
        // A thread whose locals are being destroyed has no list, and serves nothing.
        let _ = OWNED.try_with(|owned| {
            let mut owned = owned.borrow_mut();
            owned.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&tenure));
            owned.push(tenure);
        });
    }
}

impl<T: Progress> Drop for BiasedLock<T> {
    fn drop(&mut self) {
        if self.origin().is_inherited() {
            return std::mem::forget(self.key.tenure().clone());
        }
        // SAFETY: the field is not used again.
        if Arc::into_inner(unsafe { ManuallyDrop::take(&mut self.shares) }).is_some() {
            // Drop the value here and now, not on whichever thread served it last.
            let value = self.key.enter(true, || true, || ()).and_then(|mut value| value.take());
            drop(value);
        }
    }
}

/// Reaches the value of a [`BiasedLock`] from any thread, for as long as that has a share.
#[derive(Debug)]
pub struct WeakBiasedLock<T>(Weak<Tenure<Option<T>>>);

impl<T> WeakBiasedLock<T> {
    /// Borrows the value for a moment. `None` if it is in use, or gone.
    pub fn visit<R>(&self, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        let guest = Visitor::Guest { alone: false, signal: None };
        self.0.upgrade()?.visit(guest, |value| value.as_mut().map(action))?
    }
}

/// The value of a [`BiasedLock`], to read.
pub struct ReadGuard<'a, T>(Entry<'a, Option<T>>);

/// The value of a [`BiasedLock`], to change.
pub struct WriteGuard<'a, T>(Entry<'a, Option<T>>);

const PRESENT: &str = "the value outlives its shares";

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.0.as_ref().expect(PRESENT)
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.0.as_ref().expect(PRESENT)
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect(PRESENT)
    }
}

impl<T: Progress> fmt::Debug for BiasedLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BiasedLock").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for ReadGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadGuard").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for WriteGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteGuard").finish_non_exhaustive()
    }
}

trait Visit {
    fn serve(&self, action: &mut dyn FnMut(&mut dyn Progress));
}

impl<T: Progress> Visit for Tenure<Option<T>> {
    fn serve(&self, action: &mut dyn FnMut(&mut dyn Progress)) {
        self.visit(Visitor::Seated, |value| {
            if let Some(value) = value.as_mut().filter(|value| value.wants_service()) {
                action(value);
            }
        });
    }
}

/// Visits what this thread owns, is not using just now, and wants service.
pub(super) fn for_each_other(mut action: impl FnMut(&mut dyn Progress)) {
    // By index, because `action` runs users' handlers, which may add to the list.
    let nth = |n| OWNED.try_with(|owned| owned.borrow().get(n).map(Weak::upgrade)).ok().flatten();
    (0..).map_while(nth).flatten().for_each(|tenure| tenure.serve(&mut action));
}

#[cfg(test)]
mod tests {
    use std::os::fd::{AsFd, BorrowedFd};
    use std::thread;

    use super::*;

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

    impl Progress for Tally {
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
        let served = BiasedLock::new(Tally(0, Poller::new().unwrap()));
        serve_all();
        let borrowed = served.borrow().unwrap();
        serve_all();
        assert_eq!((*borrowed).0, 1);
        assert!(served.borrow_mut().is_none());
    }

    #[test]
    fn a_value_is_served_by_the_thread_that_used_it_last() {
        let served = BiasedLock::new(Tally(0, Poller::new().unwrap()));
        let used_elsewhere = thread::spawn(move || {
            serve_all();
            assert_eq!((*served.borrow().unwrap()).0, 0);
            serve_all();
            served
        });
        let served = used_elsewhere.join().unwrap();
        serve_all();
        assert_eq!((*served.borrow().unwrap()).0, 1);
        serve_all();
        assert_eq!((*served.borrow().unwrap()).0, 2);
    }

    #[test]
    fn shares_and_visitors_on_several_threads_never_overlap() {
        const EACH: u32 = 2000;
        let served = BiasedLock::new(Tally(0, Poller::new().unwrap()));
        let add = |tally: &mut Tally| {
            let before = std::hint::black_box(tally.0);
            (0..50).for_each(|_| std::hint::spin_loop());
            tally.0 = before + 1;
        };
        thread::scope(|scope| {
            for (share, visits) in [false, false, true].map(|visits| (served.share(), visits)) {
                scope.spawn(move || {
                    let signal = Arc::new(Signal::new().unwrap());
                    let attempt = || match visits {
                        true => share.visit(Some(&signal), add),
                        false => share.borrow_mut().map(|mut tally| add(&mut tally)),
                    };
                    for _ in 0..EACH {
                        while attempt().is_none() {
                            thread::yield_now();
                        }
                    }
                });
            }
        });
        assert!(served.is_alone());
        assert_eq!((*served.borrow().unwrap()).0, 3 * EACH);
    }
}
