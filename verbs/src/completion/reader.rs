//! Ways to take entries from the device.

use std::fmt;
use std::sync::Arc;

use nix::errno::Errno;

use super::QueueHandle;
use crate::{Error, Result, sys};

/// How a [`CompletionQueue`](crate::CompletionQueue) reads the device's entries. It is sealed.
pub trait Reader: Cursor + Send {}

/// A position in the device's queue. The trait can be named only in this crate, which seals
/// [`Reader`].
///
/// # Safety
///
/// `advance` must yield only entries that the device wrote, and each once: buffers are handed back
/// on its word.
#[allow(unreachable_pub)]
pub unsafe trait Cursor {
    /// Moves to the next entry, if there is one.
    fn advance(&mut self) -> Result<Option<Entry>>;

    /// The bytes that the current entry, a successful receive, accounts for.
    fn byte_len(&self) -> u32;

    /// Whether the current entry, a successful receive, was consumed by a write.
    fn is_from_write(&self) -> bool;

    /// The immediate of the current entry, a successful receive.
    fn immediate(&self) -> Option<u32>;

    /// The number of the local queue pair that the current entry, failed or not, belongs to.
    fn queue_pair(&self) -> u32;

    /// The remote key that the current entry, a successful receive, invalidated.
    fn invalidated_key(&self) -> Option<u32>;

    /// The number of the queue pair that sent the current entry, a datagram that was received.
    fn source_queue_pair(&self) -> u32;

    /// The LID that the current entry, a datagram that was received, came from.
    fn source_lid(&self) -> u16;

    /// The service level of the current entry, a datagram that was received.
    fn service_level(&self) -> u8;

    /// Whether the current entry, a datagram that was received, has a global route header.
    fn has_grh(&self) -> bool;
}

/// The fields that every entry has, failed or not.
#[derive(Clone, Copy, Debug)]
#[allow(unreachable_pub)]
pub struct Entry {
    pub(super) id: u64,
    pub(super) status: sys::ibv_wc_status,
}

/// The reader that works on every device: `ibv_poll_cq` copies entries out, several to a call.
#[doc(alias = "ibv_poll_cq")]
pub struct Classic {
    queue: Arc<QueueHandle>,
    batch: [sys::ibv_wc; Self::BATCH],
    current: usize,
    filled: usize,
}

impl Classic {
    const BATCH: usize = 16;

    pub(super) fn new(queue: Arc<QueueHandle>) -> Self {
        Self { queue, batch: Default::default(), current: 0, filled: 0 }
    }

    #[inline]
    fn entry(&self) -> &sys::ibv_wc {
        &self.batch[self.current % Self::BATCH]
    }
}

impl Reader for Classic {}

// SAFETY: each entry that `ibv_poll_cq` wrote is yielded once, before the batch is filled again.
unsafe impl Cursor for Classic {
    #[inline]
    fn advance(&mut self) -> Result<Option<Entry>> {
        self.current += 1;
        if self.current >= self.filled {
            (self.current, self.filled) = (0, 0);
            // SAFETY: the queue is live, and the batch has the room that we state.
            let found = unsafe {
                sys::ibv_poll_cq(self.queue.as_raw(), Self::BATCH as _, self.batch.as_mut_ptr())
            };
            let failed = |_| Error::system("poll a completion queue", Errno::EIO);
            self.filled = usize::try_from(found).map_err(failed)?;
        }
        Ok((self.filled > 0).then(|| Entry { id: self.entry().wr_id, status: self.entry().status }))
    }

    #[inline]
    fn byte_len(&self) -> u32 {
        self.entry().byte_len
    }

    #[inline]
    fn is_from_write(&self) -> bool {
        self.entry().opcode == sys::IBV_WC_RECV_RDMA_WITH_IMM
    }

    #[inline]
    fn immediate(&self) -> Option<u32> {
        let entry = self.entry();
        // SAFETY: both members of the union are plain 32-bit integers.
        let immediate = u32::from_be(unsafe { entry.__bindgen_anon_1.imm_data });
        (entry.wc_flags & sys::IBV_WC_WITH_IMM != 0).then_some(immediate)
    }

    #[inline]
    fn queue_pair(&self) -> u32 {
        self.entry().qp_num
    }

    #[inline]
    fn invalidated_key(&self) -> Option<u32> {
        let entry = self.entry();
        // SAFETY: both members of the union are plain 32-bit integers.
        let key = unsafe { entry.__bindgen_anon_1.invalidated_rkey };
        (entry.wc_flags & sys::IBV_WC_WITH_INV != 0).then_some(key)
    }

    #[inline]
    fn source_queue_pair(&self) -> u32 {
        self.entry().src_qp
    }

    #[inline]
    fn source_lid(&self) -> u16 {
        self.entry().slid
    }

    #[inline]
    fn service_level(&self) -> u8 {
        self.entry().sl
    }

    #[inline]
    fn has_grh(&self) -> bool {
        self.entry().wc_flags & sys::IBV_WC_GRH != 0
    }
}

impl fmt::Debug for Classic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Classic").finish_non_exhaustive()
    }
}
