//! The C queue pair, and what must outlive it.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::{QueuePairNumber, Settings};
use crate::completion::{Router, WorkQueue};
use crate::error::{created, released, succeeded};
use crate::{Error, ProtectionDomain, Result, sys};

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
    pub(super) receives: WorkQueue,
    pub(super) domain: ProtectionDomain,
}

// SAFETY: libibverbs lets any thread use a queue pair.
unsafe impl Send for Handle {}
// SAFETY: a shared reference reaches only plain fields and atomics.
unsafe impl Sync for Handle {}

impl Handle {
    /// Receives complete with the sends unless they have a router of their own.
    pub(super) fn create(
        domain: &ProtectionDomain,
        transport: sys::ibv_qp_type,
        settings: &Settings,
        sends: &mut Router,
        mut receives: Option<&mut Router>,
    ) -> Result<Self> {
        let &Settings { send_depth, receive_depth, .. } = settings;
        match &mut receives {
            Some(receives) => sends.make_room(send_depth).and(receives.make_room(receive_depth))?,
            None => sends.make_room(send_depth + receive_depth)?,
        }
        let queues = [sends.queue(), receives.as_deref().unwrap_or(sends).queue()];
        if queues.iter().any(|queue| queue.device().as_raw() != domain.device().as_raw()) {
            return Err(Error::ForeignCompletionQueue);
        }

        let create = |action, inline_limit: usize| {
            let mut attributes = sys::ibv_qp_init_attr {
                send_cq: queues[0].as_raw(),
                recv_cq: queues[1].as_raw(),
                qp_type: transport,
                cap: sys::ibv_qp_cap {
                    max_send_wr: send_depth as u32,
                    max_recv_wr: receive_depth as u32,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data: inline_limit.min(i32::MAX as usize) as u32,
                },
                ..Default::default()
            };
            // SAFETY: the domain and both queues are live, and `Held` will keep them so.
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
        let held = Held {
            sends: sends.open(number, send_depth),
            receives: receives.unwrap_or(sends).open(number, receive_depth),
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

    #[inline]
    pub(super) fn as_raw(&self) -> *mut sys::ibv_qp {
        self.raw.as_ptr()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the queue pair is live, and is not used again.
        let code = unsafe { (self.held.domain.device().library().ibv_destroy_qp)(self.as_raw()) };
        if released("destroy a queue pair", code) {
            // SAFETY: it is not used again, by us or by the device.
            unsafe { ManuallyDrop::drop(&mut self.held) };
        }
    }
}
