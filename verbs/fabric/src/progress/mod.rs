//! The one way to wait: spin, then yield, then sleep, serving the thread's other tables and
//! endpoints all the while.

mod census;
mod crowd;
#[allow(unsafe_code, reason = "it hands out the value that it guards")]
mod lock;
mod others;
mod poller;
mod thread;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

pub use census::{RankThread, is_only_runnable_thread, is_only_thread};
pub use farside_verbs::Deadline;
pub use lock::{BiasedLock, ReadGuard, WeakBiasedLock, WriteGuard};
pub(crate) use lock::{forget_this_thread, prepare_threads};
use nix::poll::{PollFd, PollFlags, ppoll};
pub use others::Progress;
pub use poller::{Interest, Poller, Signal};
pub use thread::ProgressThread;

/// Polls between two looks at the clock. A reply over shared memory comes before the first.
const POLLS_PER_LOOK: u32 = 128;
/// How long an idle waiter keeps its core.
const SPIN: Duration = Duration::from_micros(10);
/// How long it stays runnable. Several times the cost of being woken, so that two processes that
/// answer each other do not settle into sleeping by turns.
const YIELD: Duration = Duration::from_micros(500);
/// The same while a peer may be busy with our work: enough to copy some megabytes.
const YIELD_EXPECTING: Duration = Duration::from_millis(4);

/// How long an armed window, table or endpoint may be left alone if its descriptor stays quiet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[must_use = "sleeping for longer may miss work"]
pub enum Sleep {
    /// Some work does not wake the descriptor, so look again after this long.
    AtMost(Duration),
    /// The descriptor turns readable when there is anything to do.
    UntilWoken,
}

impl Sleep {
    /// For steps of setting up and closing, which are too rare to deserve a descriptor.
    #[doc(hidden)]
    pub const NAP: Self = Self::AtMost(Duration::from_millis(1));
}

/// Something whose owner can sleep until it has work.
pub trait Sleeper {
    /// Whether work can come sooner than a yield returns.
    fn spins(&self) -> bool {
        true
    }

    /// Whether a peer may be at work on something that ends the wait.
    fn is_expecting(&self) -> bool {
        false
    }

    /// From now on, whatever the next poll does not find makes the descriptor readable.
    fn arm(&mut self) -> Sleep;

    /// Spares the peers the cost of waking us.
    fn disarm(&mut self);

    /// What to sleep on.
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Called whenever the wait looks at the clock. True if that moved anything.
    fn tick(&mut self, _now: Instant) -> bool {
        false
    }

