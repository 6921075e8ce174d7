//! The requests in flight on one work queue, oldest first.
//!
//! The queue pair appends and the completion queue removes, each perhaps on its own thread, with
//! plain loads and stores. A request is known by its sequence number, which wraps.

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

struct Ledger<T> {
    /// A power of two of them. Those from `removed` up to `appended` are the consumer's to touch,
    /// and the rest the producer's.
    slots: Box<[UnsafeCell<Option<T>>]>,
    appended: Counter,
    removed: Counter,
}

/// On a cache line of its own, since the two have different writers.
#[repr(align(64))]
struct Counter(AtomicU32);

// SAFETY: each slot has one owner at a time, and the counters hand it over.
unsafe impl<T: Send> Sync for Ledger<T> {}

#[inline(always)]
fn slot<T>(slots: &[UnsafeCell<Option<T>>], sequence: u32) -> *mut Option<T> {
    // SAFETY: a ledger has a power of two of slots, so at least one, and the mask keeps within them.
    unsafe { slots.get_unchecked(sequence as usize & (slots.len() - 1)) }.get()
}

/// Makes a ledger for `depth` requests. Those left in it are dropped after both ends are.
pub(super) fn new<T>(depth: u32) -> (Producer<T>, Consumer<T>) {
    starting_at(0, depth)
}

fn starting_at<T>(first: u32, depth: u32) -> (Producer<T>, Consumer<T>) {
    let ledger = Arc::new(Ledger {
        slots: (0..depth.next_power_of_two()).map(|_| UnsafeCell::new(None)).collect(),
        appended: Counter(AtomicU32::new(first)),
        removed: Counter(AtomicU32::new(first)),
    });
    (Producer { ledger: Arc::clone(&ledger), next: first, depth }, Consumer { ledger, next: first })
}

pub(super) struct Producer<T> {
    ledger: Arc<Ledger<T>>,
    next: u32,
    depth: u32,
}

impl<T> Producer<T> {
    #[inline]
    pub(super) fn len(&self) -> u32 {
        // Acquire pairs with the release in `remove`: the slots that it counts as free are empty.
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

    /// Returns the request's sequence number, or the request if the ledger is full.
    #[inline]
    pub(super) fn append(&mut self, request: T) -> Result<u32, T> {
        if self.room() == 0 {
            return Err(request);
        }
        let sequence = self.next;
        // SAFETY: there is room, so the slot is the producer's, and holds nothing to drop.
        unsafe { slot(&self.ledger.slots, sequence).write(Some(request)) };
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
    pub(super) unsafe fn retract(&mut self) -> Option<T> {
        self.next = self.next.wrapping_sub(1);
        self.ledger.appended.0.store(self.next, Ordering::Release);
        // SAFETY: the caller keeps the consumer out of the slot.
        unsafe { (*slot(&self.ledger.slots, self.next)).take() }
    }
}

pub(super) struct Consumer<T> {
    ledger: Arc<Ledger<T>>,
    next: u32,
}

impl<T> Consumer<T> {
    #[inline]
    pub(super) fn len(&self) -> u32 {
        // Acquire pairs with the release in `append`.
        self.ledger.appended.0.load(Ordering::Acquire).wrapping_sub(self.next)
    }

    /// How many requests are older than `sequence`, if it is in the ledger.
    #[inline]
    pub(super) fn position(&self, sequence: u32) -> Option<u32> {
        Some(sequence.wrapping_sub(self.next)).filter(|&position| position < self.len())
    }

    /// Starts to release the requests that are here now.
    #[inline(always)]
    pub(super) fn run(&mut self) -> Run<'_, T> {
        let (next, end) = (self.next, self.next.wrapping_add(self.len()));
        let Ledger { slots, removed, .. } = &*self.ledger;
        Run { slots, removed: &removed.0, next, end, consumer_next: &mut self.next }
    }

    /// Takes the oldest request.
    #[inline]
    pub(super) fn remove(&mut self) -> Option<T> {
        self.position(self.next)?;
        // SAFETY: the slot is counted as appended, so it is the consumer's.
        let request = unsafe { (*slot(&self.ledger.slots, self.next)).take() };
        self.next = self.next.wrapping_add(1);
        // Release pairs with the acquire in `Producer::len`.
        self.ledger.removed.0.store(self.next, Ordering::Release);
        request
    }
}

/// The consumer's state, copied to where a loop can keep it in registers.
pub(super) struct Run<'a, T> {
    slots: &'a [UnsafeCell<Option<T>>],
    removed: &'a AtomicU32,
    next: u32,
    end: u32,
    consumer_next: &'a mut u32,
}

