//! Reading entries through `ibv_cq_ex`, a call for each field.

mod fields;
mod provider;
#[cfg(test)]
mod tests;

use std::ffi::c_int;
use std::sync::Arc;
use std::{fmt, io};

pub use fields::{Fields, FlowTag, PathBits, Timestamp, Vlan, WallClock};
use nix::libc::{ENOSYS, EOPNOTSUPP};
use provider::{COMMON_FIELDS, Polled, Provider};

use super::QueueHandle;
use super::batch::{BATCH, Batch, Copying};
use super::reader::Create;
use crate::{Completion, CompletionQueue, Device, Error, Reader, Result, Waitable};

/// The reader that can give optional [`Fields`], which you name in `F`.
///
/// ```
/// # use farside_verbs::*;
/// # fn f(device: Device) -> Result<()> {
/// let mut completions = device.completion_queue_with::<Extended<(Timestamp, Vlan)>>(256)?;
/// while let Some(completion) = completions.poll()? {
///     if let Some((Timestamp(ticks), Vlan(tag))) = completion.fields() {
///         println!("{:?} at {ticks}, on VLAN {tag}", completion.token());
///     }
/// }
/// # Ok(()) }
/// ```
///
/// In C, reading a field that was not asked for calls a null pointer. Here it does not compile:
///
/// ```compile_fail,E0308
/// # use farside_verbs::*;
/// fn arrival(completion: Completion<'_, Extended<Vlan>>) -> Option<Timestamp> {
///     completion.fields()
/// }
/// ```
///
/// Nor does asking another reader for one:
///
/// ```compile_fail,E0599
/// # use farside_verbs::*;
/// fn arrival(completion: Completion<'_, Classic>) -> Option<Timestamp> {
///     completion.fields()
/// }
/// ```
#[doc(alias = "ibv_cq_ex", alias = "ibv_start_poll", alias = "ibv_next_poll")]
pub struct Extended<F = ()> {
    queue: Arc<QueueHandle>,
    provider: Provider,
    batch: Batch,
    /// Those of each entry in the batch that succeeded.
    fields: [Option<F>; BATCH],
    entries_per_poll: usize,
    /// An error that waits behind the entries that were read before it.
    error: Option<c_int>,
}

impl<F: Fields> Completion<'_, Extended<F>> {
    /// The optional fields that the queue was created with, unless the request failed.
    ///
    /// An unsignaled request has no entry of its own. It gets the fields of the later entry that
    /// showed it to be done, or none if that is a failure. Fields that describe a received packet
    /// mean nothing for other requests.
    #[inline]
    pub fn fields(&self) -> Option<F> {
        self.status().ok().and(self.slot.fields[self.slot.batch.position()])
    }
}

impl<F: Fields> Reader for Extended<F> {}
impl<F: Fields> Waitable for Extended<F> {}

impl<F: Fields> Create for Extended<F> {
    fn create(device: &Device, capacity: usize) -> Result<CompletionQueue<Self>> {
        let info = device.info();
        let queue = match QueueHandle::extended(device, capacity, COMMON_FIELDS | F::FLAGS) {
            Err(Error::System { cause, .. })
                if matches!(cause.raw_os_error(), Some(EOPNOTSUPP | ENOSYS)) =>
            {
                return Err(unsupported::<F>(&info.name));
            }
            queue => Arc::new(queue?),
        };
        // SAFETY: the queue is live, and is an extended one.
        let provider = unsafe { Provider::of::<F>(queue.as_raw().cast()) };
        let reader = Self {
            queue: Arc::clone(&queue),
            provider: provider.ok_or_else(|| unsupported::<F>(&info.name))?,
            batch: Batch::new(device),
            fields: [None; BATCH],
            // In rdma-core 44, when soft-RoCE's `next_poll` finds nothing it ends the poll itself.
            // The `end_poll` that must follow then skips an entry that is not there, and the whole
            // ring comes round again. Mended versions need that call, and nothing tells the two
            // apart, so on this driver we do without `next_poll`.
            entries_per_poll: if info.is_software { 1 } else { BATCH },
            error: None,
        };
        Ok(CompletionQueue::assemble(reader, queue, capacity))
    }
}

// SAFETY: the count is of the entries that the provider has just stepped through.
unsafe impl<F: Fields> Copying for Extended<F> {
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
        if self.error.is_none() {
            let entries = &mut self.batch.entries[..self.entries_per_poll];
            // SAFETY: the queue is live, and `create` took the provider from it.
            let Polled { len, error } = unsafe {
                self.provider.poll(self.queue.as_raw().cast(), entries, &mut self.fields)
            };
            self.error = error;
            if len > 0 {
                return Ok(len);
            }
        }
        self.error.take().map_or(Ok(0), |code| Err(failed(code)))
    }
}

impl<F> fmt::Debug for Extended<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Extended").finish_non_exhaustive()
    }
}

#[cold]
fn failed(code: c_int) -> Error {
    Error::system("poll a completion queue", io::Error::from_raw_os_error(code.saturating_abs()))
}

fn unsupported<F: Fields>(device: &str) -> Error {
    let mut names = Vec::new();
    F::name(&mut names);
    let reason = match names.join(" or ").as_str() {
        "" => "its provider has no extended completion queues; use `Classic`".to_owned(),
        names => format!("its provider does not offer {names}; ask for less, or use `Classic`"),
    };
    Error::Unsupported { feature: "this extended reader", device: device.to_owned(), reason }
}
