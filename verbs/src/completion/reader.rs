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
/// `advance` must yield only entries that the device wrote, and each once: buffers are handed back
/// on its word.
#[allow(unreachable_pub)]
pub unsafe trait Cursor {
    /// Moves to the next entry, if there is one.
    fn advance(&mut self) -> Result<Option<Entry>>;

    /// The bytes that the current entry, a successful receive, accounts for.
    fn byte_len(&self) -> u32;

    /// Whether the current entry, a successful receive, was consumed by a write.
    fn is_from_write(&self) -> bool;

    /// The immediate of the current entry, a successful receive.
    fn immediate(&self) -> Option<u32>;

    /// The number of the local queue pair that the current entry, failed or not, belongs to.
    fn queue_pair(&self) -> u32;

    /// The remote key that the current entry, a successful receive, invalidated.
    fn invalidated_key(&self) -> Option<u32>;

    /// The number of the queue pair that sent the current entry, a datagram that was received.
    fn source_queue_pair(&self) -> u32;

    /// The LID that the current entry, a datagram that was received, came from.
    fn source_lid(&self) -> u16;

    /// The service level of the current entry, a datagram that was received.
    fn service_level(&self) -> u8;

    /// Whether the current entry, a datagram that was received, has a global route header.
    fn has_grh(&self) -> bool;
}

/// The fields that every entry has, failed or not.
#[derive(Clone, Copy, Debug)]
#[allow(unreachable_pub)]
pub struct Entry {
    pub(super) id: u64,
    pub(super) status: sys::ibv_wc_status,
}
