//! Reading entries where the device wrote them.

mod command;
mod kernel;
mod layout;
mod ring;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

pub(super) use kernel::KernelQueue;
pub use layout::{Family, Rxe};
use ring::{HELD, Ring, RingSlot};

use super::QueueHandle;
use super::handle::check_capacity;
use super::reader::{Create, Cursor, Entry, Slot};
use crate::error::succeeded;
use crate::{CompletionQueue, Device, Error, Reader, Result, sys};

/// The reader that loads each field from the device's ring, with no call, lock or copy.
///
/// It knows the format of one [`Family`] of devices, and any other is [`Error::Unsupported`].
///
/// ```
/// # use farside_verbs::*;
/// # fn f(device: Device) -> Result<()> {
/// let mut completions = device.completion_queue_with::<Direct<Rxe>>(256)?;
/// while let Some(completion) = completions.poll()? {
///     completion.status()?;
/// }
/// # Ok(()) }
/// ```
///
/// Its queue has no completion channel, so it can only be polled:
///
/// ```compile_fail,E0599
/// # use farside_verbs::*;
/// # fn f(mut completions: CompletionQueue<Direct<Rxe>>) {
/// completions.wait(std::time::Instant::now());
/// # }
/// ```
pub struct Direct<D> {
    ring: Ring<D>,
}

impl<D: Family> Reader for Direct<D> {}

impl<D: Family> Create for Direct<D> {
    fn create(device: &Device, capacity: usize) -> Result<CompletionQueue<Self>> {
        let name = &device.info().name;
        admit::<D>(name, vendor(device)?)?;
        // A held entry keeps its slot, though its request has left the work queue and another may
        // already have taken its place.
        check_capacity(device, capacity, HELD)?;
        let entries = capacity + HELD;
        // SAFETY: the device is of the family.
        let (queue, mapping) = unsafe { KernelQueue::create(device, entries as u32) }?;
        let ring = Ring::new(mapping, entries)
            .ok_or_else(|| unsupported(name, "its ring has an unknown shape"))?;
        Ok(CompletionQueue::assemble(Self { ring }, Arc::new(QueueHandle::direct(queue)), capacity))
    }
}

// SAFETY: the ring steps once through each slot that the kernel has filled.
unsafe impl<D: Family> Cursor for Direct<D> {
    type Slot<'a> = RingSlot<'a, D>;

    #[inline]
    fn advance(&mut self) -> Result<Option<Entry>> {
        Ok(self.ring.advance().then(|| self.slot().entry()))
    }

    #[inline]
    fn slot(&self) -> RingSlot<'_, D> {
        self.ring.current()
    }

    #[inline(always)]
    fn take_at_hand<E>(
        &mut self,
        mut take: impl FnMut(Self::Slot<'_>) -> Option<Result<(), E>>,
    ) -> Result<Option<Entry>, E> {
        let mut walk = self.ring.walk();
        while let Some(taken) = take(walk.current()) {
            taken?;
            if !walk.step() {
                return Ok(None);
            }
        }
        Ok(Some(walk.current().entry()))
    }
}

impl<D: Family> Slot for RingSlot<'_, D> {
    #[inline]
    fn entry(&self) -> Entry {
        Entry { id: self.id(), status: self.read(D::ENTRY.status) }
    }

    #[inline]
    fn byte_len(&self) -> u32 {
        self.read(D::ENTRY.byte_len)
    }

    #[inline]
    fn is_from_write(&self) -> bool {
        self.read(D::ENTRY.opcode) == sys::IBV_WC_RECV_RDMA_WITH_IMM
    }

    #[inline]
    fn immediate(&self) -> Option<u32> {
        let immediate = u32::from_be(self.read(D::ENTRY.immediate));
        (self.read(D::ENTRY.has_immediate) != 0).then_some(immediate)
    }

    #[inline]
    fn queue_pair(&self) -> u32 {
        self.read(D::ENTRY.queue_pair)
    }

    #[inline]
    fn invalidated_key(&self) -> Option<u32> {
        let key = self.read(D::ENTRY.invalidated_key);
        (self.read(D::ENTRY.has_invalidated) != 0).then_some(key)
    }

    #[inline]
    fn source_queue_pair(&self) -> u32 {
        self.read(D::ENTRY.source_queue_pair)
    }

    #[inline]
    fn source_lid(&self) -> u16 {
        self.read(D::ENTRY.source_lid) as u16
    }

    #[inline]
    fn service_level(&self) -> u8 {
        self.read(D::ENTRY.service_level) as u8
    }

    #[inline]
    fn has_grh(&self) -> bool {
        self.read(D::ENTRY.has_grh) != 0
    }
}

impl<D> fmt::Debug for Direct<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Direct").finish_non_exhaustive()
    }
}

/// A device's name is whatever its administrator chose, so only the vendor id shows its family.
fn admit<D: Family>(device: &str, vendor: u32) -> Result<()> {
    if vendor == D::VENDOR {
        return Ok(());
    }
    let (family, expected) = (D::NAME, D::VENDOR);
    let cause =
        format!("it has vendor id {vendor:#x}, and the {family} layout is for {expected:#x}");
    Err(unsupported(device, &cause))
}

fn vendor(device: &Device) -> Result<u32> {
    let mut attributes = sys::ibv_device_attr::default();
    // SAFETY: the context is open, and `attributes` is writable.
    let code = unsafe { (device.library().ibv_query_device)(device.as_raw(), &mut attributes) };
    succeeded("query the device", code).map(|()| attributes.vendor_id)
}

fn unsupported(device: &str, cause: &str) -> Error {
    let reason = format!("{cause}; use `Classic` or `Extended`");
    Error::Unsupported { feature: "the direct reader", device: device.to_owned(), reason }
}
