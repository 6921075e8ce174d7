//! The functions that `<infiniband/verbs.h>` defines inline, and libibverbs does not export.
//!
//! libibverbs fills every entry of a context's `ops`, with a stub where the provider has nothing,
//! so none of them is ever null.

use std::ffi::c_int;

use crate::{ibv_cq, ibv_qp, ibv_recv_wr, ibv_send_wr, ibv_wc};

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
