//! The driver's own calls, for benchmarks to race. They leave the device current on this thread.

use std::sync::Arc;

use cudarc::driver::sys::{CUmemPool_attribute, CUstream};

use super::library::Library;
use super::work::raw_stream;
use crate::{Context, Error, Result, Stream};

/// Allocates and frees `count` times, in a pool that never gives memory back, and waits.
pub fn async_pairs(context: &Context, stream: &Stream, bytes: usize, count: u64) -> Result<()> {
    let (cu, stream) = bind(context, stream)?;
    let (mut device, mut pool, mut keep, mut block) = (0, std::ptr::null_mut(), u64::MAX, 0);
    let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    // SAFETY: the stream is live and its context current. The threshold is read as 64 bits.
    unsafe {
        (cu.cuCtxGetDevice)(&mut device).check("find this thread's GPU")?;
        (cu.cuDeviceGetDefaultMemPool)(&mut pool, device).check("find the driver's pool")?;
        (cu.cuMemPoolSetAttribute)(pool, threshold, (&raw mut keep).cast())
            .check("raise the release threshold")?;
        for _ in 0..count {
            (cu.cuMemAllocAsync)(&mut block, bytes, stream).check("allocate on a stream")?;
            (cu.cuMemFreeAsync)(block, stream).check("free on a stream")?;
        }
        (cu.cuStreamSynchronize)(stream).check("wait for a stream")
    }
}

/// Copies once, and waits.
///
/// # Safety
///
/// Both addresses have `bytes` allocated bytes, which do not overlap and are not in use.
pub unsafe fn copy(
    context: &Context,
    stream: &Stream,
    to: u64,
    from: u64,
    bytes: usize,
) -> Result<()> {
    let (cu, stream) = bind(context, stream)?;
    // SAFETY: as the caller promises. The stream is live and its context current.
    unsafe {
        (cu.cuMemcpyAsync)(to, from, bytes, stream).check("copy")?;
        (cu.cuStreamSynchronize)(stream).check("wait for a stream")
    }
}

fn bind(context: &Context, stream: &Stream) -> Result<(&'static Library, CUstream)> {
    if !Arc::ptr_eq(&context.0, &stream.context) {
        return Err(Error::Misuse("the stream is of another context".to_owned()));
    }
    stream.check_cuda()?;
    context.0.driver.bind_thread()?;
    Ok((Library::loaded()?, raw_stream(stream.timeline.handle)))
}
