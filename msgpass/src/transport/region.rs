//! Memory that the library allocated, and so knows the lifetime of.

use std::any::Any;
use std::fmt;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use farside_fabric::internal::SharedMemory;
use farside_fabric::verbs::ProcessBound;

use crate::Result;

/// The memory behind a [`SharedBuffer`](crate::SharedBuffer), as a [`Bulk`](super::Bulk) sees it.
///
/// A transport registers it once and attaches the registration, which then ends when the memory
/// does. So there is no cache to go stale.
pub struct Region {
    /// Before `memory`, so that they are dropped while it is still mapped.
    attachments: ProcessBound<Mutex<Vec<Box<dyn Any + Send>>>>,
    memory: Arc<SharedMemory>,
}

impl Region {
    /// At least `length` zeroed bytes, which start on a page.
    pub(crate) fn new(length: usize) -> Result<Self> {
        Ok(Self {
            attachments: ProcessBound::new(Mutex::default()),
            memory: Arc::new(SharedMemory::new(length)?),
        })
    }

    /// Its address and length.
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
        let mut attachments = self.attachments.lock().unwrap_or_else(PoisonError::into_inner);
        let mut alike = attachments.iter().filter_map(|any| any.downcast_ref::<(K, V)>());
        if let Some((_, value)) = alike.find(|(known, _)| *known == key) {
            return Ok(value.clone());
        }
        let value = make()?;
        attachments.push(Box::new((key, value.clone())));
        Ok(value)
    }

    pub(crate) fn memory(&self) -> &Arc<SharedMemory> {
        &self.memory
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("bytes", &self.bytes()).finish_non_exhaustive()
    }
}
