//! The C queue pair, and what must outlive it.

use std::io;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::datagram::AddressHandles;
use super::receive::ReceiveQueue;
use super::{Settings, SharedReceiveQueue, shared};
use crate::completion::{Router, WorkQueue};
use crate::error::{created, released, succeeded};
use crate::work::Windows;
use crate::{Error, ProtectionDomain, QueuePairNumber, Result, sys};

/// Inline limits to try, since no verb reports the device's. With its headers, a write of the first
/// fills four cache lines of an mlx5 send queue.
const INLINE_LIMITS: [usize; 5] = [220, 96, 48, 32, 0];

pub(super) struct Handle {
    raw: NonNull<sys::ibv_qp>,
    pub(super) number: QueuePairNumber,
    pub(super) inline_limit: usize,
    /// Dropped only once the device has let go of the buffers in it.
    pub(super) held: ManuallyDrop<Held>,
}

pub(super) struct Held {
    pub(super) sends: WorkQueue,
    pub(super) receives: Receives,
    pub(super) address_handles: AddressHandles,
    pub(super) windows: Arc<Windows>,
    pub(super) domain: ProtectionDomain,
}

pub(super) enum Receives {
    Own(ReceiveQueue),
    Shared { _queue: Arc<shared::Handle> },
}

impl Receives {
    #[inline]
    pub(super) fn own(&self) -> Option<&ReceiveQueue> {
        match self {
            Self::Own(queue) => Some(queue),
            Self::Shared { .. } => None,
        }
    }
}

