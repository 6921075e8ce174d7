//! Whether this thread shares its core with others that wait as it does.
//!
//! If so, spinning only keeps the thread that we wait for from running. A thread that computes is
//! another matter: a yield gives it a whole time slice, so beside one it is still best to spin.

use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};

/// Yields between two looks at the kernel's count of switches.
const BATCH: u8 = 32;
/// Well under a time slice, and enough for dozens of waiters to take a turn.
const TURN: Duration = Duration::from_micros(200);

#[derive(Clone, Copy)]
struct Tally {
    yields: u8,
    away: Duration,
    /// The kernel's count when the batch began.
    switches: i64,
}

thread_local! {
    static IS_CROWDED: Cell<bool> = const { Cell::new(false) };
    static TALLY: Cell<Tally> =
        const { Cell::new(Tally { yields: 0, away: Duration::ZERO, switches: 0 }) };
}

#[inline(always)]
pub(super) fn is_crowded() -> bool {
    IS_CROWDED.get()
}

/// Yields, at about `now`, and learns from it.
pub(super) fn take_turns(now: Instant) {
    thread::yield_now();
    let mut tally = TALLY.get();
    (tally.yields, tally.away) = (tally.yields + 1, tally.away + now.elapsed());
    if tally.yields == BATCH {
        let usage = getrusage(UsageWho::RUSAGE_THREAD);
        let switches = usage.map_or(tally.switches, |usage| usage.involuntary_context_switches());
        let most_switched = switches - tally.switches >= i64::from(BATCH / 2);
        IS_CROWDED.set(most_switched && tally.away < TURN * BATCH.into());
        tally = Tally { yields: 0, away: Duration::ZERO, switches };
    }
    TALLY.set(tally);
}
