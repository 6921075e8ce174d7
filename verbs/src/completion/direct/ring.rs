//! The consuming end of a ring that the kernel fills.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use memmap2::MmapRaw;

use super::layout::{Field, Layout};

/// The ring's slots from `consumer` up to `producer` are ours, and the kernel leaves them alone.
/// The current entry is one of them until the next call of `advance`.
pub(super) struct Ring<L> {
    mapping: MmapRaw,
    /// The address of the current entry. Before there is one, that of the first slot.
    current: usize,
    next: u32,
    /// The producer's index when we last looked, which spares us its cache line until we are there.
    produced: u32,
    index_mask: u32,
    log_stride: u32,
    layout: PhantomData<fn() -> L>,
}

impl<L: Layout> Ring<L> {
    /// Takes a new, empty ring, if its header describes at least `entries` that lie inside it.
    pub(super) fn new(mapping: MmapRaw, entries: usize) -> Option<Self> {
        let room = mapping.len().checked_sub(L::RING.entries)?;
        let mut ring = Self {
            current: mapping.as_ptr().expose_provenance() + L::RING.entries,
            mapping,
            next: 0,
            produced: 0,
            index_mask: 0,
            log_stride: 0,
            layout: PhantomData,
        };
        // Relaxed: the kernel wrote these before it let us map them, and never does again.
        ring.index_mask = ring.header(L::RING.index_mask).load(Ordering::Relaxed);
        ring.log_stride = ring.header(L::RING.log_stride).load(Ordering::Relaxed);
        let (slots, stride) = (ring.index_mask as usize + 1, 1_usize.checked_shl(ring.log_stride)?);
        // One slot always stays empty, to tell a full ring from an empty one.
        let is_sound = slots.is_power_of_two() && slots > entries && stride >= L::ENTRY.len;
        (is_sound && slots.checked_mul(stride)? <= room).then_some(ring)
    }

    /// Gives the current entry back, and moves to the next if there is one.
    #[inline]
    pub(super) fn advance(&mut self) -> bool {
        let (next, start) = (self.next, self.mapping.as_ptr().addr());
        // Release pairs with the kernel's load: we have finished reading what it may overwrite.
        self.header(L::RING.consumer).store(next, Ordering::Release);
        if next == self.produced {
            // Acquire pairs with the kernel's store: the entries that it counts are whole.
            self.produced = self.header(L::RING.producer).load(Ordering::Acquire);
            if next == self.produced {
                return false;
            }
        }
        self.current = start + L::RING.entries + ((next as usize) << self.log_stride);
        self.next = next.wrapping_add(1) & self.index_mask;
        true
    }

    /// A field of `L::ENTRY`, from the entry that `advance` has just moved to.
    #[inline]
    pub(super) fn read(&self, field: Field) -> u64 {
        debug_assert!(field.offset + 8 <= L::ENTRY.len);
        // SAFETY: `new` checked that every slot lies in the mapping and holds an entry, and its
        // words are aligned. The kernel does not write to the current one.
        field.extract(unsafe { *ptr::with_exposed_provenance(self.current + field.offset) })
    }

    #[inline]
    fn header(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the header's words are aligned and lie before the entries, so in the mapping.
        unsafe { AtomicU32::from_ptr(self.mapping.as_mut_ptr().add(offset).cast()) }
    }
}
