//! The receives in flight on a shared queue, which finish in any order.
//!
//! As with a ledger, each end may have its own thread and needs only plain loads and stores. A
//! request is known by its slot, and the consumer returns empty slots through a ledger.

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::completion::ledger;

struct Slot<T> {
    /// While set, `request` is the consumer's to touch.
    is_filled: AtomicBool,
    request: UnsafeCell<Option<T>>,
}

// SAFETY: a slot has one owner at a time. Its flag hands it over, and its index hands it back.
unsafe impl<T: Send> Sync for Slot<T> {}

/// Makes a slab for `depth` requests. Those left in it are dropped after both ends are.
pub(super) fn new<T>(depth: u32) -> (Producer<T>, Consumer<T>) {
    let empty = |_| Slot { is_filled: AtomicBool::new(false), request: UnsafeCell::new(None) };
    let slots: Arc<[_]> = (0..depth).map(empty).collect();
    let (returned, vacant) = ledger::new(depth);
    let mut consumer = Consumer { slots: Arc::clone(&slots), returned };
    (0..depth).for_each(|index| consumer.give_back(index));
    (Producer { slots, vacant, retracted: None }, consumer)
}

pub(super) struct Producer<T> {
    slots: Arc<[Slot<T>]>,
    vacant: ledger::Consumer<u32>,
    /// Vacant too, and the next to be filled.
    retracted: Option<u32>,
}

impl<T> Producer<T> {
    #[inline]
    pub(super) fn len(&self) -> u32 {
        self.slots.len() as u32 - self.room()
    }

    #[inline]
    pub(super) fn room(&self) -> u32 {
        self.vacant.len() + u32::from(self.retracted.is_some())
    }

    /// Returns the request's slot, or the request if the slab is full.
    #[inline]
    pub(super) fn insert(&mut self, request: T) -> Result<u32, T> {
        let Some(index) = self.retracted.take().or_else(|| Some(self.vacant.remove()?.0)) else {
            return Err(request);
        };
        let slot = &self.slots[index as usize];
        // SAFETY: a vacant slot is the producer's, and holds nothing to drop.
        unsafe { slot.request.get().write(Some(request)) };
        // Release pairs with the acquire in `Consumer::take`: a flagged request is whole.
        slot.is_filled.store(true, Ordering::Release);
        Ok(index)
    }

    /// Undoes the last `insert`, which returned `index`.
    ///
    /// # Safety
    ///
    /// The consumer must not have tried to take that request, nor try during this call.
    pub(super) unsafe fn retract(&mut self, index: u32) -> Option<T> {
        let slot = &self.slots[index as usize];
        slot.is_filled.store(false, Ordering::Relaxed);
        self.retracted = Some(index);
        // SAFETY: the caller keeps the consumer out of the slot.
        unsafe { (*slot.request.get()).take() }
    }
}

pub(super) struct Consumer<T> {
    slots: Arc<[Slot<T>]>,
    returned: ledger::Producer<u32>,
}

impl<T> Consumer<T> {
    /// Takes the request in slot `index`, if there is one.
    #[inline]
    pub(super) fn take(&mut self, index: u32) -> Option<T> {
        // Acquire pairs with the release in `Producer::insert`.
        let slot =
            self.slots.get(index as usize).filter(|s| s.is_filled.load(Ordering::Acquire))?;
        // SAFETY: the slot is flagged, so it is the consumer's.
        let request = unsafe { (*slot.request.get()).take() };
        // Relaxed: the ledger that returns the slot publishes this too.
        slot.is_filled.store(false, Ordering::Relaxed);
        self.give_back(index);
        request
    }

    /// The first slot from `start` on that holds a request.
    pub(super) fn first_filled(&self, start: u32) -> Option<u32> {
        (start..self.slots.len() as u32)
            .find(|&index| self.slots[index as usize].is_filled.load(Ordering::Acquire))
    }

    #[inline]
    fn give_back(&mut self, index: u32) {
        let returned = self.returned.append(index, ());
        debug_assert!(returned.is_ok(), "the ledger has room for every slot");
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    #[test]
    fn requests_leave_in_any_order_and_each_only_once() {
        let (mut producer, mut consumer) = new(3);
        let slots = ['a', 'b', 'c', 'd'].map(|request| producer.insert(request));
        assert_eq!(slots, [Ok(0), Ok(1), Ok(2), Err('d')]);
        assert_eq!([1, 1, 3].map(|slot| consumer.take(slot)), [Some('b'), None, None]);
        assert_eq!((producer.room(), consumer.first_filled(1)), (1, Some(2)));
        assert_eq!(producer.insert('e'), Ok(1));
    }

    #[test]
    fn a_retracted_request_leaves_no_trace() {
        let (mut producer, consumer) = new(1);
        assert_eq!(producer.insert('a'), Ok(0));
        // SAFETY: the consumer is on this thread, and has done nothing.
        assert_eq!(unsafe { producer.retract(0) }, Some('a'));
        assert_eq!((producer.len(), consumer.first_filled(0)), (0, None));
        assert_eq!(['b', 'c'].map(|request| producer.insert(request)), [Ok(0), Err('c')]);
    }

    #[test]
    fn one_slow_request_holds_up_no_other_across_threads() {
        let (mut producer, mut consumer) = new(3);
        let slow = producer.insert(Box::new(u32::MAX)).unwrap();
        let (device, entries) = mpsc::channel();
        let inserter = thread::spawn(move || {
            for request in 0..500 {
                while producer.room() == 0 {
                    thread::yield_now();
                }
                device.send((producer.insert(Box::new(request)).unwrap(), request)).unwrap();
            }
        });
        for (slot, request) in entries {
            assert_eq!(consumer.take(slot), Some(Box::new(request)));
        }
        inserter.join().unwrap();
        assert_eq!(consumer.take(slow), Some(Box::new(u32::MAX)));
    }
}
