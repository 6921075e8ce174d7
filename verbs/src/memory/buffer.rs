//! Registered bytes with one owner.

use std::any::Any;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::{fmt, slice};

use super::registration::Registration;
use crate::{MemoryKind, ProtectionDomain, Result, sys};

const CACHE_LINE: usize = 64;

/// Registered bytes that belong either to you or to one request, never to both.
///
/// Like a `Vec<u8>` that cannot grow, it has a length and a capacity, and dereferences to the bytes
/// within its length. A send or a write carries those bytes. A receive or a read replaces them.
///
/// Dereferencing panics if the memory is [opaque](MemoryKind::Opaque), which only that of a
/// [`Segment`](crate::Segment) can be.
///
/// ```no_run
/// # let domain = farside_verbs::Device::open()?.protection_domain()?;
/// let mut header = domain.buffer(4096)?;
/// header.extend_from_slice(b"HEADbody");
/// let body = header.split_off(4);
/// assert_eq!((&*header, &*body), (&b"HEAD"[..], &b"body"[..]));
/// # Ok::<(), farside_verbs::Error>(())
/// ```
///
/// Once it is posted, it is out of reach:
///
/// ```compile_fail,E0382
/// # use farside_verbs::*;
/// # fn f(queue_pair: &mut QueuePair, mut buffer: Buffer) -> Result<()> {
/// queue_pair.post_recv(buffer, Token(0))?;
/// buffer.clear(); // The device has it now.
/// # Ok(()) }
/// ```
#[doc(alias = "ibv_mr", alias = "ibv_sge")]
pub struct Buffer {
    /// The `capacity` bytes from here lie inside the registration, and if that is of host
    /// memory, in no other buffer.
    start: *mut u8,
    len: usize,
    capacity: usize,
    registration: Arc<Registration>,
}

// SAFETY: a buffer owns its bytes, as a `Vec<u8>` does.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl ProtectionDomain {
    /// Registers an empty buffer of `capacity` bytes, which no peer can reach by itself.
    ///
    /// Registering is slow, and locks whole pages. For many buffers, see [`buffers`](Self::buffers).
    #[doc(alias = "ibv_reg_mr")]
    pub fn buffer(&self, capacity: usize) -> Result<Buffer> {
        Buffer::register(self, capacity)
    }

    /// Carves `count` buffers from one registration. Each starts on a 64-byte boundary.
    pub fn buffers(&self, count: usize, capacity: usize) -> Result<Vec<Buffer>> {
        Buffer::register_many(self, count, capacity)
    }
}

impl Buffer {
    pub(crate) fn register(domain: &ProtectionDomain, capacity: usize) -> Result<Self> {
        Ok(Self { len: 0, ..Self::full(Registration::new(domain, capacity, 0)?) })
    }

    /// The registration is of initialised memory that nothing else uses, and no peer can reach.
    pub(super) fn full(registration: Registration) -> Self {
        let len = registration.fields().length;
        // SAFETY: this is the registration's only buffer.
        unsafe { Self::over(Arc::new(registration), 0..len) }
    }

    /// # Safety
    ///
    /// `range` lies inside the registration. Host memory there is ours alone, and is initialised
    /// by the time that the buffer is dereferenced.
    pub(super) unsafe fn over(registration: Arc<Registration>, range: Range<usize>) -> Self {
        let start = registration.start().wrapping_add(range.start);
        Self { start, len: range.len(), capacity: range.len(), registration }
    }

    fn register_many(
        domain: &ProtectionDomain,
        count: usize,
        capacity: usize,
    ) -> Result<Vec<Self>> {
        // A size that saturates is one that cannot be mapped.
        let stride = capacity.div_ceil(CACHE_LINE).saturating_mul(CACHE_LINE);
        let mut rest = Self::register(domain, stride.saturating_mul(count))?;
        let carve = |_| {
            let tail = rest.split_off(stride);
            Self { capacity, ..std::mem::replace(&mut rest, tail) }
        };
        Ok((0..count).map(carve).collect())
    }

    /// The bytes that it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether the processor may touch the bytes.
    #[inline]
    pub fn kind(&self) -> MemoryKind {
        self.registration.kind()
    }

    /// The most bytes that it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Sets the length. Bytes that come into view are zero, or what the buffer last held there.
    ///
    /// # Panics
    ///
    /// If `len` exceeds the capacity.
    #[inline]
    #[track_caller]
    pub fn set_len(&mut self, len: usize) {
        assert!(len <= self.capacity, "{len} bytes do not fit a buffer of {}", self.capacity);
        self.len = len;
    }

    /// Sets the length to zero.
    #[inline]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Appends `bytes`.
    ///
    /// # Panics
    ///
    /// If they do not fit.
    #[inline]
    #[track_caller]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        let end = self[..].len();
        self.set_len(end + bytes.len());
        self[end..].copy_from_slice(bytes);
    }

    /// Keeps the first `at` bytes of capacity, and returns the rest as a buffer of its own.
    ///
    /// The two share the registration, which lasts until both are dropped.
    ///
    /// # Panics
    ///
    /// If `at` exceeds the capacity.
    #[must_use]
    #[track_caller]
    pub fn split_off(&mut self, at: usize) -> Self {
        assert!(at <= self.capacity, "cannot split a buffer of {} at {at}", self.capacity);
        let tail = Self {
            start: self.start.wrapping_add(at),
            len: self.len.saturating_sub(at),
            capacity: self.capacity - at,
            registration: Arc::clone(&self.registration),
        };
        (self.len, self.capacity) = (self.len.min(at), at);
        tail
    }

    /// Deregisters the memory, and gives back all of what [`ProtectionDomain::register`] took.
    ///
    /// The buffer's length is not passed on: a `Vec` has the length that it came with.
    ///
    /// # Errors
    ///
    /// The buffer itself, if it was not made from an `M`, or another part of it still exists.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn into_inner<M: Any>(mut self) -> Result<M, Self> {
        self.registration.release().ok_or(self)
    }

    /// The C region that the buffer is part of, which stays owned by its buffers.
    pub fn as_raw(&self) -> *mut sys::ibv_mr {
        self.registration.as_raw()
    }

    #[inline]
    pub(crate) fn domain(&self) -> &ProtectionDomain {
        self.registration.domain()
    }

    /// Names the first `length` bytes to the device. Opaque ones must not be sent inline.
    #[inline]
    pub(crate) fn element(&self, length: u32) -> sys::ibv_sge {
        debug_assert!(length as usize <= self.capacity);
        let addr = self.start.expose_provenance() as u64;
        sys::ibv_sge { addr, length, lkey: self.registration.fields().lkey }
    }

    #[inline]
    #[track_caller]
    fn host_start(&self) -> *mut u8 {
        assert!(self.kind() == MemoryKind::Host, "the processor cannot touch an opaque buffer");
        self.start
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    #[track_caller]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are mapped, initialised and ours alone. Peers have no access, and the
        // device has it only while a ledger holds the buffer, where nothing dereferences it.
        unsafe { slice::from_raw_parts(self.host_start(), self.len) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    #[track_caller]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { slice::from_raw_parts_mut(self.host_start(), self.len) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len).field("capacity", &self.capacity).finish()
    }
}
