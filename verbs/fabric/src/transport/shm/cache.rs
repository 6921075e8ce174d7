//! Writing to memory that another core reads, in the way that suits the caches.

#![allow(unsafe_code)]

use std::arch::asm;
use std::cell::Cell;
use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

const LINE: usize = 64;

/// Starts to take a line from the core that polls it, ahead of a store that is about to come.
///
/// That is half of the time that a hand-off takes, and what we do until the store now overlaps it.
#[inline(always)]
pub(crate) fn prefetch_for_write<T>(line: &T) {
    // SAFETY: a prefetch changes nothing that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
    }
}

/// Starts to bring a line into our cache, to read.
#[inline(always)]
pub(super) fn prefetch_for_read<T>(line: &T) {
    // SAFETY: as in `prefetch_for_write`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
    }
}

/// Keeps the processor from running ahead into further polls while one waits for its line.
///
/// On x86-64 `pause` does that too, but then idles, which makes a short message a tenth slower.
#[inline(always)]
pub fn between_polls() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it only waits for earlier instructions.
    unsafe {
        asm!("lfence", options(nostack, preserves_flags, nomem));
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::hint::spin_loop();
}

/// Copies, and spares a header or a small payload the call to `memcpy`.
///
/// # Safety
///
/// `to` is valid for writes of `from.len()` bytes, apart from `from`.
#[inline(always)]
pub unsafe fn copy_short(from: &[u8], to: *mut u8) {
    /// The first and the last `W`. Calls to `memcpy`, one for each width, would be merged into one.
    #[inline(always)]
    unsafe fn ends<W>(from: &[u8], to: *mut u8) {
        for offset in [0, from.len() - size_of::<W>()] {
            // SAFETY: as the caller promises, and `from` has at least one `W`, which is plain bytes.
            unsafe {
                let word = from.as_ptr().add(offset).cast::<W>().read_unaligned();
                to.add(offset).cast::<W>().write_unaligned(word);
            }
        }
    }

    // SAFETY: as the caller promises.
    unsafe {
        match from.len() {
            8..=16 => ends::<u64>(from, to),
            length if length > LINE => to.copy_from_nonoverlapping(from.as_ptr(), length),
            33.. => ends::<[u8; 32]>(from, to),
            17.. => ends::<[u8; 16]>(from, to),
            4.. => ends::<u32>(from, to),
            2.. => ends::<u16>(from, to),
            1 => ends::<u8>(from, to),
            0 => {}
        }
    }
}

/// Copies for one reader, through the cache or past it.
///
/// Between cores that share no cache, stores that go straight to memory arrive up to twice as
/// fast; between those that share one, they are slower. Threads move, and a guest's cores do
/// too, so now and then it times a copy each way.
#[derive(Debug, Default)]
pub(super) struct Copier {
    copies: Cell<u8>,
    /// Recent trials that bypassing won, less those that it lost.
    lead: Cell<i8>,
    /// Of the first half of the trial, in nanoseconds for each byte.
    cached_pace: Cell<f32>,
}

impl Copier {
    /// Below this, the trip to memory costs more than it saves.
    const SHORTEST: usize = 3 << 10;
    /// The reader then has to go to memory too, which the writer's clock does not show.
    const HANDICAP: f32 = 1.5;
    /// So that one trial which was interrupted changes nothing.
    const MOST_LEAD: i8 = 2;

    /// Copies a line or more. The bytes that share the first line with what comes before go last.
    ///
    /// # Safety
    ///
    /// `to` is valid for writes of `from.len()` bytes, apart from `from`.
    #[inline(never)]
    pub(super) unsafe fn copy(&self, from: &[u8], to: *mut u8) {
        let (head, rest) = from.split_at(to.addr().wrapping_neg() % LINE);
        // SAFETY: the two parts make up what the caller allows, and the second starts a line.
        unsafe {
            match rest.len() {
                Self::SHORTEST.. => self.copy_the_faster_way(rest, to.add(head.len())),
                length => to.add(head.len()).copy_from_nonoverlapping(rest.as_ptr(), length),
            }
            to.copy_from_nonoverlapping(head.as_ptr(), head.len());
        }
    }

    /// # Safety
    ///
    /// As for [`copy`](Self::copy), and `to` starts a line.
    unsafe fn copy_the_faster_way(&self, from: &[u8], to: *mut u8) {
        let copy = |bypasses| match bypasses {
            // SAFETY: as the caller promises.
            true => unsafe { copy_past_the_cache(from, to) },
            // SAFETY: as the caller promises.
            false => unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) },
        };
        let pace = |bypasses| {
            let start = Instant::now();
            copy(bypasses);
            fence(Ordering::SeqCst);
            start.elapsed().as_nanos() as f32 / from.len() as f32
        };
        match self.copies.replace(self.copies.get().wrapping_add(1)) {
            _ if !cfg!(target_arch = "x86_64") => copy(false),
            254 => self.cached_pace.set(pace(false)),
            255 => {
                let vote =
                    if Self::HANDICAP * pace(true) < self.cached_pace.get() { 1 } else { -1 };
                self.lead.set((self.lead.get() + vote).clamp(1 - Self::MOST_LEAD, Self::MOST_LEAD));
            }
            _ => copy(self.lead.get() > 0),
        }
    }
}

/// # Safety
///
/// As for [`Copier::copy_the_faster_way`].
#[cfg(target_arch = "x86_64")]
unsafe fn copy_past_the_cache(from: &[u8], to: *mut u8) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

    // Only whole lines: a part of one would have to be merged in memory.
    let (lines, tail) = from.as_chunks::<LINE>();
    // SAFETY: the two parts make up what the caller allows, and the lines are aligned. The fence
    // makes the streaming stores as good as any others.
    unsafe {
        let (mut source, mut target) = (lines.as_ptr().cast::<__m128i>(), to.cast::<__m128i>());
        for _ in 0..lines.len() * LINE / size_of::<__m128i>() {
            _mm_stream_si128(target, _mm_loadu_si128(source));
            (source, target) = (source.add(1), target.add(1));
        }
        target.cast::<u8>().copy_from_nonoverlapping(tail.as_ptr(), tail.len());
        _mm_sfence();
    }
}

/// Arm's non-temporal stores are only a hint, which has not been shown to help.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn copy_past_the_cache(from: &[u8], to: *mut u8) {
    // SAFETY: as the caller promises.
    unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_past_the_cache_writes_just_its_bytes_at_any_alignment() {
        let bypassing = Copier { lead: 1.into(), ..Copier::default() };
        let from: Vec<u8> = (0..Copier::SHORTEST + 128).map(|n| (n % 251) as u8 + 1).collect();
        for (offset, length) in
            (0..=64).zip((Copier::SHORTEST + 64..=from.len()).step_by(7).cycle())
        {
            let mut to = vec![0; from.len() + 128];
            // SAFETY: `to` has room for all of `from` at any of the offsets.
            unsafe { bypassing.copy(&from[..length], to[offset..].as_mut_ptr()) };
            let after = vec![0; to.len() - offset - length];
            assert_eq!(to, [&vec![0; offset], &from[..length], &after].concat());
        }
    }
}
