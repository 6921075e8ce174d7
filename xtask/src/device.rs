//! The RDMA devices of the kernel that we are running on.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::{AccessFlags, access, geteuid};
use xshell::cmd;

use crate::packages::{self, Purpose};
use crate::shell;

const DEVICES: &str = "/sys/class/infiniband";

/// The device that [`up`] adds. The name is ours alone, so [`down`] removes nobody else's.
const DEVICE: &str = "rxe_farside";
/// The interface that carries it unless the user names one.
const INTERFACE: &str = "farside0";
/// From a range set aside for documentation (RFC 5737), so it shadows no real host.
const ADDRESS: &str = "198.51.100.1/32";

/// Where drivers count the packets that a port sends: rxe, the InfiniBand standard's name, which
/// most hardware has, and EFA.
const SENT_PACKETS: [&str; 3] =
    ["hw_counters/sent_pkts", "counters/port_xmit_packets", "hw_counters/tx_pkts"];

/// Whether this user could open a device that has an active port.
pub(crate) fn is_usable() -> bool {
    // A container sees its host's devices in sysfs, with or without their device files.
    let can_open = entries("/dev/infiniband").any(|file| {
        file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"uverbs"))
            && access(&file, AccessFlags::R_OK | AccessFlags::W_OK).is_ok()
    });
    can_open && ports().any(|port| is_active(&port))
}

/// Whether any device is not soft-RoCE, which alone has a `parent` interface in sysfs.
pub(crate) fn has_hardware() -> bool {
    entries(DEVICES).any(|device| !device.join("parent").exists())
}

/// How many packets this host's RDMA ports have sent in all.
pub(crate) fn sent_packets() -> Result<u64> {
    let count = |port: PathBuf| {
        SENT_PACKETS
            .iter()
            .find_map(|name| fs::read_to_string(port.join(name)).ok()?.trim().parse::<u64>().ok())
    };
    let total = ports().filter_map(count).reduce(u64::wrapping_add);
    total.with_context(|| format!("no port under {DEVICES} has any of {}", SENT_PACKETS.join(", ")))
}

/// Adds a soft-RoCE device on `netdev`, or on a new interface that leads nowhere.
pub(crate) fn up(netdev: Option<&str>) -> Result<()> {
    ensure!(geteuid().is_root(), "adding a device needs root; `cargo xtask rxe -- CMD` does not");
    ensure!(!has_device(), "{DEVICE} exists already; `cargo xtask rxe down` removes it");
    if let Some(netdev) = netdev {
        ensure!(has_interface(netdev), "this host has no network interface named {netdev:?}");
    }
    packages::require(&[Purpose::Device])?;
    if !Path::new("/sys/module/rdma_rxe").exists() {
        let shell = shell::system()?;
        cmd!(shell, "modprobe rdma_rxe").quiet().run().context(
            "this kernel has no soft-RoCE; `cargo xtask rxe -- CMD` boots a guest that has",
        )?;
    }
    add(netdev).or_else(|error| down().and(Err(error)))
}

fn add(netdev: Option<&str>) -> Result<()> {
    let shell = shell::system()?;
    if netdev.is_none() {
        cmd!(shell, "ip link add {INTERFACE} up type dummy").run()?;
        cmd!(shell, "ip address add {ADDRESS} dev {INTERFACE}").run()?;
    }
    let netdev = netdev.unwrap_or(INTERFACE);
    Ok(cmd!(shell, "rdma link add {DEVICE} type rxe netdev {netdev}").run()?)
}

/// Removes whatever [`up`] added.
pub(crate) fn down() -> Result<()> {
    ensure!(geteuid().is_root(), "removing a device needs root");
    let shell = shell::system()?;
    if has_device() {
        cmd!(shell, "rdma link delete {DEVICE}").run()?;
    }
    if has_interface(INTERFACE) {
        cmd!(shell, "ip link delete {INTERFACE}").run()?;
    }
    Ok(())
}

fn has_device() -> bool {
    Path::new(DEVICES).join(DEVICE).exists()
}

fn has_interface(name: &str) -> bool {
    entries("/sys/class/net").any(|interface| interface.file_name() == Some(name.as_ref()))
}

fn ports() -> impl Iterator<Item = PathBuf> {
    entries(DEVICES).flat_map(|device| entries(device.join("ports")))
}

fn is_active(port: &Path) -> bool {
    fs::read_to_string(port.join("state")).is_ok_and(|state| state.trim() == "4: ACTIVE")
}

/// What a folder holds. A kernel without RDMA lacks these folders, which is to have no devices.
fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
