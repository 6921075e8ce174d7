//! One finished request.

use std::fmt;

use super::router::Finished;
use crate::{Buffer, Classic, Failure, QueuePairNumber, Reader};

/// A value of your choice, which comes back with a request's completion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[doc(alias = "wr_id")]
pub struct Token(pub u64);

/// What a request did, or would have done. Unlike in C, it is known after a failure too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_wc_opcode")]
pub enum Operation {
    /// A send.
    Send,
    /// A write to the peer's memory.
    Write,
    /// A read of the peer's memory.
    Read,
    /// A receive, which a send from the peer fills.
    Receive,
    /// A receive that a write with an immediate used up. Its buffer comes back empty.
    WriteNotice,
}

/// The outcome of one request, lent by its [`CompletionQueue`](crate::CompletionQueue).
///
/// It holds the request's buffer, if there was one, and frees it unless you take it.
#[must_use = "a completion may report a failure, and may hold a buffer"]
#[doc(alias = "ibv_wc")]
pub struct Completion<'a, R = Classic> {
    finished: Finished,
    pub(super) reader: &'a R,
}

impl<'a, R: Reader> Completion<'a, R> {
    #[inline]
    pub(super) fn new(finished: Finished, reader: &'a R) -> Self {
        Self { finished, reader }
    }

    /// Whether the request succeeded.
    #[inline]
    pub fn status(&self) -> Result<(), Failure> {
        self.finished.status
    }

    /// The token that the request was posted with.
    #[inline]
    pub fn token(&self) -> Token {
        self.finished.request.token
    }

    /// The queue pair that the request was posted to.
    #[inline]
    pub fn queue_pair(&self) -> QueuePairNumber {
        self.finished.queue_pair
    }

    /// What the request did.
    #[inline]
    pub fn operation(&self) -> Operation {
        if self.has_arrived() && self.reader.is_from_write() {
            return Operation::WriteNotice;
        }
        self.finished.request.operation
    }

    /// The bytes that were moved, or zero after a failure.
    #[inline]
    pub fn byte_len(&self) -> usize {
        match self.status() {
            Ok(()) if self.has_arrived() => self.reader.byte_len() as usize,
            Ok(()) => self.finished.request.len as usize,
            Err(_) => 0,
        }
    }

    /// The immediate that the peer sent along, if this is a receive and it did.
    #[inline]
    #[doc(alias = "imm_data")]
    pub fn immediate(&self) -> Option<u32> {
        self.has_arrived().then(|| self.reader.immediate()).flatten()
    }

    /// Gives back the buffer that the request was posted with.
    ///
    /// After a receive or a read, it holds what arrived, which is nothing if the request failed.
    /// After a send or a write, it is unchanged.
    #[inline]
    pub fn into_buffer(self) -> Option<Buffer> {
        let (operation, len) = (self.operation(), self.byte_len());
        let mut buffer = self.finished.request.buffer?;
        match operation {
            Operation::Receive | Operation::Read => buffer.set_len(len.min(buffer.capacity())),
            Operation::WriteNotice => buffer.clear(),
            Operation::Send | Operation::Write => {}
        }
        Some(buffer)
    }

    /// Only then do the reader's fields describe this request.
    #[inline]
    pub(super) fn has_arrived(&self) -> bool {
        self.finished.request.operation == Operation::Receive && self.finished.status.is_ok()
    }
}

impl<R: Reader> fmt::Debug for Completion<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion")
            .field("status", &self.status())
            .field("operation", &self.operation())
            .field("token", &self.token())
            .field("byte_len", &self.byte_len())
            .field("immediate", &self.immediate())
            .finish_non_exhaustive()
    }
}
