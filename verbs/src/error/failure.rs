//! Why a posted request failed.

use crate::sys;

/// Why a posted request failed. After any failure its queue pair is of no more use.
#[derive(Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[doc(alias = "ibv_wc_status")]
pub enum Failure {
    /// The queue pair had failed or been aborted.
    #[error(
        "the request was flushed from a failed queue pair; the first failure, here or at the peer, has the cause"
    )]
    #[doc(alias = "IBV_WC_WR_FLUSH_ERR")]
    Flushed,

    /// Its queue pair or shared receive queue was dropped. It may or may not have been carried out.
    #[error("its queue was dropped before the request completed")]
    Abandoned,

    /// The peer acknowledged nothing.
    #[error(
        "the peer does not answer; it has exited, has not connected its queue pair yet, or cannot \
         be reached from this GID with packets of this MTU"
    )]
    #[doc(alias = "IBV_WC_RETRY_EXC_ERR")]
    PeerUnreachable,

    /// The peer had no receive posted.
    #[error(
        "the peer has no receive posted; post receives ahead of sends, or build the sender with `wait_for_receives`"
    )]
    #[doc(alias = "IBV_WC_RNR_RETRY_EXC_ERR")]
    ReceiverNotReady,

    /// The peer's device denied a read, a write or an atomic operation.
    #[error(
        "the peer denied access; check that the region still exists, holds the range, and allows \
         the access, and that its queue pair has `remote_access`"
    )]
    #[doc(alias = "IBV_WC_REM_ACCESS_ERR")]
    AccessDenied,

    /// The peer's device found the request invalid.
    #[error(
        "the peer rejected the request; its receive buffer is too small, or its queue pair lacks `remote_access`"
    )]
    #[doc(alias = "IBV_WC_REM_INV_REQ_ERR")]
    Rejected,

    /// The peer's device could not carry out a valid request.
    #[error("the request failed at the peer, whose own completions have the cause")]
    #[doc(alias = "IBV_WC_REM_OP_ERR")]
    FailedAtPeer,

    /// A message was longer than the buffer posted for it.
    #[error("a message was longer than its receive buffer; post larger buffers")]
    #[doc(alias = "IBV_WC_LOC_LEN_ERR")]
    BufferTooSmall,

    /// The local device could not carry out the request.
    #[error(
        "the device could not carry out the request; soft-RoCE says so of a receive buffer that is too small"
    )]
    #[doc(alias = "IBV_WC_LOC_QP_OP_ERR")]
    FailedLocally,

    /// The device would not bind a memory window.
    #[error("the device would not bind the window; bind it only to memory that allows the access")]
    #[doc(alias = "IBV_WC_MW_BIND_ERR")]
    BindFailed,

    /// Any other status, by its number in `enum ibv_wc_status`.
    #[error("the request failed with status {0}; see `enum ibv_wc_status`, and `dmesg`")]
    Other(u32),
}

impl Failure {
    #[inline]
    pub(crate) fn check(status: sys::ibv_wc_status) -> Result<(), Self> {
        if status == sys::IBV_WC_SUCCESS { Ok(()) } else { Err(Self::from_status(status)) }
    }

    #[cold]
    fn from_status(status: sys::ibv_wc_status) -> Self {
        match status {
            sys::IBV_WC_WR_FLUSH_ERR => Self::Flushed,
            sys::IBV_WC_RETRY_EXC_ERR => Self::PeerUnreachable,
            sys::IBV_WC_RNR_RETRY_EXC_ERR => Self::ReceiverNotReady,
            sys::IBV_WC_REM_ACCESS_ERR => Self::AccessDenied,
            sys::IBV_WC_REM_INV_REQ_ERR => Self::Rejected,
            sys::IBV_WC_REM_OP_ERR => Self::FailedAtPeer,
            sys::IBV_WC_LOC_LEN_ERR => Self::BufferTooSmall,
            sys::IBV_WC_LOC_QP_OP_ERR => Self::FailedLocally,
            sys::IBV_WC_MW_BIND_ERR => Self::BindFailed,
            other => Self::Other(other),
        }
    }
}
