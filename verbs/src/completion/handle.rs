//! The C completion queue and its channel, which queue pairs keep alive.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::direct::KernelQueue;
use crate::error::{created, released, succeeded, within};
use crate::{Device, Error, Result, sys};

pub(super) const CREATE: &str = "create a completion queue";

#[derive(Debug)]
pub(crate) struct QueueHandle {
    raw: NonNull<sys::ibv_cq>,
    maker: Maker,
}

/// Who made the queue, and must be the one to destroy it.
#[derive(Debug)]
enum Maker {
    Provider(Channel),
    Kernel(KernelQueue),
}

// SAFETY: libibverbs and the kernel let any thread use a completion queue and its channel, and
// several at once.
unsafe impl Send for QueueHandle {}
// SAFETY: as above.
unsafe impl Sync for QueueHandle {}

impl QueueHandle {
    pub(super) fn classic(device: &Device, capacity: usize) -> Result<Self> {
        check_capacity(device, capacity, 0)?;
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
        Ok(Self { raw: created(CREATE, raw)?, maker: Maker::Provider(channel) })
    }

    /// Its pointer is to an `ibv_cq_ex`, which begins as an `ibv_cq` does.
    pub(super) fn extended(
        device: &Device,
        capacity: usize,
        fields: sys::ibv_create_cq_wc_flags,
    ) -> Result<Self> {
        check_capacity(device, capacity, 0)?;
        let channel = Channel::new(device)?;
        // Not marked single-threaded: destroying a queue pair, on any thread, may edit the queue.
        let mut attributes = sys::ibv_cq_init_attr_ex {
            cqe: capacity as _,
            channel: channel.raw.as_ptr(),
            wc_flags: fields.into(),
            ..Default::default()
        };
        // SAFETY: the context is open, and the channel outlives the queue.
        let raw = unsafe { sys::ibv_create_cq_ex(device.as_raw(), &mut attributes) };
        Ok(Self { raw: created(CREATE, raw)?.cast(), maker: Maker::Provider(channel) })
    }

    pub(super) fn direct(queue: KernelQueue) -> Self {
        Self { raw: queue.stand_in(), maker: Maker::Kernel(queue) }
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut sys::ibv_cq {
        self.raw.as_ptr()
    }

    pub(crate) fn device(&self) -> &Device {
        match &self.maker {
            Maker::Provider(channel) => &channel.device,
            Maker::Kernel(queue) => queue.device(),
        }
    }

    /// Clears the descriptor, and asks that the next completion make it readable.
    pub(super) fn arm(&self) -> Result<()> {
        while self.channel().take_event()? {}
        // SAFETY: the queue is live, and is the provider's, since it has a channel.
        succeeded("arm a completion queue", unsafe { sys::ibv_req_notify_cq(self.as_raw(), 0) })
    }

    fn channel(&self) -> &Channel {
        match &self.maker {
            Maker::Provider(channel) => channel,
            Maker::Kernel(_) => unreachable!("a direct reader is not `Waitable`"),
        }
    }
}

impl AsFd for QueueHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel().as_fd()
    }
}

impl Drop for QueueHandle {
    fn drop(&mut self) {
        if self.device().is_inherited() {
            return;
        }
        if let Maker::Provider(_) = self.maker {
            // SAFETY: the reader and every queue pair hold the handle, so none is left.
            let code = unsafe { (self.device().library().ibv_destroy_cq)(self.as_raw()) };
            released("destroy a completion queue", code);
        }
    }
}

/// Checks that the device has room for `capacity` entries, and `spare` more for the reader.
pub(super) fn check_capacity(device: &Device, capacity: usize, spare: usize) -> Result<()> {
    let most = device.info().limits.completion_queue_capacity.saturating_sub(spare);
    within("the capacity of a completion queue", capacity, 1, most)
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

    fn take_event(&self) -> Result<bool> {
        let library = self.device.library();
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live, and its events can only name its one queue, which is too.
        if unsafe { (library.ibv_get_cq_event)(self.raw.as_ptr(), &mut queue, &mut context) } != 0 {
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

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel is live, and its descriptor stays open until `drop`.
        unsafe { BorrowedFd::borrow_raw((*self.raw.as_ptr()).fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if self.device.is_inherited() {
            return;
        }
        // SAFETY: the channel is live. libibverbs refuses if its queue could not be destroyed.
        let code = unsafe { (self.device.library().ibv_destroy_comp_channel)(self.raw.as_ptr()) };
        released("destroy a completion channel", code);
    }
}
