//! The ring and the doorbell under loom, which interleaves and reorders two threads.
//!
//! Loom has no `membarrier`, so the doorbell runs the mode in which both sides fence. The kernel
//! promises that `membarrier` acts as that fence.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use loom::sync::atomic::{AtomicU64, fence};
use loom::sync::{Condvar, Mutex};
use loom::thread;

use super::barrier::{LightBarrier, heavy_barrier_of};
use super::doorbell::{Doorbell, Wiring};
use super::ring::{Cell, Cells, Consumer, Producer, cells_for, stamp};
use super::word::Word;

const CELL: usize = 64;
const COUNT: usize = 4;
/// Payloads of one cell and of two.
const SHORT: usize = CELL - 8;
const LONG: usize = 2 * CELL - 8;

#[test]
fn frames_arrive_whole_and_no_cell_is_reused_before_it_is_read() {
    deliver_spinning(&[SHORT; COUNT + 1]);
}

#[test]
fn the_payload_of_an_earlier_lap_is_never_taken_for_a_frame() {
    deliver_spinning(&[LONG, SHORT, LONG, SHORT]);
}

#[test]
fn a_consumer_that_sleeps_is_woken_by_each_frame() {
    deliver_sleeping(&[SHORT; 2]);
}

#[test]
fn a_producer_that_sleeps_is_woken_by_room() {
    // The second frame does not fit until the first is released.
    deliver_sleeping(&[LONG; 2]);
}

/// Loom reports any access to a cell that is not ordered after the other side's.
fn check(test: impl Fn(Producer<Rc<Ring>>, Consumer<Rc<Ring>>) + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    // `LOOM_MAX_PREEMPTIONS` searches deeper.
    model.preemption_bound.get_or_insert(2);
    model.check(move || {
        let ring = Rc::new(Ring::new());
        test(Producer::new(ring.clone()), Consumer::new(ring));
    });
}

/// Sends frames of these lengths with no doorbell, whose fences would hide a weak ordering.
fn deliver_spinning(lengths: &'static [usize]) {
    check(move |mut producer, mut consumer| {
        let sending = thread::spawn(move || {
            for frame in frames(lengths) {
                while !push(&mut producer, &frame) {
                    thread::yield_now();
                }
            }
        });
        for frame in frames(lengths) {
            while !take(&mut consumer, &frame, || ()) {
                thread::yield_now();
            }
        }
        sending.join().unwrap();
    });
}

/// Each side sleeps whenever it cannot go on, so a lost wake-up is a deadlock.
fn deliver_sleeping(lengths: &'static [usize]) {
    check(move |mut producer, mut consumer| {
        let sides = [(); 2].map(|()| Rc::new(Side::default()));
        let (mut sender, mut receiver) = (Sleeper::new(&sides, 0), Sleeper::new(&sides, 1));

        let sending = thread::spawn(move || {
            for frame in frames(lengths) {
                sender.until(|_| push(&mut producer, &frame));
                sender.doorbell.ring();
            }
        });
        for frame in frames(lengths) {
            receiver.until(|doorbell| take(&mut consumer, &frame, || doorbell.ring()));
        }
        sending.join().unwrap();
    });
}

/// Frames that all differ, and whose second cell starts with the header due there a lap later.
fn frames(lengths: &[usize]) -> impl Iterator<Item = Vec<u8>> {
    lengths.iter().scan(0, |position, &length| {
        let mut frame = vec![*position as u8 + 1; length];
        if let Some(word) = frame.get_mut(SHORT..SHORT + 8) {
            word.copy_from_slice(&(stamp(*position + 1 + COUNT as u64) | 1).to_ne_bytes());
        }
        *position += cells_for(length) as u64;
        Some(frame)
    })
}

/// One side's wait, in the order of `ChannelSet::arm`.
struct Sleeper {
    doorbell: Doorbell<Pair>,
    side: Rc<Side>,
}

impl Sleeper {
    fn new(sides: &[Rc<Side>; 2], us: usize) -> Self {
        let pair = Pair { ours: sides[us].clone(), theirs: sides[1 - us].clone() };
        let doorbell = Doorbell::new(pair, LightBarrier { both_registered: false });
        Self { doorbell, side: sides[us].clone() }
    }

