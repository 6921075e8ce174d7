//! The requests in flight on one work queue, oldest first.
//!
//! The queue pair appends and the completion queue removes, each perhaps on its own thread, with
//! plain loads and stores. A request is known by its sequence number, which wraps.
//!
//! It is stored in two parts, a small label `L` and its resources `R`, so that a loop which needs
//! only labels reads few cache lines.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::rarely;

/// A slot is an index into both arrays, whose length is a power of two. The slots from `removed` up
/// to `appended` are filled and are the consumer's to touch, and the rest are the producer's.
struct Ledger<L, R> {
    labels: Box<[UnsafeCell<MaybeUninit<L>>]>,
    resources: Box<[UnsafeCell<Option<R>>]>,
    appended: Counter,
    removed: Counter,
}

/// On a cache line of its own, since the two have different writers.
#[repr(align(64))]
struct Counter(AtomicU32);

// SAFETY: each slot has one owner at a time, and the counters hand it over.
unsafe impl<L: Send, R: Send> Sync for Ledger<L, R> {}

impl<L: Copy, R> Ledger<L, R> {
    #[inline(always)]
    fn index(&self, sequence: u32) -> usize {
        sequence as usize & (self.labels.len() - 1)
    }

    #[inline(always)]
    fn slot(&self, sequence: u32) -> (*mut L, *mut Option<R>) {
        let index = self.index(sequence);
        // SAFETY: a power of two is at least one, and the mask keeps within it.
        let (label, resources) =
            unsafe { (self.labels.as_ptr().add(index), self.resources.as_ptr().add(index)) };
        (UnsafeCell::raw_get(label).cast(), UnsafeCell::raw_get(resources))
    }

    /// # Safety
    ///
    /// The slot must be filled, and nobody else may touch it.
    #[inline(always)]
    unsafe fn take(&self, sequence: u32) -> Option<(L, R)> {
        let (label, resources) = self.slot(sequence);
        // SAFETY: the caller's promises are what this needs.
        unsafe { Some((*label, (*resources).take()?)) }
    }
}

/// Makes a ledger for `depth` requests. Those left in it are dropped after both ends are.
pub(super) fn new<L, R>(depth: u32) -> (Producer<L, R>, Consumer<L, R>) {
    starting_at(0, depth)
}

fn starting_at<L, R>(first: u32, depth: u32) -> (Producer<L, R>, Consumer<L, R>) {
    let slots = || 0..depth.next_power_of_two();
    let ledger = Arc::new(Ledger {
        labels: slots().map(|_| UnsafeCell::new(MaybeUninit::uninit())).collect(),
        resources: slots().map(|_| UnsafeCell::new(None)).collect(),
        appended: Counter(AtomicU32::new(first)),
        removed: Counter(AtomicU32::new(first)),
    });
    (Producer { ledger: Arc::clone(&ledger), next: first, depth }, Consumer { ledger })
}

pub(super) struct Producer<L, R = ()> {
    ledger: Arc<Ledger<L, R>>,
    next: u32,
    depth: u32,
}

impl<L: Copy, R> Producer<L, R> {
    #[inline]
    pub(super) fn len(&self) -> u32 {
        // Acquire pairs with the consumer's releases: the slots that it counts as free are empty.
        self.next.wrapping_sub(self.ledger.removed.0.load(Ordering::Acquire))
    }

    #[inline]
    pub(super) fn room(&self) -> u32 {
        self.depth - self.len()
    }

    /// Whether `sequence` is in the ledger, or is the next to be given out.
    pub(super) fn may_hold(&self, sequence: u32) -> bool {
        self.next.wrapping_sub(sequence) <= self.len()
    }

