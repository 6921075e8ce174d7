//! Devices: finding them, choosing one, and keeping it open.

mod address;
mod choice;
mod context;
mod counters;
mod events;
mod info;
mod port;

use std::fmt;
use std::sync::Arc;

pub(crate) use address::NUMBER_MASK;
pub use address::{DatagramAddress, QueueKey, QueuePairAddress, QueuePairNumber};
use context::{Context, DeviceList};
pub use counters::Counters;
pub use events::{DeviceEvent, DeviceEvents, PortEvent, QueuePairEvent};
pub use info::{Atomicity, DeviceInfo, Limits};
pub use port::{Gid, GidEntry, GidKind, Lid, LinkLayer, Mtu, Port, PortState};

use crate::{Error, ProcessBound, Result, sys};

/// An open RDMA device, with the port and GID that its queue pairs use.
///
/// Clones share the device. It closes when they, and everything made from them, are dropped.
///
/// ```no_run
/// let device = farside_verbs::Device::open()?;
/// println!("{device} carries packets of {} bytes", device.port().mtu.bytes());
/// # Ok::<(), farside_verbs::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "ibv_context")]
pub struct Device(Arc<ProcessBound<Opened>>);

struct Opened {
    context: Context,
    info: DeviceInfo,
    port: Port,
    gid: GidEntry,
}

impl Device {
    /// Opens the best port on this host, as described at [`DeviceOptions`].
    #[doc(alias = "ibv_open_device")]
    pub fn open() -> Result<Self> {
        Self::options().open()
    }

    /// Starts to open a device with a name, port or GID of your choice.
    pub fn options() -> DeviceOptions {
        DeviceOptions::default()
    }

    /// Describes every device on this host, usable or not.
    #[doc(alias = "ibv_get_device_list")]
    pub fn list() -> Result<Vec<DeviceInfo>> {
        DeviceList::get()?.iter().map(|listed| listed.open()?.describe(&listed)).collect()
    }

    /// Whether a parent opened it. Its resources are then the parent's, and are not ours to release.
    pub(crate) fn is_inherited(&self) -> bool {
        self.0.origin().is_inherited()
    }

    /// The device as it was when opened.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// The chosen port, as it was when opened.
    pub fn port(&self) -> &Port {
        &self.0.port
    }

    /// The chosen entry of the port's GID table.
    pub fn gid(&self) -> &GidEntry {
        &self.0.gid
    }

    /// The C context, which stays owned by this value.
    pub fn as_raw(&self) -> *mut sys::ibv_context {
        self.0.context.as_raw()
    }

    pub(crate) fn library(&self) -> &'static sys::Library {
        self.0.context.library()
    }
}

/// Such as `mlx5_0 port 1, GID 3 (10.0.0.7, RoCE v2)`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}, {}", self.info().name, self.port().number, self.gid())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}

/// Which device, port and GID to open. What is left out is chosen, and logged.
///
/// Among active ports, RoCE ports with only a link-local address come last. Otherwise hardware
/// comes before software, then the fastest link, InfiniBand before Ethernet, and the first by name.
/// Among a RoCE port's GIDs, version 2 comes before version 1, a routable address before a
/// link-local one, and IPv4 before IPv6.
///
/// ```no_run
/// use farside_verbs::Device;
///
/// let last = Device::list()?.pop().expect("there is a device");
/// let device = Device::options().name(&last.name).port(1).open()?;
/// assert_eq!(device.info().name, last.name);
/// # Ok::<(), farside_verbs::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeviceOptions {
    name: Option<String>,
    port: Option<u8>,
    gid_index: Option<u8>,
    gid: Option<Gid>,
}

impl DeviceOptions {
    /// Takes only the device of this name, such as `mlx5_0`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Takes only a port of this number. Ports count from 1.
    pub fn port(self, number: u8) -> Self {
        Self { port: Some(number), ..self }
    }

    /// Takes only this entry of the port's GID table.
    pub fn gid_index(self, index: u8) -> Self {
        Self { gid_index: Some(index), ..self }
    }

    /// Takes only an entry that holds this address. On RoCE, `Gid::from` makes one from an IP address.
    pub fn gid(self, gid: Gid) -> Self {
        Self { gid: Some(gid), ..self }
    }

    /// Opens the best port that fits.
    pub fn open(&self) -> Result<Device> {
        let list = DeviceList::get()?;
        let names: Vec<_> = list.iter().map(|listed| listed.name()).collect();
        if names.is_empty() {
            return Err(Error::NoDevice);
        }
        if let Some(name) = self.name.as_ref().filter(|name| !names.contains(name)) {
            let reason = format!("no device is named {name}; choose from {}", names.join(", "));
            return Err(Error::NoUsablePort { reason });
        }

        // A container often sees all of the host's devices, and may open only its own.
        let (mut contexts, mut infos, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        for listed in list
            .iter()
            .filter(|listed| self.name.as_ref().is_none_or(|name| *name == listed.name()))
        {
            match listed.open().and_then(|context| Ok((context.describe(&listed)?, context))) {
                Ok((info, context)) => {
                    contexts.push(context);
                    infos.push(info);
                }
                Err(error) => faults.push(format!("{}: {error}", listed.name())),
            }
        }

        let choice = choice::best(&infos, self)
            .map_err(|unfit| Error::NoUsablePort { reason: [faults, unfit].concat().join("; ") })?;
        let device = Device(Arc::new(ProcessBound::new(Opened {
            context: contexts.swap_remove(choice.device),
            info: infos[choice.device].clone(),
            port: choice.port.clone(),
            gid: *choice.gid,
        })));
        tracing::info!("opened {device}");
        Ok(device)
    }
}
