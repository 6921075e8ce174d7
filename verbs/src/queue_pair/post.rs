//! Posting to a send queue.

use std::ffi::c_int;

use super::chain::{self, Elements, Queue};
use super::request::{Local, Target};
use super::{Connected, PostError, QueuePair, Request};
use crate::completion::{Owed, Posted};
use crate::work::Extent;
use crate::{Atomicity, Operation, Refusal, Resources, sys};

const WORD: usize = size_of::<u64>();

impl<T> QueuePair<T, Connected> {
    /// Posts a request. Requests start, and complete, in the order posted.
    #[inline]
    #[doc(alias = "ibv_post_send")]
    pub fn post(&mut self, request: Request<'_, T>) -> Result<(), PostError> {
        chain::post_one(self, request)
    }

    /// Posts requests in order, with one doorbell for every 64, or for fewer if they list more than
    /// three buffers each.
    ///
    /// It stops at the first that is refused. Those before it are [posted](PostError::posted), the
    /// error gives back what it owned, and those after it stay in the iterator: lend that by `&mut`
    /// to keep them. [`send_room`](Self::send_room) says beforehand how many fit.
    ///
    /// [`Refusal::Device`] is different, since it comes only at the doorbell: up to 63 later requests
    /// have left the iterator by then, and the error gives nothing back.
    ///
    /// ```
    /// # use farside_verbs::*;
    /// # fn f(queue_pair: &mut QueuePair, rows: Buffer, table: RemoteRegion, flag: RemoteRegion) -> Result<()> {
    /// queue_pair.post_batch([Request::write(rows, table).unsignaled(), Request::write(&[1], flag)])?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[doc(alias = "ibv_wr_start", alias = "ibv_wr_complete", alias = "doorbell")]
    pub fn post_batch<'a>(
        &mut self,
        requests: impl IntoIterator<Item = Request<'a, T>>,
    ) -> Result<(), PostError> {
        chain::post_all(self, requests.into_iter())
    }

    /// The bytes that `request` moves, if it may be posted.
    #[inline]
    fn measure(&self, request: &Request<'_, T>, extent: Extent) -> Result<u32, Refusal> {
        // Not every device flushes what is posted after a failure.
        if self.has_failed() {
            return Err(Refusal::QueuePairFailed);
        }
        let held = &self.handle.held;
        let local = match &request.local {
            Local::Inline(bytes) if bytes.len() > self.inline_limit() => {
                let (len, limit) = (bytes.len(), self.inline_limit());
                return Err(Refusal::TooLongForInline { len, limit });
            }
            Local::Inline(bytes) => bytes.len(),
            Local::Owned(Resources::Window(window)) => {
                window.admit(request.operation, &held.windows, &held.domain)?;
                0
            }
            Local::Owned(resources) => {
                resources.measure(extent, &held.domain, self.list_limit(extent))?
            }
        };
        let (len, room) = match request.target {
            Target::Datagram(to) if !held.address_handles.contains(to) => {
                return Err(Refusal::ForeignHandle);
            }
            Target::Receive | Target::Datagram(_) | Target::Window => (local, usize::MAX),
            Target::Region(from) if extent == Extent::Capacity => (from.len(), local),
            Target::Region(to) => (local, to.len()),
            Target::Word { at, .. } if at.len() < WORD || at.address() % WORD as u64 != 0 => {
                return Err(Refusal::NotAWord);
            }
            Target::Word { .. } => match held.domain.device().info().limits.atomicity {
                Atomicity::Unsupported => return Err(Refusal::NoAtomics),
                _ => (WORD, local),
            },
        };
        if len > room {
            return Err(Refusal::DoesNotFit { len, room });
        }
        if len > self.message_limit {
            return Err(Refusal::TooLongForPort { len, limit: self.message_limit });
        }
        Ok(len as u32)
    }

    #[inline]
    fn list_limit(&self, extent: Extent) -> usize {
        match extent {
            Extent::Len => self.settings.list_limit,
            Extent::Capacity => {
                let per_read = self.domain().device().info().limits.buffers_per_read;
                self.settings.list_limit.min(per_read.max(1))
            }
        }
    }
}

