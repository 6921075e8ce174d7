//! The one way in which a call waits: it lets other threads in, and explains itself when it lasts.

use std::ops::DerefMut;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use farside_fabric::internal::progress::{
    Signal, Sleeper, Step, WriteGuard, may_spin, wait_a_while,
};
use farside_fabric::internal::text::warn;

use super::close::Sends;
use super::executor::Batch;
use super::stall::{self, Wait};
use super::{Engine, Locked, backlog};
use crate::core::{Pattern, RequestId, Site};
use crate::{Deadline, Error, Result, Sleep};

/// A wait that is quiet for this long is put on the board. A shorter one costs nothing extra.
pub(super) const QUIET: Duration = Duration::from_millis(10);
/// When a wait first looks for a deadlock once a member has gone or is going, as one often follows.
const SOON: Duration = Duration::from_millis(100);
/// Polls in a row, when an answer may be on its way: enough for a round trip over shared memory.
const FIRST_SPIN: u32 = 256;
const LATER_SPIN: u32 = 96;

/// What a wait is for.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    All(&'a [RequestId]),
    Any(&'a [RequestId]),
    Collective(Batch<'a>),
    Probe(Pattern, Site),
    Condition(Site),
    Drain(Sends),
}

/// The engine, as a waiting thread has it.
pub(super) trait Hold: DerefMut<Target = Engine> {
    fn is_contended(&self) -> bool;

    fn unlocked(&mut self, action: &mut dyn FnMut());
}

impl Hold for WriteGuard<'_, Engine> {
    fn is_contended(&self) -> bool {
        WriteGuard::is_contended(self)
    }

    fn unlocked(&mut self, action: &mut dyn FnMut()) {
        self.sleepers.waiters += 1;
        WriteGuard::unlocked(self, action);
        self.sleepers.waiters -= 1;
    }
}

/// For an engine that is closing, which no other thread can reach.
impl Hold for &mut Engine {
    fn is_contended(&self) -> bool {
        false
    }

    fn unlocked(&mut self, action: &mut dyn FnMut()) {
        action();
    }
}

impl Locked<'_> {
    /// Polls for as long as an answer takes, unless that would keep anything else waiting.
    #[inline(always)]
    pub(crate) fn spin(&mut self) {
        let polls = self.polls();
        self.poll(polls);
    }

    #[inline(always)]
    pub(super) fn polls(&self) -> u32 {
        let is_free = may_spin() & !self.guard.is_contended() & !self.protocol.is_due();
        if is_free { FIRST_SPIN } else { 1 }
    }

    /// Steps until `check` gives something. It is told whether the last step moved anything.
    ///
    /// With no `deadline`, that of the endpoint is put there if the wait lasts.
    #[inline(always)]
    pub(super) fn wait<T>(
        &mut self,
        deadline: &mut Option<Deadline>,
        subject: Subject<'_>,
        mut check: impl FnMut(&mut Engine, bool) -> Option<T>,
    ) -> Result<T> {
        for is_first in [true, false] {
            if let Some(value) = check(self, true) {
                return Ok(value);
            }
            if is_first {
                self.spin();
            }
        }
        let deadline = deadline.get_or_insert_with(|| self.deadline());
        wait(&mut self.guard, deadline, subject, check)
    }
}

/// As [`Locked::wait`], once `check` has given nothing.
#[inline(never)]
pub(super) fn wait<T>(
    engine: &mut impl Hold,
    deadline: &mut Deadline,
    subject: Subject<'_>,
    mut check: impl FnMut(&mut Engine, bool) -> Option<T>,
) -> Result<T> {
    let mut waiter = Waiter { engine, signal: None, has_moved: false };
    let outcome = wait_a_while(&mut waiter, deadline, QUIET.into(), |waiter| {
        let moved = waiter.step();
        check(waiter.engine, moved).map_or(moved.into(), Step::Done)
    });
    if let Some(value) = outcome {
        return Ok(value);
    }
    let mut value = None;
    let mut check = |engine: &mut Engine, moved| {
        value = check(engine, moved);
        value.is_some()
    };
    wait_in_public(&mut waiter.erased(), deadline, subject, &mut check)?;
    Ok(value.expect("the wait has ended with it"))
}

struct Waiter<'h, H: Hold + ?Sized> {
    engine: &'h mut H,
    /// While it is armed.
    signal: Option<Arc<Signal>>,
    has_moved: bool,
}

impl<H: Hold> Waiter<'_, H> {
    fn erased(&mut self) -> Waiter<'_, dyn Hold + '_> {
        Waiter { engine: self.engine, signal: None, has_moved: self.has_moved }
    }
}

impl<H: Hold + ?Sized> Waiter<'_, H> {
    #[inline(always)]
    fn step(&mut self) -> bool {
        let is_contended = self.engine.is_contended();
        if is_contended {
            self.engine.unlocked(&mut || {});
        }
        // One frame often brings another.
        let spins = self.has_moved && !is_contended && !self.engine.protocol.is_due() && may_spin();
        self.has_moved = self.engine.step(if spins { LATER_SPIN } else { 1 });
        self.has_moved
    }
}