    /// Returns the request's sequence number, or its resources if the ledger is full.
    #[inline]
    pub(super) fn append(&mut self, label: L, resources: R) -> Result<u32, R> {
        if self.room() == 0 {
            return Err(resources);
        }
        let sequence = self.next;
        let (label_slot, resources_slot) = self.ledger.slot(sequence);
        // SAFETY: there is room, so the slot is the producer's, and holds nothing to drop.
        unsafe {
            label_slot.write(label);
            resources_slot.write(Some(resources));
        }
        self.next = sequence.wrapping_add(1);
        // Release pairs with the acquire in `Consumer::len`: a counted request is whole.
        self.ledger.appended.0.store(self.next, Ordering::Release);
        Ok(sequence)
    }

    /// Undoes the last `append`.
    ///
    /// # Safety
    ///
    /// The consumer must not have tried to remove that request, nor try during this call.
    pub(super) unsafe fn retract(&mut self) -> Option<(L, R)> {
        self.next = self.next.wrapping_sub(1);
        self.ledger.appended.0.store(self.next, Ordering::Release);
        // SAFETY: that `append` filled the slot, and the caller keeps the consumer out of it.
        unsafe { self.ledger.take(self.next) }
    }
}

pub(super) struct Consumer<L, R = ()> {
    ledger: Arc<Ledger<L, R>>,
}

impl<L: Copy, R> Consumer<L, R> {
    /// The sequence number of the oldest request.
    #[inline]
    fn next(&self) -> u32 {
        // Relaxed: only this end writes it.
        self.ledger.removed.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn len(&self) -> u32 {
        // Acquire pairs with the release in `append`.
        self.ledger.appended.0.load(Ordering::Acquire).wrapping_sub(self.next())
    }

    /// How many requests are older than `sequence`, if it is in the ledger.
    #[inline]
    pub(super) fn position(&self, sequence: u32) -> Option<u32> {
        Some(sequence.wrapping_sub(self.next())).filter(|&position| position < self.len())
    }

    /// Takes the oldest request.
    #[inline]
    pub(super) fn remove(&mut self) -> Option<(L, R)> {
        let next = self.next();
        self.position(next)?;
        // SAFETY: the slot is counted as appended, so it is filled, and is the consumer's.
        let request = unsafe { self.ledger.take(next) };
        // Release pairs with the acquire in `Producer::len`.
        self.ledger.removed.0.store(next.wrapping_add(1), Ordering::Release);
        request
    }

    /// The oldest requests and the label of the first, if that is `id`, whose low half is a
    /// sequence number.
    #[inline(always)]
    pub(super) fn run(&mut self, id: u64) -> Option<(Run<'_, L, R>, L)> {
        let (next, len) = (self.next(), self.len() as usize);
        if id as u32 != next || len == 0 {
            return None;
        }
        let len = len.min(self.ledger.labels.len() - self.ledger.index(next));
        let ((label, resources), removed) = (self.ledger.slot(next), &self.ledger.removed.0);
        // SAFETY: the slot is counted as appended, so it is filled, and is the consumer's.
        let first = unsafe { *label };
        Some((Run { label, resources, next: id, end: id + len as u64, removed }, first))
    }
}

/// The oldest requests, as far as their slots lie side by side. A loop can keep it in registers.
///
/// Sequence numbers wrap only where the slots do, so the ids within a run simply count up.
pub(super) struct Run<'a, L, R> {
    label: *const L,
    resources: *mut Option<R>,
    /// The id of the request that those belong to, unless it is `end`.
    next: u64,
    end: u64,
    removed: &'a AtomicU32,
}