    /// Runs `block`, which yields, or sleeps on the descriptors that it is given. One that other
    /// threads may use lets them in meanwhile.
    fn block(&mut self, block: &mut dyn FnMut(&[BorrowedFd<'_>])) {
        block(&[self.descriptor()]);
    }
}

/// What one poll came to.
#[derive(Debug)]
pub enum Step<T> {
    /// The wait is over.
    Done(T),
    /// Something moved, so more may follow.
    Worked,
    /// Nothing moved.
    Idle,
}

impl<T> From<bool> for Step<T> {
    #[inline]
    fn from(moved: bool) -> Self {
        if moved { Self::Worked } else { Self::Idle }
    }
}

/// False while other waiters need this thread's core.
#[inline(always)]
pub fn may_spin() -> bool {
    !crowd::is_crowded()
}

/// Calls `poll` until it is done, or gives `None` once the deadline has passed.
#[inline]
pub fn wait<S: Sleeper, T>(
    own: &mut S,
    deadline: &mut Deadline,
    poll: impl FnMut(&mut S) -> Step<T>,
) -> Option<T> {
    wait_a_while(own, deadline, Deadline::NEVER, poll)
}

/// As [`wait`], and also gives `None` at `pause`.
#[inline(always)]
pub fn wait_a_while<S: Sleeper, T>(
    own: &mut S,
    deadline: &mut Deadline,
    pause: Deadline,
    mut poll: impl FnMut(&mut S) -> Step<T>,
) -> Option<T> {
    let mut pace = Pace { phase: Phase::Spinning, idle_since: None, worked: false, pause };
    let mut polls = if own.spins() { POLLS_PER_LOOK } else { 1 };
    let outcome = loop {
        match poll(own) {
            Step::Done(value) => break Some(value),
            Step::Worked => pace.worked = true,
            Step::Idle if !may_spin() => polls = 1,
            Step::Idle => {}
        }
        polls -= 1;
        if polls == 0 {
            if !pace.rest(own, deadline) {
                break None;
            }
            polls = if pace.phase == Phase::Spinning { POLLS_PER_LOOK } else { 1 };
        }
    };
    if matches!(pace.phase, Phase::Armed(_)) {
        disarm(own);
    }
    outcome
}

struct Pace {
    phase: Phase,
    idle_since: Option<Instant>,
    worked: bool,
    pause: Deadline,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Spinning,
    Yielding,
    /// Everything is armed, and one more poll must find nothing before the thread sleeps.
    Armed(Sleep),
}

impl Pace {
    /// Decides what to do between polls, and does it. False when the deadline has passed.
    #[inline(never)]
    fn rest(&mut self, own: &mut dyn Sleeper, deadline: &mut Deadline) -> bool {
        others::for_each(|other| self.worked |= other.serve());
        let now = Instant::now();
        self.worked |= own.tick(now);
        let remaining = deadline.remaining(now).min(self.pause.remaining(now));
        if remaining.is_zero() {
            return false;
        }
        let has_worked = std::mem::take(&mut self.worked);
        if has_worked {
            self.idle_since = None;
        }
        let idle = now - *self.idle_since.get_or_insert(now);

        self.phase = match self.phase {
            // Staying armed through a nap is what lets the next sleep be longer.
            Phase::Armed(allowed) if idle >= YIELD && !sleep(own, allowed, remaining) => arm(own),
            Phase::Armed(_) => {
                self.idle_since = None;
                disarm(own);
                Phase::Yielding
            }
            _ if idle < SPIN && own.spins() => {
                if !may_spin() && !has_worked {
                    own.block(&mut |_| crowd::take_turns(now));
                }
                Phase::Spinning
            }
            _ if idle < YIELD || idle < YIELD_EXPECTING && own.is_expecting() => {
                own.block(&mut |_| crowd::take_turns(now));
                Phase::Yielding
            }
            _ => arm(own),
        };
        true
    }
}

/// How long to sleep while another thread is in the way of something that this one would serve.
const WHILE_BUSY: Sleep = Sleep::AtMost(Duration::from_millis(10));

/// True if a descriptor ended the sleep.
fn sleep(own: &mut dyn Sleeper, mut allowed: Sleep, remaining: Duration) -> bool {
    const LONGEST: Duration = Duration::from_secs(3600);
    let mut pollers = Vec::new();
    if !others::for_each(|other| pollers.push(other.poller().clone())) {
        allowed = allowed.min(WHILE_BUSY);
    }
    let timeout = remaining.min(match allowed {
        Sleep::AtMost(nap) => nap,
        Sleep::UntilWoken => LONGEST,
    });
    let mut is_woken = false;
    own.block(&mut |own| {
        let mut descriptors: Vec<_> = (pollers.iter().map(AsFd::as_fd).chain(own.iter().copied()))
            .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN))
            .collect();
        is_woken = ppoll(&mut descriptors, Some(timeout.into()), None).is_ok_and(|ready| ready > 0);
    });
    is_woken
}

fn arm(own: &mut dyn Sleeper) -> Phase {
    let mut allowed = own.arm();
    let has_all = others::for_each(|other| allowed = allowed.min(other.arm()));
    Phase::Armed(if has_all { allowed } else { allowed.min(WHILE_BUSY) })
}

#[cold]
fn disarm(own: &mut dyn Sleeper) {
    own.disarm();
    others::for_each(|other| other.disarm());
}