// SAFETY: `measure` keeps a slice within the inline limit, so the provider copies it while it is
// still borrowed. Buffers and windows stay in the ledger until the device is done with them, and an
// address handle is kept for as long.
unsafe impl<T> Queue<Request<'_, T>> for QueuePair<T, Connected> {
    type Work = sys::ibv_send_wr;

    #[inline]
    fn stage(
        &mut self,
        request: Request<'_, T>,
        elements: &mut Elements,
    ) -> Result<Self::Work, PostError> {
        let extent = match request.operation {
            Operation::Send | Operation::Write => Extent::Len,
            _ => Extent::Capacity,
        };
        let len = match self.measure(&request, extent) {
            Ok(len) => len,
            Err(refusal) => return Err(PostError::new(refusal, request.local.into_resources())),
        };
        let Request { operation, opcode, mut local, target, extra, token, is_signaled, .. } =
            request;

        // With a report at least every half queue, a full queue always has one coming.
        let is_reported = is_signaled || self.unreported >= self.settings.send_depth / 2;
        let is_inline = extent == Extent::Len
            && len as usize <= self.inline_limit()
            && !matches!(&local, Local::Owned(resources) if !resources.is_on_host());
        let mut work = sys::ibv_send_wr {
            opcode,
            send_flags: flag(sys::IBV_SEND_SIGNALED, is_reported)
                | flag(sys::IBV_SEND_INLINE, is_inline),
            ..Default::default()
        };
        work.__bindgen_anon_1.imm_data = extra;
        aim(&mut work, target);
        match &mut local {
            Local::Inline([]) => {}
            Local::Inline(bytes) => {
                let addr = bytes.as_ptr().expose_provenance() as u64;
                elements[0].write(sys::ibv_sge { addr, length: len, lkey: 0 });
                work.num_sge = 1;
            }
            // SAFETY: `measure` found that the window is this queue pair's, which is live.
            Local::Owned(Resources::Window(window)) => unsafe { window.describe(&mut work) },
            Local::Owned(resources) => work.num_sge = resources.describe(extent, len, elements),
        }

        let resources = local.into_resources();
        let owed = Owed::new(is_signaled, &resources);
        let held = &mut *self.handle.held;
        let recorded = held.sends.record(Posted { token, operation, len, owed }, resources);
        work.wr_id = recorded.map_err(|resources| PostError::new(Refusal::QueueFull, resources))?;
        if let Target::Datagram(to) = target {
            held.address_handles.keep_for(to, work.wr_id);
        }
        self.unreported = if is_reported { 0 } else { self.unreported + 1 };
        Ok(work)
    }

    #[inline]
    unsafe fn submit(&mut self, first: *mut Self::Work, refused: &mut *mut Self::Work) -> c_int {
        // SAFETY: the queue pair is live, and the caller vouches for the list.
        unsafe { sys::ibv_post_send(self.as_raw(), first, refused) }
    }

    unsafe fn retract(&mut self, work: &Self::Work) -> Resources {
        // It may have been the one to be reported, so the next will be.
        self.unreported = self.settings.send_depth;
        // SAFETY: the caller's promises are the same.
        unsafe { self.handle.held.sends.retract(work.wr_id) }
    }

    fn fail(&mut self) {
        self.handle.held.sends.fail();
    }
}

#[inline]
fn aim(work: &mut sys::ibv_send_wr, target: Target<'_>) {
    match target {
        Target::Receive | Target::Window => {}
        Target::Datagram(to) => to.describe(work),
        Target::Region(region) => {
            work.wr.rdma.remote_addr = region.address();
            work.wr.rdma.rkey = region.key().0;
        }
        Target::Word { at, compare_add, swap } => {
            work.wr.atomic.remote_addr = at.address();
            work.wr.atomic.rkey = at.key().0;
            work.wr.atomic.compare_add = compare_add;
            work.wr.atomic.swap = swap;
        }
    }
}

#[inline]
fn flag(bit: sys::ibv_send_flags, is_set: bool) -> sys::ibv_send_flags {
    if is_set { bit } else { 0 }
}
