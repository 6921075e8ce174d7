//! The books of one context.

#![forbid(unsafe_code)]

mod report;
mod trace;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;
use std::panic::Location;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

pub use report::{Gauge, Report, Usage};
pub use trace::Trace;

use self::trace::{Action, Recorder};
use crate::driver::Address;
use crate::{CallSite, Error, Kind, OutOfMemory, Result};

/// Bytes now and at peak for each kind of memory, and where each live buffer was allocated.
///
/// ```
/// # use farside_gpumem::{Context, Kind};
/// let context = Context::host()?;
/// let forgotten = context.alloc::<u64>(Kind::Host, 100)?;
/// assert_eq!(context.ledger().report().of(Kind::Host).live.now, 800);
/// let leaks = context.ledger().check_leaks().unwrap_err();
/// assert!(leaks.to_string().contains("800 bytes of host memory in 1 buffer, allocated at"));
/// # Ok::<_, farside_gpumem::Error>(())
/// ```
pub struct Ledger {
    live: [Meter; Kind::ALL.len()],
    reserved: [Meter; Kind::ALL.len()],
    page_locked: Meter,
    host: Meter,
    recorder: Recorder,
    books: Mutex<Books>,
}

/// A pool keeps its own live buffers, so that allocating from it takes no second lock.
#[derive(Default)]
struct Books {
    unpooled: HashMap<Address, Live>,
    /// All that the driver has given us, by its start.
    reservations: BTreeMap<Address, (Address, Kind)>,
    pools: Vec<Weak<dyn PoolBooks>>,
}

/// What a ledger asks of each of its context's pools. None of it is on an allocation's usual path.
pub(crate) trait PoolBooks: Send + Sync {
    fn kind(&self) -> Kind;

    fn live(&self) -> Vec<Live>;

    /// In bytes.
    fn largest_free(&self) -> usize;

    /// Waits until the streams are done with what was freed, and gives back all that it can.
    fn flush(&self) -> Result<()>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Live {
    pub(crate) address: Address,
    pub(crate) bytes: usize,
    pub(crate) kind: Kind,
    pub(crate) site: &'static Location<'static>,
    /// The number of the stream that it was allocated on, or zero.
    pub(crate) stream: u64,
}

/// It orders nothing else, so every access is relaxed.
#[derive(Default)]
struct Meter {
    now: AtomicUsize,
    peak: AtomicUsize,
}

impl Meter {
    #[inline]
    fn add(&self, bytes: usize) {
        let now = self.now.fetch_add(bytes, Relaxed) + bytes;
        if now > self.peak.load(Relaxed) {
            self.peak.fetch_max(now, Relaxed);
        }
    }

    #[inline]
    fn subtract(&self, bytes: usize) {
        self.now.fetch_sub(bytes, Relaxed);
    }

    fn read(&self) -> Gauge {
        let now = self.now.load(Relaxed);
        Gauge { now, peak: self.peak.load(Relaxed).max(now) }
    }
}

impl Ledger {
    pub(crate) fn new() -> Self {
        let (live, reserved, page_locked, host, recorder, books) = Default::default();
        Self { live, reserved, page_locked, host, recorder, books }
    }

    /// The figures now, with their peaks. It prints as a table.
    pub fn report(&self) -> Report {
        let usage =
            |n: usize| Usage { live: self.live[n].read(), reserved: self.reserved[n].read() };
        let kinds = std::array::from_fn(usage);
        Report { kinds, page_locked: self.page_locked.read(), host: self.host.read() }
    }

    /// The places that allocated the buffers which are alive, the most bytes first.
    pub fn live(&self) -> Vec<CallSite> {
        let mut sites = BTreeMap::new();
        for Live { bytes, kind, site, .. } in self.every_buffer() {
            let new = CallSite { location: site, kind, buffers: 0, bytes: 0 };
            let entry = sites.entry((site, kind.index())).or_insert(new);
            (entry.buffers, entry.bytes) = (entry.buffers + 1, entry.bytes + bytes);
        }
        let mut sites: Vec<_> = sites.into_values().collect();
        sites.sort_by_key(|site| std::cmp::Reverse(site.bytes));
        sites
    }

    /// Fails if any buffer of any kind is alive, and names where each was allocated.
    #[doc(alias = "assertAllMemFree")]
    pub fn check_leaks(&self) -> Result<()> {
        Some(self.live()).filter(|live| !live.is_empty()).map_or(Ok(()), |it| Err(Error::Leaks(it)))
    }

