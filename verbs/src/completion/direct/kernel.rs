//! A completion queue that the kernel made for us, past the provider.

use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};
use nix::libc;

use super::command::{Command, CreateQueue, DestroyQueue};
use crate::completion::handle::CREATE;
use crate::error::released;
use crate::{Device, Error, Result, sys};

const NO_CHANNEL: i32 = -1;

#[derive(Debug)]
pub(in crate::completion) struct KernelQueue {
    /// A boxed `ibv_cq` that speaks for the queue in libibverbs. Creating a queue pair reads its
    /// handle. An asynchronous event points to it, and acknowledging one counts under its mutex.
    stand_in: NonNull<sys::ibv_cq>,
    device: Device,
}

impl KernelQueue {
    /// Creates a queue of at least `entries`, and maps its ring.
    ///
    /// # Safety
    ///
    /// The device's driver must need nothing more than [`CreateQueue`], and answer as it says.
    pub(super) unsafe fn create(device: &Device, entries: u32) -> Result<(Self, MmapRaw)> {
        let stand_in = NonNull::from(Box::leak(Box::new(sys::ibv_cq {
            context: device.as_raw(),
            mutex: libc::PTHREAD_MUTEX_INITIALIZER,
            cond: libc::PTHREAD_COND_INITIALIZER,
            ..Default::default()
        })));
        let command = CreateQueue {
            user_handle: stand_in.as_ptr().expose_provenance() as u64,
            cqe: entries,
            comp_vector: 0,
            comp_channel: NO_CHANNEL,
            reserved: 0,
        };
        // SAFETY: the stand-in lives for as long as the kernel may name it.
        let created = unsafe { command.execute(descriptor(device)) }.map_err(|errno| {
            // SAFETY: it came from a box, and the kernel has kept no reference to it.
            drop(unsafe { Box::from_raw(stand_in.as_ptr()) });
            Error::system(CREATE, errno)
        })?;
        // SAFETY: a queue without queue pairs has no events, so no other thread knows of it yet.
        unsafe {
            (*stand_in.as_ptr()).handle = created.cq_handle;
            (*stand_in.as_ptr()).cqe = created.cqe as _;
        }
        let queue = Self { stand_in, device: device.clone() };

        let mapping = MmapOptions::new()
            .offset(created.offset)
            .len(created.size as usize)
            .map_raw(&descriptor(device))
            .map_err(|cause| Error::system("map a completion queue", cause))?;
        Ok((queue, mapping))
    }

    pub(in crate::completion) fn stand_in(&self) -> NonNull<sys::ibv_cq> {
        self.stand_in
    }

    pub(in crate::completion) fn device(&self) -> &Device {
        &self.device
    }

    /// Waits for any thread that has read an event of this queue and has yet to acknowledge it.
    fn await_acknowledgements(&self, events: u32) {
        let queue = self.stand_in.as_ptr();
        // SAFETY: the stand-in is live, its mutex and condition are initialised, and libibverbs
        // changes the count only under that mutex.
        unsafe {
            libc::pthread_mutex_lock(&raw mut (*queue).mutex);
            while (*queue).async_events_completed != events {
                libc::pthread_cond_wait(&raw mut (*queue).cond, &raw mut (*queue).mutex);
            }
            libc::pthread_mutex_unlock(&raw mut (*queue).mutex);
        }
    }
}

impl Drop for KernelQueue {
    fn drop(&mut self) {
        if self.device.is_inherited() {
            return;
        }
        // SAFETY: the stand-in is live, and its handle never changes.
        let cq_handle = unsafe { (*self.stand_in.as_ptr()).handle };
        // SAFETY: the queue is ours, and is not used again. A mapping keeps its own pages alive.
        match unsafe { DestroyQueue { cq_handle, reserved: 0 }.execute(descriptor(&self.device)) } {
            Ok(destroyed) => {
                self.await_acknowledgements(destroyed.async_events_reported);
                // SAFETY: it came from a box. The kernel has discarded the events that were not
                // read, and the rest are acknowledged.
                drop(unsafe { Box::from_raw(self.stand_in.as_ptr()) });
            }
            Err(errno) => _ = released("destroy a completion queue", errno as _),
        }
    }
}

fn descriptor(device: &Device) -> BorrowedFd<'_> {
    // SAFETY: the context is open, and keeps its descriptor until it is closed.
    unsafe { BorrowedFd::borrow_raw((*device.as_raw()).cmd_fd) }
}