impl<H: Hold + ?Sized> Sleeper for Waiter<'_, H> {
    fn is_expecting(&self) -> bool {
        self.engine.is_expecting()
    }

    fn arm(&mut self) -> Sleep {
        self.signal = self.signal.take().or_else(|| self.engine.sleepers.lend_signal());
        self.signal.iter().for_each(|signal| self.engine.sleepers.add(signal));
        // What this completes raises the signal.
        backlog::start(self.engine);
        let longest = if self.signal.is_some() { Sleep::UntilWoken } else { Sleep::NAP };
        self.engine.arm().min(longest)
    }

    fn disarm(&mut self) {
        if let Some(signal) = self.signal.take() {
            self.engine.sleepers.take_back(signal);
        }
        self.engine.disarm();
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.engine.descriptor()
    }

    fn tick(&mut self, now: Instant) -> bool {
        backlog::start_if_stuck(self.engine, now)
    }

    fn block(&mut self, block: &mut dyn FnMut(&[BorrowedFd<'_>])) {
        let poller = self.engine.membership.poller().clone();
        let signal = self.signal.as_deref().map_or(poller.as_fd(), AsFd::as_fd);
        self.engine.unlocked(&mut || block(&[poller.as_fd(), signal]));
    }
}

/// The rest of a wait that has lasted. `check` says whether it is over.
#[cold]
fn wait_in_public(
    waiter: &mut Waiter<'_, dyn Hold + '_>,
    deadline: &mut Deadline,
    subject: Subject<'_>,
    check: &mut dyn FnMut(&mut Engine, bool) -> bool,
) -> Result<()> {
    let engine = &mut **waiter.engine;
    if deadline.remaining(Instant::now()).is_zero() {
        // So short a wait is a poll, and should not pay for asking the peers.
        let report = stall::report_alone(engine, subject);
        return if check(engine, true) { Ok(()) } else { Err(Error::stalled(report)) };
    }
    let since = Instant::now().checked_sub(QUIET).unwrap_or_else(Instant::now);
    let mut report_at = Deadline::from(engine.stall_time.saturating_sub(QUIET));
    // One that has a deadline ends by itself, and its rank may then help the others.
    let is_endless = deadline.remaining(since) == Duration::MAX;
    let mut proofs = Proofs::after(match subject {
        Subject::Drain(_) => SOON,
        _ => engine.stall_time.saturating_sub(QUIET),
    });
    let notice = engine.board.clone().open_notice(engine.promises.waker());
    // Whether something has moved since the wait was last described.
    let (mut stirred, mut losses) = (waiter.has_moved, 0);
    loop {
        let (engine, start) = (&mut **waiter.engine, Instant::now());
        let mut description = Wait { serial: notice.serial, ..stall::describe(engine, subject) };
        if !stirred {
            engine.check_possible(subject)?;
            if is_endless {
                stall::vouch_for(engine, subject, &mut description);
            }
        }
        engine.board.publish(description.clone(), since, !stirred);
        if std::mem::replace(&mut losses, engine.losses.count()) != losses {
            proofs = Proofs::after(SOON);
        }
        let now = Instant::now();
        // A wait on very many requests must not spend its time on describing them.
        let interval = QUIET.max(50 * (now - start));
        let is_proof_due = proofs.take_turn(now) && description.frames.is_some();
        let proved = is_proof_due.then(|| stall::prove_deadlock(engine, &description, since));
        if let Some(verdict) = notice.take_verdict().or(proved.flatten())
            && let Some(error) = stall::end_deadlock(engine, (subject, since), verdict)
        {
            return Err(error);
        }

        let is_late = deadline.remaining(now).is_zero();
        if is_late || report_at.remaining(now).is_zero() {
            let report = stall::report(engine, subject, since);
            if notice.has_verdict() {
                continue;
            }
            match check(engine, true) {
                true => return Ok(()),
                false if is_late => return Err(Error::stalled(report)),
                false => warn(report),
            }
            report_at = Deadline::NEVER;
            continue;
        }

        let was_stirred = std::mem::take(&mut stirred);
        let pause = match was_stirred {
            true => interval,
            false if is_endless => report_at.remaining(now).min(proofs.next.remaining(now)),
            false => report_at.remaining(now),
        };
        let outcome = wait_a_while(waiter, deadline, pause.into(), |waiter| {
            // Before the step, which could find that another in the deadlock has left.
            if notice.has_verdict() {
                return Step::Done(false);
            }
            let moved = waiter.step();
            stirred |= moved;
            match check(waiter.engine, moved) {
                false if !moved || was_stirred => moved.into(),
                is_over => Step::Done(is_over),
            }
        });
        if outcome == Some(true) {
            return Ok(());
        }
    }
}

/// When to look for a deadlock: at doubling intervals, so that an idle job stays idle.
struct Proofs {
    next: Deadline,
    interval: Duration,
}

impl Proofs {
    fn after(interval: Duration) -> Self {
        Self { next: interval.into(), interval: interval.max(QUIET) }
    }

    fn take_turn(&mut self, now: Instant) -> bool {
        let is_due = self.next.remaining(now).is_zero();
        if is_due {
            *self = Self { next: self.interval.into(), interval: self.interval.saturating_mul(2) };
        }
        is_due
    }
}
