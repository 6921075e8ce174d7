//! The C completion queue and its channel, which queue pairs keep alive.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::error::{created, released, succeeded, within};
use crate::{Device, Error, Result, sys};

#[derive(Debug)]
pub(crate) struct QueueHandle {
    raw: NonNull<sys::ibv_cq>,
    channel: Channel,
}

// SAFETY: libibverbs lets any thread use a completion queue and its channel, and several at once.
unsafe impl Send for QueueHandle {}
// SAFETY: as above.
unsafe impl Sync for QueueHandle {}

impl QueueHandle {
    pub(super) fn new(device: &Device, capacity: usize) -> Result<Self> {
        let most = device.info().limits.completion_queue_capacity;
        within("the capacity of a completion queue", capacity, 1, most)?;
        let channel = Channel::new(device)?;
        // SAFETY: the context is open, and the channel outlives the queue.
        let raw = unsafe {
            (device.library().ibv_create_cq)(
                device.as_raw(),
                capacity as _,
                ptr::null_mut(),
                channel.raw.as_ptr(),
                0,
            )
        };
        Ok(Self { raw: created("create a completion queue", raw)?, channel })
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut sys::ibv_cq {
        self.raw.as_ptr()
    }

    pub(crate) fn device(&self) -> &Device {
        &self.channel.device
    }

    /// Clears the descriptor, and asks that the next completion make it readable.
    pub(super) fn arm(&self) -> Result<()> {
        while self.take_event()? {}
        // SAFETY: the queue is live.
        succeeded("arm a completion queue", unsafe { sys::ibv_req_notify_cq(self.as_raw(), 0) })
    }

    fn take_event(&self) -> Result<bool> {
        let library = self.device().library();
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live, and its events can only name this queue, which is too.
        if unsafe {
            (library.ibv_get_cq_event)(self.channel.raw.as_ptr(), &mut queue, &mut context)
        } != 0
        {
            return match Errno::last() {
                Errno::EAGAIN => Ok(false),
                errno => Err(Error::system("read a completion event", errno)),
            };
        }
        // SAFETY: the queue is live, and has one event to acknowledge. Left undone, that would
        // make its destruction wait for ever.
        unsafe { (library.ibv_ack_cq_events)(queue, 1) };
        Ok(true)
    }
}

impl AsFd for QueueHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for QueueHandle {
    fn drop(&mut self) {
        // SAFETY: the reader and every queue pair hold the handle, so none is left.
        let code = unsafe { (self.device().library().ibv_destroy_cq)(self.as_raw()) };
        released("destroy a completion queue", code);
    }
}

#[derive(Debug)]
struct Channel {
    raw: NonNull<sys::ibv_comp_channel>,
    device: Device,
}

impl Channel {
    fn new(device: &Device) -> Result<Self> {
        const ACTION: &str = "create a completion channel";
        // SAFETY: the context is open.
        let raw = created(ACTION, unsafe {
            (device.library().ibv_create_comp_channel)(device.as_raw())
        })?;
        let channel = Self { raw, device: device.clone() };
        fcntl(&channel, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))
            .map_err(|errno| Error::system(ACTION, errno))?;
        Ok(channel)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel is live, and its descriptor stays open until `drop`.
        unsafe { BorrowedFd::borrow_raw((*self.raw.as_ptr()).fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the channel is live. libibverbs refuses if its queue could not be destroyed.
        let code = unsafe { (self.device.library().ibv_destroy_comp_channel)(self.raw.as_ptr()) };
        released("destroy a completion channel", code);
    }
}
