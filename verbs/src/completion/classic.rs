//! Reading entries with `ibv_poll_cq`.

use std::fmt;
use std::sync::Arc;

use nix::errno::Errno;

use super::QueueHandle;
use super::batch::{BATCH, Batch, Copying};
use super::reader::Create;
use crate::{CompletionQueue, Device, Error, Reader, Result, Waitable, sys};

/// The reader that works on every device: `ibv_poll_cq` copies entries out, several to a call.
#[doc(alias = "ibv_poll_cq")]
pub struct Classic {
    queue: Arc<QueueHandle>,
    batch: Batch,
}

impl Reader for Classic {}
impl Waitable for Classic {}

impl Create for Classic {
    fn create(device: &Device, capacity: usize) -> Result<CompletionQueue<Self>> {
        let queue = Arc::new(QueueHandle::classic(device, capacity)?);
        let reader = Self { queue: Arc::clone(&queue), batch: Batch::new(device) };
        Ok(CompletionQueue::assemble(reader, queue, capacity))
    }
}

// SAFETY: the count is that of `ibv_poll_cq`.
unsafe impl Copying for Classic {
    #[inline]
    fn batch(&self) -> &Batch {
        &self.batch
    }

    #[inline]
    fn batch_mut(&mut self) -> &mut Batch {
        &mut self.batch
    }

    #[inline]
    fn refill(&mut self) -> Result<usize> {
        let entries = self.batch.entries.as_mut_ptr();
        // SAFETY: the queue is live, and the batch has the room that we state.
        let found = unsafe { sys::ibv_poll_cq(self.queue.as_raw(), BATCH as _, entries) };
        usize::try_from(found).map_err(|_| Error::system("poll a completion queue", Errno::EIO))
    }
}

impl fmt::Debug for Classic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Classic").finish_non_exhaustive()
    }
}
