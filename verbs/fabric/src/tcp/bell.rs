//! One system call that stands in for a read of every silent stream.

use std::os::fd::AsFd;

use crate::progress::{Interest, Poller};

/// It is made when the first stream is muted.
#[derive(Debug, Default)]
pub struct Bell {
    poller: Option<Poller>,
    /// Tokens of the streams that have rung, until each is answered.
    ringing: Vec<u64>,
}

impl Bell {
    /// False if the system has no room to. What has arrived already rings at once.
    pub(super) fn watch(&mut self, stream: impl AsFd, token: u64) -> bool {
        self.poller = self.poller.take().or_else(|| Poller::new().ok());
        self.poller.as_ref().is_some_and(|it| it.watch_as(stream, Interest::Read, token).is_ok())
    }

    /// Stops watching a stream if it has rung.
    pub(super) fn answer(&mut self, stream: impl AsFd, token: u64) -> bool {
        let Some(position) = self.ringing.iter().position(|&it| it == token) else { return false };
        self.ringing.swap_remove(position);
        self.poller.iter().for_each(|poller| poller.unwatch(&stream));
        true
    }
}

impl crate::channel::Bell for Bell {
    /// About 1 ms.
    const LOOKS_PER_REVIEW: usize = 1 << 12;
    const ALWAYS_POLLED: usize = 2;

    fn has_rung(&mut self) -> bool {
        self.ringing.clear();
        self.poller.iter().for_each(|poller| poller.drain(|token| self.ringing.push(token)));
        !self.ringing.is_empty()
    }
}
