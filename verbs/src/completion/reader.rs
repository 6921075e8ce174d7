//! What the ways of taking entries from the device have in common.

use crate::{CompletionQueue, Device, Result, sys};

/// How a [`CompletionQueue`] reads the device's entries. It is sealed.
///
/// | Reader | Reads by | Devices | Can sleep |
/// |---|---|---|---|
/// | [`Classic`](crate::Classic) | `ibv_poll_cq` | all | yes |
/// | [`Extended`](crate::Extended) | a call for each field, optional ones too | most recent ones | yes |
/// | [`Direct`](crate::Direct) | loads from the device's ring | one family each | no |
///
/// Choose one with [`Device::completion_queue_with`]. Completions are the same with each.
pub trait Reader: Cursor + Create + Send {}

/// A [`Reader`] whose queue has a completion channel, so that a thread can sleep on it.
#[diagnostic::on_unimplemented(
    message = "a completion queue with the reader `{Self}` cannot be waited on",
    note = "call `poll` in a loop, or choose `Classic` or `Extended`"
)]
pub trait Waitable: Reader {}

/// Each reader needs the device's queue made in its own way.
#[allow(unreachable_pub)]
pub trait Create: Sized {
    fn create(device: &Device, capacity: usize) -> Result<CompletionQueue<Self>>;
}

/// A position in the device's queue. The trait can be named only in this crate, which seals
/// [`Reader`].
///
/// # Safety
///
/// It must move only to entries that the device wrote, and to each once: buffers are handed back on
/// its word.
#[allow(unreachable_pub)]
pub unsafe trait Cursor: 'static {
    /// An entry where it lies: in the device's ring, or in the reader's copy.
    type Slot<'a>: Slot;

    /// Moves to the next entry, if there is one.
    fn advance(&mut self) -> Result<Option<Entry>>;

    /// That of the current entry.
    fn slot(&self) -> Self::Slot<'_>;

    /// Offers `take` the current entry, which `advance` must have found, and those after it that
    /// can be had without asking the device.
    ///
    /// It stays on the last that it offered, and returns that if `take` declined it.
    fn take_at_hand<E>(
        &mut self,
        take: impl FnMut(Self::Slot<'_>) -> Option<Result<(), E>>,
    ) -> Result<Option<Entry>, E>;
}

/// The fields of an entry, which are read only when they are asked for.
#[allow(unreachable_pub)]
pub trait Slot {
    /// Those that every entry has.
    fn entry(&self) -> Entry;

    /// The bytes that a successful receive accounts for.
    fn byte_len(&self) -> u32;

    /// Whether a successful receive was consumed by a write.
    fn is_from_write(&self) -> bool;

    /// The immediate of a successful receive.
    fn immediate(&self) -> Option<u32>;

    /// The number of the local queue pair that the entry, failed or not, belongs to.
    fn queue_pair(&self) -> u32;

    /// The remote key that a successful receive invalidated.
    fn invalidated_key(&self) -> Option<u32>;

    /// The number of the queue pair that sent a received datagram.
    fn source_queue_pair(&self) -> u32;

    /// The LID that a received datagram came from.
    fn source_lid(&self) -> u16;

    /// The service level of a received datagram.
    fn service_level(&self) -> u8;

    /// Whether a received datagram has a global route header.
    fn has_grh(&self) -> bool;
}

/// The fields that every entry has, failed or not.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(unreachable_pub)]
pub struct Entry {
    pub(super) id: u64,
    pub(super) status: sys::ibv_wc_status,
}
