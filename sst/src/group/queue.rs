//! A queue from any threads to a member. It is bounded in bytes, and takes any one item when empty.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Instant;

use crossbeam_queue::SegQueue;
use farside_fabric::internal::process::check_origin;
use farside_fabric::internal::progress::{Signal, Sleeper, Step, wait};
use farside_fabric::verbs::Origin;

use super::member::Ending;
use crate::error::MAX_MESSAGE;
use crate::{Deadline, Error, Result, Sleep};

/// The member's end.
#[derive(Debug)]
pub(super) struct BoundedQueue {
    shared: Arc<Shared>,
    /// The item that the last drain had no room for.
    front: Option<Vec<u8>>,
}

/// The other threads' end.
#[derive(Clone, Debug)]
pub(super) struct Producer(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    items: SegQueue<Vec<u8>>,
    /// The size of the items that are accepted and not drained, and the [`CLOSED`] bit. They share
    /// a word so that nothing is accepted after the member has found the queue closed and empty.
    size: AtomicUsize,
    limit: usize,
    /// Set before [`CLOSED`].
    ending: OnceLock<Ending>,
    /// Set when a snapshot's writer is done: whether it finished.
    is_complete: OnceLock<bool>,
    /// Set by a drain that found nothing. The next push clears it, and raises `has_items`.
    wants_signal: AtomicBool,
    has_items: Arc<Signal>,
    /// The producers that sleep until there is room.
    sleepers: Mutex<Vec<Weak<Signal>>>,
    origin: Origin,
}

const CLOSED: usize = 1 << (usize::BITS - 1);

pub(super) struct Drained {
    pub(super) moved: bool,
    pub(super) is_empty: bool,
    /// Once a snapshot's last chunk has been taken: whether its writer finished.
    pub(super) is_complete: Option<bool>,
}

fn size_of_item(item: &[u8]) -> usize {
    item.len() + size_of::<Vec<u8>>()
}

impl BoundedQueue {
    /// `has_items` is raised when there is something to take.
    pub(super) fn new(limit: usize, has_items: &Arc<Signal>) -> Self {
        let shared = Shared {
            items: SegQueue::new(),
            size: AtomicUsize::new(0),
            limit,
            ending: OnceLock::new(),
            is_complete: OnceLock::new(),
            wants_signal: AtomicBool::new(true),
            has_items: has_items.clone(),
            sleepers: Mutex::default(),
            origin: Origin::here(),
        };
        Self { shared: Arc::new(shared), front: None }
    }

    pub(super) fn producer(&self) -> Producer {
        Producer(self.shared.clone())
    }

    /// Offers `take` each item until it answers false.
    pub(super) fn drain(&mut self, mut take: impl FnMut(&[u8]) -> bool) -> Drained {
        // First, so that a writer that is done has no chunk that the loop misses.
        let is_complete = self.shared.is_complete.get().copied();
        let mut freed = 0;
        while let Some(item) = self.front.take().or_else(|| self.shared.pop()) {
            if !take(&item) {
                self.front = Some(item);
                break;
            }
            freed += size_of_item(&item);
        }
        let is_empty = self.shared.size.fetch_sub(freed, AcqRel) & !CLOSED == freed;
        if freed > 0 {
            self.shared.wake_producers();
        }
        Drained { moved: freed > 0, is_empty, is_complete: is_complete.filter(|_| is_empty) }
    }

    /// Fails later pushes. What has been accepted can still be drained.
    pub(super) fn close(&self, ending: &Ending) {
        self.shared.ending.get_or_init(|| ending.clone());
        self.shared.size.fetch_or(CLOSED, AcqRel);
        self.shared.wake_producers();
    }
}

