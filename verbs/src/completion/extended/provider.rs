//! Calling the functions that a provider hangs on an `ibv_cq_ex`.

use std::ffi::{c_int, c_uint};

use nix::libc::ENOENT;

use super::Fields;
use crate::completion::batch::SOFTWARE_INVALIDATION;
use crate::sys;

type Function<T> = unsafe extern "C" fn(*mut sys::ibv_cq_ex) -> T;

/// The fields that every reader offers, and that an extended queue must therefore ask for.
pub(super) const COMMON_FIELDS: sys::ibv_create_cq_wc_flags = sys::IBV_WC_EX_WITH_BYTE_LEN
    | sys::IBV_WC_EX_WITH_IMM
    | sys::IBV_WC_EX_WITH_QP_NUM
    | sys::IBV_WC_EX_WITH_SRC_QP
    | sys::IBV_WC_EX_WITH_SLID
    | sys::IBV_WC_EX_WITH_SL;

/// One queue's functions, checked once for null.
pub(super) struct Provider {
    start_poll: unsafe extern "C" fn(*mut sys::ibv_cq_ex, *mut sys::ibv_poll_cq_attr) -> c_int,
    next_poll: Function<c_int>,
    end_poll: Function<()>,
    opcode: Function<sys::ibv_wc_opcode>,
    queue_pair: Function<u32>,
    flags: Function<c_uint>,
    byte_len: Function<u32>,
    immediate: Function<u32>,
    source_queue_pair: Function<u32>,
    source_lid: Function<u32>,
    service_level: Function<u8>,
}

/// How a poll ended.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Polled {
    pub(super) len: usize,
    /// The error number that stopped it after `len` entries.
    pub(super) error: Option<c_int>,
}

impl Provider {
    /// The functions of `queue`, if it has all that we need for the fields `F`.
    ///
    /// # Safety
    ///
    /// `queue` must be live.
    pub(super) unsafe fn of<F: Fields>(queue: *mut sys::ibv_cq_ex) -> Option<Self> {
        // SAFETY: the queue is live, and its functions never change.
        unsafe {
            F::are_offered(queue).then_some(Self {
                start_poll: (*queue).start_poll?,
                next_poll: (*queue).next_poll?,
                end_poll: (*queue).end_poll?,
                opcode: (*queue).read_opcode?,
                queue_pair: (*queue).read_qp_num?,
                flags: (*queue).read_wc_flags?,
                byte_len: (*queue).read_byte_len?,
                immediate: (*queue).read_imm_data?,
                source_queue_pair: (*queue).read_src_qp?,
                source_lid: (*queue).read_slid?,
                service_level: (*queue).read_sl?,
            })
        }
    }

    /// Copies as many entries as are ready and fit, in one poll that has ended when this returns.
    ///
    /// With room for one, `next_poll` is never called.
    ///
    /// # Safety
    ///
    /// `queue` must be live, and `self` must have come from `of::<F>(queue)`.
    #[inline]
    pub(super) unsafe fn poll<F: Fields>(
        &self,
        queue: *mut sys::ibv_cq_ex,
        entries: &mut [sys::ibv_wc],
        fields: &mut [Option<F>],
    ) -> Polled {
        let (mut len, mut code) = (0, 0);
        for (entry, fields) in entries.iter_mut().zip(fields) {
            // SAFETY: the queue is live. A poll is started once, and is read only while it is on
            // an entry.
            unsafe {
                code = match len {
                    0 => (self.start_poll)(queue, &mut sys::ibv_poll_cq_attr::default()),
                    _ => (self.next_poll)(queue),
                };
                if code != 0 {
                    break;
                }
                self.copy(queue, entry);
                *fields = (entry.status == sys::IBV_WC_SUCCESS).then(|| F::read(queue));
            }
            len += 1;
        }
        if len > 0 {
            // SAFETY: the poll has started. It must be ended even if `next_poll` has failed.
            unsafe { (self.end_poll)(queue) };
        }
        Polled { len, error: (code != 0 && code != ENOENT).then_some(code) }
    }

    /// Each field costs a call, so it reads only those that a cursor promises for such an entry.
    ///
    /// # Safety
    ///
    /// `queue` must be in a poll, and on an entry.
    #[inline]
    unsafe fn copy(&self, queue: *mut sys::ibv_cq_ex, entry: &mut sys::ibv_wc) {
        // SAFETY: the queue is on an entry, and a failed one is asked only for what it has.
        unsafe {
            (entry.wr_id, entry.status) = ((*queue).wr_id, (*queue).status);
            entry.qp_num = (self.queue_pair)(queue);
            if entry.status != sys::IBV_WC_SUCCESS {
                return;
            }
            entry.opcode = (self.opcode)(queue);
            if entry.opcode & sys::IBV_WC_RECV == 0 {
                return;
            }
            entry.byte_len = (self.byte_len)(queue);
            entry.wc_flags = (self.flags)(queue);
            if entry.wc_flags & (sys::IBV_WC_WITH_IMM | SOFTWARE_INVALIDATION) != 0 {
                entry.__bindgen_anon_1.imm_data = (self.immediate)(queue);
            }
            // A datagram is always a send.
            if entry.opcode == sys::IBV_WC_RECV {
                entry.src_qp = (self.source_queue_pair)(queue);
                entry.slid = (self.source_lid)(queue) as u16;
                entry.sl = (self.service_level)(queue);
            }
        }
    }
}