    fn until(&mut self, mut done: impl FnMut(&Doorbell<Pair>) -> bool) {
        let mut finished = done(&self.doorbell);
        while !finished {
            *self.side.signalled.lock().unwrap() = false;
            assert_eq!(self.doorbell.arm(), crate::Sleep::UntilWoken);
            heavy_barrier_of::<AtomicU64>(false);
            finished = done(&self.doorbell);
            if !finished {
                self.side.sleep();
            }
            self.doorbell.disarm();
        }
    }
}

/// A flag, and an edge-triggered poller.
#[derive(Default)]
struct Side {
    asleep: AtomicU64,
    signalled: Mutex<bool>,
    woken: Condvar,
}

impl Side {
    fn sleep(&self) {
        let mut signalled = self.signalled.lock().unwrap();
        while !*signalled {
            signalled = self.woken.wait(signalled).unwrap();
        }
    }
}

struct Pair {
    ours: Rc<Side>,
    theirs: Rc<Side>,
}

impl Wiring for Pair {
    type Word = AtomicU64;

    fn we_sleep(&self) -> &AtomicU64 {
        &self.ours.asleep
    }

    fn they_sleep(&self) -> &AtomicU64 {
        &self.theirs.asleep
    }

    fn signal(&self) {
        *self.theirs.signalled.lock().unwrap() = true;
        self.theirs.woken.notify_one();
    }

    /// Reading the socket does not change what an edge-triggered poller has seen.
    fn drain(&self) {}
}

/// Four cells and one of slack. Loom cannot watch plain bytes, so each cell has a marker.
struct Ring {
    released: AtomicU64,
    headers: [AtomicU64; COUNT + 1],
    markers: [loom::cell::UnsafeCell<()>; COUNT + 1],
    bytes: UnsafeCell<[u8; (COUNT + 1) * CELL]>,
}

impl Ring {
    fn new() -> Self {
        let (released, headers, markers) = Default::default();
        Self { released, headers, markers, bytes: UnsafeCell::new([0; (COUNT + 1) * CELL]) }
    }

    fn payload(&self, cell: usize) -> *mut u8 {
        self.bytes.get().cast::<u8>().wrapping_add(cell * CELL + 8)
    }
}

impl Cells for Rc<Ring> {
    type Word = AtomicU64;
    type Cell<'a> = RingCell<'a>;

    const MAX_FRAME: usize = LONG;
    const RELEASE_EVERY: u64 = 1;

    fn count(&self) -> u64 {
        COUNT as u64
    }

    fn released(&self) -> &AtomicU64 {
        &self.released
    }

    fn at(&self, position: u64) -> RingCell<'_> {
        RingCell(self, position as usize % COUNT)
    }
}

#[derive(Clone, Copy)]
struct RingCell<'a>(&'a Ring, usize);

impl<'a> Cell<'a> for RingCell<'a> {
    type Word = AtomicU64;

    fn header(self) -> &'a AtomicU64 {
        &self.0.headers[self.1]
    }

    unsafe fn write(self, offset: usize, part: &[u8]) {
        assert_eq!(offset, 0, "these tests send frames of one part");
        let Self(ring, cell) = self;
        for marker in &ring.markers[cell..][..cells_for(part.len())] {
            marker.with_mut(|_| ());
        }
        if let Some(word) = part.get(SHORT..SHORT + 8) {
            // In real memory, this word of the payload is the next cell's header.
            ring.headers[cell + 1].store(bytemuck::pod_read_unaligned(word), Ordering::Relaxed);
        }
        // SAFETY: a frame ends within the slack, and the markers show that nothing borrows it.
        unsafe { ring.payload(cell).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
    }

    unsafe fn read(self, length: usize) -> &'a [u8] {
        let Self(ring, cell) = self;
        for marker in &ring.markers[cell..][..cells_for(length)] {
            marker.with(|_| ());
        }
        // SAFETY: a frame ends within the slack, and loom runs one thread at a time.
        unsafe { std::slice::from_raw_parts(ring.payload(cell), length) }
    }
}

/// As the transport does.
fn push(producer: &mut Producer<Rc<Ring>>, frame: &[u8]) -> bool {
    producer.try_push_cell(&[frame]).is_some()
        || producer.try_push(&[frame], frame.len()).is_taken()
}

/// False if there is no frame. One that is there must be `expected`.
fn take(consumer: &mut Consumer<Rc<Ring>>, expected: &[u8], on_release: impl FnOnce()) -> bool {
    consumer.advance(on_release).unwrap().inspect(|&frame| assert_eq!(frame, expected)).is_some()
}

impl Word for AtomicU64 {
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.swap(value, order)
    }

    fn fence(order: Ordering) {
        fence(order);
    }
}
