//! Stream-ordered pools.

#[cfg(feature = "verbs")]
mod registration;

use std::panic::Location;
use std::sync::Arc;

use bytemuck::Pod;

use crate::buffer::{Memory, Origin};
use crate::context::size_for;
use crate::ledger::PoolBooks;
use crate::suballocator::{Core, Growth, Supply};
use crate::timeline::Timeline;
use crate::{Buffer, Context, Error, Kind, PoolUsage, Result, Stream};

/// Device or pinned memory that is had from the driver in large pieces, and given out and taken
/// back in constant time. Clones are the same pool, and any thread may use it.
///
/// Dropping a buffer never waits, and records no event. A stream can have the device memory that
/// only it has used again at once. Any other use waits until the streams are done with it.
///
/// ```
/// # use farside_gpumem::{Context, Kind};
/// # let context = Context::host()?;
/// let pool = context.pool(Kind::Pinned).limit(1 << 20).create()?;
/// let first = pool.alloc::<u32>(1000)?.as_ptr();
/// assert_eq!(pool.alloc::<u32>(1000)?.as_ptr(), first);
/// pool.release()?;
/// assert_eq!(pool.usage().reserved, 0);
/// # Ok::<_, farside_gpumem::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Pool(Arc<Core>);

impl Context {
    /// Starts to describe a pool of [`Kind::Device`] or [`Kind::Pinned`] memory.
    pub fn pool(&self, kind: Kind) -> PoolBuilder {
        PoolBuilder::new(self.clone(), kind)
    }
}

impl Pool {
    /// Allocates `len` zeroed elements, which any stream can use.
    #[track_caller]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc_uninit(len)?;
        buffer.fill_bytes(0).map(|()| buffer)
    }

    /// As [`alloc`](Self::alloc), with whatever bytes the memory last had.
    #[inline]
    #[track_caller]
    pub fn alloc_uninit<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Ok(Buffer::new(self.allocate(size_for::<T>(len)?, None, Location::caller())?, len))
    }

    /// Allocates `len` elements in the order of a stream, which zeroes them.
    ///
    /// The memory is not reused ahead of any work that the stream is given before the buffer is
    /// dropped. Reads and other streams wait only for kernels that it was [lent](Stream::lend) to.
    #[track_caller]
    #[doc(alias = "cuMemAllocAsync")]
    pub fn alloc_on<T: Pod>(&self, stream: &Stream, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc_uninit_on(stream, len)?;
        stream.fill_bytes(&mut buffer, 0).map(|()| buffer)
    }

    /// As [`alloc_on`](Self::alloc_on), with whatever bytes the memory last had.
    #[inline]
    #[track_caller]
    pub fn alloc_uninit_on<T: Pod>(&self, stream: &Stream, len: usize) -> Result<Buffer<T>> {
        stream.check_context(&self.0.context)?;
        let (bytes, timeline) = (size_for::<T>(len)?, Some(&stream.timeline));
        Ok(Buffer::new(self.allocate(bytes, timeline, Location::caller())?, len))
    }

    /// Gives the driver back what no buffer or stream is using, until at most `keep` bytes are
    /// reserved. It waits for no stream, though the driver may, and the pool is locked meanwhile.
    pub fn trim(&self, keep: usize) -> Result<()> {
        self.0.trim(keep)
    }

    /// Waits until the streams are done with what was freed, and gives back all that it can.
    #[doc(alias = "flush_device", alias = "flush_pinned")]
    pub fn release(&self) -> Result<()> {
        self.0.flush()
    }

    /// What it holds now. This looks at every block.
    pub fn usage(&self) -> PoolUsage {
        self.0.usage()
    }

    #[inline]
    fn allocate(
        &self,
        bytes: usize,
        stream: Option<&Arc<Timeline>>,
        site: &'static Location<'static>,
    ) -> Result<Memory> {
        let (address, loan) = self.0.allocate(bytes, stream, site)?;
        Ok(Memory::new(address, bytes, self.0.kind, Origin::Pool(loan)))
    }
}

/// Settings for a [`Pool`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolBuilder {
    context: Context,
    kind: Kind,
    limit: usize,
    #[cfg(feature = "verbs")]
    domain: Option<farside_verbs::ProtectionDomain>,
}

impl PoolBuilder {
    fn new(context: Context, kind: Kind) -> Self {
        Self {
            context,
            kind,
            limit: usize::MAX,
            #[cfg(feature = "verbs")]
            domain: None,
        }
    }

    /// The most bytes that it may have from the driver. By default, all that the driver gives.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.limit = bytes;
        self
    }

    /// Makes the pool, which starts with no memory.
    pub fn create(self) -> Result<Pool> {
        let Self { context: Context(context), kind, limit, .. } = self;
        if !matches!(kind, Kind::Device | Kind::Pinned) {
            return Err(Error::Misuse(format!(
                "a pool has device or pinned memory, and not {kind}"
            )));
        } else if kind == Kind::Device && !context.driver.has_device() {
            return Err(context.driver.lacks("device memory, which needs a GPU"));
        }
        #[cfg(feature = "verbs")]
        let kind = match kind {
            Kind::Device if self.domain.is_some() => Kind::Communication,
            kind => kind,
        };
        let kind = context.actual(kind);
        let growth = match context.driver.mapping() {
            _ if !context.settings.pools => Growth::Exact,
            Some(mapping) if kind == Kind::Device && limit >= mapping.granularity => {
                Growth::Mapped(mapping)
            }
            _ => Growth::Segments,
        };
        let supply = Supply::new(kind, growth, limit);
        #[cfg(feature = "verbs")]
        let supply = supply.registered_in(self.domain);
        Ok(Pool(Core::new(context, kind, supply)))
    }
}
