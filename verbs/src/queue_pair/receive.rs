//! Posting to a receive queue.

use std::ffi::c_int;

use super::chain::{self, Elements, Queue};
use super::handle::Receives;
use super::{PostError, QueuePair};
use crate::completion::{Owed, Posted, WorkQueue};
use crate::work::Extent;
use crate::{Buffers, Operation, ProtectionDomain, Refusal, Resources, Token, sys};

impl<T, S> QueuePair<T, S> {
    /// Posts a receive for a message of up to the capacity of a buffer, or of a list of them.
    #[inline]
    #[doc(alias = "ibv_post_recv")]
    pub fn post_recv(&mut self, into: impl Into<Buffers>, token: Token) -> Result<(), PostError> {
        chain::post_one(self, Receive::new(into, token))
    }

    /// Posts a receive without a buffer, for a write with an immediate or an empty send.
    #[inline]
    pub fn post_recv_immediate(&mut self, token: Token) -> Result<(), PostError> {
        chain::post_one(self, Receive::new(Buffers(Resources::Nothing), token))
    }

    /// Posts receives in order, in the manner of [`post_batch`](Self::post_batch).
    #[inline]
    pub fn post_recv_batch(
        &mut self,
        receives: impl IntoIterator<Item = (impl Into<Buffers>, Token)>,
    ) -> Result<(), PostError> {
        chain::post_all(self, receives.into_iter().map(|(into, token)| Receive::new(into, token)))
    }
}

// SAFETY: see `ReceiveQueue::stage`.
unsafe impl<T, S> Queue<Receive> for QueuePair<T, S> {
    type Work = sys::ibv_recv_wr;

    #[inline]
    fn stage(&mut self, receive: Receive, room: &mut Elements) -> Result<Self::Work, PostError> {
        let held = &mut *self.handle.held;
        let refusal = match &mut held.receives {
            _ if held.sends.has_failed() => Refusal::QueuePairFailed,
            Receives::Shared { .. } => Refusal::SharesReceives,
            Receives::Own(queue) => return queue.stage(receive, room),
        };
        Err(PostError::new(refusal, receive.resources))
    }

    #[inline]
    unsafe fn submit(&mut self, first: *mut Self::Work, refused: &mut *mut Self::Work) -> c_int {
        // SAFETY: the queue pair is live, and the caller vouches for the list.
        unsafe { sys::ibv_post_recv(self.as_raw(), first, refused) }
    }

    unsafe fn retract(&mut self, work: &Self::Work) -> Resources {
        match &mut self.handle.held.receives {
            // SAFETY: the caller's promises are the same.
            Receives::Own(queue) => unsafe { queue.retract(work) },
            Receives::Shared { .. } => Resources::Nothing,
        }
    }

    fn fail(&mut self) {
        self.handle.held.sends.fail();
    }
}

pub(super) struct Receive {
    resources: Resources,
    token: Token,
}

impl Receive {
    #[inline]
    pub(super) fn new(into: impl Into<Buffers>, token: Token) -> Self {
        Self { resources: into.into().0, token }
    }
}

/// Our record of a queue pair's receive queue, or of a shared one.
pub(super) struct ReceiveQueue {
    pub(super) ledger: WorkQueue,
    domain: ProtectionDomain,
    list_limit: usize,
    /// The port's limit, which verbs keep to 32 bits.
    message_limit: usize,
}

impl ReceiveQueue {
    pub(super) fn new(ledger: WorkQueue, domain: &ProtectionDomain, list_limit: usize) -> Self {
        let message_limit = domain.device().port().message_limit;
        Self { ledger, domain: domain.clone(), list_limit, message_limit }
    }

    /// The elements name only memory that the ledger holds until the device is done with it.
    #[inline]
    pub(super) fn stage(
        &mut self,
        Receive { resources, token }: Receive,
        elements: &mut Elements,
    ) -> Result<sys::ibv_recv_wr, PostError> {
        let len = match resources.measure(Extent::Capacity, &self.domain, self.list_limit) {
            // Not every device flushes what is posted after a failure.
            _ if self.ledger.has_failed() => Err(Refusal::QueuePairFailed),
            // mlx5 puts a short message in its completion, and has the processor copy it from there.
            _ if !resources.is_on_host() => Err(Refusal::OpaqueReceive),
            measured => measured,
        };
        let len = match len {
            Ok(len) => len.min(self.message_limit) as u32,
            Err(refusal) => return Err(PostError::new(refusal, resources)),
        };
        let headers = usize::from(self.ledger.takes_datagrams());
        let count = resources.describe(Extent::Capacity, len, &mut elements[headers..]);
        let (operation, owed) = (Operation::Receive, Owed::new(true, &resources));
        let recorded = self.ledger.record(Posted { token, operation, len, owed }, resources);
        let wr_id = recorded.map_err(|resources| PostError::new(Refusal::QueueFull, resources))?;
        if let Some(header) = self.ledger.header(wr_id) {
            elements[0].write(header);
        }
        Ok(sys::ibv_recv_wr { wr_id, num_sge: headers as c_int + count, ..Default::default() })
    }

    /// # Safety
    ///
    /// As for [`Queue::retract`].
    pub(super) unsafe fn retract(&mut self, work: &sys::ibv_recv_wr) -> Resources {
        // SAFETY: the caller's promises are the same.
        unsafe { self.ledger.retract(work.wr_id) }
    }
}