impl Producer {
    /// Adds a copy of `bytes`, once there is room for it.
    pub(super) fn push(
        &self,
        bytes: &[u8],
        mut deadline: Deadline,
        waiting_for: &str,
    ) -> Result<()> {
        let Self(shared) = self;
        check_origin(shared.origin)?;
        if bytes.len() > MAX_MESSAGE {
            return Err(Error::TooLong { bytes: bytes.len() });
        }
        let (item, size) = (bytes.to_vec(), size_of_item(bytes));
        let mut reserved = shared.try_reserve(size);
        if reserved.is_none() && !deadline.remaining(Instant::now()).is_zero() {
            let mut sleeper = WaitingProducer { shared, has_room: Arc::new(Signal::new()?) };
            let poll = |_: &mut _| shared.try_reserve(size).map_or(Step::Idle, Step::Done);
            reserved = wait(&mut sleeper, &mut deadline, poll);
        }
        reserved.ok_or_else(|| Error::timed_out(waiting_for.to_owned()))??;

        shared.items.push(item);
        // Pairs with the swap in `pop`: that finds the item, or this finds the flag.
        if shared.wants_signal.swap(false, AcqRel) {
            shared.has_items.raise();
        }
        Ok(())
    }

    /// Says that a snapshot has no more chunks, and whether it is complete.
    pub(super) fn finish(&self, is_complete: bool) {
        if !self.0.origin.is_inherited() {
            self.0.is_complete.get_or_init(|| is_complete);
            self.0.has_items.raise();
        }
    }
}

impl Shared {
    /// `None` if there is no room.
    fn try_reserve(&self, size: usize) -> Option<Result<()>> {
        // With `CLOSED` set, it is past any limit.
        let add = |used: usize| (used == 0 || used + size <= self.limit).then_some(used + size);
        match self.size.fetch_update(AcqRel, Acquire, add) {
            Ok(_) => Some(Ok(())),
            Err(_) => self.ending.get().map(|ending| Err(ending.report())),
        }
    }

    fn pop(&self) -> Option<Vec<u8>> {
        self.items.pop().or_else(|| {
            self.wants_signal.swap(true, AcqRel);
            self.items.pop()
        })
    }

    fn wake_producers(&self) {
        self.sleepers().drain(..).filter_map(|it| it.upgrade()).for_each(|signal| signal.raise());
    }

    fn sleepers(&self) -> MutexGuard<'_, Vec<Weak<Signal>>> {
        self.sleepers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct WaitingProducer<'a> {
    shared: &'a Shared,
    has_room: Arc<Signal>,
}

impl Sleeper for WaitingProducer<'_> {
    fn spins(&self) -> bool {
        // Room comes through the member's thread, which may need this core.
        false
    }

    fn arm(&mut self) -> Sleep {
        self.has_room.quiet();
        // The lock orders this with `wake_producers`: that finds us, or our next poll finds room.
        let (ours, mut sleepers) = (Arc::downgrade(&self.has_room), self.shared.sleepers());
        sleepers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&ours));
        sleepers.push(ours);
        Sleep::UntilWoken
    }

    fn disarm(&mut self) {}

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.has_room.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Duration;

    use nix::poll::{PollFd, PollFlags, ppoll};

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    #[test]
    fn a_full_queue_refuses_and_an_empty_one_takes_an_item_of_any_size() {
        let mut queue = BoundedQueue::new(100, &Arc::new(Signal::new().unwrap()));
        let producer = queue.producer();
        let push = |length| producer.push(&vec![0; length], Duration::ZERO.into(), "room").is_ok();
        assert_eq!([push(1000), push(0)], [true, false]);
        // An item that the member has looked at and left still takes its room.
        assert!(!queue.drain(|_| false).is_empty && !push(0));
        assert!(queue.drain(|item| item.len() == 1000).is_empty);
        assert_eq!([push(26), push(26), push(0)], [true, true, false]);
    }

    #[test]
    fn each_threads_items_reach_a_sleeping_member_in_order() {
        const COUNT: u8 = 200;
        let has_items = Arc::new(Signal::new().unwrap());
        let mut queue = BoundedQueue::new(100, &has_items);
        thread::scope(|scope| {
            for thread in 0..3 {
                let producer = queue.producer();
                let push = move |n| producer.push(&[thread, n], PATIENCE.into(), "room").unwrap();
                scope.spawn(move || (0..COUNT).for_each(push));
            }
            let mut next = [0; 3];
            while next != [COUNT; 3] {
                let mut signal = [PollFd::new(has_items.as_fd(), PollFlags::POLLIN)];
                assert_eq!(ppoll(&mut signal, Some(PATIENCE.into()), None), Ok(1));
                has_items.quiet();
                queue.drain(|item| {
                    assert_eq!(item[1], next[usize::from(item[0])]);
                    next[usize::from(item[0])] += 1;
                    true
                });
            }
        });
    }
}
