//! Waking a peer that sleeps, at the cost of one load when it does not.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::barrier::LightBarrier;
use super::span::{Flag, Span};
use super::word::Word;
use crate::process::CloseOnFork;
use crate::progress::{Interest, Poller};
use crate::socket::{receive_some, send_some};
use crate::{Result, Sleep};

/// How long after arming to look again, in case the heavy barrier missed the peer.
const SECOND_LOOK: Duration = Duration::from_millis(10);

/// One side's doorbell. Its flags change rarely, so reading the peer's hits our own cache.
#[derive(Debug)]
pub(crate) struct Doorbell<W = Socket> {
    wiring: W,
    barrier: LightBarrier,
    armed_at: Option<Instant>,
}

/// What a [`Doorbell`] is made of.
pub(crate) trait Wiring {
    type Word: Word;

    fn we_sleep(&self) -> &Self::Word;
    fn they_sleep(&self) -> &Self::Word;
    /// Makes the peer's poller wake.
    fn signal(&self);
    /// Takes the signals that have come.
    fn drain(&self);
}

// The flags carry no data, and the barriers order them, so every access is relaxed.
impl<W: Wiring> Doorbell<W> {
    pub(super) fn new(wiring: W, barrier: LightBarrier) -> Self {
        Self { wiring, barrier, armed_at: None }
    }

    /// Wakes the peer if it sleeps. To be called after storing what it may be waiting for.
    #[inline(always)]
    pub(crate) fn ring(&self) {
        self.barrier.pass::<W::Word>();
        if self.wiring.they_sleep().load(Ordering::Relaxed) != 0 {
            self.wake();
        }
    }

    #[cold]
    fn wake(&self) {
        if self.wiring.they_sleep().swap(0, Ordering::Relaxed) != 0 {
            self.wiring.signal();
        }
    }

    /// Asks to be woken. A `heavy_barrier` must come between this and the last look for work.
    pub(crate) fn arm(&mut self) -> Sleep {
        let now = Instant::now();
        if self.armed_at.is_none() || self.wiring.we_sleep().load(Ordering::Relaxed) == 0 {
            self.disarm();
            self.wiring.we_sleep().store(1, Ordering::Relaxed);
            self.armed_at = Some(now);
        }
        let is_sure = !self.barrier.both_registered
            || self.armed_at.is_some_and(|since| now - since >= SECOND_LOOK);
        if is_sure { Sleep::UntilWoken } else { Sleep::AtMost(SECOND_LOOK) }
    }

    pub(crate) fn disarm(&mut self) {
        if self.armed_at.take().is_some() && self.wiring.we_sleep().swap(0, Ordering::Relaxed) == 0
        {
            // Keeps the socket from filling. A byte that is still on its way goes next time.
            self.wiring.drain();
        }
    }
}

impl Doorbell {
    pub(super) fn socket(&self) -> &OwnedFd {
        &self.wiring.socket
    }

    /// If so, [`ring`](Self::ring) would do nothing. A compiler fence must come before this.
    #[inline(always)]
    pub(super) fn is_surely_awake(&self) -> bool {
        self.barrier.both_registered && self.wiring.they_sleep().load(Ordering::Relaxed) == 0
    }

    /// Whether the peer's fences can be run for it.
    pub(super) fn has_heavy_barrier(&self) -> bool {
        self.barrier.both_registered
    }

    pub(crate) fn register(&self, poller: &Poller) -> Result<()> {
        poller.watch(self.socket(), Interest::Read)
    }

    /// Tells the peer to stop writing. After a `heavy_barrier`, it starts no further write.
    pub(crate) fn fence(&self) {
        self.wiring.ours.fenced.store(1, Ordering::Relaxed);
    }

    /// If not, the peer's `fence` will see all that we stored before this call.
    #[inline]
    pub(crate) fn is_fenced(&self) -> bool {
        self.barrier.pass::<AtomicU64>();
        self.wiring.theirs.fenced.load(Ordering::Relaxed) != 0
    }
}

/// A Unix socket, and each side's block of flags in the segment.
#[derive(Debug)]
pub(crate) struct Socket {
    socket: CloseOnFork,
    ours: Flags,
    theirs: Flags,
}

#[derive(Debug)]
struct Flags {
    asleep: Flag,
    fenced: Flag,
}

impl Socket {
    pub(super) fn new(socket: CloseOnFork, ours: Span, theirs: Span) -> Self {
        let [ours, theirs] = [ours, theirs].map(|block| {
            let (asleep, rest) = block.split_flag();
            Flags { asleep, fenced: rest.split_flag().0 }
        });
        Self { socket, ours, theirs }
    }
}

// If a call on the socket fails the peer is gone, which the control mesh reports.
impl Wiring for Socket {
    type Word = AtomicU64;

    #[inline]
    fn we_sleep(&self) -> &AtomicU64 {
        &self.ours.asleep
    }

    #[inline]
    fn they_sleep(&self) -> &AtomicU64 {
        &self.theirs.asleep
    }

    fn signal(&self) {
        let _ = send_some(&self.socket, &[0]);
    }

    fn drain(&self) {
        let _ = receive_some(&self.socket, &mut [0; 64]);
    }
}
