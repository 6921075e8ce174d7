//! Why a request was not posted.

use std::io;

use crate::Buffer;

/// A request that was not posted, with its buffer.
#[derive(Debug, thiserror::Error)]
#[error("{refusal}")]
pub struct PostError {
    refusal: Refusal,
    buffer: Option<Buffer>,
}

impl PostError {
    #[cold]
    pub(super) fn new(refusal: Refusal, buffer: Option<Buffer>) -> Self {
        Self { refusal, buffer }
    }

    /// Why it was not posted.
    pub fn refusal(&self) -> Refusal {
        self.refusal
    }

    /// Gives back the request's buffer, if it had one.
    pub fn into_buffer(self) -> Option<Buffer> {
        self.buffer
    }
}

/// Why a request was not posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The queue holds as many requests as its depth.
    #[error("the work queue is full; poll completions, or build the queue pair deeper")]
    QueueFull,

    /// The queue pair was aborted, or one of its requests failed.
    #[error("the queue pair has failed; connect a new one")]
    QueuePairFailed,

    /// A slice is longer than the inline limit.
    #[error("a slice of {len} bytes exceeds the inline limit of {limit}; post a `Buffer`")]
    #[non_exhaustive]
    TooLongForInline {
        /// The slice's length.
        len: usize,
        /// The queue pair's inline limit.
        limit: usize,
    },

    /// The request is longer than the port allows.
    #[error("{len} bytes exceed the port's limit of {limit} for one request; split it")]
    #[non_exhaustive]
    TooLongForPort {
        /// The request's length.
        len: usize,
        /// The port's message limit.
        limit: usize,
    },

    /// A write is longer than its remote region, or a read than its buffer's capacity.
    #[error("{len} bytes do not fit a destination of {room}")]
    #[non_exhaustive]
    DoesNotFit {
        /// The length of the source.
        len: usize,
        /// The length of the destination.
        room: usize,
    },

    /// The buffer belongs to another protection domain.
    #[error("the buffer and the queue pair must come from the same protection domain")]
    ForeignBuffer,

    /// The provider refused, with this error number. If it may have queued the request all the
    /// same, the queue pair has failed, and the buffer comes back in a completion.
    #[error("the device refused the request: {}", io::Error::from_raw_os_error(*.0))]
    Device(i32),
}
