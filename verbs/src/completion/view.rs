//! One finished request.

use std::fmt;

use super::reader::Slot;
use super::router::{Finished, HEADER_LEN};
use crate::{
    Buffer, Classic, DatagramAddress, Failure, MemoryKind, MemoryWindow, Operation,
    QueuePairNumber, Reader, RemoteKey, Resources, Token,
};

/// The outcome of one request, lent by its [`CompletionQueue`](crate::CompletionQueue).
///
/// It holds the request's buffer, list or window, if there was one, and frees it unless you take it.
#[must_use = "a completion may report a failure, and may hold a buffer"]
#[doc(alias = "ibv_wc")]
pub struct Completion<'a, R: Reader = Classic> {
    finished: Finished,
    pub(super) slot: R::Slot<'a>,
    sender: &'a Option<DatagramAddress>,
}

impl<'a, R: Reader> Completion<'a, R> {
    #[inline(always)]
    pub(super) fn new(
        finished: Finished,
        slot: R::Slot<'a>,
        sender: &'a Option<DatagramAddress>,
    ) -> Self {
        Self { finished, slot, sender }
    }

    /// Whether the request succeeded.
    #[inline(always)]
    pub fn status(&self) -> Result<(), Failure> {
        self.finished.status
    }

    /// The token that the request was posted with.
    #[inline(always)]
    pub fn token(&self) -> Token {
        self.finished.token
    }

    /// The queue pair that the request was posted to.
    ///
    /// For a shared receive it is the one that the message came to, or number 0 if the receive was
    /// [`Abandoned`](Failure::Abandoned).
    #[inline(always)]
    pub fn queue_pair(&self) -> QueuePairNumber {
        self.finished.queue_pair
    }

    /// What the request did.
    #[inline(always)]
    pub fn operation(&self) -> Operation {
        if self.has_arrived() && self.slot.is_from_write() {
            return Operation::WriteNotice;
        }
        self.finished.operation
    }

    /// The bytes that were moved, or zero after a failure.
    #[inline(always)]
    pub fn byte_len(&self) -> usize {
        match self.status() {
            Ok(()) if self.finished.is_datagram => {
                self.slot.byte_len().saturating_sub(HEADER_LEN) as usize
            }
            Ok(()) if self.has_arrived() => self.slot.byte_len() as usize,
            Ok(()) => self.finished.len as usize,
            Err(_) => 0,
        }
    }

    /// The immediate that the peer sent along, if this is a receive and it did.
    #[inline(always)]
    #[doc(alias = "imm_data")]
    pub fn immediate(&self) -> Option<u32> {
        self.has_arrived().then(|| self.slot.immediate()).flatten()
    }

    /// The key of the window that the peer invalidated, if this is a receive and it did.
    ///
    /// Tell the window with [`MemoryWindow::mark_invalidated`].
    #[inline(always)]
    #[doc(alias = "invalidated_rkey")]
    pub fn invalidated_key(&self) -> Option<RemoteKey> {
        self.has_arrived().then(|| self.slot.invalidated_key()).flatten().map(RemoteKey)
    }

    /// Who sent the datagram, if one arrived. To answer, make an
    /// [`address_handle`](crate::QueuePair::address_handle) for it.
    #[inline(always)]
    #[doc(alias = "src_qp", alias = "ibv_grh", alias = "ibv_create_ah_from_wc")]
    pub fn source(&self) -> Option<DatagramAddress> {
        self.sender.filter(|_| self.finished.is_datagram)
    }

    /// What the peer's word held before, if this is an atomic operation that succeeded.
    ///
    /// If its buffer is [opaque](MemoryKind::Opaque), the value is there and nowhere else.
    #[inline(always)]
    pub fn previous(&self) -> Option<u64> {
        let (operation, resources) = (self.finished.operation, self.finished.resources());
        let is_atomic = matches!(operation, Operation::FetchAdd | Operation::CompareSwap);
        let buffer = resources.buffers().first().filter(|_| is_atomic && self.status().is_ok())?;
        let bytes = (buffer.kind() == MemoryKind::Host).then(|| buffer.first_chunk())??;
        Some(u64::from_ne_bytes(*bytes))
    }

    /// Gives back the buffer, if the request was posted with a single one.
    ///
    /// After a receive, a read or an atomic operation, it holds what arrived, which is nothing if
    /// the request failed. After a send or a write, it is unchanged.
    #[inline(always)]
    pub fn into_buffer(self) -> Option<Buffer> {
        self.into_resources().into_buffer()
    }

    /// Gives back the list, if the request was posted with one.
    ///
    /// What arrived fills each buffer to its capacity before the next gets any.
    #[inline(always)]
    pub fn into_list(self) -> Option<Vec<Buffer>> {
        self.into_resources().into_list()
    }

    /// Gives back the window, if the request was to bind or invalidate one.
    pub fn into_window(self) -> Option<MemoryWindow> {
        let (operation, status) = (self.operation(), self.status());
        let mut window = self.finished.into_resources().into_window()?;
        match (operation, status) {
            (_, Ok(())) => window.set_bound(operation == Operation::Bind),
            (Operation::Bind, Err(Failure::Flushed)) => window.set_perhaps_bound(),
            _ => {}
        }
        Some(window)
    }

    #[inline(always)]
    fn into_resources(self) -> Resources {
        let (operation, len) = (self.operation(), self.byte_len());
        let mut resources = self.finished.into_resources();
        match operation {
            Operation::Receive | Operation::Read | Operation::FetchAdd | Operation::CompareSwap => {
                resources.set_len(len);
            }
            Operation::WriteNotice => resources.set_len(0),
            Operation::Send | Operation::Write | Operation::Bind | Operation::Invalidate => {}
        }
        resources
    }

    /// Only then do the slot's fields describe this request.
    #[inline(always)]
    pub(super) fn has_arrived(&self) -> bool {
        self.finished.operation == Operation::Receive && self.finished.status.is_ok()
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
