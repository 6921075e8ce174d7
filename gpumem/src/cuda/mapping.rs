//! Device memory that is mapped piece by piece into a range of addresses.

use std::ops::Range;
use std::ptr;

use cudarc::driver::sys::CUdevice_attribute_enum::*;
use cudarc::driver::sys::{
    CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationGranularity_flags,
    CUmemAllocationHandleType, CUmemAllocationProp, CUmemAllocationProp_st__bindgen_ty_1,
    CUmemAllocationType, CUmemLocation, CUmemLocationType,
};

use super::device::Current;
use super::memory::DEVICE_IS_FULL;
use crate::Result;
use crate::driver::{Address, Mapping, Refusal};

impl Current<'_> {
    pub(super) fn mapping(&self) -> Result<Option<Mapping>> {
        if !self.has(CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED)? {
            return Ok(None);
        }
        let (mut granularity, mut capacity) = (0, 0);
        let least = CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: each writes one size.
        unsafe {
            (self.cu.cuMemGetAllocationGranularity)(&mut granularity, &self.properties(), least)
                .check("ask how a GPU maps memory")?;
            (self.cu.cuDeviceTotalMem_v2)(&mut capacity, self.device)
                .check("ask how much memory a GPU has")?;
        }
        Ok(Some(Mapping { granularity, capacity }))
    }

    pub(super) fn reserve(&self, bytes: usize, alignment: usize) -> Result<Address, Refusal> {
        let mut start = 0;
        // SAFETY: it writes one address, which the driver chooses.
        unsafe { (self.cu.cuMemAddressReserve)(&mut start, bytes, alignment, 0, 0) }.granted(
            "reserve addresses",
            "the process has no more addresses; raise `ulimit -v`, or give the pool a limit",
        )?;
        Ok(start as Address)
    }

    /// # Safety
    ///
    /// It is a whole range from [`reserve`](Self::reserve), with nothing mapped.
    pub(super) unsafe fn unreserve(&self, range: Range<Address>) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { (self.cu.cuMemAddressFree)(range.start as u64, range.len()) }
            .check("give back addresses")
    }

    /// # Safety
    ///
    /// The addresses are reserved, and not mapped.
    pub(super) unsafe fn map(&self, piece: Range<Address>) -> Result<(), Refusal> {
        let (cu, start, bytes, mut memory) = (self.cu, piece.start as u64, piece.len(), 0);
        let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = CUmemAccessDesc { location: self.location(), flags };
        // SAFETY: as the caller promises. Nobody uses the piece before this returns.
        unsafe {
            (cu.cuMemCreate)(&mut memory, bytes, &self.properties(), 0)
                .granted("allocate device memory", DEVICE_IS_FULL)?;
            let mapped = (cu.cuMemMap)(start, bytes, 0, memory, 0);
            // From here on the mapping alone keeps the memory, so unmapping frees it.
            (cu.cuMemRelease)(memory).warn("release device memory");
            mapped.granted("map device memory", DEVICE_IS_FULL)?;
            (cu.cuMemSetAccess)(start, bytes, &access, 1)
                .granted("open device memory to its device", DEVICE_IS_FULL)
                .inspect_err(|_| (cu.cuMemUnmap)(start, bytes).warn("unmap device memory"))
        }
    }

    /// # Safety
    ///
    /// It is the range of one call of [`map`](Self::map), and nothing uses it any more.
    pub(super) unsafe fn unmap(&self, piece: Range<Address>) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { (self.cu.cuMemUnmap)(piece.start as u64, piece.len()) }
            .check("unmap device memory")
    }

    fn location(&self) -> CUmemLocation {
        CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: self.device }
    }

    fn properties(&self) -> CUmemAllocationProp {
        CUmemAllocationProp {
            type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: self.location(),
            win32HandleMetaData: ptr::null_mut(),
            allocFlags: CUmemAllocationProp_st__bindgen_ty_1 {
                compressionType: 0,
                gpuDirectRDMACapable: 0,
                usage: 0,
                reserved: [0; 4],
            },
        }
    }
}
