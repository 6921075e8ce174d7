//! Handing requests to the device.

use std::ffi::c_int;
use std::ptr;

use super::request::Local;
use super::{Connected, PostError, QueuePair, Refusal, Request};
use crate::completion::{Posted, WorkQueue};
use crate::{Buffer, Operation, Token, sys};

impl<T> QueuePair<T, Connected> {
    /// Posts a send, a write or a read. Requests start, and complete, in the order posted.
    #[inline]
    #[doc(alias = "ibv_post_send")]
    pub fn post(&mut self, request: Request<'_, T>) -> Result<(), PostError> {
        let len = match self.measure(&request) {
            Ok(len) => len,
            Err(refusal) => return Err(PostError::new(refusal, request.local.into_buffer())),
        };
        let mut element = match &request.local {
            Local::Registered(buffer) => buffer.element(len),
            Local::Inline(bytes) => sys::ibv_sge {
                addr: bytes.as_ptr().expose_provenance() as u64,
                length: len,
                lkey: 0,
            },
        };
        let buffer = request.local.into_buffer();

        // With a report at least every half queue, a full queue always has one coming.
        let is_reported = request.is_signaled || self.unreported >= self.settings.send_depth / 2;
        let is_inline = request.operation != Operation::Read && len as usize <= self.inline_limit();
        let mut work = sys::ibv_send_wr {
            sg_list: &mut element,
            num_sge: element_count(len),
            opcode: request.opcode,
            send_flags: flag(sys::IBV_SEND_SIGNALED, is_reported)
                | flag(sys::IBV_SEND_INLINE, is_inline),
            ..Default::default()
        };
        work.__bindgen_anon_1.imm_data = request.immediate.to_be();
        work.wr.rdma.remote_addr = request.remote.address();
        work.wr.rdma.rkey = request.remote.key().0;

        let is_awaited = request.is_signaled || buffer.is_some();
        let posted =
            Posted { token: request.token, operation: request.operation, len, is_awaited, buffer };
        let raw = self.as_raw();
        work.wr_id = record(&mut self.handle.held.sends, posted)?;
        // SAFETY: the queue pair is live. `measure` has kept a slice within the inline limit, so it
        // is copied before the call returns. A buffer holds `len` bytes, and stays in the ledger
        // until the device is done with it.
        unsafe {
            let mut refused = ptr::null_mut();
            let code = sys::ibv_post_send(raw, &mut work, &mut refused);
            settle(&mut self.handle.held.sends, code, !refused.is_null())?;
        }
        self.unreported = if is_reported { 0 } else { self.unreported + 1 };
        Ok(())
    }

    /// The bytes that `request` moves, if it may be posted.
    #[inline]
    fn measure(&self, request: &Request<'_, T>) -> Result<u32, Refusal> {
        let (len, room) = match &request.local {
            Local::Inline(bytes) => {
                self.admit(None)?;
                if bytes.len() > self.inline_limit() {
                    return Err(Refusal::TooLongForInline {
                        len: bytes.len(),
                        limit: self.inline_limit(),
                    });
                }
                (bytes.len(), request.remote.len())
            }
            Local::Registered(buffer) => {
                self.admit(Some(buffer))?;
                match request.operation {
                    Operation::Read => (request.remote.len(), buffer.capacity()),
                    _ => (buffer.len(), request.remote.len()),
                }
            }
        };
        if len > room {
            return Err(Refusal::DoesNotFit { len, room });
        }
        if len > self.message_limit {
            return Err(Refusal::TooLongForPort { len, limit: self.message_limit });
        }
        Ok(len as u32)
    }
}

impl<T, S> QueuePair<T, S> {
    /// Posts a receive for a message of up to the buffer's capacity.
    #[inline]
    #[doc(alias = "ibv_post_recv")]
    pub fn receive(&mut self, buffer: Buffer, token: Token) -> Result<(), PostError> {
        self.post_receive(Some(buffer), token)
    }

    /// Posts a receive without a buffer, for a write with an immediate or an empty send.
    #[inline]
    pub fn receive_immediate(&mut self, token: Token) -> Result<(), PostError> {
        self.post_receive(None, token)
    }

    #[inline]
    fn post_receive(&mut self, buffer: Option<Buffer>, token: Token) -> Result<(), PostError> {
        if let Err(refusal) = self.admit(buffer.as_ref()) {
            return Err(PostError::new(refusal, buffer));
        }
        let len = buffer.as_ref().map_or(0, Buffer::capacity).min(self.message_limit) as u32;
        let mut element = buffer.as_ref().map(|buffer| buffer.element(len)).unwrap_or_default();
        let posted = Posted { token, operation: Operation::Receive, len, is_awaited: true, buffer };
        let mut work = sys::ibv_recv_wr {
            wr_id: record(&mut self.handle.held.receives, posted)?,
            next: ptr::null_mut(),
            sg_list: &mut element,
            num_sge: element_count(len),
        };
        // SAFETY: the queue pair is live. The buffer holds `len` bytes, and stays in the ledger
        // until the device is done with it.
        unsafe {
            let mut refused = ptr::null_mut();
            let code = sys::ibv_post_recv(self.as_raw(), &mut work, &mut refused);
            settle(&mut self.handle.held.receives, code, !refused.is_null())
        }
    }

    #[inline]
    fn admit(&self, buffer: Option<&Buffer>) -> Result<(), Refusal> {
        // Not every device flushes what is posted after a failure.
        if self.has_failed() {
            return Err(Refusal::QueuePairFailed);
        }
        if buffer.is_some_and(|buffer| !buffer.domain().is(&self.handle.held.domain)) {
            return Err(Refusal::ForeignBuffer);
        }
        Ok(())
    }
}

#[inline]
fn record(queue: &mut WorkQueue, request: Posted) -> Result<u64, PostError> {
    queue.record(request).map_err(|request| PostError::new(Refusal::QueueFull, request.buffer))
}

/// Takes back the request just recorded, if the provider refused it.
///
/// # Safety
///
/// `code` and `is_refused` must be what the provider answered to that request.
#[inline]
unsafe fn settle(queue: &mut WorkQueue, code: c_int, is_refused: bool) -> Result<(), PostError> {
    if code == 0 {
        return Ok(());
    }
    let buffer = if is_refused {
        // SAFETY: the provider did not accept the request.
        unsafe { queue.retract() }.and_then(|request| request.buffer)
    } else {
        // Soft-RoCE reports a failed doorbell in this way, with the request already in its queue.
        queue.fail();
        None
    };
    Err(PostError::new(Refusal::Device(code.saturating_abs()), buffer))
}

/// An empty request has no element, since some devices take a length of zero to mean 2 GiB.
#[inline]
fn element_count(len: u32) -> c_int {
    (len > 0).into()
}

#[inline]
fn flag(bit: sys::ibv_send_flags, is_set: bool) -> sys::ibv_send_flags {
    if is_set { bit } else { 0 }
}
