//! The lock on a table, group or endpoint.

mod barrier;
mod bias;
#[cfg(test)]
mod tests;

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};
use std::time::Duration;

pub(crate) use barrier::prepare_threads;
pub(crate) use bias::forget_this_thread;
use farside_verbs::Origin;

use self::bias::{Access, Hold, Lock};
use super::others::{self, Other, Refusal};
use super::{Progress, Signal};

/// A share in a `T` that one thread at a time uses. While that is always the same thread, the lock
/// costs it no atomic read-modify-write.
///
/// The thread that used it last also keeps it moving while it [waits](super::wait) for others. The
/// value is dropped with the last share, and not on whichever thread visited it last.
pub struct BiasedLock<T: Progress> {
    lock: Arc<Lock<T>>,
    /// Counts shares. The lock's own count includes the threads that are visiting it.
    shares: ManuallyDrop<Arc<()>>,
}

impl<T: Progress> BiasedLock<T> {
    /// Gives `value` to the calling thread.
    pub fn new(value: T) -> Self {
        let lock = Arc::new(Lock::new(value));
        let share = Self { lock, shares: ManuallyDrop::default() };
        drop(share.borrow());
        share
    }

    /// Another share in the same value.
    pub fn share(&self) -> Self {
        Self { lock: self.lock.clone(), shares: self.shares.clone() }
    }

    /// A way to the value that does not keep it alive.
    pub fn downgrade(&self) -> WeakBiasedLock<T> {
        WeakBiasedLock(Arc::downgrade(&self.lock))
    }

    /// The process that can borrow the value.
    pub fn origin(&self) -> Origin {
        self.lock.origin
    }

    /// Whether there is no other share.
    pub fn is_alone(&self) -> bool {
        Arc::strong_count(&self.shares) == 1
    }

    /// Whether the two are shares in one value.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.lock, &other.lock)
    }

    /// Waits while another thread has it. `None` if it is being changed further up this thread's
    /// stack, or if this is a forked child.
    #[inline(always)]
    pub fn borrow(&self) -> Option<ReadGuard<'_, T>> {
        self.lock.take(Access::Read, || self.enlist()).map(ReadGuard)
    }

    /// As [`borrow`](Self::borrow), and also `None` if this thread is reading it.
    #[inline(always)]
    pub fn borrow_mut(&self) -> Option<WriteGuard<'_, T>> {
        self.lock.take(Access::Write, || self.enlist()).map(WriteGuard)
    }

    /// As [`borrow_mut`](Self::borrow_mut), and calls `take_news` if a signal that
    /// [interrupts](Self::interrupt_on) it may have been raised. A call with no news pays nothing.
    #[inline(always)]
    pub fn borrow_mut_after(&self, take_news: fn(&mut T)) -> Option<WriteGuard<'_, T>> {
        match self.lock.take_quickly(Access::Write) {
            None => self.borrow_mut_and(take_news),
            hold => hold.map(WriteGuard),
        }
    }

    #[cold]
    #[inline(never)]
    fn borrow_mut_and(&self, take_news: fn(&mut T)) -> Option<WriteGuard<'_, T>> {
        let mut guard = self.borrow_mut()?;
        self.lock.acknowledge();
        take_news(&mut guard);
        Some(guard)
    }

    /// Has a signal count as news, now and whenever it is raised. It can serve only one lock.
    pub fn interrupt_on(&self, signal: &Signal) {
        let lock = Arc::downgrade(&self.lock);
        signal.on_raise(move || lock.upgrade().iter().for_each(|lock| lock.interrupt()));
        self.lock.interrupt();
    }

    /// Borrows the value for a moment, and leaves it with its thread, which waits if it wants it.
    /// `None` if it is in use. Whoever uses it next raises `signal`.
    pub(super) fn visit<R>(
        &self,
        signal: Option<&Arc<Signal>>,
        action: impl FnOnce(&mut T) -> R,
    ) -> Option<R> {
        Some(action(&mut WriteGuard(self.lock.visit(signal).ok()?)))
    }

    fn enlist(&self) {
        others::enlist(Arc::<Lock<T>>::downgrade(&self.lock));
    }
}

impl<T: Progress> Drop for BiasedLock<T> {
    fn drop(&mut self) {
        if self.origin().is_inherited() {
            return std::mem::forget(self.lock.clone());
        }
        // SAFETY: the field is not used again.
        if Arc::into_inner(unsafe { ManuallyDrop::take(&mut self.shares) }).is_some() {
            // SAFETY: only a share can take the lock, and this was the last.
            unsafe { self.lock.close() };
        }
    }
}

impl<T: Progress> Other for Lock<T> {
    fn revisit(&self, action: &mut dyn FnMut(&mut dyn Progress)) -> Result<(), Refusal> {
        Lock::revisit(self).map(|hold| action(&mut *WriteGuard(hold)))
    }
}

/// Reaches the value of a [`BiasedLock`] from any thread, for as long as that has a share.
pub struct WeakBiasedLock<T>(Weak<Lock<T>>);

impl<T> WeakBiasedLock<T> {
    /// Borrows the value for a moment. `None` if it is in use, or gone.
    pub fn visit<R>(&self, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        let lock = self.0.upgrade()?;
        let mut guard = WriteGuard(lock.visit(None).ok()?);
        Some(action(&mut guard))
    }
}

impl<T> Clone for WeakBiasedLock<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The value of a [`BiasedLock`], to read.
pub struct ReadGuard<'a, T>(Hold<'a, T>);

/// The value of a [`BiasedLock`], to change.
pub struct WriteGuard<'a, T>(Hold<'a, T>);

impl<T> WriteGuard<'_, T> {
    /// Whether another thread has wanted the lock lately.
    #[inline(always)]
    pub fn is_contended(&self) -> bool {
        !self.0.lock.has_a_bias()
    }

    /// Lets other threads have the value while `action` runs.
    pub fn unlocked<R>(&mut self, action: impl FnOnce() -> R) -> R {
        struct Retake<'g, 'a, T>(&'g mut Hold<'a, T>);

        impl<T> Drop for Retake<'_, '_, T> {
            fn drop(&mut self) {
                loop {
                    match self.0.lock.take(Access::Write, || {}) {
                        Some(hold) => return *self.0 = hold,
                        // The barrier has failed, and has said so.
                        None => std::thread::sleep(Duration::from_millis(1)),
                    }
                }
            }
        }

        // SAFETY: the hold is replaced before anything can use it, also after a panic. Other crates
        // get a guard only from a share, which keeps the lock from being closed.
        unsafe { self.0.release(Access::Write) };
        let _retake = Retake(&mut self.0);
        action()
    }
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: other threads stay out, and on this one there are only readers.
        unsafe { &*self.0.value() }
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: other threads stay out, and on this one there is no other guard.
        unsafe { &*self.0.value() }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.0.value() }
    }
}

impl<T> Drop for ReadGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this is the end of a reader's hold.
        unsafe { self.0.release(Access::Read) }
    }
}

impl<T> Drop for WriteGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this is the end of the writer's hold.
        unsafe { self.0.release(Access::Write) }
    }
}

macro_rules! opaque_debug {
    ($($name:ident<$($lifetime:lifetime,)? T $(: $bound:path)?>),*) => {$(
        impl<T $(: $bound)?> fmt::Debug for $name<$($lifetime,)? T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

opaque_debug!(BiasedLock<T: Progress>, WeakBiasedLock<T>, ReadGuard<'_, T>, WriteGuard<'_, T>);
