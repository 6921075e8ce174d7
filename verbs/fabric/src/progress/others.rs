//! Lets a thread that waits on one table or endpoint keep its others moving.

use std::cell::RefCell;
use std::sync::Weak;

use super::{Poller, Sleep, Sleeper};

/// Something with work to do even while its owner waits for something else.
pub trait Progress: Sleeper + Send + 'static {
    /// Whether it has, or could get, such work.
    fn wants_service(&self) -> bool;

    /// Does some of it without blocking. True if anything moved.
    fn serve(&mut self) -> bool;

    /// Whether a thread is waiting on it, though that has let go of the lock.
    fn has_a_waiter(&self) -> bool {
        false
    }

    /// For a [`ProgressThread`](super::ProgressThread): does what is due by the clock, and says how
    /// long it may be until the next call.
    fn keep_time(&mut self) -> Sleep {
        Sleep::UntilWoken
    }

    /// Its descriptor, in a form that outlives it.
    fn poller(&self) -> &Poller;
}

/// A lock that this thread has used.
pub(super) trait Other {
    /// Lends the value, if this thread used it last and is not using it just now.
    fn revisit(&self, action: &mut dyn FnMut(&mut dyn Progress)) -> Result<(), Refusal>;
}

/// Why a visit did not take place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Refusal {
    /// Another thread has the lock for the moment.
    Busy,
    /// This thread has it already, or it is not this thread's to visit.
    NotOurs,
}

thread_local!(static USED: RefCell<Vec<Weak<dyn Other>>> = const { RefCell::new(Vec::new()) });

pub(super) fn enlist(lock: Weak<dyn Other>) {
    // A thread whose locals are being destroyed has no list, and serves nothing.
    let _ = USED.try_with(|used| {
        let mut used = used.borrow_mut();
        used.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&lock));
        used.push(lock);
    });
}

/// Visits what this thread used last, is not using just now, and wants service. False if another
/// thread was in the way of one.
pub(super) fn for_each(mut action: impl FnMut(&mut dyn Progress)) -> bool {
    // By index, because `action` runs users' handlers, which may add to the list.
    let nth = |n| USED.try_with(|used| used.borrow().get(n).map(Weak::upgrade)).ok().flatten();
    let mut serve = |value: &mut dyn Progress| {
        if value.wants_service() {
            action(value);
        }
    };
    let visits = (0..).map_while(nth).flatten().map(|lock| lock.revisit(&mut serve));
    visits.filter(|visit| *visit == Err(Refusal::Busy)).count() == 0
}
