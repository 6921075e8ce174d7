//! Which device, port and GID to use.

#![forbid(unsafe_code)]

use std::cmp::Reverse;

use super::{DeviceInfo, DeviceOptions, GidEntry, GidKind, LinkLayer, Port, PortState};

#[derive(Debug)]
pub(super) struct Choice<'a> {
    /// An index into the devices offered.
    pub(super) device: usize,
    pub(super) port: &'a Port,
    pub(super) gid: &'a GidEntry,
}

/// Picks the best port that fits `options`, or says what is wrong with each.
pub(super) fn best<'a>(
    devices: &'a [DeviceInfo],
    options: &DeviceOptions,
) -> Result<Choice<'a>, Vec<String>> {
    let (mut usable, mut faults) = (Vec::new(), Vec::new());
    for (device, info) in devices.iter().enumerate() {
        let name = &info.name;
        if !info.connects_by_address {
            faults.push(format!("{name} speaks neither InfiniBand nor RoCE"));
            continue;
        }
        if let Some(number) =
            options.port.filter(|&n| info.ports.iter().all(|port| port.number != n))
        {
            faults.push(format!(
                "{name} has no port {number}; choose from 1 to {}",
                info.ports.len()
            ));
        }
        for port in info.ports.iter().filter(|port| options.port.is_none_or(|n| n == port.number)) {
            match best_gid(port, options) {
                Ok(gid) => usable.push(Choice { device, port, gid }),
                Err(fault) => faults.push(format!("{name} port {} {fault}", port.number)),
            }
        }
    }
    let rank = |&Choice { device, port, gid }: &Choice<'a>| {
        let info = &devices[device];
        let is_ethernet = port.link_layer == LinkLayer::Ethernet;
        // An interface that nobody gave an address is seldom the one that leads to the peers.
        let is_unconfigured = is_ethernet && gid.gid.is_link_local();
        (
            is_unconfigured,
            info.is_software,
            Reverse(port.megabits_per_second),
            is_ethernet,
            &info.name,
        )
    };
    usable.into_iter().min_by_key(rank).ok_or(faults)
}

