//! What a device says of itself.

use crate::Port;

/// A description of a device, taken at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[doc(alias = "ibv_query_device", alias = "ibv_device_attr")]
pub struct DeviceInfo {
    /// The kernel's name for it, such as `mlx5_0`.
    pub name: String,
    /// Whether the CPU does its work, as with soft-RoCE.
    pub is_software: bool,
    /// Whether its queue pairs connect by exchanging addresses, which iWARP's and EFA's do not.
    pub connects_by_address: bool,
    /// How large its resources can be.
    pub limits: Limits,
    /// Its ports, in order.
    pub ports: Vec<Port>,
}

/// The largest resources that a device offers.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Limits {
    /// Requests in one send or receive queue.
    pub queue_depth: usize,
    /// Entries in one completion queue.
    pub completion_queue_capacity: usize,
    /// Bytes in one registration.
    pub region_len: usize,
    /// Reads that one queue pair can have on the wire.
    pub reads_issued: u8,
    /// Reads that one queue pair can be answering.
    pub reads_served: u8,
    /// Buffers that one request can gather from or scatter to.
    #[doc(alias = "max_sge")]
    pub buffers_per_request: usize,
    /// Buffers that one read can scatter to.
    #[doc(alias = "max_sge_rd")]
    pub buffers_per_read: usize,
    /// Receives in one shared receive queue, or zero if the device has none.
    #[doc(alias = "max_srq_wr")]
    pub shared_queue_depth: usize,
    /// Buffers that one receive on a shared queue can scatter to.
    #[doc(alias = "max_srq_sge")]
    pub buffers_per_shared_receive: usize,
    /// Whether it does fetch-and-add and compare-and-swap, and among whom they are atomic.
    pub atomicity: Atomicity,
    /// Whether it has type 2 memory windows, which a posted request binds.
    pub has_memory_windows: bool,
}

/// Which other accesses a device's atomic operations are atomic with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_atomic_cap")]
pub enum Atomicity {
    /// The device has no atomic operations.
    #[default]
    Unsupported,
    /// Only those of the same device: not the processor's, nor another device's.
    Device,
    /// Those of processors and other devices too.
    Global,
}
