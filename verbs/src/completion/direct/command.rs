//! The kernel's own commands for completion queues, from `<rdma/ib_user_verbs.h>`.
//!
//! libibverbs keeps the address of a queue's ring to itself, so we have the kernel make the queue.

use std::os::fd::BorrowedFd;
use std::slice;

use nix::errno::Errno;

/// A command that is written to the device's descriptor, after a [`Header`].
///
/// # Safety
///
/// The type must have no padding, and any bytes must be a valid `Response`.
pub(super) unsafe trait Command: Sized {
    const NUMBER: u32;
    type Response: Default;

    /// # Safety
    ///
    /// What the command does to the device's resources must be sound.
    unsafe fn execute(self, device: BorrowedFd<'_>) -> Result<Self::Response, Errno> {
        let mut response = Self::Response::default();
        let len = size_of::<Message<Self>>();
        const { assert!(size_of::<Message<Self>>() == size_of::<Header>() + size_of::<Self>()) };
        let header = Header {
            command: Self::NUMBER,
            in_words: (len / 4) as u16,
            out_words: (size_of::<Self::Response>() / 4) as u16,
            response: (&raw mut response).expose_provenance() as u64,
        };
        let message = Message { header, command: self };
        // SAFETY: the message has no padding, so all its bytes are initialised.
        let bytes = unsafe { slice::from_raw_parts((&raw const message).cast(), len) };
        nix::unistd::write(device, bytes).map(|_| response)
    }
}

#[repr(C)]
struct Message<C> {
    header: Header,
    command: C,
}

/// `ib_uverbs_cmd_hdr`, and the address that every command with a response begins with.
#[repr(C)]
pub(super) struct Header {
    pub(super) command: u32,
    pub(super) in_words: u16,
    pub(super) out_words: u16,
    pub(super) response: u64,
}

/// The rest of `ib_uverbs_create_cq`.
#[repr(C)]
pub(super) struct CreateQueue {
    pub(super) user_handle: u64,
    pub(super) cqe: u32,
    pub(super) comp_vector: u32,
    pub(super) comp_channel: i32,
    pub(super) reserved: u32,
}

/// `ib_uverbs_create_cq_resp`, and then the driver's `mminfo`, which says where to map the ring.
#[derive(Default)]
#[repr(C)]
pub(super) struct Created {
    pub(super) cq_handle: u32,
    pub(super) cqe: u32,
    pub(super) offset: u64,
    pub(super) size: u32,
    pub(super) pad: u32,
}

// SAFETY: both types are integers with no gaps between them.
unsafe impl Command for CreateQueue {
    const NUMBER: u32 = 18;
    type Response = Created;
}

/// The rest of `ib_uverbs_destroy_cq`.
#[repr(C)]
pub(super) struct DestroyQueue {
    pub(super) cq_handle: u32,
    pub(super) reserved: u32,
}

/// `ib_uverbs_destroy_cq_resp`.
#[derive(Default)]
#[repr(C)]
pub(super) struct Destroyed {
    pub(super) comp_events_reported: u32,
    pub(super) async_events_reported: u32,
}

// SAFETY: both types are integers with no gaps between them.
unsafe impl Command for DestroyQueue {
    const NUMBER: u32 = 20;
    type Response = Destroyed;
}