impl<T> Run<'_, T> {
    /// The oldest request, if it is `sequence`.
    #[inline(always)]
    pub(super) fn oldest(&mut self, sequence: u32) -> Option<Oldest<'_, T>> {
        if sequence != self.next || sequence == self.end {
            return None;
        }
        // SAFETY: the slot is counted as appended, so it is the consumer's, and holds a request.
        let request = unsafe { (*slot(self.slots, sequence)).as_mut().unwrap_unchecked() };
        Some(Oldest { request: request.into(), removed: self.removed, next: &mut self.next })
    }
}

pub(super) struct Oldest<'a, T> {
    /// Not a reference, which would have to stay valid after `release` has handed the slot back.
    request: NonNull<T>,
    removed: &'a AtomicU32,
    next: &'a mut u32,
}

impl<T> Oldest<'_, T> {
    #[inline(always)]
    pub(super) fn get(&self) -> &T {
        // SAFETY: the slot is the consumer's until `release`, and the `Run` is borrowed.
        unsafe { self.request.as_ref() }
    }

    /// Frees the slot. The request may never be dropped, so `empty` should take all that it owns.
    #[inline(always)]
    pub(super) fn release<U>(mut self, empty: impl FnOnce(&mut T) -> U) -> U {
        // SAFETY: as in `get`.
        let emptied = empty(unsafe { self.request.as_mut() });
        *self.next = self.next.wrapping_add(1);
        // Release pairs with the acquire in `Producer::len`.
        self.removed.store(*self.next, Ordering::Release);
        emptied
    }
}

impl<T> Drop for Run<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.consumer_next = self.next;
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn a_ledger_holds_exactly_its_depth_also_where_sequence_numbers_wrap() {
        let (mut producer, mut consumer) = starting_at(u32::MAX - 1, 3);
        let sequences = ['a', 'b', 'c', 'd'].map(|request| producer.append(request));
        assert_eq!(sequences, [Ok(u32::MAX - 1), Ok(u32::MAX), Ok(0), Err('d')]);
        assert_eq!([consumer.position(0), consumer.position(1)], [Some(2), None]);
        assert_eq!(consumer.remove(), Some('a'));
        assert_eq!((consumer.position(u32::MAX - 1), producer.room()), (None, 1));
        assert_eq!([u32::MAX - 1, u32::MAX].map(|old| producer.may_hold(old)), [false, true]);
    }

    #[test]
    fn a_retracted_request_leaves_no_trace() {
        let (mut producer, mut consumer) = new(1);
        assert_eq!(producer.append('a'), Ok(0));
        // SAFETY: the consumer is on this thread, and has done nothing.
        assert_eq!(unsafe { producer.retract() }, Some('a'));
        assert_eq!(consumer.remove(), None);
        assert_eq!(producer.append('b'), Ok(0));
    }

    #[test]
    fn requests_are_dropped_only_after_both_ends() {
        let request = Arc::new(());
        let (mut producer, consumer) = new(1);
        producer.append(Arc::clone(&request)).unwrap();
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
                while producer.append(Box::new(request)).is_err() {
                    thread::yield_now();
                }
            }
        });
        let mut expected = 0;
        while expected < COUNT {
            match consumer.remove() {
                Some(request) => {
                    assert_eq!(*request, std::mem::replace(&mut expected, *request + 1));
                }
                None => thread::yield_now(),
            }
        }
        appender.join().unwrap();
    }
}