impl<L: Copy, R> Run<'_, L, R> {
    /// Frees the slot of the oldest request, if that is `id` and `empty` accepts it.
    ///
    /// The resources may then never be dropped, so `empty` should take all that they own.
    #[inline(always)]
    pub(super) fn release<U>(
        &mut self,
        id: u64,
        empty: impl FnOnce(L, &mut R) -> Option<U>,
    ) -> Option<U> {
        // No slot is read before the device names it, since its request may yet be retracted.
        // This is one branch, where comparisons would take two.
        if (id ^ self.next) | u64::from(self.next == self.end) != 0 {
            rarely();
            return None;
        }
        // SAFETY: the run's slots are filled, and those not yet released are the consumer's.
        let (label, resources) =
            unsafe { (*self.label, (*self.resources).as_mut().unwrap_unchecked()) };
        let emptied = empty(label, resources)?;
        (self.label, self.resources) = (self.label.wrapping_add(1), self.resources.wrapping_add(1));
        self.next += 1;
        // Release pairs with the acquire in `Producer::len`.
        self.removed.store(self.next as u32, Ordering::Release);
        Some(emptied)
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn a_ledger_holds_exactly_its_depth_also_where_sequence_numbers_wrap() {
        let (mut producer, mut consumer) = starting_at(u32::MAX - 1, 3);
        let sequences = ['a', 'b', 'c', 'd'].map(|request| producer.append(0, request));
        assert_eq!(sequences, [Ok(u32::MAX - 1), Ok(u32::MAX), Ok(0), Err('d')]);
        assert_eq!([consumer.position(0), consumer.position(1)], [Some(2), None]);
        assert_eq!(consumer.remove(), Some((0, 'a')));
        assert_eq!((consumer.position(u32::MAX - 1), producer.room()), (None, 1));
        assert_eq!([u32::MAX - 1, u32::MAX].map(|old| producer.may_hold(old)), [false, true]);
    }

    #[test]
    fn a_run_starts_at_the_oldest_request_and_frees_each_slot_at_once() {
        const ROUTE: u64 = 7 << 32;
        let (mut producer, mut consumer) = starting_at(u32::MAX - 1, 4);
        assert!(consumer.run(ROUTE | u64::from(u32::MAX - 1)).is_none());
        let ids = [('a', 'A'), ('b', 'B'), ('c', 'R')].map(|(label, resources)| {
            ROUTE | u64::from(producer.append(label, resources).unwrap())
        });
        assert!(consumer.run(ids[1]).is_none());

        let (mut run, _) = consumer.run(ids[0]).unwrap();
        let both = |label, resources: &mut char| Some([label, *resources]);
        assert_eq!(run.release(ids[1], both), None);
        assert_eq!((run.release(ids[0], |_, _| None::<()>), producer.room()), (None, 1));
        assert_eq!((run.release(ids[0], both), producer.room()), (Some(['a', 'A']), 2));
        assert_eq!((run.release(ids[1], both), producer.room()), (Some(['b', 'B']), 3));
        // The third is beyond the wrap, and so in a run of its own.
        assert_eq!([ids[2], ids[1] + 1].map(|id| run.release(id, both)), [None; 2]);
        assert_eq!(consumer.run(ids[2]).unwrap().1, 'c');
    }

    #[test]
    fn a_retracted_request_leaves_no_trace() {
        let (mut producer, mut consumer) = new(1);
        assert_eq!(producer.append(1, 'a'), Ok(0));
        // SAFETY: the consumer is on this thread, and has done nothing.
        assert_eq!(unsafe { producer.retract() }, Some((1, 'a')));
        assert_eq!(consumer.remove(), None);
        assert_eq!(producer.append(2, 'b'), Ok(0));
    }

    #[test]
    fn requests_are_dropped_only_after_both_ends() {
        let request = Arc::new(());
        let (mut producer, consumer) = new(1);
        producer.append((), Arc::clone(&request)).unwrap();
        drop(consumer);
        assert_eq!(Arc::strong_count(&request), 2);
        drop(producer);
        assert_eq!(Arc::strong_count(&request), 1);
    }

    #[test]
    fn requests_cross_threads_whole_and_in_order() {
        const COUNT: u32 = 2_000;
        let (mut producer, mut consumer) = new(5);
        let appender = thread::spawn(move || {
            for request in 0..COUNT {
                while producer.append(request, Box::new(request)).is_err() {
                    thread::yield_now();
                }
            }
        });
        let mut expected = 0;
        while expected < COUNT {
            match consumer.remove() {
                Some(request) => {
                    assert_eq!(request, (expected, Box::new(expected)));
                    expected += 1;
                }
                None => thread::yield_now(),
            }
        }
        appender.join().unwrap();
    }
}
