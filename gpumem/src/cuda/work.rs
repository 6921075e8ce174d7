//! Streams, events, and the work that streams are given.
//!
//! The driver may read pageable memory when it is called, ahead of the stream, and promises no order
//! for a copy within the host. So pageable memory is only ever written before the call returns, and
//! the processor does what lies wholly within the host, once the stream has caught up.
//!
//! Every handle here is one that this device made and has not destroyed.

use std::ffi::c_uint;
use std::ops::Range;
use std::ptr;

use cudarc::driver::sys::{CUdevice, CUevent, CUevent_flags, CUstream, CUstream_flags};

use super::device::Current;
use super::fill::{self, Step};
use crate::driver::{Address, EventHandle, StreamHandle, pages};
use crate::{Location, Result, Toward};

/// A macro in `cuda.h`, which cudarc lacks.
const CU_DEVICE_CPU: CUdevice = -1;

pub(super) fn raw_stream(stream: StreamHandle) -> CUstream {
    ptr::with_exposed_provenance_mut(stream.0)
}

fn raw_event(event: EventHandle) -> CUevent {
    ptr::with_exposed_provenance_mut(event.0)
}

impl Current<'_> {
    pub(super) fn create_stream(&self) -> Result<StreamHandle> {
        let (mut stream, flags) = (ptr::null_mut(), CUstream_flags::CU_STREAM_NON_BLOCKING);
        // SAFETY: it writes one handle.
        unsafe { (self.cu.cuStreamCreate)(&mut stream, flags as c_uint) }
            .check("create a stream")?;
        Ok(StreamHandle(stream.expose_provenance()))
    }

    pub(super) fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the handle is live, and its owner is being dropped.
        unsafe { (self.cu.cuStreamDestroy_v2)(raw_stream(stream)) }.check("destroy a stream")
    }

    pub(super) fn is_idle(&self, stream: StreamHandle) -> Result<bool> {
        // SAFETY: the handle is live.
        unsafe { (self.cu.cuStreamQuery)(raw_stream(stream)) }.is_ready("query a stream")
    }

    pub(super) fn synchronize(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { (self.cu.cuStreamSynchronize)(raw_stream(stream)) }.check("wait for a stream")
    }

    pub(super) fn record(&self, stream: StreamHandle) -> Result<EventHandle> {
        let (mut event, flags) = (ptr::null_mut(), CUevent_flags::CU_EVENT_DISABLE_TIMING);
        // SAFETY: the first writes one handle. Both handles are live, and of one context.
        unsafe {
            (self.cu.cuEventCreate)(&mut event, flags as c_uint).check("create an event")?;
            (self.cu.cuEventRecord)(event, raw_stream(stream))
                .check("record an event")
                .inspect_err(|_| (self.cu.cuEventDestroy_v2)(event).warn("destroy an event"))?;
        }
        Ok(EventHandle(event.expose_provenance()))
    }

    pub(super) fn destroy_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the handle is live, and its owner is being dropped.
        unsafe { (self.cu.cuEventDestroy_v2)(raw_event(event)) }.check("destroy an event")
    }

    pub(super) fn has_happened(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: the handle is live.
        unsafe { (self.cu.cuEventQuery)(raw_event(event)) }.is_ready("query an event")
    }

    pub(super) fn wait_for(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { (self.cu.cuEventSynchronize)(raw_event(event)) }.check("wait for an event")
    }

    pub(super) fn order_after(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: the handles are live.
        unsafe { (self.cu.cuStreamWaitEvent)(raw_stream(stream), raw_event(event), 0) }
            .check("order one stream after another")
    }

    /// # Safety
    ///
    /// As for [`Driver::copy`](crate::driver::Driver::copy).
    pub(super) unsafe fn copy(
        &self,
        stream: StreamHandle,
        to: Address,
        from: Address,
        bytes: usize,
    ) -> Result<()> {
        let target = self.locate(to)?;
        if is_on_host(target) && is_on_host(self.locate(from)?) {
            self.synchronize(stream)?;
            // SAFETY: both are host memory, and the work that came before is complete.
            unsafe { pages::copy(to, from, bytes) };
            return Ok(());
        }
        // SAFETY: as the caller promises.
        unsafe { self.enqueue_copy(stream, to, from, bytes) }?;
        if target == Location::Host { self.synchronize(stream) } else { Ok(()) }
    }

    /// # Safety
    ///
    /// As for [`Driver::fill`](crate::driver::Driver::fill).
    pub(super) unsafe fn fill(
        &self,
        stream: StreamHandle,
        memory: Range<Address>,
        pattern: &[u8],
    ) -> Result<()> {
        if is_on_host(self.locate(memory.start)?) {
            self.synchronize(stream)?;
            // SAFETY: it is host memory, and the work that came before is complete.
            unsafe { pages::fill(memory, pattern) };
            return Ok(());
        }
        // SAFETY: as the caller promises, and a plan stays within its memory.
        fill::plan(memory, pattern).into_iter().try_for_each(|it| unsafe { self.take(stream, it) })
    }

    pub(super) fn prefetch(
        &self,
        stream: StreamHandle,
        memory: Range<Address>,
        toward: Toward,
    ) -> Result<()> {
        let (start, stream) = (memory.start as u64, raw_stream(stream));
        let device = if toward == Toward::Host { CU_DEVICE_CPU } else { self.device };
        // SAFETY: the handle is live, and moving memory changes none of it.
        unsafe { (self.cu.cuMemPrefetchAsync)(start, memory.len(), device, stream) }
            .check("prefetch")
    }

    /// # Safety
    ///
    /// The stream may write where the step does.
    unsafe fn take(&self, stream: StreamHandle, step: Step<'_>) -> Result<()> {
        let (cu, raw, read) = (self.cu, raw_stream(stream), bytemuck::pod_read_unaligned);
        // SAFETY: as the caller promises. Words are aligned, and an upload is waited for.
        unsafe {
            match step {
                Step::Set { at, word, count } => match *word {
                    [byte] => (cu.cuMemsetD8Async)(at as u64, byte, count, raw),
                    [a, b] => {
                        (cu.cuMemsetD16Async)(at as u64, u16::from_ne_bytes([a, b]), count, raw)
                    }
                    _ => (cu.cuMemsetD32Async)(at as u64, read(word), count, raw),
                }
                .check("fill device memory"),
                Step::Upload { at, bytes } => self
                    .enqueue_copy(stream, at, bytes.as_ptr().expose_provenance(), bytes.len())
                    .and(self.synchronize(stream)),
                Step::Copy { to, from, bytes } => self.enqueue_copy(stream, to, from, bytes),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`copy`](Self::copy).
    unsafe fn enqueue_copy(
        &self,
        stream: StreamHandle,
        to: Address,
        from: Address,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { (self.cu.cuMemcpyAsync)(to as u64, from as u64, bytes, raw_stream(stream)) }
            .check("copy")
    }
}

fn is_on_host(location: Location) -> bool {
    matches!(location, Location::Host | Location::PageLocked)
}
