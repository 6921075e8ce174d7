//! The calls into libibverbs that list, open and query devices.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use nix::errno::Errno;

use super::{
    Atomicity, DeviceInfo, Gid, GidEntry, GidKind, Lid, Limits, LinkLayer, Mtu, Port, PortState,
};
use crate::error::{created, released, succeeded};
use crate::{Error, Result, sys};

/// The vendor ids of soft-RoCE, in old and new kernels, and of soft-iWARP.
const SOFTWARE_VENDORS: [u32; 3] = [0, 0xff_ffff, 0x62_6d74];

const TYPE_2_WINDOWS: u32 = sys::IBV_DEVICE_MEM_WINDOW_TYPE_2A | sys::IBV_DEVICE_MEM_WINDOW_TYPE_2B;

pub(super) struct DeviceList {
    library: &'static sys::Library,
    /// Null where the kernel has no RDMA support.
    devices: *mut *mut sys::ibv_device,
    len: usize,
}

impl DeviceList {
    pub(super) fn get() -> Result<Self> {
        let library = sys::Library::get()?;
        let mut len = 0;
        // SAFETY: `len` is writable.
        let devices = unsafe { (library.ibv_get_device_list)(&mut len) };
        match Errno::last() {
            _ if !devices.is_null() => Ok(Self { library, devices, len: len as usize }),
            Errno::ENOSYS => Ok(Self { library, devices: ptr::null_mut(), len: 0 }),
            errno => Err(Error::system("list RDMA devices", errno)),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Listed<'_>> {
        (0..self.len).map(|index| Listed {
            library: self.library,
            // SAFETY: the list holds `len` pointers.
            device: unsafe { *self.devices.add(index) },
            list: PhantomData,
        })
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        if !self.devices.is_null() {
            // SAFETY: no `Listed` outlives the list, and open contexts hold their own reference.
            unsafe { (self.library.ibv_free_device_list)(self.devices) };
        }
    }
}

pub(super) struct Listed<'a> {
    library: &'static sys::Library,
    device: *mut sys::ibv_device,
    list: PhantomData<&'a DeviceList>,
}

impl Listed<'_> {
    pub(super) fn name(&self) -> String {
        // SAFETY: the list keeps the device alive, and with it the C string.
        let name = unsafe { CStr::from_ptr((self.library.ibv_get_device_name)(self.device)) };
        name.to_string_lossy().into_owned()
    }

    pub(super) fn open(&self) -> Result<Context> {
        // SAFETY: the list keeps the device alive.
        let raw =
            created("open the device", unsafe { (self.library.ibv_open_device)(self.device) })?;
        Ok(Context { library: self.library, raw })
    }

    fn transport(&self) -> sys::ibv_transport_type {
        // SAFETY: the list keeps the device alive, and the field never changes.
        unsafe { (*self.device).transport_type }
    }
}

pub(super) struct Context {
    library: &'static sys::Library,
    raw: NonNull<sys::ibv_context>,
}

