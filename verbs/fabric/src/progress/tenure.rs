//! A lock that costs the thread that took it last two plain stores.
//!
//! That thread has the *seat*. It marks the seat as occupied and then checks that it has not been
//! revoked; any other thread revokes the seat and then checks that it is not occupied. The fence
//! that this needs on both sides is paid for by the second alone.

use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use farside_verbs::Origin;

use super::Signal;
use super::barrier::Fences;
use crate::lock;

/// A value, and who may touch it.
pub(super) struct Tenure<T> {
    state: Mutex<State>,
    visit_ended: Condvar,
    value: UnsafeCell<T>,
    /// No other process has the value.
    pub(super) origin: Origin,
}

// SAFETY: `value` is reached only from an occupied seat that is not revoked, or in a visit. Those
// exclude each other, so one thread at a time has it, as under a mutex.
unsafe impl<T: Send> Sync for Tenure<T> {}

struct State {
    seat: Arc<Seat>,
    /// A thread that has the value for a moment, and will give the seat back.
    visitor: Option<Thread>,
    /// Threads that wait for the visit to end. No new one starts ahead of them.
    waiting: usize,
    /// A guest that sleeps on what it saw last, and must be told of the next use. The seat stays
    /// revoked meanwhile, so that its thread pays nothing to find out.
    sleeper: Option<Arc<Signal>>,
}

struct Seat {
    thread: Thread,
    /// Only `thread` stores here: a count of readers, or `WRITER`.
    occupants: AtomicIsize,
    revoked: AtomicBool,
    fences: Fences,
}

const WRITER: isize = -1;

/// Never reused, unlike an address.
#[derive(Clone, Copy, PartialEq)]
struct Thread(u64);

thread_local!(static THREAD: Cell<Thread> = const { Cell::new(Thread::UNNAMED) });

impl Thread {
    const UNNAMED: Self = Self(0);
    const NOBODY: Self = Self(u64::MAX);

    fn current() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        if THREAD.get() == Self::UNNAMED {
            THREAD.set(Self(NEXT.fetch_add(1, Relaxed)));
        }
        THREAD.get()
    }
}

/// For a forked child. Its thread has no seat from now on, so it finds out that a value is not its
/// own on the slow path, and the fast one need not look.
pub(crate) fn forget_this_thread() {
    THREAD.set(Thread::UNNAMED);
}

impl Seat {
    fn new(thread: Thread) -> Arc<Self> {
        let (occupants, revoked) = Default::default();
        Arc::new(Self { thread, occupants, revoked, fences: Fences::of_this_process() })
    }

    /// For its own thread. Adds a reader or the writer, unless that would break Rust's rules.
    #[inline(always)]
    fn occupy(&self, exclusive: bool) -> Option<Occupant<'_>> {
        let now = match (self.occupants.load(Relaxed), exclusive) {
            (0, true) => WRITER,
            (readers @ 0.., false) => readers.checked_add(1)?,
            _ => return None,
        };
        self.occupants.store(now, Relaxed);
        Some(Occupant { seat: self, exclusive, not_send: PhantomData })
    }

    /// Revokes the seat if it is free. `alone` says that its thread cannot be about to occupy it.
    fn revoke(&self, alone: bool) -> bool {
        // Spares a busy thread the interruption.
        if self.occupants.load(Relaxed) != 0 {
            return false;
        }
        // It may be revoked already, for a guest that sleeps.
        let was_revoked = self.revoked.swap(true, Relaxed);
        // Acquire pairs with the release in `Occupant::drop`.
        let free = (alone || self.fences.heavy()) && self.occupants.load(Acquire) == 0;
        if !free {
            self.revoked.store(was_revoked, Release);
        }
        free
    }
}

/// One holder's way in. It is `Send`, but not `Sync`.
pub(super) struct Key<T> {
    tenure: Arc<Tenure<T>>,
    /// The seat as this key last saw it.
    seat: UnsafeCell<Arc<Seat>>,
}

impl<T> Key<T> {
    pub(super) fn new(value: T) -> Self {
        let seat = Seat::new(Thread::NOBODY);
        let state =
            Mutex::new(State { seat: seat.clone(), visitor: None, waiting: 0, sleeper: None });
        let (visit_ended, origin) = (Condvar::new(), Origin::here());
        let tenure = Tenure { state, visit_ended, value: value.into(), origin };
        Self { tenure: Arc::new(tenure), seat: seat.into() }
    }

    pub(super) fn duplicate(&self) -> Self {
        Self { tenure: self.tenure.clone(), seat: Seat::new(Thread::NOBODY).into() }
    }

    pub(super) fn tenure(&self) -> &Arc<Tenure<T>> {
        &self.tenure
    }

    #[inline(always)]
    fn seat(&self) -> &Seat {
        // SAFETY: only `sit_down` replaces it, and only once nothing borrows it.
        unsafe { &*self.seat.get() }
    }