fn best_gid<'a>(port: &'a Port, options: &DeviceOptions) -> Result<&'a GidEntry, String> {
    match port.state {
        PortState::Active => {}
        PortState::Down => return Err("is down; check its cable, and `ip link` for RoCE".into()),
        PortState::Initializing => return Err("waits for a subnet manager; start `opensm`".into()),
    }
    let rank = |entry: &&GidEntry| match entry.kind {
        GidKind::InfiniBand => (false, false, false),
        kind => (kind == GidKind::RoceV1, entry.gid.is_link_local(), entry.gid.to_ip().is_ipv6()),
    };
    if port.gids.is_empty() {
        return Err("has no GID; give its interface an IP address".into());
    }
    let fits = |entry: &&GidEntry| {
        options.gid_index.is_none_or(|index| index == entry.index)
            && options.gid.is_none_or(|gid| gid == entry.gid)
    };
    port.gids.iter().filter(fits).min_by_key(rank).ok_or_else(|| {
        let index = options.gid_index.map(|index| format!(" {index}")).unwrap_or_default();
        let gid = options.gid.map(|gid| format!(" with the address {gid}")).unwrap_or_default();
        let entries: Vec<_> = port.gids.iter().map(GidEntry::to_string).collect();
        format!("has no GID{index}{gid}; choose from {}", entries.join(", "))
    })
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;
    use crate::{Device, Lid, Limits, Mtu};

    /// A device whose GID table is laid out as mlx5's: each address in version 1, then version 2.
    fn roce(name: &str, megabits_per_second: u32, addresses: &[&str]) -> DeviceInfo {
        let gids = addresses
            .iter()
            .map(|address| address.parse::<IpAddr>().unwrap().into())
            .flat_map(|gid| [(gid, GidKind::RoceV1), (gid, GidKind::RoceV2)])
            .zip(0..)
            .map(|((gid, kind), index)| GidEntry { index, gid, kind });
        let port = Port {
            number: 1,
            state: PortState::Active,
            link_layer: LinkLayer::Ethernet,
            lid: Lid(0),
            mtu: Mtu::Bytes1024,
            megabits_per_second,
            message_limit: 1 << 30,
            gids: gids.collect(),
            needs_global_route: false,
        };
        DeviceInfo {
            name: name.into(),
            is_software: name.starts_with("rxe"),
            connects_by_address: true,
            limits: Limits::default(),
            ports: vec![port],
        }
    }

    fn chosen(devices: &[DeviceInfo], options: DeviceOptions) -> (&str, u8) {
        let choice = best(devices, &options).unwrap();
        (&devices[choice.device].name, choice.gid.index)
    }

    fn faults(device: DeviceInfo, options: DeviceOptions) -> String {
        best(&[device], &options).unwrap_err().join("; ")
    }

    #[test]
    fn routable_version_two_gids_are_preferred_and_ipv4_most() {
        for (addresses, index) in [
            (&["fe80::1", "2001:db8::1", "192.0.2.1"][..], 5),
            (&["fe80::1", "169.254.0.1", "2001:db8::1"], 5),
            (&["fe80::1"], 1),
        ] {
            assert_eq!(chosen(&[roce("a", 0, addresses)], Device::options()), ("a", index));
        }
    }

    #[test]
    fn the_fastest_configured_hardware_port_that_is_up_wins() {
        let mut devices = [
            roce("rxe0", 400_000, &["192.0.2.1"]),
            roce("slow", 25_000, &["192.0.2.2"]),
            roce("fast", 100_000, &["192.0.2.3"]),
            roce("unconfigured", 200_000, &["fe80::1"]),
        ];
        assert_eq!(chosen(&devices, Device::options()).0, "fast");
        devices[2].ports[0].state = PortState::Down;
        assert_eq!(chosen(&devices, Device::options()).0, "slow");
    }

    #[test]
    fn infiniband_beats_equal_ethernet_despite_its_link_local_gid() {
        let mut devices = [roce("a", 100_000, &["192.0.2.1"]), roce("b", 100_000, &["fe80::1"])];
        let port = &mut devices[1].ports[0];
        port.link_layer = LinkLayer::InfiniBand;
        port.gids.iter_mut().for_each(|entry| entry.kind = GidKind::InfiniBand);
        assert_eq!(chosen(&devices, Device::options()), ("b", 0));
    }

    #[test]
    fn a_requested_gid_is_used_even_if_another_is_better() {
        let devices = [roce("a", 0, &["fe80::1", "192.0.2.1"])];
        assert_eq!(chosen(&devices, Device::options().gid_index(0)), ("a", 0));
    }

    #[test]
    fn a_requested_address_finds_its_device_and_its_best_entry() {
        let devices = [roce("a", 0, &["192.0.2.1"]), roce("b", 0, &["192.0.2.2", "192.0.2.3"])];
        let options = Device::options().gid(IpAddr::from([192, 0, 2, 3]).into());
        assert_eq!(chosen(&devices, options.clone()), ("b", 3));
        assert!(faults(devices[0].clone(), options).contains("no GID with the address 192.0.2.3"));
    }

    #[test]
    fn each_unusable_port_is_named_with_its_cure() {
        let device = || roce("a", 0, &["192.0.2.1"]);
        let in_state = |state| {
            let mut device = device();
            device.ports[0].state = state;
            faults(device, Device::options())
        };
        assert!(in_state(PortState::Down).starts_with("a port 1 is down"));
        assert!(in_state(PortState::Initializing).contains("opensm"));
        assert!(faults(roce("a", 0, &[]), Device::options()).contains("IP address"));
        assert!(faults(device(), Device::options().port(2)).contains("no port 2"));
        assert!(
            faults(device(), Device::options().gid_index(7)).contains("GID 1 (192.0.2.1, RoCE v2)")
        );
    }
}