// SAFETY: libibverbs lets any thread use a context, and several at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub(super) fn as_raw(&self) -> *mut sys::ibv_context {
        self.raw.as_ptr()
    }

    pub(super) fn library(&self) -> &'static sys::Library {
        self.library
    }

    pub(super) fn describe(&self, listed: &Listed<'_>) -> Result<DeviceInfo> {
        let mut device = sys::ibv_device_attr::default();
        // SAFETY: the context is open, and `device` is writable.
        let code = unsafe { (self.library.ibv_query_device)(self.as_raw(), &mut device) };
        succeeded("query the device", code)?;

        let ports = (1..=device.phys_port_cnt).map(|number| self.query_port(number));
        let ports = ports.collect::<Result<Vec<_>>>()?;
        let gids = self.query_gids(ports.iter().map(|port| port.gid_tbl_len as usize).sum())?;
        Ok(DeviceInfo {
            is_software: SOFTWARE_VENDORS.contains(&device.vendor_id),
            name: listed.name(),
            connects_by_address: listed.transport() == sys::IBV_TRANSPORT_IB,
            limits: Limits {
                queue_depth: device.max_qp_wr as usize,
                completion_queue_capacity: device.max_cqe as usize,
                region_len: device.max_mr_size as usize,
                reads_issued: device.max_qp_init_rd_atom.try_into().unwrap_or(u8::MAX),
                reads_served: device.max_qp_rd_atom.try_into().unwrap_or(u8::MAX),
                buffers_per_request: device.max_sge as usize,
                buffers_per_read: device.max_sge_rd as usize,
                shared_queue_depth: device.max_srq_wr as usize,
                buffers_per_shared_receive: device.max_srq_sge as usize,
                atomicity: match device.atomic_cap {
                    sys::IBV_ATOMIC_HCA => Atomicity::Device,
                    sys::IBV_ATOMIC_GLOB => Atomicity::Global,
                    _ => Atomicity::Unsupported,
                },
                has_memory_windows: device.device_cap_flags & TYPE_2_WINDOWS != 0,
            },
            ports: ports
                .iter()
                .zip(1..=u8::MAX)
                .map(|(raw, number)| port(number, raw, &gids))
                .collect(),
        })
    }

    fn query_port(&self, number: u8) -> Result<sys::ibv_port_attr> {
        let mut port = sys::ibv_port_attr::default();
        // SAFETY: the context is open, and the structure that the exported function fills is a
        // prefix of `port`.
        let code =
            unsafe { (self.library.ibv_query_port)(self.as_raw(), number, (&raw mut port).cast()) };
        succeeded("query a port", code).map(|()| port)
    }

    fn query_gids(&self, room: usize) -> Result<Vec<sys::ibv_gid_entry>> {
        let mut entries = vec![sys::ibv_gid_entry::default(); room.max(1)];
        let entry_size = size_of::<sys::ibv_gid_entry>();
        // SAFETY: the context is open, and `entries` has the room that we state.
        let found = unsafe {
            (self.library._ibv_query_gid_table)(
                self.as_raw(),
                entries.as_mut_ptr(),
                entries.len(),
                0,
                entry_size,
            )
        };
        let failed = |_| Error::system("query the GID table", Errno::from_raw(-found as i32));
        entries.truncate(usize::try_from(found).map_err(failed)?);
        Ok(entries)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every child holds a `Device`, so none is left.
        released("close a device", unsafe { (self.library.ibv_close_device)(self.as_raw()) });
    }
}

fn port(number: u8, raw: &sys::ibv_port_attr, gids: &[sys::ibv_gid_entry]) -> Port {
    Port {
        number,
        state: match raw.state {
            sys::IBV_PORT_ACTIVE | sys::IBV_PORT_ACTIVE_DEFER => PortState::Active,
            sys::IBV_PORT_INIT | sys::IBV_PORT_ARMED => PortState::Initializing,
            _ => PortState::Down,
        },
        link_layer: match raw.link_layer.into() {
            sys::IBV_LINK_LAYER_ETHERNET => LinkLayer::Ethernet,
            _ => LinkLayer::InfiniBand,
        },
        lid: Lid(raw.lid),
        mtu: Mtu::from_code(raw.active_mtu).unwrap_or(Mtu::Bytes256),
        megabits_per_second: megabits_per_second(raw.active_width, raw.active_speed),
        message_limit: raw.max_msg_sz as usize,
        gids: gids
            .iter()
            .filter(|raw| raw.port_num == number.into())
            .filter_map(gid_entry)
            .collect(),
        needs_global_route: u32::from(raw.flags) & sys::IB_UVERBS_QPF_GRH_REQUIRED != 0,
    }
}

/// Leaves out entries that no queue pair could use: it names its GID by an 8-bit index.
fn gid_entry(raw: &sys::ibv_gid_entry) -> Option<GidEntry> {
    let kind = match raw.gid_type {
        sys::IBV_GID_TYPE_IB => GidKind::InfiniBand,
        sys::IBV_GID_TYPE_ROCE_V1 => GidKind::RoceV1,
        sys::IBV_GID_TYPE_ROCE_V2 => GidKind::RoceV2,
        _ => return None,
    };
    // SAFETY: both members of the union are 16 plain bytes.
    let gid = Gid(unsafe { raw.gid.raw });
    Some(GidEntry { index: raw.gid_index.try_into().ok()?, gid, kind })
}

/// Each code is one bit, whose position indexes a table. Ethernet ports report the nearest pair.
fn megabits_per_second(width: u8, speed: u8) -> u32 {
    const LANES: [u32; 5] = [1, 4, 8, 12, 2];
    const PER_LANE: [u32; 8] = [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
    let look_up =
        |table: &[u32], code: u8| table.get(code.trailing_zeros() as usize).map_or(0, |&n| n);
    look_up(&LANES, width) * look_up(&PER_LANE, speed)
}
