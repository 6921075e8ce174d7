//! One system call that stands in for a read of every silent stream.

use std::os::fd::AsFd;

use crate::progress::{Interest, Poller};
use crate::transport::channel::ReadySet;

/// An epoll set, which is made when the first stream goes idle.
#[derive(Debug, Default)]
pub(in crate::transport) struct ReadyStreams {
    poller: Option<Poller>,
    /// Tokens of the streams that are ready, until each is taken.
    tokens: Vec<u64>,
}

impl ReadyStreams {
    /// False if the system has no room to. What has arrived already makes it ready at once.
    pub(super) fn watch(&mut self, stream: impl AsFd, token: u64) -> bool {
        self.poller = self.poller.take().or_else(|| Poller::new().ok());
        self.poller.as_ref().is_some_and(|it| it.watch_as(stream, Interest::Read, token).is_ok())
    }

    /// Stops watching a stream if it is ready.
    pub(super) fn take(&mut self, stream: impl AsFd, token: u64) -> bool {
        let Some(position) = self.tokens.iter().position(|&it| it == token) else { return false };
        self.tokens.swap_remove(position);
        self.poller.iter().for_each(|poller| poller.unwatch(&stream));
        true
    }
}

impl ReadySet for ReadyStreams {
    /// About 1 ms.
    const LOOKS_PER_REVIEW: usize = 1 << 12;

    fn poll(&mut self) -> bool {
        self.tokens.clear();
        self.poller.iter().for_each(|poller| poller.drain(|token| self.tokens.push(token)));
        !self.tokens.is_empty()
    }
}
