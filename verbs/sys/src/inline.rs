//! The functions that `<infiniband/verbs.h>` defines inline, and libibverbs does not export.
//!
//! libibverbs fills every entry of a context's `ops`, with a stub where the provider has nothing,
//! so none of them is ever null.

use std::ffi::c_int;
use std::mem::offset_of;

use crate::{
    ibv_context, ibv_cq, ibv_cq_ex, ibv_cq_init_attr_ex, ibv_mw, ibv_mw_type, ibv_pd, ibv_qp,
    ibv_recv_wr, ibv_send_wr, ibv_srq, ibv_wc, verbs_context,
};

/// Posts a list of requests to a send queue. Returns zero or an error number.
///
/// # Safety
///
/// `qp` must be live, `wr` a valid list and `bad_wr` writable. Memory that a request names must
/// stay valid until it completes, unless it is sent inline.
#[inline]
pub unsafe fn ibv_post_send(
    qp: *mut ibv_qp,
    wr: *mut ibv_send_wr,
    bad_wr: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: a live queue pair has a live context, whose `ops` are all set.
    unsafe { (*(*qp).context).ops.post_send.unwrap_unchecked()(qp, wr, bad_wr) }
}

/// Posts a list of requests to a receive queue. Returns zero or an error number.
///
/// # Safety
///
/// `qp` must be live, `wr` a valid list and `bad_wr` writable. Memory that a request names belongs
/// to the device until the request completes.
#[inline]
pub unsafe fn ibv_post_recv(
    qp: *mut ibv_qp,
    wr: *mut ibv_recv_wr,
    bad_wr: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: a live queue pair has a live context, whose `ops` are all set.
    unsafe { (*(*qp).context).ops.post_recv.unwrap_unchecked()(qp, wr, bad_wr) }
}

/// Moves up to `num_entries` completions to `wc`. Returns their number, or a negative on failure.
///
/// # Safety
///
/// `cq` must be live, and `wc` must have room for `num_entries`.
#[inline]
pub unsafe fn ibv_poll_cq(cq: *mut ibv_cq, num_entries: c_int, wc: *mut ibv_wc) -> c_int {
    // SAFETY: a live completion queue has a live context, whose `ops` are all set.
    unsafe { (*(*cq).context).ops.poll_cq.unwrap_unchecked()(cq, num_entries, wc) }
}

/// Asks for an event on the queue's channel at its next completion. Returns zero or an error number.
///
/// # Safety
///
/// `cq` must be live.
#[inline]
pub unsafe fn ibv_req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    // SAFETY: a live completion queue has a live context, whose `ops` are all set.
    unsafe { (*(*cq).context).ops.req_notify_cq.unwrap_unchecked()(cq, solicited_only) }
}

/// Posts a list of requests to a shared receive queue. Returns zero or an error number.
///
/// # Safety
///
/// As for [`ibv_post_recv`], with a live `srq`.
#[inline]
pub unsafe fn ibv_post_srq_recv(
    srq: *mut ibv_srq,
    wr: *mut ibv_recv_wr,
    bad_wr: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: a live queue has a live context, whose `ops` are all set.
    unsafe { (*(*srq).context).ops.post_srq_recv.unwrap_unchecked()(srq, wr, bad_wr) }
}

/// Creates a memory window, or returns null and sets `errno`.
///
/// # Safety
///
/// `pd` must be live.
pub unsafe fn ibv_alloc_mw(pd: *mut ibv_pd, kind: ibv_mw_type) -> *mut ibv_mw {
    // SAFETY: a live domain has a live context.
    unsafe { (*(*pd).context).ops.alloc_mw.map_or_else(unsupported, |alloc| alloc(pd, kind)) }
}

/// Frees a memory window. Returns zero or an error number.
///
/// # Safety
///
/// `mw` must be live, and is not after success.
pub unsafe fn ibv_dealloc_mw(mw: *mut ibv_mw) -> c_int {
    // SAFETY: a live window has a live context, whose `ops` are all set.
    unsafe { (*(*mw).context).ops.dealloc_mw.unwrap_unchecked()(mw) }
}

/// The key after `rkey`: only its low byte is the consumer's to change.
pub const fn ibv_inc_rkey(rkey: u32) -> u32 {
    rkey & !0xff | rkey.wrapping_add(1) & 0xff
}

/// Creates an extended completion queue, or returns null and sets `errno`.
///
/// # Safety
///
/// `context` must be open, and `attr` valid.
pub unsafe fn ibv_create_cq_ex(
    context: *mut ibv_context,
    attr: *mut ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    // SAFETY: a context that is marked as extended is the last field of a `verbs_context`. That
    // grows at its front, and `sz` says how much of it this library has.
    unsafe {
        let extended = context.byte_sub(offset_of!(verbs_context, context)).cast::<verbs_context>();
        let needed = size_of::<verbs_context>() - offset_of!(verbs_context, create_cq_ex);
        if (*context).abi_compat.addr() != usize::MAX || (*extended).sz < needed {
            return unsupported();
        }
        (*extended).create_cq_ex.map_or_else(unsupported, |create| create(context, attr))
    }
}

fn unsupported<T>() -> *mut T {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = libc::EOPNOTSUPP };
    std::ptr::null_mut()
}