/// Where the receives of a new queue pair are to come from, and to complete.
#[derive(Debug)]
pub(super) enum Receiving<'a> {
    WithSends,
    Apart(&'a mut Router),
    Shared(&'a SharedReceiveQueue),
}

// SAFETY: libibverbs lets any thread use a queue pair.
unsafe impl Send for Handle {}
// SAFETY: a shared reference reaches only plain fields and atomics.
unsafe impl Sync for Handle {}

impl Handle {
    pub(super) fn create(
        domain: &ProtectionDomain,
        transport: sys::ibv_qp_type,
        settings: &Settings,
        sends: &mut Router,
        mut receives: Receiving<'_>,
    ) -> Result<Self> {
        let &Settings { send_depth, receive_depth, list_limit, .. } = settings;
        let is_datagram = transport == sys::IBV_QPT_UD;
        let (receive_queue, shared) = match &mut receives {
            Receiving::WithSends => {
                sends.make_room(send_depth + receive_depth)?;
                (sends.queue(), None)
            }
            Receiving::Apart(receives) => {
                sends.make_room(send_depth).and(receives.make_room(receive_depth))?;
                (receives.queue(), None)
            }
            Receiving::Shared(shared) => {
                check_sharing(shared, domain, is_datagram)?;
                sends.make_room(send_depth)?;
                (shared.ledger().completion_queue(), Some(shared.as_raw()))
            }
        };
        let queues = [sends.queue(), receive_queue];
        if queues.iter().any(|queue| queue.device().as_raw() != domain.device().as_raw()) {
            return Err(Error::ForeignCompletionQueue);
        }
        let has_headers = is_datagram && shared.is_none();
        let headers = has_headers.then(|| WorkQueue::headers(domain, receive_depth)).transpose()?;
        let if_own = |size: usize| if shared.is_none() { size as u32 } else { 0 };

        let create = |action, inline_limit: usize| {
            let mut attributes = sys::ibv_qp_init_attr {
                send_cq: queues[0].as_raw(),
                recv_cq: queues[1].as_raw(),
                srq: shared.unwrap_or(ptr::null_mut()),
                qp_type: transport,
                cap: sys::ibv_qp_cap {
                    max_send_wr: send_depth as u32,
                    max_recv_wr: if_own(receive_depth),
                    max_send_sge: list_limit as u32,
                    max_recv_sge: if_own(list_limit + usize::from(has_headers)),
                    max_inline_data: inline_limit.min(i32::MAX as usize) as u32,
                },
                // With this set, mlx5 would have the processor copy short reads into opaque memory.
                sq_sig_all: 0,
                ..Default::default()
            };
            // SAFETY: the domain and all queues are live, and `Held` will keep them so.
            let raw = unsafe {
                (domain.device().library().ibv_create_qp)(domain.as_raw(), &mut attributes)
            };
            created(action, raw).map(|raw| (raw, attributes.cap.max_inline_data as usize))
        };
        let (raw, inline_limit) = match settings.inline_limit {
            Some(limit) => create("create a queue pair with that inline limit", limit)?,
            None => {
                let create = |limit| create("create a queue pair", limit);
                let [most, smaller @ ..] = INLINE_LIMITS;
                smaller
                    .into_iter()
                    .fold(create(most), |made, limit| made.or_else(|_| create(limit)))?
            }
        };

        // SAFETY: the queue pair is live, and its number never changes.
        let number = QueuePairNumber(unsafe { (*raw.as_ptr()).qp_num });
        tracing::debug!(number = number.0, inline_limit, "created a queue pair");
        let ledger = sends.open(number, send_depth, None);
        let own = |router: &mut Router| {
            let ledger = router.open(number, receive_depth, headers);
            Receives::Own(ReceiveQueue::new(ledger, domain, list_limit))
        };
        let receives = match receives {
            Receiving::WithSends => own(sends),
            Receiving::Apart(router) => own(router),
            Receiving::Shared(shared) => Receives::Shared { _queue: shared.join(number, &ledger) },
        };
        let held = Held {
            sends: ledger,
            receives,
            address_handles: AddressHandles::default(),
            windows: Arc::default(),
            domain: domain.clone(),
        };
        Ok(Self { raw, number, inline_limit, held: ManuallyDrop::new(held) })
    }

    /// Moves to the state in `attributes`, and sets the others that `mask` names.
    pub(super) fn modify(
        &mut self,
        action: &'static str,
        mut attributes: sys::ibv_qp_attr,
        mask: sys::ibv_qp_attr_mask,
    ) -> Result<()> {
        let modify = self.held.domain.device().library().ibv_modify_qp;
        // SAFETY: the queue pair is live, and attributes are plain values that the kernel checks.
        succeeded(action, unsafe {
            modify(self.as_raw(), &mut attributes, (mask | sys::IBV_QP_STATE) as _)
        })
    }

    pub(super) fn abort(&mut self) -> Result<()> {
        self.held.sends.fail();
        let attributes = sys::ibv_qp_attr { qp_state: sys::IBV_QPS_ERR, ..Default::default() };
        self.modify("abort a queue pair", attributes, 0)
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut sys::ibv_qp {
        self.raw.as_ptr()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.held.domain.device().is_inherited() {
            return;
        }
        // A bound window holds on to its queue pair, so it goes first, once no bind can follow.
        if !self.held.windows.is_empty() {
            self.abort().unwrap_or_else(|error| tracing::warn!("{error}"));
            self.held.windows.free_all();
        }
        // SAFETY: the queue pair is live, and is not used again.
        let code = unsafe { (self.held.domain.device().library().ibv_destroy_qp)(self.as_raw()) };
        if released("destroy a queue pair", code) {
            // SAFETY: it is not used again, by us or by the device.
            unsafe { ManuallyDrop::drop(&mut self.held) };
        }
    }
}

fn check_sharing(
    shared: &SharedReceiveQueue,
    domain: &ProtectionDomain,
    is_datagram: bool,
) -> Result<()> {
    let cure = match (shared.ledger().takes_datagrams(), is_datagram) {
        _ if !shared.domain().is(domain) => "make it and the queue pair from one protection domain",
        (false, true) => "a datagram queue pair needs one built with `for_datagrams`",
        (true, false) => "a connected queue pair needs one built with `for_connections`",
        _ => return Ok(()),
    };
    Err(Error::system("share a receive queue", io::Error::new(io::ErrorKind::InvalidInput, cure)))
}
