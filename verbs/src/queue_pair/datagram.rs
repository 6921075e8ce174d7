//! Datagram queue pairs, and the handles by which they name their peers.

use std::ptr::NonNull;
use std::sync::Arc;

use super::path::Path;
use super::{Datagram, QueuePair};
use crate::completion::WorkQueue;
use crate::error::{created, released, within};
use crate::{DatagramAddress, ProtectionDomain, QueueKey, QueuePairNumber, Result, sys};

impl QueuePair<Datagram> {
    /// What a peer needs in order to send to it, besides its [`QueueKey`].
    pub fn address(&self) -> DatagramAddress {
        let (number, lid, gid) = (self.address.number, self.address.lid, self.address.gid);
        DatagramAddress { number, lid, gid, service_level: 0 }
    }

    /// Finds the way to `peer`, for datagrams that carry this queue pair's own key.
    ///
    /// This calls the kernel, and on RoCE may wait for ARP, so keep the handle for the next time.
    #[doc(alias = "ibv_create_ah")]
    pub fn address_handle(&mut self, peer: &DatagramAddress) -> Result<AddressHandle> {
        within("the service level", peer.service_level.into(), 0, 15)?;
        let held = &mut *self.handle.held;
        let slot = held.address_handles.vacancy(&held.sends);
        let device = held.domain.device();
        let path = Path::new(device, peer.lid, peer.gid);
        let mut attributes = sys::ibv_ah_attr { sl: peer.service_level, ..path.attributes()? };
        // SAFETY: the domain is live, and `Created` will keep it so.
        let raw =
            unsafe { (device.library().ibv_create_ah)(held.domain.as_raw(), &mut attributes) };
        let raw = created("create an address handle", raw).map_err(|error| path.explain(&error))?;

        let created = Arc::new(Created { raw, domain: held.domain.clone() });
        held.address_handles.fill_vacancy(Arc::clone(&created));
        Ok(AddressHandle { created, slot, number: peer.number, key: held.address_handles.own_key })
    }

    /// Takes it from initialised to ready to send.
    pub(super) fn start(&mut self, key: QueueKey) -> Result<()> {
        self.message_limit = self.mtu().bytes();
        self.handle.held.address_handles.own_key = key.0;
        let receiving = sys::ibv_qp_attr { qp_state: sys::IBV_QPS_RTR, ..Default::default() };
        self.handle.modify("make a queue pair ready to receive", receiving, 0)?;
        let sq_psn = self.address.first_packet;
        let sending = sys::ibv_qp_attr { qp_state: sys::IBV_QPS_RTS, sq_psn, ..Default::default() };
        self.handle.modify("make a queue pair ready to send", sending, sys::IBV_QP_SQ_PSN)
    }
}

/// The way from one datagram queue pair to another, from [`QueuePair::address_handle`].
///
/// A request only borrows it, and it may be dropped as soon as that is posted: the queue pair keeps
/// the C handle until its last datagram has left, and frees it in the course of making others.
#[derive(Clone, Debug)]
#[doc(alias = "ibv_ah", alias = "AH")]
pub struct AddressHandle {
    created: Arc<Created>,
    /// Its place in its queue pair's `AddressHandles`.
    slot: usize,
    number: QueuePairNumber,
    key: u32,
}

impl AddressHandle {
    /// The same way, to a peer whose key is not the sender's own.
    #[must_use]
    #[doc(alias = "remote_qkey")]
    pub fn with_key(self, key: QueueKey) -> Self {
        Self { key: key.0, ..self }
    }

    /// The C handle, which stays owned by this value.
    pub fn as_raw(&self) -> *mut sys::ibv_ah {
        self.created.raw.as_ptr()
    }

    #[inline]
    pub(super) fn describe(&self, work: &mut sys::ibv_send_wr) {
        work.wr.ud.ah = self.as_raw();
        work.wr.ud.remote_qpn = self.number.0;
        work.wr.ud.remote_qkey = self.key;
    }
}

#[derive(Debug)]
struct Created {
    raw: NonNull<sys::ibv_ah>,
    domain: ProtectionDomain,
}

// SAFETY: libibverbs lets any thread use an address handle, and several at once.
unsafe impl Send for Created {}
// SAFETY: as above.
unsafe impl Sync for Created {}

impl Drop for Created {
    fn drop(&mut self) {
        if self.domain.device().is_inherited() {
            return;
        }
        // SAFETY: its queue pair holds it while any request may name it, so none does.
        let code = unsafe { (self.domain.device().library().ibv_destroy_ah)(self.raw.as_ptr()) };
        released("destroy an address handle", code);
    }
}

/// The handles that a queue pair has made. Keeping them here spares each send a reference count.
#[derive(Default)]
pub(super) struct AddressHandles {
    slots: Vec<Option<Kept>>,
    vacant: Vec<usize>,
    own_key: u32,
}

struct Kept {
    created: Arc<Created>,
    /// The last request that named it.
    last_use: Option<u64>,
}

impl AddressHandles {
    #[inline]
    pub(super) fn contains(&self, handle: &AddressHandle) -> bool {
        let kept = self.slots.get(handle.slot).and_then(Option::as_ref);
        kept.is_some_and(|kept| Arc::ptr_eq(&kept.created, &handle.created))
    }

    /// Keeps `handle`, which is one of these, at least until the request `id` has finished.
    #[inline]
    pub(super) fn keep_for(&mut self, handle: &AddressHandle, id: u64) {
        if let Some(kept) = &mut self.slots[handle.slot] {
            kept.last_use = Some(id);
        }
    }

    /// The slot to be filled next. When there is none, it frees the handles that nothing needs.
    fn vacancy(&mut self, sends: &WorkQueue) -> usize {
        if self.vacant.is_empty() {
            let is_spent = |kept: &mut Kept| {
                Arc::strong_count(&kept.created) == 1
                    && kept.last_use.is_none_or(|id| !sends.may_hold(id))
            };
            self.slots.iter_mut().for_each(|slot| drop(slot.take_if(is_spent)));
            // With half the slots vacant, these searches cost a constant for each handle.
            let in_use = self.slots.iter().flatten().count();
            self.slots.resize_with(self.slots.len().max(2 * in_use + 1), || None);
            self.vacant.extend((0..self.slots.len()).filter(|&slot| self.slots[slot].is_none()));
        }
        self.vacant[self.vacant.len() - 1]
    }

    fn fill_vacancy(&mut self, created: Arc<Created>) {
        let slot = self.vacant.pop().expect("`vacancy` comes first");
        self.slots[slot] = Some(Kept { created, last_use: None });
    }
}
