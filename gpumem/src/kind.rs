//! The kinds of memory.

use std::fmt;

/// Where memory lives, and who can reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// On the device.
    #[doc(alias = "cuMemAlloc", alias = "device_malloc")]
    Device,
    /// On the device, as an allocation of its own, which another process can open.
    #[doc(alias = "device_pinned_malloc")]
    DevicePinned,
    /// On the device, and fit for a NIC: in whole pages that can be exported as a dma-buf, and with
    /// the driver's synchronous copies really synchronous.
    #[doc(alias = "device_comms_pinned_malloc")]
    Communication,
    /// Ordinary host memory. It needs no GPU.
    #[doc(alias = "safe_malloc")]
    Host,
    /// Page-locked host memory, which a device or NIC can copy by itself. It needs no GPU.
    #[doc(alias = "cuMemHostAlloc", alias = "pinned_malloc")]
    Pinned,
    /// Page-locked host memory that kernels can reach.
    #[doc(alias = "mapped_malloc")]
    Mapped,
    /// Memory that moves to whoever touches it.
    #[doc(alias = "cuMemAllocManaged", alias = "managed_malloc")]
    Managed(Attachment),
}

/// Whom managed memory is for at first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Attachment {
    /// Any stream on any device.
    Global,
    /// The host.
    Host,
}

impl Kind {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Device,
        Self::DevicePinned,
        Self::Communication,
        Self::Host,
        Self::Pinned,
        Self::Mapped,
        Self::Managed(Attachment::Global),
        Self::Managed(Attachment::Host),
    ];

    /// Whether the processor can read and write it.
    #[inline]
    pub fn is_host_visible(self) -> bool {
        !matches!(self, Self::Device | Self::DevicePinned | Self::Communication)
    }

    /// Whether only a context with a device has it. Kernels can reach just these kinds.
    pub fn needs_device(self) -> bool {
        !matches!(self, Self::Host | Self::Pinned)
    }

    pub(crate) fn is_page_locked(self) -> bool {
        matches!(self, Self::Pinned | Self::Mapped)
    }

    /// Its place in [`ALL`](Self::ALL).
    #[inline]
    pub(crate) fn index(self) -> usize {
        match self {
            Self::Device => 0,
            Self::DevicePinned => 1,
            Self::Communication => 2,
            Self::Host => 3,
            Self::Pinned => 4,
            Self::Mapped => 5,
            Self::Managed(attachment) => 6 + attachment as usize,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Device => "device",
            Self::DevicePinned => "device-pinned",
            Self::Communication => "communication",
            Self::Host => "host",
            Self::Pinned => "pinned",
            Self::Mapped => "mapped",
            Self::Managed(Attachment::Global) => "managed",
            Self::Managed(Attachment::Host) => "host-attached managed",
        })
    }
}
