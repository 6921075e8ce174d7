//! The memory that bulk transfers read and fill.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Mutex;

use farside_verbs::{ProcessBound, Segment};

use super::shm::SharedMemory;
use crate::{Result, lock};

/// Host memory that a transfer reads or fills. It is never empty.
#[derive(Clone, Copy, Debug)]
pub struct Memory<'a> {
    bytes: NonNull<[u8]>,
    region: Option<&'a Region>,
    /// The user's own registration of it with a verbs device.
    pub(super) segment: Option<&'a Segment>,
}

impl<'a> Memory<'a> {
    /// Its address and length.
    #[inline]
    pub fn bytes(&self) -> NonNull<[u8]> {
        self.bytes
    }

    /// The library's allocation that it lies in, which is worth registering whole and once.
    ///
    /// Other memory may be freed as soon as its transfer is over, so cache nothing by address.
    #[inline]
    pub fn region(&self) -> Option<&'a Region> {
        self.region
    }
}

/// How an endpoint describes its buffers. A [`Memory`] is only an address: the unsafe calls that
/// take one say what must be true of it.
pub trait MemoryExt<'a> {
    /// `bytes` lie inside `region`, if there is one.
    fn new(bytes: NonNull<[u8]>, region: Option<&'a Region>) -> Self;

    /// Names the user's own registration of it with a verbs device.
    fn in_segment(self, segment: Option<&'a Segment>) -> Self;

    /// Some of its bytes. Panics if `range` reaches outside.
    fn part(self, range: Range<usize>) -> Self;
}

impl<'a> MemoryExt<'a> for Memory<'a> {
    #[inline]
    fn new(bytes: NonNull<[u8]>, region: Option<&'a Region>) -> Self {
        Self { bytes, region, segment: None }
    }

    #[inline]
    fn in_segment(self, segment: Option<&'a Segment>) -> Self {
        Self { segment, ..self }
    }

    #[inline]
    fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.bytes.len());
        let start = self.bytes.cast::<u8>().map_addr(|at| at.saturating_add(range.start));
        Self { bytes: NonNull::slice_from_raw_parts(start, range.len()), ..self }
    }
}

/// The memory behind a `SharedBuffer`, as a [`Bulk`](super::Bulk) sees it.
///
/// A transport registers it once and attaches the registration, which then ends when the memory
/// does. So there is no cache to go stale.
pub struct Region {
    /// Before `memory`, so that they are dropped while it is still mapped.
    attachments: ProcessBound<Mutex<Vec<Box<dyn Any + Send>>>>,
    pub(super) memory: SharedMemory,
}

impl Region {
    /// Its address and length.
    #[inline]
    pub fn bytes(&self) -> NonNull<[u8]> {
        self.memory.bytes()
    }

    /// A clone of the value that is attached under `key`, which `make` gives the first time.
    ///
    /// The value is dropped just before the memory is freed.
    pub fn attachment<K, V, E>(&self, key: K, make: impl FnOnce() -> Result<V, E>) -> Result<V, E>
    where
        K: PartialEq + Send + 'static,
        V: Clone + Send + 'static,
    {
        let mut attachments = lock(&self.attachments);
        let mut alike = attachments.iter().filter_map(|any| any.downcast_ref::<(K, V)>());
        if let Some((_, value)) = alike.find(|(known, _)| *known == key) {
            return Ok(value.clone());
        }
        let value = make()?;
        attachments.push(Box::new((key, value.clone())));
        Ok(value)
    }
}

/// How an endpoint allocates a [`Region`].
pub trait RegionExt: Sized {
    /// At least `length` zeroed bytes, which start on a page.
    fn new(length: usize) -> Result<Self>;
}

impl RegionExt for Region {
    fn new(length: usize) -> Result<Self> {
        let memory = SharedMemory::new(length)?;
        Ok(Self { attachments: ProcessBound::new(Mutex::default()), memory })
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("bytes", &self.bytes()).finish_non_exhaustive()
    }
}
