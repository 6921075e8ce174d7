//! Work that a device does in order, while its caller goes on.

use std::sync::Arc;

use bytemuck::Pod;

use crate::buffer::{Access, Region};
use crate::context::Shared;
use crate::timeline::Timeline;
use crate::{Context, Error, Kind, Lent, LentMut, Result, Slice, SliceMut, Toward};

/// A queue of work for a device. Clones are the same stream.
///
/// A buffer remembers the streams that have used it. Work on another stream waits for those, and so
/// does the host before it reads, writes or frees the buffer. So no call here can race.
///
/// ```
/// use farside_gpumem::{Kind, Simulator};
///
/// let context = Simulator::new(1 << 30).context()?; // On a GPU, `Context::cuda(0)?`.
/// let (compute, copies) = (context.stream()?, context.stream()?);
/// let mut field = context.alloc::<f32>(Kind::Device, 1024)?;
/// let mut result = context.alloc::<f32>(Kind::Pinned, 1024)?;
///
/// compute.fill(&mut field, 2.5)?;
/// copies.copy(&mut result, &field)?; // Ordered behind the fill, with no event of yours.
/// assert_eq!(result.host()?[1023], 2.5); // Waits for the copy.
/// # Ok::<(), farside_gpumem::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "CUstream")]
pub struct Stream {
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) context: Arc<Shared>,
}

impl Context {
    /// A new stream, which is ordered with no other.
    pub fn stream(&self) -> Result<Stream> {
        Ok(Stream { timeline: self.0.new_timeline()?, context: self.0.clone() })
    }
}

impl Stream {
    /// Copies between buffers or slices of any two kinds, which are equally long.
    #[doc(alias = "cuMemcpyAsync")]
    pub fn copy<'a, T: Pod>(
        &self,
        to: impl Into<SliceMut<'a, T>>,
        from: impl Into<Slice<'a, T>>,
    ) -> Result<()> {
        let (to, from) = (to.into(), from.into());
        crate::buffer::check_lengths(to.len(), from.len())?;
        to.region().copy_on(&self.timeline, from.region())
    }

    /// Sets every element.
    pub fn fill<'a, T: Pod>(&self, to: impl Into<SliceMut<'a, T>>, value: T) -> Result<()> {
        to.into().region().fill_on(&self.timeline, bytemuck::bytes_of(&value))
    }

    /// Sets every byte.
    #[doc(alias = "cuMemsetD8Async")]
    pub fn fill_bytes<'a, T: Pod>(&self, to: impl Into<SliceMut<'a, T>>, byte: u8) -> Result<()> {
        to.into().region().fill_on(&self.timeline, &[byte])
    }

    /// Starts to move managed memory. Any other kind stays where it is.
    #[doc(alias = "cuMemPrefetchAsync")]
    pub fn prefetch<'a, T: Pod>(
        &self,
        what: impl Into<Slice<'a, T>>,
        toward: Toward,
    ) -> Result<()> {
        self.prefetch_region(what.into().region(), toward)
    }

    /// Lends memory to kernels that you launch on this stream, and that only read it.
    ///
    /// Launch them while the loan lives: they count as its use when it is dropped.
    pub fn lend<'a, T: Pod>(&'a self, what: impl Into<Slice<'a, T>>) -> Result<Lent<'a, T>> {
        let slice = what.into();
        self.lend_region(slice.region(), slice.len(), Access::Read)
    }

    /// As [`lend`](Self::lend), for kernels that write.
    pub fn lend_mut<'a, T: Pod>(
        &'a self,
        what: impl Into<SliceMut<'a, T>>,
    ) -> Result<LentMut<'a, T>> {
        let slice = what.into();
        self.lend_region(slice.region(), slice.len(), Access::Write).map(LentMut)
    }

    /// Makes our later work wait for all that `other` has been given so far.
    #[doc(alias = "cuStreamWaitEvent")]
    pub fn wait_for(&self, other: &Self) -> Result<()> {
        self.timeline.order_after(&other.timeline.mark())
    }

    /// Blocks until all work is complete.
    pub fn synchronize(&self) -> Result<()> {
        self.timeline.synchronize()
    }

    /// Whether all work is complete.
    pub fn is_idle(&self) -> Result<bool> {
        self.timeline.driver.is_idle(self.timeline.handle)
    }

    /// The driver's own handle, such as a `CUstream`. It lives at least as long as this does.
    pub fn as_raw(&self) -> *mut std::ffi::c_void {
        std::ptr::with_exposed_provenance_mut(self.timeline.handle.0)
    }

    fn lend_region<'a, T>(
        &'a self,
        what: Region<'a>,
        len: usize,
        access: Access,
    ) -> Result<Lent<'a, T>> {
        if self.context.settings.prefetch {
            self.prefetch_region(what, Toward::Device)?;
        }
        Lent::new(what, len, access, &self.timeline)
    }

    fn prefetch_region(&self, what: Region<'_>, toward: Toward) -> Result<()> {
        let Timeline { driver, handle, .. } = &*self.timeline;
        if !matches!(what.kind(), Kind::Managed(_)) || what.addresses().is_empty() {
            return Ok(());
        }
        what.use_on(&self.timeline, Access::Read, || {
            driver.prefetch(*handle, what.addresses(), toward)
        })
    }

    #[inline]
    pub(crate) fn check_context(&self, context: &Arc<Shared>) -> Result<()> {
        match Arc::ptr_eq(&self.context, context) {
            true => Ok(()),
            false => {
                Err(Error::Misuse("the stream is of another context than the pool".to_owned()))
            }
        }
    }
}

impl<T> Lent<'_, T> {
    /// Whether it is lent to that stream, which is where its kernels must be launched.
    pub fn is_lent_to(&self, stream: &Stream) -> bool {
        Arc::ptr_eq(self.timeline, &stream.timeline)
    }
}
