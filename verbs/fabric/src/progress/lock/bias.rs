//! A lock that costs a thread two plain stores while no other thread uses it.
//!
//! The lock is then *biased* to that thread, which marks it as held and then checks that the bias
//! stands. Any other thread revokes the bias and then checks that the lock is not held. The fence
//! that this needs on both sides is paid for by the second alone. Threads that take turns often go
//! through a mutex instead.

use std::cell::{Cell, UnsafeCell};
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, compiler_fence};
use std::sync::{Arc, Mutex, TryLockError};
use std::thread;
use std::time::{Duration, Instant};

use farside_verbs::Origin;

use super::barrier;
use crate::progress::Signal;
use crate::progress::others::Refusal;
use crate::sync::lock;
use crate::text::warn;

/// How many times running a thread must take the lock to get the bias back from another. It doubles
/// at each revocation, since one costs as much as a hundred turns of the mutex.
const SHORTEST_STREAK: u32 = 64;
const LONGEST_STREAK: u32 = 1 << 16;

pub(super) struct Lock<T> {
    /// That of the thread which took the lock last. It is one of those in `state`.
    owner: AtomicPtr<Owner>,
    /// The thread that has the bias, or nobody, and perhaps `INTERRUPTED`.
    bias: AtomicU64,
    /// It is dropped when the lock is closed, or else with the lock.
    value: UnsafeCell<ManuallyDrop<T>>,
    state: Mutex<State>,
    /// No other process has the value.
    pub(super) origin: Origin,
}

// SAFETY: `value` is reached only through a `Hold`, and those of two threads exclude each other.
unsafe impl<T: Send> Sync for Lock<T> {}

struct State {
    /// For every thread that does not have the bias.
    unbiased: Arc<Owner>,
    /// A thread that has lost the bias may still be about to store to its own, so none is reused.
    biased: BTreeMap<Thread, Arc<Owner>>,
    /// The thread that took the lock last other than for a visit, and how many times running.
    user: Thread,
    streak: u32,
    streak_needed: u32,
    /// A visiting thread that sleeps on what it saw last, and must be told of the next use.
    sleeper: Option<Arc<Signal>>,
    is_closed: bool,
}

#[derive(Default)]
struct Owner {
    thread: AtomicU64,
    /// What `holds` is while there are none: `thread`, or nobody for the owner that all share.
    free: u64,
    /// Only `thread` stores here: `free`, `WRITER`, or `WRITER` less a count of readers. So one
    /// comparison tells a thread that this is its own, and free.
    holds: AtomicU64,
}

const WRITER: u64 = u64::MAX;
/// No thread's number has this bit, and every hold does.
const HELD: u64 = 1 << 63;
/// It sends the thread that has the bias down the slow path.
const INTERRUPTED: u64 = 1 << 63;

/// Never reused, unlike an address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Thread(u64);

thread_local!(static THREAD: Cell<Thread> = const { Cell::new(Thread::UNNAMED) });

impl Thread {
    const UNNAMED: Self = Self(HELD - 1);
    const NOBODY: Self = Self(0);

    fn current() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        if THREAD.get() == Self::UNNAMED {
            THREAD.set(Self(NEXT.fetch_add(1, Relaxed)));
        }
        THREAD.get()
    }
}

/// For a forked child. Its thread has no bias from now on, so it finds out that a value is not its
/// own on the slow path, and the fast one need not look.
pub(crate) fn forget_this_thread() {
    THREAD.set(Thread::UNNAMED);
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
}

impl Access {
    #[inline(always)]
    fn first_hold(self) -> u64 {
        if self == Self::Write { WRITER } else { WRITER - 1 }
    }
}

impl<T> Lock<T> {
    pub(super) fn new(value: T) -> Self {
        let unbiased = Arc::<Owner>::default();
        let owner = AtomicPtr::new(Arc::as_ptr(&unbiased).cast_mut());
        let state = State {
            unbiased,
            biased: BTreeMap::new(),
            user: Thread::NOBODY,
            streak: 0,
            streak_needed: 0,
            sleeper: None,
            is_closed: false,
        };
        let value = UnsafeCell::new(ManuallyDrop::new(value));
        Self {
            owner,
            bias: AtomicU64::new(Thread::NOBODY.0),
            value,
            state: state.into(),
            origin: Origin::here(),
        }
    }

    #[inline(always)]
    fn owner(&self) -> &Owner {
        // SAFETY: `state` keeps every owner for as long as the lock lives. Acquire pairs with the
        // release in `hand_to`.
        unsafe { &*self.owner.load(Acquire) }
    }

