//! Each kind of memory, and sharing it.

use std::ffi::{c_int, c_uint};
use std::ops::Range;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;

use cudarc::driver::sys::CUdevice_attribute_enum::*;
use cudarc::driver::sys::CUpointer_attribute_enum::*;
use cudarc::driver::sys::{
    CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CUipcMem_flags, CUipcMemHandle,
    CUmemAttach_flags, CUmemRangeHandleType, CUmemorytype,
};

use super::device::Current;
use crate::driver::pages::page_size;
use crate::driver::{ALIGNMENT, Address, Refusal, pages};
use crate::{Attachment, Error, Kind, Location, Result};

pub(super) const DEVICE_IS_FULL: &str = "the device has no more; `nvidia-smi` shows who has it";

/// The driver cuts small allocations out of blocks of this size, and a handle shares a whole block.
const SHARED_BLOCK: usize = 2 << 20;

impl Current<'_> {
    /// `bytes` is at most `isize::MAX` and a little, so rounding it up does not overflow.
    pub(super) fn allocate(&self, kind: Kind, bytes: usize) -> Result<Address, Refusal> {
        let address = match kind {
            Kind::Host => pages::allocate(bytes),
            Kind::Device => self.on_device(bytes),
            Kind::DevicePinned => self.on_device(bytes.next_multiple_of(SHARED_BLOCK)),
            Kind::Communication => self.for_a_nic(bytes),
            Kind::Pinned => self.page_locked(bytes, 0),
            Kind::Mapped => self.page_locked(bytes, CU_MEMHOSTALLOC_DEVICEMAP),
            Kind::Managed(attachment) => self.managed(bytes, attachment),
        }?;
        // NVIDIA promises this only of device memory, and typed slices rest on it.
        if address % ALIGNMENT != 0 {
            // SAFETY: nobody else has seen it.
            unsafe { self.free(kind, address..address + bytes) }?;
            let cause = format!("the driver gave {address:#x}, which is not aligned");
            return Err(Error::driver(format!("allocate {kind} memory"), cause).into());
        }
        Ok(address)
    }

    /// # Safety
    ///
    /// It came from [`allocate`](Self::allocate), and nothing uses it any more.
    pub(super) unsafe fn free(&self, kind: Kind, memory: Range<Address>) -> Result<()> {
        let (cu, mut start) = (self.cu, memory.start as u64);
        // SAFETY: as the caller promises, and each kind is freed as it was had.
        unsafe {
            match kind {
                Kind::Host => pages::free(memory),
                Kind::Pinned | Kind::Mapped => {
                    (cu.cuMemFreeHost)(ptr::with_exposed_provenance_mut(memory.start))
                        .check("free page-locked memory")
                }
                Kind::Communication => {
                    (cu.cuMemGetAddressRange_v2)(&mut start, &mut 0, memory.start as u64)
                        .check("find where an allocation starts")?;
                    (cu.cuMemFree_v2)(start).check("free device memory")
                }
                Kind::Device | Kind::DevicePinned | Kind::Managed(_) => {
                    (cu.cuMemFree_v2)(start).check("free device memory")
                }
            }
        }
    }

    fn on_device(&self, bytes: usize) -> Result<Address, Refusal> {
        let mut start = 0;
        // SAFETY: it writes one address.
        unsafe { (self.cu.cuMemAlloc_v2)(&mut start, bytes) }
            .granted("allocate device memory", DEVICE_IS_FULL)?;
        Ok(start as Address)
    }

    /// Whole host pages, which may start some way into their allocation.
    fn for_a_nic(&self, bytes: usize) -> Result<Address, Refusal> {
        let page = page_size()?;
        // SAFETY: it is called with an allocation that nobody else has seen.
        let undo = |start| unsafe { self.free(Kind::Device, start..start) };
        // Large allocations are aligned as they come, and padding could cost one a whole block.
        let mut start = self.on_device(bytes.next_multiple_of(page))?;
        if start % page != 0 {
            undo(start)?;
            start = self.on_device(bytes.next_multiple_of(page) + page)?;
        }
        let (on, attribute): (c_uint, _) = (1, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
        // SAFETY: this attribute is read as an unsigned integer.
        unsafe { (self.cu.cuPointerSetAttribute)((&raw const on).cast(), attribute, start as u64) }
            .check("make copies synchronous")
            .inspect_err(|_| drop(undo(start)))?;
        Ok(start.next_multiple_of(page))
    }

    fn page_locked(&self, bytes: usize, flags: c_uint) -> Result<Address, Refusal> {
        let mut start = ptr::null_mut();
        // SAFETY: it writes one pointer.
        unsafe { (self.cu.cuMemHostAlloc)(&mut start, bytes, flags | CU_MEMHOSTALLOC_PORTABLE) }
            .granted("allocate page-locked memory", "the host has no more pages to lock")?;
        Ok(start.expose_provenance())
    }

    fn managed(&self, bytes: usize, attachment: Attachment) -> Result<Address, Refusal> {
        // Without this, the host faults if it touches any managed memory while any kernel runs.
        self.require(
            CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
            "cannot share managed memory with the host while it runs; use device or mapped memory",
        )?;
        let flags = match attachment {
            Attachment::Global => CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL,
            Attachment::Host => CUmemAttach_flags::CU_MEM_ATTACH_HOST,
        };
        let mut start = 0;
        // SAFETY: it writes one address.
        unsafe { (self.cu.cuMemAllocManaged)(&mut start, bytes, flags as c_uint) }
            .granted("allocate managed memory", "the host and the device have no more")?;
        Ok(start as Address)
    }

    pub(super) fn device_address(&self, mapped: Address) -> Result<Address> {
        let (host, mut device) = (ptr::with_exposed_provenance_mut(mapped), 0);
        // SAFETY: it writes one address, and only looks the other up.
        unsafe { (self.cu.cuMemHostGetDevicePointer_v2)(&mut device, host, 0) }
            .check("find mapped memory on the device")?;
        Ok(device as Address)
    }

    pub(super) fn locate(&self, address: Address) -> Result<Location> {
        const HOST: c_uint = CUmemorytype::CU_MEMORYTYPE_HOST as c_uint;
        let (mut memory_type, mut is_managed): (c_uint, c_uint) = (0, 0);
        let mut asked = [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED];
        let mut answers = [(&raw mut memory_type).cast(), (&raw mut is_managed).cast()];
        let (asked, answers) = (asked.as_mut_ptr(), answers.as_mut_ptr());
        // SAFETY: neither answer is longer than an unsigned integer. Any address is allowed.
        unsafe { (self.cu.cuPointerGetAttributes)(2, asked, answers, address as u64) }
            .check("find where a pointer lives")?;
        Ok(match memory_type {
            _ if is_managed != 0 => Location::Managed,
            0 => Location::Host,
            HOST => Location::PageLocked,
            _ => Location::Device,
        })
    }

    pub(super) fn export_handle(&self, start: Address) -> Result<[u8; 64]> {
        let mut handle = CUipcMemHandle { reserved: [0; 64] };
        // SAFETY: it writes one handle, and only looks the address up.
        unsafe { (self.cu.cuIpcGetMemHandle)(&mut handle, start as u64) }
            .check("export a handle")?;
        Ok(bytemuck::cast(handle.reserved))
    }

    pub(super) fn open_handle(&self, handle: &[u8; 64]) -> Result<Address> {
        let (handle, mut start) = (CUipcMemHandle { reserved: bytemuck::cast(*handle) }, 0);
        let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as c_uint;
        // SAFETY: it writes one address.
        unsafe { (self.cu.cuIpcOpenMemHandle_v2)(&mut start, handle, flags) }
            .check("open a handle, which must be from another live process on this host")?;
        Ok(start as Address)
    }

    /// # Safety
    ///
    /// It came from [`open_handle`](Self::open_handle), and nothing uses it any more.
    pub(super) unsafe fn close_handle(&self, start: Address) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { (self.cu.cuIpcCloseMemHandle)(start as u64) }.check("close a handle")
    }

    pub(super) fn export_dma_buf(&self, memory: Range<Address>) -> Result<OwnedFd> {
        self.require(
            CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
            "cannot export dma-bufs; that takes NVIDIA's open kernel modules and Linux 5.12",
        )?;
        let (start, bytes) =
            (memory.start as u64, memory.len().max(1).next_multiple_of(page_size()?));
        let (mut fd, what): (c_int, _) =
            (-1, CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
        // SAFETY: this type of handle is one integer: a new descriptor, which is the caller's.
        unsafe {
            (self.cu.cuMemGetHandleForAddressRange)((&raw mut fd).cast(), start, bytes, what, 0)
                .check("export a dma-buf")?;
            Ok(OwnedFd::from_raw_fd(fd))
        }
    }
}