    /// `None` if the value is in use. `arrive` runs if this thread has had to take the seat from
    /// another, and `alone` says whether this is the only key.
    #[inline(always)]
    pub(super) fn enter(
        &self,
        exclusive: bool,
        alone: impl FnOnce() -> bool,
        arrive: impl FnOnce(),
    ) -> Option<Entry<'_, T>> {
        let seat = self.seat();
        if seat.thread == THREAD.get() {
            let occupant = seat.occupy(exclusive)?;
            // Pairs with the heavy fence in `revoke`: one side sees the other's store.
            seat.fences.light();
            // Acquire pairs with the release that ends a visit.
            if !seat.revoked.load(Acquire) {
                return Some(Entry { value: &self.tenure.value, occupant });
            }
        }
        let (occupant, moved) = self.sit_down(exclusive, alone())?;
        if moved {
            arrive();
        }
        Some(Entry { value: &self.tenure.value, occupant })
    }

    #[cold]
    fn sit_down(&self, exclusive: bool, alone: bool) -> Option<(Occupant<'_>, bool)> {
        if self.tenure.origin.is_inherited() {
            return None;
        }
        let (us, mut state) = (Thread::current(), lock(&self.tenure.state));
        if state.visitor == Some(us) {
            return None;
        }
        state.waiting += 1;
        state = (self.tenure.visit_ended.wait_while(state, |state| state.visitor.is_some()))
            .unwrap_or_else(PoisonError::into_inner);
        state.waiting -= 1;

        state.sleeper.take().inspect(|signal| signal.raise());

        let moved = state.seat.thread != us;
        if moved {
            state.seat.revoke(alone).then(|| state.seat = Seat::new(us))?;
        }
        state.seat.revoked.store(false, Relaxed);
        if !std::ptr::eq(self.seat(), &*state.seat) {
            // SAFETY: only an occupant borrows a seat for long, and a seat is replaced only while
            // it has none. The key is not `Sync`.
            unsafe { *self.seat.get() = state.seat.clone() };
        }
        Some((self.seat().occupy(exclusive)?, moved))
    }
}

/// Who makes a visit.
#[derive(Clone, Copy)]
pub(super) enum Visitor<'a> {
    /// The thread that has the seat; any other is turned away.
    Seated,
    /// Any thread. `alone` says that it holds the only key. The next use raises `signal`.
    Guest { alone: bool, signal: Option<&'a Arc<Signal>> },
}

impl<T> Tenure<T> {
    /// Lends the value if it is not in use. Whoever wants it meanwhile waits, and is not refused.
    pub(super) fn visit<R>(
        &self,
        visitor: Visitor<'_>,
        action: impl FnOnce(&mut T) -> R,
    ) -> Option<R> {
        struct Visit<'a, T>(&'a Tenure<T>);

        impl<T> Drop for Visit<'_, T> {
            fn drop(&mut self) {
                let mut state = lock(&self.0.state);
                state.visitor = None;
                state.seat.revoked.store(state.sleeper.is_some(), Release);
                if state.waiting > 0 {
                    self.0.visit_ended.notify_all();
                }
            }
        }

        if self.origin.is_inherited() {
            return None;
        }
        let (us, mut state) = (Thread::current(), lock(&self.state));
        let alone = match visitor {
            _ if state.visitor.is_some() || state.waiting > 0 => return None,
            _ if state.seat.thread == us => true,
            Visitor::Seated => return None,
            Visitor::Guest { alone, .. } => alone,
        };
        state.seat.revoke(alone).then(|| state.visitor = Some(us))?;
        let next = match visitor {
            Visitor::Guest { signal, .. } => signal.cloned(),
            Visitor::Seated => None,
        };
        let is_another = |last: &Arc<Signal>| next.as_ref().is_none_or(|it| !Arc::ptr_eq(it, last));
        state.sleeper.take().filter(is_another).inspect(|signal| signal.raise());
        state.sleeper = next;
        drop(state);
        let _visit = Visit(self);
        // SAFETY: the seat is free and revoked, and nobody enters or visits until `_visit` drops.
        Some(action(unsafe { &mut *self.value.get() }))
    }
}

struct Occupant<'a> {
    seat: &'a Seat,
    exclusive: bool,
    not_send: PhantomData<*const ()>,
}

impl Drop for Occupant<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let left = if self.exclusive { 0 } else { self.seat.occupants.load(Relaxed) - 1 };
        self.seat.occupants.store(left, Release);
    }
}

/// The value, for as long as its seat is occupied.
pub(super) struct Entry<'a, T> {
    value: &'a UnsafeCell<T>,
    occupant: Occupant<'a>,
}

impl<T> Deref for Entry<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: other threads stay out, and on this one there are only readers or only us.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for Entry<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        assert!(self.occupant.exclusive);
        // SAFETY: other threads stay out, and on this one we are the only occupant.
        unsafe { &mut *self.value.get() }
    }
}
