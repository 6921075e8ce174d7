//! The CUDA driver. `docs/internals/cuda.md` lists its calls, and what it relies on in each.

pub mod bare;
mod device;
mod fill;
mod library;
mod mapping;
mod memory;
mod work;

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING;

use self::device::Device;
use crate::driver::{Address, Driver, EventHandle, Mapping, Refusal, StreamHandle};
use crate::{Context, Kind, Location, Result, Settings, Stream, Toward};

impl Context {
    /// A GPU, by its number among those that this process sees.
    ///
    /// It uses the device's primary context, as the CUDA runtime does, and leaves each thread's
    /// current device as it was. With no driver or no such GPU, it gives
    /// [`Error::NoDevice`](crate::Error::NoDevice).
    #[doc(alias = "cuDevicePrimaryCtxRetain", alias = "cudaSetDevice")]
    pub fn cuda(ordinal: u32) -> Result<Self> {
        Self::cuda_with(ordinal, Settings::new())
    }

    /// As [`cuda`](Self::cuda), with settings.
    pub fn cuda_with(ordinal: u32, settings: Settings) -> Result<Self> {
        Self::new(Arc::new(Cuda::open(ordinal)?), settings)
    }

    /// How many GPUs this process sees. If CUDA does not start there are none, and
    /// [`cuda`](Self::cuda) says why.
    #[doc(alias = "cuDeviceGetCount")]
    pub fn cuda_devices() -> u32 {
        Device::count().unwrap_or(0)
    }
}

impl Stream {
    /// Fails unless [`as_raw`](Self::as_raw) is a `CUstream`.
    pub(crate) fn check_cuda(&self) -> Result<()> {
        let driver = &self.timeline.driver;
        if driver.is_cuda() { Ok(()) } else { Err(driver.lacks("CUDA streams")) }
    }
}

#[derive(Debug)]
struct Cuda {
    device: Device,
    name: String,
    mapping: Option<Mapping>,
}

impl Cuda {
    fn open(ordinal: u32) -> Result<Self> {
        let device = Device::open(ordinal)?;
        let current = device.enter()?;
        current.require(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, "lacks unified addressing")?;
        let (model, mapping) = (current.model()?, current.mapping()?);
        drop(current);
        Ok(Self { device, name: format!("cuda:{ordinal} ({model})"), mapping })
    }
}

impl Driver for Cuda {
    fn is_cuda(&self) -> bool {
        true
    }

    fn name(&self) -> String {
        self.name.clone()
    }

    fn allocate(&self, kind: Kind, bytes: usize) -> Result<Address, Refusal> {
        self.device.enter()?.allocate(kind, bytes)
    }

    unsafe fn free(&self, kind: Kind, memory: Range<Address>) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.device.enter()?.free(kind, memory) }
    }

    fn device_address(&self, mapped: Address) -> Result<Address> {
        self.device.enter()?.device_address(mapped)
    }

    fn locate(&self, address: Address) -> Result<Location> {
        self.device.enter()?.locate(address)
    }

    fn mapping(&self) -> Option<Mapping> {
        self.mapping
    }

    fn reserve(&self, bytes: usize) -> Result<Address, Refusal> {
        self.device.enter()?.reserve(bytes, self.mapping.map_or(0, |it| it.granularity))
    }

    unsafe fn unreserve(&self, range: Range<Address>) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.device.enter()?.unreserve(range) }
    }

    unsafe fn map(&self, piece: Range<Address>) -> Result<(), Refusal> {
        // SAFETY: as the caller promises.
        unsafe { self.device.enter()?.map(piece) }
    }

    unsafe fn unmap(&self, piece: Range<Address>) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.device.enter()?.unmap(piece) }
    }

    fn create_stream(&self) -> Result<StreamHandle> {
        self.device.enter()?.create_stream()
    }

    fn destroy_stream(&self, stream: StreamHandle) {
        if let Err(error) = self.device.enter().and_then(|it| it.destroy_stream(stream)) {
            tracing::warn!("{error}");
        }
    }

    fn is_idle(&self, stream: StreamHandle) -> Result<bool> {
        self.device.enter()?.is_idle(stream)
    }

    fn synchronize(&self, stream: StreamHandle) -> Result<()> {
        self.device.enter()?.synchronize(stream)
    }

    fn record(&self, stream: StreamHandle) -> Result<EventHandle> {
        self.device.enter()?.record(stream)
    }

    fn destroy_event(&self, event: EventHandle) {
        if let Err(error) = self.device.enter().and_then(|it| it.destroy_event(event)) {
            tracing::warn!("{error}");
        }
    }

    fn has_happened(&self, event: EventHandle) -> Result<bool> {
        self.device.enter()?.has_happened(event)
    }

    fn wait_for(&self, event: EventHandle) -> Result<()> {
        self.device.enter()?.wait_for(event)
    }

    fn order_after(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        self.device.enter()?.order_after(stream, event)
    }

    unsafe fn copy(
        &self,
        stream: StreamHandle,
        to: Address,
        from: Address,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.device.enter()?.copy(stream, to, from, bytes) }
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        memory: Range<Address>,
        pattern: &[u8],
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.device.enter()?.fill(stream, memory, pattern) }
    }

    fn prefetch(&self, stream: StreamHandle, memory: Range<Address>, toward: Toward) -> Result<()> {
        self.device.enter()?.prefetch(stream, memory, toward)
    }

    fn export_handle(&self, start: Address) -> Result<[u8; 64]> {
        self.device.enter()?.export_handle(start)
    }

    fn open_handle(&self, handle: &[u8; 64]) -> Result<Address> {
        self.device.enter()?.open_handle(handle)
    }

    unsafe fn close_handle(&self, start: Address) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.device.enter()?.close_handle(start) }
    }

    fn export_dma_buf(&self, memory: Range<Address>) -> Result<OwnedFd> {
        self.device.enter()?.export_dma_buf(memory)
    }

    fn bind_thread(&self) -> Result<()> {
        self.device.bind_thread()
    }
}
