//! What a request owns while it is in flight.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::slice;

use crate::{Buffer, MemoryKind, MemoryWindow, ProtectionDomain, Refusal, sys};

/// Room for what arrives: a [`Buffer`], or a `Vec` of them that are filled in order.
///
/// A list may be as long as its queue's [`list_limit`](crate::QueuePairBuilder::list_limit). The
/// same `Vec` comes back from [`into_list`](crate::Completion::into_list), so reusing it costs no
/// allocation.
///
/// ```compile_fail,E0382
/// # use farside_verbs::*;
/// # fn f(queue_pair: &mut QueuePair, mut list: Vec<Buffer>) -> Result<()> {
/// queue_pair.post_recv(list, Token(0))?;
/// list[0].clear(); // The device has them all now.
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[doc(alias = "sg_list", alias = "scatter", alias = "gather")]
pub struct Buffers(pub(crate) Resources);

impl From<Buffer> for Buffers {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self(Resources::Buffer(buffer))
    }
}

impl From<Vec<Buffer>> for Buffers {
    #[inline]
    fn from(list: Vec<Buffer>) -> Self {
        Self(Resources::List(list))
    }
}

#[derive(Debug)]
pub(crate) enum Resources {
    Nothing,
    Buffer(Buffer),
    List(Vec<Buffer>),
    Window(MemoryWindow),
}

/// The part of each buffer that a request uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// What it holds, for bytes that leave.
    Len,
    /// What it can hold, for bytes that arrive.
    Capacity,
}

impl Extent {
    #[inline]
    fn of(self, buffer: &Buffer) -> usize {
        match self {
            Self::Len => buffer.len(),
            Self::Capacity => buffer.capacity(),
        }
    }
}

impl Resources {
    #[inline]
    pub(crate) fn buffers(&self) -> &[Buffer] {
        match self {
            Self::Buffer(buffer) => slice::from_ref(buffer),
            Self::List(list) => list,
            Self::Nothing | Self::Window(_) => &[],
        }
    }

    /// Whether the processor can copy the bytes, as it does to send them inline.
    #[inline]
    pub(crate) fn is_on_host(&self) -> bool {
        self.buffers().iter().all(|buffer| buffer.kind() == MemoryKind::Host)
    }

    /// The bytes in all buffers, if a queue of `domain` that takes `limit` of them may have them.
    #[inline]
    pub(crate) fn measure(
        &self,
        extent: Extent,
        domain: &ProtectionDomain,
        limit: usize,
    ) -> Result<usize, Refusal> {
        let buffers = self.buffers();
        if buffers.len() > limit {
            return Err(Refusal::ListTooLong { len: buffers.len(), limit });
        }
        if buffers.iter().any(|buffer| !buffer.domain().is(domain)) {
            return Err(Refusal::ForeignBuffer);
        }
        Ok(buffers.iter().map(|buffer| extent.of(buffer)).sum())
    }

    /// Names the first `len` bytes to the device, and returns how many elements that took.
    #[inline]
    pub(crate) fn describe(
        &self,
        extent: Extent,
        mut len: u32,
        elements: &mut [MaybeUninit<sys::ibv_sge>],
    ) -> c_int {
        let mut count = 0;
        for buffer in self.buffers() {
            let part = extent.of(buffer).min(len as usize) as u32;
            // Some devices take a length of zero to mean 2 GiB.
            if part > 0 {
                elements[count].write(buffer.element(part));
                (count, len) = (count + 1, len - part);
            }
        }
        count as c_int
    }

    /// Shares out `len` bytes among the buffers, as the device does.
    #[inline]
    pub(crate) fn set_len(&mut self, mut len: usize) {
        let buffers = match self {
            Self::Buffer(buffer) => slice::from_mut(buffer),
            Self::List(list) => list,
            Self::Nothing | Self::Window(_) => return,
        };
        for buffer in buffers {
            let part = len.min(buffer.capacity());
            buffer.set_len(part);
            len -= part;
        }
    }

    #[inline]
    pub(crate) fn into_buffer(self) -> Option<Buffer> {
        if let Self::Buffer(buffer) = self { Some(buffer) } else { None }
    }

    #[inline]
    pub(crate) fn into_list(self) -> Option<Vec<Buffer>> {
        if let Self::List(list) = self { Some(list) } else { None }
    }

    pub(crate) fn into_window(self) -> Option<MemoryWindow> {
        if let Self::Window(window) = self { Some(window) } else { None }
    }
}
