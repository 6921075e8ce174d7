//! Waits that explain themselves when they last.

use std::time::{Duration, Instant};

use farside_fabric::internal::progress::{Step, wait_a_while};
use farside_fabric::internal::text::warn;

use super::{Engine, Sends};
use crate::collective::Call;
use crate::matching::{Context, Pattern};
use crate::protocol::{OperationId, Site};
use crate::stall::Wait;
use crate::{Deadline, Error, Result};

/// A wait that is quiet for this long is put on the board. A shorter one costs nothing extra.
pub(crate) const QUIET: Duration = Duration::from_millis(10);
/// When a wait first looks for a deadlock once a member has gone or is going, as one often follows.
const SOON: Duration = Duration::from_millis(100);

/// What a wait is for.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    All(&'a [OperationId]),
    Any(&'a [OperationId]),
    Collective(&'a [OperationId], Context, &'a Call),
    Probe(Pattern, Site),
    Condition(Site),
    Drain(Sends),
}

impl Engine {
    /// Steps until `check` gives something. It is told whether the last step moved anything.
    #[inline(always)]
    pub(crate) fn wait<T>(
        &mut self,
        deadline: &mut Deadline,
        subject: Subject<'_>,
        mut check: impl FnMut(&mut Self, bool) -> Option<T>,
    ) -> Result<T> {
        if let Some(value) = check(self, true) {
            return Ok(value);
        }
        let outcome = wait_a_while(self, deadline, QUIET.into(), |engine| {
            let moved = engine.step();
            check(engine, moved).map_or(moved.into(), Step::Done)
        });
        match outcome {
            Some(value) => Ok(value),
            None => self.wait_in_public(deadline, subject, &mut check),
        }
    }

    #[cold]
    #[inline(never)]
    fn wait_in_public<T>(
        &mut self,
        deadline: &mut Deadline,
        subject: Subject<'_>,
        check: &mut dyn FnMut(&mut Self, bool) -> Option<T>,
    ) -> Result<T> {
        if deadline.remaining(Instant::now()).is_zero() {
            // So short a wait is a poll, and should not pay for asking the peers.
            let report = self.report_alone(subject);
            return check(self, true).ok_or_else(|| Error::stalled(report));
        }
        let since = Instant::now().checked_sub(QUIET).unwrap_or_else(Instant::now);
        let mut report_at = Deadline::from(self.stall_time.saturating_sub(QUIET));
        // One that has a deadline ends by itself, and its rank may then help the others.
        let is_endless = deadline.remaining(since) == Duration::MAX;
        let mut proofs = Proofs::after(match subject {
            Subject::Drain(_) => SOON,
            _ => self.stall_time.saturating_sub(QUIET),
        });
        let notice = Notice(self);
        let engine = &mut *notice.0;
        let serial = engine.board.next_serial();
        // Whether something has moved since the wait was last described.
        let (mut stirred, mut losses) = (false, 0);
        loop {
            let mut description = Wait { serial, ..engine.describe(subject) };
            if !stirred {
                engine.check_types(subject)?;
                if is_endless {
                    engine.vouch_for(subject, &mut description);
                }
            }
            engine.board.publish(description.clone(), since, !stirred);
            if std::mem::replace(&mut losses, engine.losses.count()) != losses {
                proofs = Proofs::after(SOON);
            }
            let now = Instant::now();
            let is_proof_due = proofs.take_turn(now) && description.frames.is_some();
            let proved = is_proof_due.then(|| engine.prove_deadlock(&description, since)).flatten();
            let verdict = engine.board.take_verdict().or(proved);
            if let Some(error) = verdict.and_then(|it| engine.end_deadlock((subject, since), it)) {
                return Err(error);
            }

            let is_late = deadline.remaining(now).is_zero();
            if is_late || report_at.remaining(now).is_zero() {
                let report = engine.report(subject, since);
                if engine.board.has_verdict() {
                    continue;
                }
                match check(engine, true) {
                    Some(value) => return Ok(value),
                    None if is_late => return Err(Error::stalled(report)),
                    None => warn(report),
                }
                report_at = Deadline::NEVER;
                continue;
            }

            let was_stirred = std::mem::take(&mut stirred);
            let pause = match was_stirred {
                true => QUIET,
                false if is_endless => report_at.remaining(now).min(proofs.next.remaining(now)),
                false => report_at.remaining(now),
            };
            let outcome = wait_a_while(engine, deadline, pause.into(), |engine| {
                // Before the step, which could find that another in the deadlock has left.
                if engine.board.has_verdict() {
                    return Step::Done(None);
                }
                let moved = engine.step();
                stirred |= moved;
                match check(engine, moved) {
                    None if !moved || was_stirred => moved.into(),
                    value => Step::Done(value),
                }
            });
            if let Some(Some(value)) = outcome {
                return Ok(value);
            }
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

/// Takes a wait off the board, also after a panic.
struct Notice<'a>(&'a mut Engine);

impl Drop for Notice<'_> {
    fn drop(&mut self) {
        self.0.board.retract();
        self.0.promises.wake_attendant();
    }
}
