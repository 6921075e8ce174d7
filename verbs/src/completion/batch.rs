//! The cursor of the readers that go through libibverbs.
//!
//! A provider locks its queue while it is read. These readers copy entries out and unlock before
//! they return, so nothing that a caller does with a completion can meet the lock: not posting,
//! nor dropping a queue pair, nor forgetting the completion.

use super::reader::{Cursor, Entry, Slot};
use crate::{Device, Result, sys};

/// The most entries that are copied at a time.
pub(super) const BATCH: usize = 16;

/// The flags that mark an invalidation on soft-RoCE. It passes on the kernel's own flag, which
/// libibverbs knows as `IBV_WC_IP_CSUM_OK`, and it never reports a checksum.
pub(super) const SOFTWARE_INVALIDATION: u32 = sys::IBV_WC_WITH_INV | sys::IBV_WC_IP_CSUM_OK;

/// Copies of entries, and a position among them.
#[allow(missing_debug_implementations, unreachable_pub)]
pub struct Batch {
    pub(super) entries: [sys::ibv_wc; BATCH],
    position: usize,
    len: usize,
    /// The flags that mark an invalidation on this device.
    invalidation: u32,
}

impl Batch {
    pub(super) fn new(device: &Device) -> Self {
        let is_software = device.info().is_software;
        let invalidation = if is_software { SOFTWARE_INVALIDATION } else { sys::IBV_WC_WITH_INV };
        Self { entries: Default::default(), position: 0, len: 0, invalidation }
    }

    #[inline]
    pub(super) fn position(&self) -> usize {
        self.position % BATCH
    }

    #[inline]
    fn current(&self) -> &sys::ibv_wc {
        &self.entries[self.position()]
    }
}

/// A reader that copies.
///
/// # Safety
///
/// `refill` must count only entries that it has just taken from the device.
#[allow(unreachable_pub)]
pub unsafe trait Copying: 'static {
    fn batch(&self) -> &Batch;

    fn batch_mut(&mut self) -> &mut Batch;

    /// Overwrites the start of the batch with new entries, and returns their number.
    fn refill(&mut self) -> Result<usize>;
}

// SAFETY: each entry that `refill` counts is yielded once, before it is called again.
unsafe impl<R: Copying> Cursor for R {
    type Slot<'a> = &'a R;

    #[inline(always)]
    fn advance(&mut self) -> Result<Option<Entry>> {
        let batch = self.batch_mut();
        batch.position += 1;
        if batch.position >= batch.len {
            (batch.position, batch.len) = (0, 0);
            self.batch_mut().len = self.refill()?;
        }
        Ok((self.batch().len > 0).then_some(self.slot().entry()))
    }

    #[inline]
    fn slot(&self) -> &R {
        self
    }

    #[inline(always)]
    fn take_at_hand<E>(
        &mut self,
        mut take: impl FnMut(Self::Slot<'_>) -> Option<Result<(), E>>,
    ) -> Result<Option<Entry>, E> {
        for position in self.batch().position..self.batch().len {
            self.batch_mut().position = position;
            let Some(taken) = take(self) else { return Ok(Some(self.slot().entry())) };
            taken?;
        }
        Ok(None)
    }
}

impl<R: Copying> Slot for &R {
    #[inline]
    fn entry(&self) -> Entry {
        let entry = self.batch().current();
        Entry { id: entry.wr_id, status: entry.status }
    }

    #[inline]
    fn byte_len(&self) -> u32 {
        self.batch().current().byte_len
    }

    #[inline]
    fn is_from_write(&self) -> bool {
        self.batch().current().opcode == sys::IBV_WC_RECV_RDMA_WITH_IMM
    }

    #[inline]
    fn immediate(&self) -> Option<u32> {
        let entry = self.batch().current();
        // SAFETY: both members of the union are plain 32-bit integers.
        let immediate = u32::from_be(unsafe { entry.__bindgen_anon_1.imm_data });
        (entry.wc_flags & sys::IBV_WC_WITH_IMM != 0).then_some(immediate)
    }

    #[inline]
    fn queue_pair(&self) -> u32 {
        self.batch().current().qp_num
    }

    #[inline]
    fn invalidated_key(&self) -> Option<u32> {
        let entry = self.batch().current();
        // SAFETY: both members of the union are plain 32-bit integers.
        let key = unsafe { entry.__bindgen_anon_1.invalidated_rkey };
        (entry.wc_flags & self.batch().invalidation != 0).then_some(key)
    }

    #[inline]
    fn source_queue_pair(&self) -> u32 {
        self.batch().current().src_qp
    }

    #[inline]
    fn source_lid(&self) -> u16 {
        self.batch().current().slid
    }

    #[inline]
    fn service_level(&self) -> u8 {
        self.batch().current().sl
    }

    #[inline]
    fn has_grh(&self) -> bool {
        self.batch().current().wc_flags & sys::IBV_WC_GRH != 0
    }
}
