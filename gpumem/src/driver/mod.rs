//! What the rest of the crate needs of a device. The host, `cuda` and `simulator` provide it.

mod host;
pub(crate) mod pages;

use std::fmt::Debug;
use std::ops::Range;
use std::os::fd::OwnedFd;

pub(crate) use host::Host;

use crate::{Error, Kind, Result};

/// Every allocation starts at a multiple of this.
pub(crate) const ALIGNMENT: usize = 256;

/// A place in the process's one address space, which the host and its devices share.
pub(crate) type Address = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StreamHandle(pub(crate) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct EventHandle(pub(crate) usize);

/// Where an address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Location {
    /// In ordinary host memory, or in no memory that the driver knows.
    Host,
    /// In page-locked host memory.
    PageLocked,
    /// On a device.
    Device,
    /// In managed memory.
    Managed,
}

/// Where managed memory is to move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Toward {
    /// The stream's device.
    Device,
    /// The host.
    Host,
}

/// Why memory was not had.
#[derive(Debug)]
pub(crate) enum Refusal {
    /// Freeing some may help. It says which limit was met, and how to raise it.
    Exhausted(String),
    Other(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// How a driver lets device memory be mapped piece by piece into one range of addresses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mapping {
    /// Addresses and sizes are multiples of this.
    pub(crate) granularity: usize,
    /// All the memory that the device has.
    pub(crate) capacity: usize,
}

/// One device. Any thread may call it, whatever that thread has done with other devices.
///
/// Memory that the processor can reach has its provenance exposed, and is initialised.
pub(crate) trait Driver: Debug + Send + Sync + 'static {
    /// For people: "cuda:0 (NVIDIA H100)", "host" or "simulated".
    fn name(&self) -> String;

    /// Whether its stream handles are `CUstream`s.
    fn is_cuda(&self) -> bool {
        false
    }

    fn has_device(&self) -> bool {
        true
    }

    /// `bytes` is not zero.
    fn allocate(&self, kind: Kind, bytes: usize) -> Result<Address, Refusal>;

    /// # Safety
    ///
    /// It came from `allocate` with these arguments, and nothing uses it any more.
    unsafe fn free(&self, kind: Kind, memory: Range<Address>) -> Result<()>;

    /// Where kernels find mapped memory.
    fn device_address(&self, mapped: Address) -> Result<Address> {
        Ok(mapped)
    }

    /// What the driver knows of an address that is none of ours.
    fn locate(&self, _: Address) -> Result<Location> {
        Ok(Location::Host)
    }

    /// `None` if it cannot, in which case the next four are never called.
    fn mapping(&self) -> Option<Mapping> {
        None
    }

    fn reserve(&self, _bytes: usize) -> Result<Address, Refusal> {
        Err(self.lacks("ranges of addresses").into())
    }

    /// # Safety
    ///
    /// It is a whole range from `reserve`, with nothing mapped.
    unsafe fn unreserve(&self, _: Range<Address>) -> Result<()> {
        Err(self.lacks("ranges of addresses"))
    }

    /// Puts device memory behind some addresses.
    ///
    /// # Safety
    ///
    /// They are reserved, and not mapped.
    unsafe fn map(&self, _: Range<Address>) -> Result<(), Refusal> {
        Err(self.lacks("ranges of addresses").into())
    }

    /// # Safety
    ///
    /// It is the range of one call of `map`, and nothing uses it any more.
    unsafe fn unmap(&self, _: Range<Address>) -> Result<()> {
        Err(self.lacks("ranges of addresses"))
    }

    /// One that is ordered with no other.
    fn create_stream(&self) -> Result<StreamHandle>;

    /// Its work goes on, and its events stay valid.
    fn destroy_stream(&self, stream: StreamHandle);

    fn is_idle(&self, stream: StreamHandle) -> Result<bool>;

    fn synchronize(&self, stream: StreamHandle) -> Result<()>;

    /// A new event, which happens when the work so far is complete.
    fn record(&self, stream: StreamHandle) -> Result<EventHandle>;

    /// Streams that were told to wait for it still do.
    fn destroy_event(&self, event: EventHandle);

    fn has_happened(&self, event: EventHandle) -> Result<bool>;

    /// Blocks this thread.
    fn wait_for(&self, event: EventHandle) -> Result<()>;

    /// Makes the stream's later work wait.
    fn order_after(&self, stream: StreamHandle, event: EventHandle) -> Result<()>;

    /// Either side may be of any kind, or the program's own memory. `bytes` is not zero.
    ///
    /// # Safety
    ///
    /// The two do not overlap, stay allocated until the copy is complete, and are not used in a
    /// conflicting way before that.
    unsafe fn copy(
        &self,
        stream: StreamHandle,
        to: Address,
        from: Address,
        bytes: usize,
    ) -> Result<()>;

    /// Repeats `pattern`, of any length, over memory that is a whole number of them and not empty.
    ///
    /// # Safety
    ///
    /// As for `copy`.
    unsafe fn fill(
        &self,
        stream: StreamHandle,
        memory: Range<Address>,
        pattern: &[u8],
    ) -> Result<()>;

    /// For managed memory, which is not empty.
    fn prefetch(&self, _: StreamHandle, _: Range<Address>, _: Toward) -> Result<()> {
        Err(self.lacks("managed memory"))
    }

    /// Told before the processor touches memory. A simulator checks that no stream still does.
    fn before_host_access(&self, _: Range<Address>, _is_write: bool) -> Result<()> {
        Ok(())
    }

    /// Told of work that the user has put on a stream, for a simulator's sake.
    fn after_foreign_work(&self, _: StreamHandle, _: Range<Address>, _is_write: bool) {}

    /// For a whole allocation of device-pinned memory.
    fn export_handle(&self, _: Address) -> Result<[u8; 64]> {
        Err(self.lacks("handles for other processes"))
    }

    fn open_handle(&self, _: &[u8; 64]) -> Result<Address> {
        Err(self.lacks("handles for other processes"))
    }

    /// # Safety
    ///
    /// It came from `open_handle`, and nothing uses it any more.
    unsafe fn close_handle(&self, _: Address) -> Result<()> {
        Err(self.lacks("handles for other processes"))
    }

    /// For a whole allocation of communication memory, with the size that was asked for.
    fn export_dma_buf(&self, _: Range<Address>) -> Result<OwnedFd> {
        Err(self.lacks("dma-bufs"))
    }

    /// Makes the device this thread's own, for other libraries' calls, until the thread ends.
    fn bind_thread(&self) -> Result<()> {
        Ok(())
    }

    fn lacks(&self, what: &str) -> Error {
        Error::NoDevice(format!("the {} driver has no {what}; use `Context::cuda`", self.name()))
    }
}