    /// Starts a new trace of one kind of memory, beginning with the buffers that are alive. It
    /// takes 32 bytes for each allocation and free, until it is [stopped](Self::stop_trace).
    pub fn start_trace(&self, kind: Kind) {
        self.recorder.start(kind);
        self.recorder.begin_with(self.every_buffer().into_iter().filter(|live| live.kind == kind));
    }

    /// Ends the trace. It is empty if none was started.
    pub fn stop_trace(&self) -> Trace {
        self.recorder.stop()
    }

    fn every_buffer(&self) -> Vec<Live> {
        let mut all: Vec<_> = self.books().unpooled.values().copied().collect();
        all.extend(self.pools().iter().flat_map(|pool| pool.live()));
        all
    }

    /// For a buffer with an allocation of its own.
    pub(crate) fn enter(
        &self,
        address: Address,
        bytes: usize,
        kind: Kind,
        site: &'static Location<'_>,
    ) {
        self.books().unpooled.insert(address, Live { address, bytes, kind, site, stream: 0 });
        self.count_in(address, bytes, kind, 0);
    }

    pub(crate) fn leave(&self, address: Address, bytes: usize, kind: Kind) {
        self.books().unpooled.remove(&address);
        self.count_out(address, bytes, kind, 0);
    }

    #[inline]
    pub(crate) fn count_in(&self, address: Address, bytes: usize, kind: Kind, stream: u64) {
        self.live[kind.index()].add(bytes);
        self.recorder.note(kind, (Action::Alloc, address, bytes, stream));
    }

    #[inline]
    pub(crate) fn count_out(&self, address: Address, bytes: usize, kind: Kind, stream: u64) {
        self.live[kind.index()].subtract(bytes);
        self.recorder.note(kind, (Action::Free, address, bytes, stream));
    }

    pub(crate) fn reserve(&self, memory: Range<Address>, kind: Kind) {
        self.reserved_meters(kind).for_each(|meter| meter.add(memory.len()));
        self.books().reservations.insert(memory.start, (memory.end, kind));
    }

    pub(crate) fn unreserve(&self, memory: Range<Address>, kind: Kind) {
        self.reserved_meters(kind).for_each(|meter| meter.subtract(memory.len()));
        self.books().reservations.remove(&memory.start);
    }

    fn reserved_meters(&self, kind: Kind) -> impl Iterator<Item = &Meter> {
        let is_host = kind == Kind::Host || kind.is_page_locked();
        let totals =
            [kind.is_page_locked().then_some(&self.page_locked), is_host.then_some(&self.host)];
        totals.into_iter().flatten().chain([&self.reserved[kind.index()]])
    }

    pub(crate) fn kind_at(&self, address: Address) -> Option<Kind> {
        let books = self.books();
        let (_, &(end, kind)) = books.reservations.range(..=address).next_back()?;
        (address < end).then_some(kind)
    }

    pub(crate) fn add_pool(&self, pool: Weak<dyn PoolBooks>) {
        let pools = &mut self.books().pools;
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(pool);
    }

    pub(crate) fn pools(&self) -> Vec<Arc<dyn PoolBooks>> {
        self.books().pools.iter().filter_map(Weak::upgrade).collect()
    }

    #[cold]
    pub(crate) fn out_of_memory(&self, kind: Kind, asked: usize, cause: String) -> Error {
        const SHOWN: usize = 5;
        let (report, pools) = (self.report(), self.pools());
        let rivals = Kind::ALL.iter().filter(|&&it| compete(it, kind)).map(|&it| report.of(it));
        let alike = pools.iter().filter(|pool| compete(pool.kind(), kind));
        Error::OutOfMemory(Box::new(OutOfMemory {
            kind,
            asked,
            live: rivals.clone().map(|usage| usage.live.now).sum(),
            cached: rivals.map(|usage| usage.cached()).sum(),
            largest_free: alike.map(|pool| pool.largest_free()).max().unwrap_or(0),
            top: self.live().into_iter().filter(|it| compete(it.kind, kind)).take(SHOWN).collect(),
            cause,
        }))
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether two kinds draw on the same memory.
fn compete(a: Kind, b: Kind) -> bool {
    let supply =
        |it: Kind| (it.is_host_visible(), it.is_page_locked(), matches!(it, Kind::Managed(_)));
    supply(a) == supply(b)
}

impl fmt::Debug for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ledger").finish_non_exhaustive()
    }
}
