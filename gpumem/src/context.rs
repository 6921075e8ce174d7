//! One device, and what is allocated on it.

use std::alloc::Layout;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::driver::{ALIGNMENT, Address, Driver, Host, Refusal};
use crate::settings::Resolved;
use crate::timeline::Timeline;
use crate::{Attachment, Error, Kind, Ledger, Location, Result, Settings};

/// One device, or the host alone. Clones are the same context, and any thread may use it.
///
/// Buffers, pools and streams keep it alive, so they may be dropped in any order.
///
/// ```
/// use farside_gpumem::{Context, Kind, Location};
///
/// let context = if Context::cuda_devices() > 0 { Context::cuda(0)? } else { Context::host()? };
/// let staging = context.alloc::<u8>(Kind::Pinned, 4096)?;
/// assert_eq!(context.locate(staging.as_ptr())?, Location::PageLocked);
/// # Ok::<(), farside_gpumem::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Context(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) settings: Resolved,
    pub(crate) ledger: Ledger,
    /// Where blocking calls do their work.
    pub(crate) own_stream: Arc<Timeline>,
    streams_made: AtomicU64,
}

impl Context {
    /// A context with no device, for [`Kind::Host`] and [`Kind::Pinned`]. Its streams do their work
    /// as they are given it.
    pub fn host() -> Result<Self> {
        Self::host_with(Settings::new())
    }

    /// As [`host`](Self::host), with settings.
    pub fn host_with(settings: Settings) -> Result<Self> {
        Self::new(Arc::new(Host), settings)
    }

    pub(crate) fn new(driver: Arc<dyn Driver>, settings: Settings) -> Result<Self> {
        let (settings, own_stream) = (settings.resolve()?, Timeline::new(&driver, 0)?);
        tracing::info!(?settings, "GPU memory comes from the {} driver", driver.name());
        let (ledger, streams_made) = (Ledger::new(), 0.into());
        Ok(Self(Arc::new(Shared { driver, settings, ledger, own_stream, streams_made })))
    }

    /// Which driver and device this is.
    pub fn name(&self) -> String {
        self.0.driver.name()
    }

    /// The books of all that this context and its pools have allocated.
    pub fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    /// Where any pointer lives, whoever allocated it.
    #[doc(alias = "cuPointerGetAttributes", alias = "get_pointer_location")]
    pub fn locate<T: ?Sized>(&self, pointer: *const T) -> Result<Location> {
        let address = pointer.addr();
        Ok(match self.0.ledger.kind_at(address) {
            None => return self.0.driver.locate(address),
            Some(Kind::Host) => Location::Host,
            Some(Kind::Pinned | Kind::Mapped) => Location::PageLocked,
            Some(Kind::Managed(_)) => Location::Managed,
            Some(Kind::Device | Kind::DevicePinned | Kind::Communication) => Location::Device,
        })
    }
}

impl Shared {
    /// The timeline of a new stream.
    pub(crate) fn new_timeline(&self) -> Result<Arc<Timeline>> {
        Timeline::new(&self.driver, self.streams_made.fetch_add(1, Ordering::Relaxed) + 1)
    }

    /// What is given to one who asks for `kind`.
    pub(crate) fn actual(&self, kind: Kind) -> Kind {
        match kind {
            Kind::Device if self.settings.managed => Kind::Managed(Attachment::Global),
            kind => kind,
        }
    }

    pub(crate) fn acquire(&self, kind: Kind, bytes: usize) -> Result<Address, Refusal> {
        let address = self.driver.allocate(kind, bytes)?;
        self.ledger.reserve(address..address + bytes, kind);
        Ok(address)
    }

    /// # Safety
    ///
    /// It came from [`acquire`](Self::acquire), and nothing uses it any more.
    pub(crate) unsafe fn release(&self, kind: Kind, memory: Range<Address>) {
        // First, since another thread may be given the address at once.
        self.ledger.unreserve(memory.clone(), kind);
        // SAFETY: as the caller promises.
        if let Err(error) = unsafe { self.driver.free(kind, memory) } {
            tracing::warn!("{error}");
        }
    }

    /// If memory has run out, tries again once every pool has given back what it can.
    pub(crate) fn insist<T>(
        &self,
        kind: Kind,
        asked: usize,
        mut attempt: impl FnMut() -> Result<T, Refusal>,
    ) -> Result<T> {
        let outcome = match attempt() {
            Err(Refusal::Exhausted(_)) => {
                self.ledger.pools().iter().try_for_each(|pool| pool.flush())?;
                attempt()
            }
            outcome => outcome,
        };
        outcome.map_err(|refusal| match refusal {
            Refusal::Exhausted(cause) => self.ledger.out_of_memory(kind, asked, cause),
            Refusal::Other(error) => error,
        })
    }
}

/// In bytes, which leave room to be rounded up.
#[inline]
pub(crate) fn size_for<T>(len: usize) -> Result<usize> {
    const { assert!(align_of::<T>() <= ALIGNMENT, "elements are aligned to 256 bytes at most") };
    Layout::array::<T>(len).map(|layout| layout.size()).map_err(|_| too_many(len, size_of::<T>()))
}

#[cold]
fn too_many(len: usize, size: usize) -> Error {
    Error::Misuse(format!("{len} elements of {size} bytes fit no memory"))
}
