//! Device memory for other processes and devices.

use std::os::fd::OwnedFd;

use bytemuck::Pod;

use super::{Access, Buffer, Memory, Origin};
use crate::timeline::Mark;
use crate::{Context, Error, Kind, Result};

/// Names a buffer to another process on this host. It is plain data, to be sent in any way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
#[doc(alias = "CUipcMemHandle")]
pub struct IpcHandle {
    opaque: [u8; 64],
    bytes: u64,
}

// SAFETY: it is bytes and a word with no padding, and any bits are a value of it.
unsafe impl bytemuck::Zeroable for IpcHandle {}
// SAFETY: the same.
unsafe impl Pod for IpcHandle {}

impl<T: Pod> Buffer<T> {
    /// A handle to [`Kind::DevicePinned`] memory. Our streams' work on it is complete by then.
    ///
    /// # Safety
    ///
    /// The buffer outlives every opening of the handle, and the processes order their uses.
    #[doc(alias = "cuIpcGetMemHandle")]
    pub unsafe fn export_handle(&self) -> Result<IpcHandle> {
        self.prepare_export(Kind::DevicePinned)?;
        let opaque = self.memory.context().driver.export_handle(self.memory.address)?;
        Ok(IpcHandle { opaque, bytes: self.memory.bytes as u64 })
    }

    /// A dma-buf of [`Kind::Communication`] memory, which starts with the first element. Our
    /// streams' work on it is complete by then.
    ///
    /// # Safety
    ///
    /// The buffer outlives every use of the dma-buf, and its users order their uses.
    #[doc(alias = "cuMemGetHandleForAddressRange")]
    pub unsafe fn export_dma_buf(&self) -> Result<OwnedFd> {
        self.prepare_export(Kind::Communication)?;
        self.memory.context().driver.export_dma_buf(self.memory.addresses())
    }

    fn prepare_export(&self, needed: Kind) -> Result<()> {
        let kind = self.kind();
        if kind != needed || !matches!(self.memory.origin, Origin::Own(_)) {
            let problem = format!(
                "that takes {needed} memory straight from `Context::alloc`, and this is {kind} memory"
            );
            return Err(Error::Misuse(problem));
        }
        self.memory.conflicts(Access::Write).iter().try_for_each(Mark::wait)
    }
}

impl Context {
    /// Opens another process's buffer. Dropping it here frees nothing, and it is in no ledger here.
    ///
    /// # Safety
    ///
    /// The handle is from [`Buffer::export_handle`], whose conditions are kept.
    #[doc(alias = "cuIpcOpenMemHandle")]
    pub unsafe fn open_handle<T: Pod>(&self, handle: &IpcHandle) -> Result<Buffer<T>> {
        let (bytes, unit) = (handle.bytes as usize, size_of::<T>());
        let len = bytes.checked_div(unit).filter(|&len| len * unit == bytes).ok_or_else(|| {
            Error::Misuse(format!("{bytes} bytes are no whole number of {unit}-byte elements"))
        })?;
        crate::context::size_for::<T>(len)?;
        let (address, origin) =
            (self.0.driver.open_handle(&handle.opaque)?, Origin::Opened(self.0.clone()));
        Ok(Buffer::new(Memory::new(address, bytes, Kind::DevicePinned, origin), len))
    }
}
