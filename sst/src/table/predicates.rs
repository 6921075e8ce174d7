//! The predicates and failure callbacks of a table, and the pass that evaluates them.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::ops::Bound;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use farside_fabric::internal::job::PeerLostExt;

use super::replica::Replica;
use super::rows::ReplicaRef;
use crate::{Error, PeerLost, Result, Rows, Trigger};

/// How often a predicate runs its trigger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Firing {
    /// The first time that it holds. It is then removed.
    #[doc(alias = "ONE_TIME")]
    Once,
    /// Each time that it is found to hold. Nothing sleeps meanwhile, so the trigger should make it
    /// false.
    Recurrent,
    /// Each time that it is found to hold after it was found not to. It starts as false.
    #[doc(alias = "TRANSITION")]
    FalseToTrue,
}

/// Names a predicate or a failure callback, to [remove](crate::Table::remove) it. Dropping this
/// removes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PredicateId(u64);

type Test = Box<dyn FnMut(&Rows<'_>) -> bool + Send>;
type Action = Box<dyn FnMut(&mut Trigger<'_>) + Send>;
type Callback = Box<dyn FnMut(&mut Trigger<'_>, &PeerLost) + Send>;

/// Ids grow, so each map is in the order of adding.
#[derive(Default)]
pub(super) struct Predicates {
    pairs: Slots<Pair>,
    callbacks: Slots<FailureCallback>,
    /// What has yet to be reported.
    panics: VecDeque<String>,
}

/// A slot is empty while its closure runs, which may then change the map.
type Slots<T> = BTreeMap<PredicateId, (Option<T>, &'static Location<'static>)>;

struct Pair {
    firing: Firing,
    test: Test,
    action: Action,
    held: bool,
}

struct FailureCallback {
    callback: Callback,
    /// The lost peers that it has been called for, or that did not fail.
    seen: Vec<usize>,
}

impl Predicates {
    #[track_caller]
    pub(super) fn when(&mut self, firing: Firing, test: Test, action: Action) -> PredicateId {
        add(&mut self.pairs, Pair { firing, test, action, held: false })
    }

    #[track_caller]
    pub(super) fn on_failure(&mut self, callback: Callback) -> PredicateId {
        add(&mut self.callbacks, FailureCallback { callback, seen: Vec::new() })
    }

    pub(super) fn remove(&mut self, id: PredicateId) -> bool {
        self.pairs.remove(&id).is_some() || self.callbacks.remove(&id).is_some()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.pairs.is_empty() && self.callbacks.is_empty()
    }

    #[inline]
    pub(super) fn has_panicked(&self) -> bool {
        !self.panics.is_empty()
    }

    /// Reports each panic once.
    #[inline]
    pub(super) fn take_panic(&mut self) -> Result<()> {
        self.panics.pop_front().map_or(Ok(()), |problem| Err(Error::Trigger { problem }))
    }
}

#[track_caller]
fn add<T>(slots: &mut Slots<T>, item: T) -> PredicateId {
    // Unique in the process, so that an id from another table removes nothing.
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let id = PredicateId(NEXT.fetch_add(1, Ordering::Relaxed));
    slots.insert(id, (Some(item), Location::caller()));
    id
}

impl Replica {
    /// Evaluates each predicate once. True if a trigger or a callback ran.
    #[inline(never)]
    pub(super) fn evaluate(&mut self) -> bool {
        // Before, so that predicates see the rows that callbacks freeze. After, because a
        // trigger's put may find a failure, which no wait should report ahead of the callbacks.
        self.announce_failures()
            | self.pass(|predicates| &mut predicates.pairs, Pair::run)
            | self.announce_failures()
    }

    /// Calls each failure callback for the failures that are new to it. True if there were any.
    #[inline(never)]
    pub(super) fn announce_failures(&mut self) -> bool {
        let mut ran = false;
        loop {
            let losses = self.window.losses();
            ran |= losses > 0 && self.pass(|all| &mut all.callbacks, FailureCallback::run);
            if self.window.losses() == losses {
                return ran;
            }
        }
    }

    /// Runs what is in the slots now. What that adds waits for the next pass, so a pass ends.
    fn pass<T>(
        &mut self,
        slots: fn(&mut Predicates) -> &mut Slots<T>,
        run: fn(&mut T, &mut Self, PredicateId) -> bool,
    ) -> bool {
        let Some((&last, _)) = slots(&mut self.predicates).last_key_value() else { return false };
        let (mut from, mut ran) = (Bound::Unbounded, false);
        while let Some((&id, (slot, added_at))) =
            slots(&mut self.predicates).range_mut((from, Bound::Included(last))).next()
        {
            from = Bound::Excluded(id);
            let (Some(mut item), added_at) = (slot.take(), *added_at) else { continue };
            // A closure changes the replica only through whole calls, so a panic leaves it sound.
            match catch_unwind(AssertUnwindSafe(|| run(&mut item, self, id))) {
                Ok(fired) => {
                    ran |= fired;
                    if let Some((slot, _)) = slots(&mut self.predicates).get_mut(&id) {
                        *slot = Some(item);
                    }
                }
                Err(panic) => {
                    ran = true;
                    self.note_panic(id, added_at, &*panic);
                }
            }
        }
        ran
    }

    #[cold]
    fn note_panic(&mut self, id: PredicateId, added_at: &Location<'_>, panic: &(dyn Any + Send)) {
        let message = (panic.downcast_ref::<String>().map(String::as_str))
            .or_else(|| panic.downcast_ref::<&str>().copied())
            .unwrap_or("no message");
        let report = format!(
            "the predicate or trigger that was added to {} at {added_at} has panicked, and is \
             removed: {message}",
            self.window.label()
        );
        tracing::error!("{report}");
        self.predicates.remove(id);
        self.predicates.panics.push_back(report);
    }
}

impl Pair {
    fn run(&mut self, replica: &mut Replica, id: PredicateId) -> bool {
        let holds = (self.test)(&Rows::new(ReplicaRef::Borrowed(replica)));
        let held = std::mem::replace(&mut self.held, holds);
        if !holds || held && self.firing == Firing::FalseToTrue {
            return false;
        }
        if self.firing == Firing::Once {
            replica.predicates.remove(id);
        }
        (self.action)(&mut Trigger::new(replica, id));
        true
    }
}

impl FailureCallback {
    fn run(&mut self, replica: &mut Replica, id: PredicateId) -> bool {
        if self.seen.len() == replica.window.losses() {
            return false;
        }
        let mut ran = false;
        for peer in 0..replica.frozen.len() {
            let Some(lost) = replica.window.lost(peer).filter(|_| !self.seen.contains(&peer))
            else {
                continue;
            };
            self.seen.push(peer);
            if lost.departure().is_failure() && replica.predicates.callbacks.contains_key(&id) {
                let lost = lost.clone().reported();
                (self.callback)(&mut Trigger::new(replica, id), &lost);
                ran = true;
            }
        }
        ran
    }
}

impl fmt::Debug for Predicates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.pairs.keys().chain(self.callbacks.keys())).finish()
    }
}
