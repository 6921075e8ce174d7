//! Which addresses have memory behind them. A device's are host pages that nothing is set aside for.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::{self, NonNull};

use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous};
use nix::unistd::{SysconfVar, sysconf};

use crate::Kind;
use crate::driver::{ALIGNMENT, Address, Refusal, pages};

/// So many freed device allocations keep their addresses, so that a late use is recognised.
const QUARANTINE: usize = 64;

/// How some memory was had, and so how it must be given back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    Allocated(Kind),
    Mapped,
}

#[derive(Debug, Default)]
pub(super) struct Space {
    /// All memory, by its start, with its end.
    memory: BTreeMap<Address, (Address, Source)>,
    /// The device's addresses, with or without memory, by their start.
    windows: BTreeMap<Address, Window>,
    reserved: Vec<Range<Address>>,
    quarantined: VecDeque<Address>,
    pub(super) device_bytes: usize,
}

impl Space {
    pub(super) fn allocate(&mut self, kind: Kind, bytes: usize) -> Result<Address, Refusal> {
        let start = match kind.is_host_visible() {
            true => pages::allocate(bytes)?,
            false => self.open(bytes, ALIGNMENT).inspect(|_| self.device_bytes += bytes)?,
        };
        self.memory.insert(start, (start + bytes, Source::Allocated(kind)));
        Ok(start)
    }

    pub(super) fn reserve(&mut self, bytes: usize, granularity: usize) -> Result<Address, Refusal> {
        self.open(bytes, granularity).inspect(|&start| self.reserved.push(start..start + bytes))
    }

    pub(super) fn unreserve(&mut self, range: Range<Address>) -> Result<(), String> {
        match self.reserved.iter().position(|it| *it == range) {
            Some(position) if !self.has_any(&range) => self.reserved.swap_remove(position),
            _ => return Err(format!("{range:x?} is not a reserved range with nothing mapped")),
        };
        self.windows.remove(&range.start);
        Ok(())
    }

    pub(super) fn map(&mut self, piece: Range<Address>, granularity: usize) -> Result<(), String> {
        let is_whole = !piece.is_empty() && (piece.start | piece.end).is_multiple_of(granularity);
        let is_reserved =
            self.reserved.iter().any(|it| it.start <= piece.start && piece.end <= it.end);
        if !is_whole || !is_reserved || self.has_any(&piece) {
            return Err(format!("{piece:x?} is not whole granules that are reserved and unmapped"));
        }
        self.device_bytes += piece.len();
        self.memory.insert(piece.start, (piece.end, Source::Mapped));
        Ok(())
    }

    /// # Safety
    ///
    /// Nothing uses it any more.
    pub(super) unsafe fn release(
        &mut self,
        memory: Range<Address>,
        source: Source,
    ) -> Result<(), String> {
        if self.memory.get(&memory.start) != Some(&(memory.end, source)) {
            return Err(format!("{memory:x?} is given back as {source:?}, which it is not"));
        }
        self.memory.remove(&memory.start);
        match source {
            Source::Allocated(kind) if kind.is_host_visible() => {
                // SAFETY: it came from `pages::allocate`, and is not in use.
                return unsafe { pages::free(memory) }.map_err(|error| error.to_string());
            }
            Source::Allocated(_) => self.quarantined.push_back(memory.start),
            Source::Mapped => {}
        }
        self.device_bytes -= memory.len();
        // SAFETY: it is in a window, and not in use.
        unsafe { discard(memory) };
        if self.quarantined.len() > QUARANTINE {
            self.quarantined.pop_front().and_then(|oldest| self.windows.remove(&oldest));
        }
        Ok(())
    }

    /// Addresses that were never the device's pass, since they may be the program's own.
    pub(super) fn check_present(&self, range: &Range<Address>) -> Result<(), String> {
        let mut next = range.start;
        while let Some((end, _)) = self.at(next).filter(|_| next < range.end) {
            next = end;
        }
        let is_ours = next > range.start || self.is_on_device(range.start);
        match is_ours && next < range.end {
            true => Err(format!("{range:x?} is used, and there is no memory at {next:x}")),
            false => Ok(()),
        }
    }

    /// The end and source of the memory that an address is in.
    pub(super) fn at(&self, address: Address) -> Option<(Address, Source)> {
        self.memory.range(..=address).next_back().map(|it| *it.1).filter(|it| address < it.0)
    }

    pub(super) fn is_on_device(&self, address: Address) -> bool {
        self.windows.range(..=address).next_back().is_some_and(|it| it.1.0.contains(&address))
    }

    pub(super) fn objects(&self) -> usize {
        self.memory.len() + self.reserved.len()
    }

    fn has_any(&self, range: &Range<Address>) -> bool {
        self.memory.range(..range.end).next_back().is_some_and(|(_, it)| it.0 > range.start)
    }

    fn open(&mut self, bytes: usize, alignment: usize) -> Result<Address, Refusal> {
        let length = NonZeroUsize::MIN.saturating_add(bytes).saturating_add(alignment);
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: the system chooses an address that is not in use.
        let first = unsafe { mmap_anonymous(None, length, access, flags) }.map_err(|error| {
            Refusal::Exhausted(format!("the host has no {bytes} addresses to simulate ({error})"))
        })?;
        let first = first.as_ptr().expose_provenance();
        let start = first.next_multiple_of(alignment);
        self.windows.insert(start, Window(first..first + length.get()));
        Ok(start)
    }
}

/// One mapping of the host's.
#[derive(Debug)]
struct Window(Range<Address>);

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: it is a whole mapping, and has no simulated memory left or no simulator.
        if let Err(error) = unsafe { pages::unmap(self.0.clone()) } {
            tracing::warn!("{error}");
        }
    }
}

/// Gives the host back the pages that lie wholly within some memory.
///
/// # Safety
///
/// It is in a window, and nothing uses it.
unsafe fn discard(memory: Range<Address>) {
    let Ok(Some(page)) = sysconf(SysconfVar::PAGE_SIZE) else { return };
    let page = page as usize;
    let whole = memory.start.next_multiple_of(page)..memory.end / page * page;
    if let Some(start) = NonNull::new(ptr::with_exposed_provenance_mut(whole.start)) {
        // SAFETY: as the caller promises. If it fails, the pages merely stay.
        _ = unsafe { madvise(start, whole.len(), MmapAdvise::MADV_DONTNEED) };
    }
}
