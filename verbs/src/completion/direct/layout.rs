//! Where a family of devices keeps what, as tables that the compiler folds into plain loads.

#![allow(missing_debug_implementations, unreachable_pub)]

use crate::completion::batch::SOFTWARE_INVALIDATION;
use crate::sys;

/// The devices that share one format of completion queue, for [`Direct`](crate::Direct). It is
/// sealed.
pub trait Family: Layout {}

/// # Safety
///
/// The tables must be true of every device with this vendor id, and `ENTRY.len` must cover every
/// field.
pub unsafe trait Layout: 'static {
    const NAME: &'static str;
    const VENDOR: u32;
    const RING: RingLayout;
    const ENTRY: EntryLayout;
}

/// Byte offsets in the mapping: of four 32-bit words, and then of the entries.
pub struct RingLayout {
    pub(super) log_stride: usize,
    pub(super) index_mask: usize,
    pub(super) producer: usize,
    pub(super) consumer: usize,
    pub(super) entries: usize,
}

pub struct EntryLayout {
    pub(super) len: usize,
    /// The offset of the `wr_id`, an aligned 64-bit word.
    pub(super) id: usize,
    pub(super) status: Field,
    pub(super) opcode: Field,
    pub(super) byte_len: Field,
    /// In network order, as it travelled.
    pub(super) immediate: Field,
    pub(super) invalidated_key: Field,
    pub(super) queue_pair: Field,
    pub(super) source_queue_pair: Field,
    pub(super) source_lid: Field,
    pub(super) service_level: Field,
    pub(super) has_grh: Field,
    pub(super) has_immediate: Field,
    pub(super) has_invalidated: Field,
}

/// Some bits of the aligned 32-bit word at byte `offset` of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Field {
    pub(super) offset: usize,
    pub(super) mask: u32,
    pub(super) shift: u32,
}

impl Field {
    /// An integer in the host's byte order, of `len` bytes from byte `start`.
    pub(super) const fn integer(start: usize, len: usize) -> Self {
        let before = start % 4;
        let after = 4 - before - len;
        let shift = 8 * if cfg!(target_endian = "little") { before } else { after };
        Self { offset: start - before, mask: u32::MAX >> (32 - 8 * len), shift: shift as u32 }
    }

    /// Only these bits of a word of flags.
    const fn flag(self, bits: u32) -> Self {
        Self { mask: bits, ..self }
    }

    #[inline]
    pub(super) const fn extract(self, word: u32) -> u32 {
        word >> self.shift & self.mask
    }
}

/// Soft-RoCE, the kernel's `rdma_rxe` driver.
#[derive(Debug)]
pub enum Rxe {}

impl Family for Rxe {}

impl Rxe {
    pub(super) const FLAGS: Field = Field::integer(36, 4);
}

// SAFETY: the ring is `rxe_queue_buf` and an entry is `ib_uverbs_wc`. Both are in the kernel's
// stable interface, and a test compares the tables with its headers.
unsafe impl Layout for Rxe {
    const NAME: &'static str = "rxe";
    const VENDOR: u32 = 0xff_ffff;
    const RING: RingLayout =
        RingLayout { log_stride: 0, index_mask: 4, producer: 128, consumer: 256, entries: 384 };
    const ENTRY: EntryLayout = EntryLayout {
        len: 48,
        id: 0,
        status: Field::integer(8, 4),
        opcode: Field::integer(12, 4),
        byte_len: Field::integer(20, 4),
        immediate: Field::integer(24, 4),
        invalidated_key: Field::integer(24, 4),
        queue_pair: Field::integer(28, 4),
        source_queue_pair: Field::integer(32, 4),
        source_lid: Field::integer(42, 2),
        service_level: Field::integer(44, 1),
        has_grh: Self::FLAGS.flag(sys::IBV_WC_GRH),
        has_immediate: Self::FLAGS.flag(sys::IBV_WC_WITH_IMM),
        has_invalidated: Self::FLAGS.flag(SOFTWARE_INVALIDATION),
    };
}
