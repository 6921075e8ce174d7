//! Packing and unpacking: all of a layout's access to memory.
//!
//! The buffer is reached through raw pointers only, since its gaps may belong to someone else.

use super::Layout;
use super::walk::{self, Runs};

impl Layout {
    /// Fills `into` with the message's bytes from `offset` on. An element has `unit` bytes.
    ///
    /// # Safety
    ///
    /// The layout's elements, counted from `base`, lie in one allocation, are initialised and can
    /// be read. None is inside `into`, or is written during the call.
    ///
    /// # Panics
    ///
    /// If those bytes go past the message's end.
    pub(crate) unsafe fn pack(&self, base: *const u8, unit: usize, offset: usize, into: &mut [u8]) {
        let bytes = offset..offset + into.len();
        let mut packed = into.as_mut_ptr();
        walk::runs(self.tree(), unit, bytes, move |runs| {
            // SAFETY: the runs lie in the layout's elements, which the caller vouches for, and
            // their lengths add up to that of `into`.
            unsafe {
                let Runs { start, len, count, stride } = runs;
                copy(base.add(start), stride, packed, len.cast_signed(), len, count);
                packed = packed.add(len * count);
            }
        });
    }

    /// Stores `from` as the message's bytes from `offset` on. An element has `unit` bytes.
    ///
    /// # Safety
    ///
    /// The layout's elements, counted from `base`, lie in one allocation and can be written with
    /// any bytes. None is inside `from`, or is read or written during the call.
    ///
    /// # Panics
    ///
    /// If those bytes go past the message's end.
    pub(crate) unsafe fn unpack(&self, base: *mut u8, unit: usize, offset: usize, from: &[u8]) {
        let mut packed = from.as_ptr();
        walk::runs(self.tree(), unit, offset..offset + from.len(), move |runs| {
            // SAFETY: the runs lie in the layout's elements, which the caller vouches for, and
            // their lengths add up to that of `from`.
            unsafe {
                let Runs { start, len, count, stride } = runs;
                copy(packed, len.cast_signed(), base.add(start), stride, len, count);
                packed = packed.add(len * count);
            }
        });
    }
}

/// Copies `count` runs of `len` bytes, with a stride in bytes on each side.
///
/// # Safety
///
/// Each run can be read at its source and written at its destination, and the two do not overlap.
#[inline(always)]
unsafe fn copy(
    mut from: *const u8,
    from_stride: isize,
    mut to: *mut u8,
    to_stride: isize,
    len: usize,
    count: usize,
) {
    // Expanded once for each length: a constant one makes a load and a store of a call to `memcpy`.
    macro_rules! copy_runs_of {
        ($len:expr) => {
            for _ in 0..count {
                // SAFETY: the caller vouches for each run.
                unsafe { to.copy_from_nonoverlapping(from, $len) };
                // The step after the last run can leave the allocation.
                from = from.wrapping_offset(from_stride);
                to = to.wrapping_offset(to_stride);
            }
        };
    }
    match len {
        1 => copy_runs_of!(1),
        2 => copy_runs_of!(2),
        4 => copy_runs_of!(4),
        8 => copy_runs_of!(8),
        16 => copy_runs_of!(16),
        _ => copy_runs_of!(len),
    }
}
