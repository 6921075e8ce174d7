//! A device in host memory, for tests and for replaying traces.

mod device;
mod schedule;
mod space;

use std::sync::Arc;

use self::device::Device;
use self::schedule::{Touch, Work};
use crate::driver::{ALIGNMENT, StreamHandle};
use crate::{Context, Error, Result, Settings, Stream};

/// A pretended GPU that finds races. Clones are the same device.
///
/// Its streams are as late as they may be: work is done only when somebody blocks for it, or
/// [advances](Self::advance) the stream, so polling alone never sees it end. It refuses two
/// conflicting uses of an address that nothing orders, whichever would have come first, and keeps
/// each refusal as a [fault](Self::faults). Memory costs the host nothing until it is written.
///
/// ```
/// use farside_gpumem::{Kind, Simulator};
///
/// let simulator = Simulator::new(80 << 30);
/// let context = simulator.context()?;
/// let (stream, mut weights) = (context.stream()?, context.alloc::<u16>(Kind::Device, 3)?);
/// stream.fill(&mut weights, 7)?;
/// assert!(!stream.is_idle()?);
/// assert_eq!(weights.to_vec()?, [7; 3]);
/// assert!(simulator.faults().is_empty());
/// # Ok::<_, farside_gpumem::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Simulator(Arc<Device>);

/// What a [`Simulator`] has been asked for, and what it holds. Like the hidden methods, it is for
/// our own tests and replays, and outside the compatibility promise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SimulatorCounts {
    /// Allocations of any kind, and mappings, so far.
    pub allocations: u64,
    /// Events recorded so far.
    pub events: u64,
    /// Prefetches so far.
    pub prefetches: u64,
    /// Times so far that a thread has blocked for work that was not done.
    pub waits: u64,
    /// How much of the capacity is taken now.
    pub device_bytes: usize,
    /// The allocations, mappings, ranges of addresses, streams and events that exist now.
    pub objects: usize,
}

impl Simulator {
    /// A device with `capacity` bytes, which maps them in multiples of 2 MiB. Host and managed
    /// memory take none of that, and nothing is really page-locked.
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Device::new(capacity, Some(2 << 20))))
    }

    /// A new device of this capacity that cannot map memory, so that pools grow by segments.
    #[must_use]
    #[doc(hidden)]
    pub fn without_mapping(self) -> Self {
        Self(Arc::new(Device::new(self.0.capacity, None)))
    }

    /// A new device of this capacity that maps memory in multiples of `bytes`.
    ///
    /// # Panics
    ///
    /// Unless that is a power of two, and at least 256.
    #[must_use]
    #[doc(hidden)]
    pub fn with_granularity(self, bytes: usize) -> Self {
        assert!(bytes.is_power_of_two() && bytes >= ALIGNMENT, "{bytes} is no granularity");
        Self(Arc::new(Device::new(self.0.capacity, Some(bytes))))
    }

    /// A new context on this device.
    pub fn context(&self) -> Result<Context> {
        self.context_with(Settings::new())
    }

    /// As [`context`](Self::context), with settings.
    pub fn context_with(&self, settings: Settings) -> Result<Context> {
        Context::new(self.0.clone(), settings)
    }

    /// Lets a stream do its next `steps` copies, fills, kernels or waits for other streams.
    pub fn advance(&self, stream: &Stream, steps: usize) -> Result<()> {
        let stream = self.handle_of(stream)?;
        self.0.state().schedule.advance(stream, steps);
        Ok(())
    }

    /// Gives a stream a kernel that counts as writing `len` elements through a bare pointer, of
    /// which no buffer is told. It changes no byte.
    #[doc(hidden)]
    pub fn launch<T>(&self, stream: &Stream, pointer: *mut T, len: usize) -> Result<()> {
        let end = pointer.addr().saturating_add(len.saturating_mul(size_of::<T>()));
        self.0.enqueue(self.handle_of(stream)?, Work::Kernel, &[Touch::write(pointer.addr()..end)])
    }

    /// Every race, use of memory that is not there, and wrong free so far.
    pub fn faults(&self) -> Vec<String> {
        self.0.state().faults.clone()
    }

    /// The figures now.
    #[doc(hidden)]
    pub fn counts(&self) -> SimulatorCounts {
        let state = self.0.state();
        let objects = state.space.objects() + state.schedule.objects();
        SimulatorCounts { device_bytes: state.space.device_bytes, objects, ..state.counts }
    }

    fn handle_of(&self, stream: &Stream) -> Result<StreamHandle> {
        match std::ptr::addr_eq(Arc::as_ptr(&self.0), Arc::as_ptr(&stream.timeline.driver)) {
            true => Ok(stream.timeline.handle),
            false => Err(Error::Misuse("the stream is not of this simulator".to_owned())),
        }
    }
}
