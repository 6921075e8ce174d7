//! What has passed to and from one peer, where another thread can read it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::stall::Traffic;

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub(super) frames_sent: Counter,
    pub(super) frames_received: Counter,
    pub(super) bulk_bytes: Counter,
}

impl Counters {
    pub(crate) fn read(&self) -> Traffic {
        Traffic {
            frames_sent: self.frames_sent.get(),
            frames_received: self.frames_received.get(),
            bulk_bytes: self.bulk_bytes.get(),
        }
    }
}

/// It has one writer at a time, so adding needs no atomic read-modify-write. It guards no other data.
#[derive(Debug, Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    #[inline(always)]
    pub(super) fn add(&self, more: u64) {
        self.0.store(self.get() + more, Relaxed);
    }

    #[inline(always)]
    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
