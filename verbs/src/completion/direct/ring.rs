//! The consuming end of a ring that the kernel fills.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use memmap2::MmapRaw;

use super::layout::{Field, Layout};
use crate::completion::rarely;

/// The most slots that are held at a time. They go back to the kernel together.
pub(super) const HELD: usize = 64;

/// The ring's slots from `consumer` up to `producer` are ours, and the kernel leaves them alone.
/// We hold the first few of them, which lie side by side, and the current entry is among those.
pub(super) struct Ring<L> {
    mapping: MmapRaw,
    /// The address of the current entry. Before there is one, that of the first slot.
    current: usize,
    /// The address of the last slot that is held.
    last: usize,
    /// The index of the slot after that.
    next: u32,
    index_mask: u32,
    stride: usize,
    layout: PhantomData<fn() -> L>,
}

impl<L: Layout> Ring<L> {
    /// Takes a new, empty ring, if its header describes at least `entries` that lie inside it.
    pub(super) fn new(mapping: MmapRaw, entries: usize) -> Option<Self> {
        let room = mapping.len().checked_sub(L::RING.entries)?;
        let first = mapping.as_ptr().expose_provenance() + L::RING.entries;
        let mut ring = Self {
            mapping,
            current: first,
            last: first,
            next: 0,
            index_mask: 0,
            stride: 0,
            layout: PhantomData,
        };
        // Relaxed: the kernel wrote these before it let us map them, and never does again.
        ring.index_mask = ring.header(L::RING.index_mask).load(Ordering::Relaxed);
        ring.stride =
            1_usize.checked_shl(ring.header(L::RING.log_stride).load(Ordering::Relaxed))?;
        let (slots, stride) = (ring.index_mask as usize + 1, ring.stride);
        // One slot always stays empty, to tell a full ring from an empty one.
        let is_sound = slots.is_power_of_two() && slots > entries && stride >= L::ENTRY.len;
        (is_sound && slots.checked_mul(stride)? <= room).then_some(ring)
    }

    /// Moves to the next entry, if there is one.
    #[inline]
    pub(super) fn advance(&mut self) -> bool {
        if self.current == self.last {
            return self.hold_more();
        }
        self.current += self.stride;
        true
    }

    /// Gives back the slots that are held, and moves to the first of those filled since, if any.
    #[inline]
    fn hold_more(&mut self) -> bool {
        // Release pairs with the kernel's load: we have finished reading what it may overwrite.
        self.header(L::RING.consumer).store(self.next, Ordering::Release);
        // Acquire pairs with the kernel's store: the entries that it counts are whole.
        let produced = self.header(L::RING.producer).load(Ordering::Acquire);
        if produced == self.next {
            return false;
        }
        let (first, mask) = (self.next as usize, self.index_mask as usize);
        let filled = produced.wrapping_sub(self.next) as usize;
        let last = (first + filled.min(HELD) - 1).min(mask);
        let address = |index| self.mapping.as_ptr().addr() + L::RING.entries + index * self.stride;
        (self.current, self.last) = (address(first), address(last));
        self.next = ((last + 1) & mask) as u32;
        true
    }

    #[inline]
    pub(super) fn current(&self) -> RingSlot<'_, L> {
        RingSlot { address: self.current, ring: PhantomData }
    }

    #[inline]
    pub(super) fn walk(&mut self) -> Walk<'_, L> {
        Walk { current: self.current, last: self.last, stride: self.stride, ring: self }
    }

    #[inline]
    fn header(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the header's words are aligned and lie before the entries, so in the mapping.
        unsafe { AtomicU32::from_ptr(self.mapping.as_mut_ptr().add(offset).cast()) }
    }
}

/// A ring's position among its held slots, copied to where a loop can keep it in registers. It is
/// copied back on drop, so also after a panic.
pub(super) struct Walk<'a, L> {
    current: usize,
    last: usize,
    stride: usize,
    ring: &'a mut Ring<L>,
}

impl<L> Walk<'_, L> {
    #[inline(always)]
    pub(super) fn current(&self) -> RingSlot<'_, L> {
        RingSlot { address: self.current, ring: PhantomData }
    }

    /// Moves to the next slot that is held, if there is one.
    #[inline(always)]
    pub(super) fn step(&mut self) -> bool {
        if self.current == self.last {
            rarely();
            return false;
        }
        self.current += self.stride;
        true
    }
}

impl<L> Drop for Walk<'_, L> {
    #[inline(always)]
    fn drop(&mut self) {
        self.ring.current = self.current;
    }
}

/// A slot of a ring, which stays held while it is borrowed.
#[allow(missing_debug_implementations, unreachable_pub)]
pub struct RingSlot<'a, L> {
    address: usize,
    ring: PhantomData<&'a Ring<L>>,
}

impl<L: Layout> RingSlot<'_, L> {
    #[inline]
    pub(super) fn id(&self) -> u64 {
        self.word(L::ENTRY.id)
    }

    /// A field of `L::ENTRY`.
    #[inline]
    pub(super) fn read(&self, field: Field) -> u32 {
        field.extract(self.word(field.offset))
    }

    #[inline]
    fn word<W: Copy + Into<u64>>(&self, offset: usize) -> W {
        debug_assert!(offset + size_of::<W>() <= L::ENTRY.len);
        // SAFETY: `Ring::new` checked that every slot lies in the mapping and holds an entry, and
        // its words are aligned. The kernel does not write to one that is held.
        unsafe { *ptr::with_exposed_provenance(self.address + offset) }
    }
}