    /// Takes it if it is free and biased to this thread, and has not been interrupted.
    #[inline(always)]
    pub(super) fn take_quickly(&self, access: Access) -> Option<Hold<'_, T>> {
        let (owner, us) = (self.owner(), THREAD.get().0);
        if owner.holds.load(Relaxed) == us {
            owner.holds.store(access.first_hold(), Relaxed);
            // Pairs with the heavy barrier in `revoke`: one side sees the other's store.
            compiler_fence(SeqCst);
            if self.bias.load(Relaxed) == us {
                return Some(Hold::new(self, owner));
            }
            owner.holds.store(us, Release);
        }
        None
    }

    /// Waits for other threads. `None` if this one holds it in a way that Rust's rules exclude, or
    /// this is a forked child. `on_arrival` runs if another thread used it last.
    #[inline(always)]
    pub(super) fn take(&self, access: Access, on_arrival: impl FnOnce()) -> Option<Hold<'_, T>> {
        match self.take_quickly(access) {
            None => self.take_slowly(access, on_arrival).map(|owner| Hold::new(self, owner)),
            hold => hold,
        }
    }

    /// Makes [`take_quickly`](Self::take_quickly) fail until this is [acknowledged](Self::acknowledge).
    pub(super) fn interrupt(&self) {
        // Release pairs with the acquire in `acknowledge`, after which the reason is visible.
        self.bias.fetch_or(INTERRUPTED, Release);
    }

    pub(super) fn acknowledge(&self) {
        self.bias.fetch_and(!INTERRUPTED, Acquire);
    }

    #[cold]
    #[inline(never)]
    fn take_slowly(&self, access: Access, on_arrival: impl FnOnce()) -> Option<&Owner> {
        if self.origin.is_inherited() {
            return None;
        }
        let us = Thread::current();
        if let Some((owner, holds)) = self.held_by(us) {
            let may_share = access == Access::Read && holds != WRITER;
            return may_share.then(|| owner.holds.store(holds - 1, Relaxed)).map(|()| owner);
        }
        let mut state = lock(&self.state);
        let was_biased = self.revoke(us)?;
        self.wait_until_free();
        state.sleeper.take().inspect(|signal| signal.raise());
        if std::mem::replace(&mut state.user, us) != us {
            state.streak = 0;
            if was_biased || state.streak_needed == 0 && !state.biased.is_empty() {
                let doubled = 2 * state.streak_needed;
                state.streak_needed = doubled.clamp(SHORTEST_STREAK, LONGEST_STREAK);
            }
            on_arrival();
        }
        state.streak = state.streak.saturating_add(1);
        let is_biased = state.streak > state.streak_needed && barrier::is_available();
        Some(self.hand_to(&mut state, us, access, is_biased))
    }

    /// Takes it if that needs no waiting, and leaves it to its user afterwards. The next use raises
    /// `signal`.
    pub(super) fn visit(&self, signal: Option<&Arc<Signal>>) -> Result<Hold<'_, T>, Refusal> {
        self.try_take(signal, |_| true)
    }

    /// As [`visit`](Self::visit), if this thread used it last.
    pub(super) fn revisit(&self) -> Result<Hold<'_, T>, Refusal> {
        self.try_take(None, |state| state.user == THREAD.get())
    }

    fn try_take(
        &self,
        signal: Option<&Arc<Signal>>,
        is_welcome: impl FnOnce(&State) -> bool,
    ) -> Result<Hold<'_, T>, Refusal> {
        let us = Thread::current();
        if self.origin.is_inherited() || self.held_by(us).is_some() {
            return Err(Refusal::NotOurs);
        }
        let mut state = match self.state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return Err(Refusal::Busy),
        };
        if state.is_closed || !is_welcome(&state) {
            return Err(Refusal::NotOurs);
        }
        // The first look spares a busy thread the interruption.
        let keeps_bias = self.biased_thread() == us && signal.is_none();
        if !(self.is_free() && self.revoke(us).is_some() && self.is_free()) {
            return Err(Refusal::Busy);
        }
        let is_another = |last: &Arc<Signal>| signal.is_none_or(|it| !Arc::ptr_eq(it, last));
        state.sleeper.take().filter(is_another).inspect(|last| last.raise());
        state.sleeper = signal.cloned();
        Ok(Hold::new(self, self.hand_to(&mut state, us, Access::Write, keeps_bias)))
    }

    /// Waits for a visit to end, and drops the value, unless this thread is the one that visits.
    ///
    /// # Safety
    ///
    /// No thread is in [`take`](Self::take) or calls it later, and this is called once.
    pub(super) unsafe fn close(&self) {
        if self.held_by(Thread::current()).is_none() {
            let mut state = lock(&self.state);
            self.wait_until_free();
            state.is_closed = true;
            drop(state);
            // SAFETY: nobody holds the lock, and a closed one is not visited.
            unsafe { ManuallyDrop::drop(&mut *self.value.get()) };
        }
    }

    /// Its owner and the holds, if a thread holds it.
    fn held_by(&self, thread: Thread) -> Option<(&Owner, u64)> {
        let owner = self.owner();
        // Acquire pairs with the release in `hand_to`: another thread's hold comes with its name.
        let holds = owner.holds.load(Acquire);
        (holds & HELD != 0 && owner.thread.load(Relaxed) == thread.0).then_some((owner, holds))
    }

    /// Under the mutex. Says whether another thread had the bias. `None` if that one keeps it.
    fn revoke(&self, us: Thread) -> Option<bool> {
        let thread = Thread(self.bias.fetch_and(INTERRUPTED, Relaxed) & !INTERRUPTED);
        let was_biased = thread != Thread::NOBODY && thread != us;
        if was_biased && !barrier::heavy() {
            self.bias.fetch_or(thread.0, Relaxed);
            return None;
        }
        Some(was_biased)
    }

    fn is_free(&self) -> bool {
        // Acquire pairs with the release in `Hold::release`.
        self.owner().holds.load(Acquire) & HELD == 0
    }

    #[inline(always)]
    pub(super) fn has_a_bias(&self) -> bool {
        self.biased_thread() != Thread::NOBODY
    }

    #[inline(always)]
    fn biased_thread(&self) -> Thread {
        Thread(self.bias.load(Relaxed) & !INTERRUPTED)
    }

    /// Nothing tells of a release, since that is a plain store.
    fn wait_until_free(&self) {
        const SPINS: usize = 200;
        const YIELD: Duration = Duration::from_millis(1);
        const NAP: Duration = Duration::from_micros(200);
        const TOO_LONG: Duration = Duration::from_secs(10);
        if (0..SPINS).any(|_| self.is_free()) {
            return;
        }
        let (start, mut has_warned) = (Instant::now(), false);
        while !self.is_free() {
            let waited = start.elapsed();
            if waited > TOO_LONG && !std::mem::replace(&mut has_warned, true) {
                warn(format_args!(
                    "a call has waited {waited:.1?} for another thread to return from a handler, \
                     a condition or a reduction; those must not block"
                ));
            }
            if waited < YIELD { thread::yield_now() } else { thread::sleep(NAP) }
        }
    }

    /// Under the mutex, once it is free and has no bias.
    fn hand_to(&self, state: &mut State, us: Thread, access: Access, is_biased: bool) -> &Owner {
        let own = || Arc::new(Owner { free: us.0, ..Owner::default() });
        let owner =
            if is_biased { state.biased.entry(us).or_insert_with(own) } else { &state.unbiased };
        owner.thread.store(us.0, Relaxed);
        owner.holds.store(access.first_hold(), Release);
        self.bias.fetch_or(owner.free, Relaxed);
        self.owner.store(Arc::as_ptr(owner).cast_mut(), Release);
        self.owner()
    }
}

impl<T> Drop for Lock<T> {
    fn drop(&mut self) {
        if !lock(&self.state).is_closed {
            // SAFETY: only `close` would have dropped it.
            unsafe { ManuallyDrop::drop(self.value.get_mut()) };
        }
    }
}

/// One thread's hold on the lock. It must be [released](Self::release).
pub(super) struct Hold<'a, T> {
    pub(super) lock: &'a Lock<T>,
    owner: &'a Owner,
    not_send: PhantomData<*const ()>,
}

impl<'a, T> Hold<'a, T> {
    #[inline(always)]
    fn new(lock: &'a Lock<T>, owner: &'a Owner) -> Self {
        Self { lock, owner, not_send: PhantomData }
    }

    #[inline(always)]
    pub(super) fn value(&self) -> *mut T {
        self.lock.value.get().cast()
    }

    /// # Safety
    ///
    /// It was taken with that access, and is not used again.
    #[inline(always)]
    pub(super) unsafe fn release(&self, access: Access) {
        let holds = if access == Access::Write { WRITER } else { self.owner.holds.load(Relaxed) };
        let left = if holds == access.first_hold() { self.owner.free } else { holds + 1 };
        self.owner.holds.store(left, Release);
    }
}
