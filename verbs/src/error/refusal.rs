//! Why a request was not posted.

use std::io;

/// Why a request was not posted.
#[derive(Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The queue holds as many requests as its depth.
    #[error("the work queue is full; poll completions, or build it deeper")]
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

    /// The request is longer than the port allows. A datagram must fit one packet.
    #[error("{len} bytes exceed the port's limit of {limit} for one request; split it")]
    #[non_exhaustive]
    TooLongForPort {
        /// The request's length.
        len: usize,
        /// The port's message limit, or for a datagram the MTU.
        limit: usize,
    },

    /// A write is longer than its remote region, or a read than its buffers' capacity.
    #[error("{len} bytes do not fit a destination of {room}")]
    #[non_exhaustive]
    DoesNotFit {
        /// The length of the source.
        len: usize,
        /// The length of the destination.
        room: usize,
    },

    /// A receive has [opaque](crate::MemoryKind::Opaque) memory, into which some drivers would
    /// have the processor copy a short message.
    #[error("a receive needs host memory; fill opaque memory by a read, or by the peer's write")]
    OpaqueReceive,

    /// The buffer, or the region for a window, belongs to another protection domain.
    #[error("the memory and the queue must come from the same protection domain")]
    ForeignBuffer,

    /// A list has more buffers than the queue was built for, or than the device can read into.
    #[error("a list of {len} buffers exceeds the limit of {limit}; see the builder's `list_limit`")]
    #[non_exhaustive]
    ListTooLong {
        /// The number of buffers.
        len: usize,
        /// The most that this request may have.
        limit: usize,
    },

    /// The target of an atomic operation does not start with an aligned 8-byte word.
    #[error("an atomic operation needs 8 bytes at an address that is a multiple of 8")]
    NotAWord,

    /// The device has no atomic operations.
    #[error("the device has no atomic operations; have the peer do it on receiving a send")]
    NoAtomics,

    /// The queue pair takes its receives from a shared queue.
    #[error("the queue pair has no receives of its own; post to its shared receive queue")]
    SharesReceives,

    /// The address handle or the window was made by another queue pair.
    #[error("an address handle or a window serves only the queue pair that made it")]
    ForeignHandle,

    /// The window to bind is bound already.
    #[error("the window is bound; invalidate it, or call `mark_invalidated` if the peer has")]
    WindowBound,

    /// The window to invalidate is not bound.
    #[error("the window is not bound, so there is nothing to invalidate")]
    WindowUnbound,

    /// The range for a window is empty or outside its region, or the region takes no windows.
    #[error("a window needs a range that is not empty, in a region from `expose_for_windows`")]
    NotBindable,

    /// The provider refused, with this error number.
    ///
    /// In a batch, or if it may have queued the request all the same, the queue has failed. What
    /// the error does not give back then comes in a completion, at the latest after a drop.
    #[error("the device refused the request: {}", io::Error::from_raw_os_error(*.0))]
    Device(i32),
}
