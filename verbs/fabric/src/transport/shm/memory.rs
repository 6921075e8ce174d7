//! Memory that peers on this host can map.
//!
//! ```text
//! | the owner's bytes | dropped (one word) |
//! ```

use std::fs::File;
use std::num::NonZeroU64;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use farside_verbs::Origin;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};

use super::imports::Exporter;
use super::limits::check_memory;
use super::span::Span;
use crate::error::During;
use crate::{Error, Result, lock};

/// Zeroed pages in a file with no name. Dropping it frees them, whoever has it mapped.
#[derive(Debug)]
pub(crate) struct SharedMemory {
    id: MemoryId,
    mapping: Mapping,
    file: File,
    origin: Origin,
    /// The links that the file has gone down.
    exporters: Mutex<Vec<Weak<Exporter>>>,
}

/// Names a [`SharedMemory`] among those of its process. Never reused, unlike an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct MemoryId(pub(super) NonZeroU64);

impl MemoryId {
    fn next() -> Self {
        static TAKEN: AtomicU64 = AtomicU64::new(0);
        Self(NonZeroU64::MIN.saturating_add(TAKEN.fetch_add(1, Ordering::Relaxed)))
    }

    pub(super) fn from_label(label: u64) -> Option<Self> {
        NonZeroU64::new(label).map(Self)
    }
}

impl SharedMemory {
    /// Allocates at least `length` bytes. They are taken now, so that a lack of them is an error.
    pub(crate) fn new(length: usize) -> Result<Self> {
        let action = format!("allocate {length} bytes of shared memory");
        check_memory(length as u64).during(&action)?;
        let words = length.div_ceil(8).max(1) + 1;
        let file = Span::create_file(words)?;
        let mapping = Mapping(Span::map(&file, words)?);
        reserve(&file, 8 * words as i64).during(&action)?;
        Ok(Self {
            id: MemoryId::next(),
            mapping,
            file,
            origin: Origin::here(),
            exporters: Mutex::default(),
        })
    }

    /// The address, which starts a page, and the length.
    #[inline]
    pub(crate) fn bytes(&self) -> NonNull<[u8]> {
        self.mapping.bytes()
    }

    /// Sends the file through `exporter`, unless it has gone that way before.
    pub(super) fn export(&self, exporter: &Arc<Exporter>) -> nix::Result<MemoryId> {
        let mut exporters = lock(&self.exporters);
        if !exporters.iter().any(|known| known.as_ptr() == Arc::as_ptr(exporter)) {
            exporter.send(self.id, self.file.as_fd())?;
            exporters.retain(|known| known.strong_count() > 0);
            exporters.push(Arc::downgrade(exporter));
        }
        Ok(self.id)
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // A forked child shares the pages with its parent, which still needs them.
        if self.origin.is_inherited() {
            return;
        }
        let exporters = lock(&self.exporters);
        if exporters.is_empty() {
            return;
        }
        // Relaxed: the release in `Exporter::recall` publishes it.
        self.mapping.dropped().store(1, Ordering::Relaxed);
        // A busy or stopped peer would keep the pages. If this fails, they go when it unmaps.
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let _ = fallocate(&self.file, punch, 0, self.bytes().len() as i64);
        exporters.iter().filter_map(Weak::upgrade).for_each(|exporter| exporter.recall());
    }
}

fn reserve(file: &File, length: i64) -> nix::Result<()> {
    // A signal undoes the whole of a call, so with long ones a profiler would stop all progress.
    const STEP: i64 = 2 << 20;
    let mut done = 0;
    while done < length {
        match fallocate(file, FallocateFlags::empty(), done, STEP.min(length - done)) {
            Ok(()) => done += STEP,
            Err(Errno::EINTR) => {}
            // There is no device to be full: this is how tmpfs says that memory is.
            Err(Errno::ENOSPC) => return Err(Errno::ENOMEM),
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

/// The file of a [`SharedMemory`], as its owner or a peer sees it.
#[derive(Debug)]
pub(super) struct Mapping(Span);

impl Mapping {
    /// Maps a peer's file, and closes it.
    pub(super) fn new(file: File) -> Result<Self> {
        match file.metadata().during("map shared memory")?.len() as usize / 8 {
            0 => Err(Error::Link("the peer's shared memory is empty".to_owned())),
            words => Ok(Self(Span::map(&file, words)?)),
        }
    }

    #[inline]
    pub(super) fn bytes(&self) -> NonNull<[u8]> {
        let words = self.0.as_non_null();
        NonNull::slice_from_raw_parts(words.cast(), 8 * (words.len() - 1))
    }

    pub(super) fn is_dropped(&self) -> bool {
        self.dropped().load(Ordering::Relaxed) != 0
    }

    fn dropped(&self) -> &AtomicU64 {
        self.0.last_word()
    }
}
