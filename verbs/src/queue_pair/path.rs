//! The way from our port to a peer's: by LID within an InfiniBand subnet, and otherwise by GID.

#![forbid(unsafe_code)]

use std::fmt::Display;

use crate::{Device, Error, Gid, Lid, LinkLayer, Result, sys};

/// As for IP, whose time to live it becomes on RoCE v2.
const HOP_LIMIT: u8 = 64;

pub(super) struct Path<'a> {
    device: &'a Device,
    lid: Lid,
    gid: Gid,
}

impl<'a> Path<'a> {
    pub(super) fn new(device: &'a Device, lid: Lid, gid: Gid) -> Self {
        Self { device, lid, gid }
    }

    pub(super) fn attributes(&self) -> Result<sys::ibv_ah_attr> {
        let (port, local) = (self.device.port(), self.device.gid());
        let origin = Origin {
            port: port.number,
            link_layer: port.link_layer,
            needs_global_route: port.needs_global_route,
            gid: local.gid,
            gid_index: local.index,
        };
        origin.toward(self.lid, self.gid).map_err(|why| self.unreachable(why))
    }

    /// Explains why the kernel would not take the attributes.
    pub(super) fn explain(&self, error: &Error) -> Error {
        self.unreachable(format!("{error}; check the route, or choose a GID on the peer's network"))
    }

    fn unreachable(&self, why: impl Display) -> Error {
        Error::Unreachable { reason: format!("{} does not reach {}: {why}", self.device, self.gid) }
    }
}

/// What a path depends on at our end.
#[derive(Clone, Copy)]
struct Origin {
    port: u8,
    link_layer: LinkLayer,
    needs_global_route: bool,
    gid: Gid,
    gid_index: u8,
}

impl Origin {
    fn toward(self, lid: Lid, gid: Gid) -> Result<sys::ibv_ah_attr, &'static str> {
        let has_gid = gid != Gid([0; 16]);
        let is_global = match self.link_layer {
            LinkLayer::InfiniBand if lid == Lid(0) => {
                return Err("the peer has no LID; choose an InfiniBand port at both ends");
            }
            LinkLayer::InfiniBand if self.needs_global_route && !has_gid => {
                return Err("this port needs a GID as well as a LID; have the peer send both");
            }
            LinkLayer::InfiniBand => {
                self.needs_global_route || has_gid && !gid.shares_subnet_with(self.gid)
            }
            LinkLayer::Ethernet if !has_gid => {
                return Err("RoCE needs a GID; have the peer choose one");
            }
            LinkLayer::Ethernet if gid.to_ip().is_ipv4() != self.gid.to_ip().is_ipv4() => {
                return Err("one is IPv4 and the other IPv6; choose GIDs of one kind");
            }
            LinkLayer::Ethernet => true,
        };
        Ok(sys::ibv_ah_attr {
            grh: sys::ibv_global_route {
                dgid: sys::ibv_gid { raw: gid.0 },
                sgid_index: self.gid_index,
                hop_limit: HOP_LIMIT,
                ..Default::default()
            },
            dlid: lid.0,
            is_global: is_global.into(),
            port_num: self.port,
            ..Default::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;

    fn gid(text: &str) -> Gid {
        text.parse::<IpAddr>().unwrap().into()
    }

    fn origin(link_layer: LinkLayer, address: &str) -> Origin {
        Origin { port: 2, link_layer, needs_global_route: false, gid: gid(address), gid_index: 3 }
    }

    fn fault(origin: Origin, lid: u16, peer: &str) -> &'static str {
        origin.toward(Lid(lid), gid(peer)).err().unwrap()
    }

    #[test]
    fn a_peer_in_our_infiniband_subnet_is_reached_by_its_lid_alone() {
        for peer in ["fe80::2", "::"] {
            let path = origin(LinkLayer::InfiniBand, "fe80::1").toward(Lid(7), gid(peer)).unwrap();
            assert_eq!((path.dlid, path.is_global, path.port_num, path.sl), (7, 0, 2, 0));
        }
    }

    #[test]
    fn infiniband_adds_a_global_route_for_another_subnet_or_a_port_that_demands_one() {
        let plain = origin(LinkLayer::InfiniBand, "fe80::1");
        let demanding = Origin { needs_global_route: true, ..plain };
        for (origin, peer) in [(plain, "fec0::2"), (demanding, "fe80::2")] {
            let path = origin.toward(Lid(7), gid(peer)).unwrap();
            assert_eq!((path.dlid, path.is_global), (7, 1));
            assert_eq!((path.grh.sgid_index, path.grh.hop_limit), (3, HOP_LIMIT));
        }
        assert!(fault(demanding, 7, "::").contains("needs a GID"));
    }

    #[test]
    fn roce_always_takes_a_global_route() {
        let path = origin(LinkLayer::Ethernet, "192.0.2.1").toward(Lid(0), gid("192.0.2.2"));
        assert_eq!(path.map(|path| (path.is_global, path.grh.sgid_index)), Ok((1, 3)));
    }

    #[test]
    fn a_peer_on_another_kind_of_network_is_refused_with_the_reason() {
        let roce = origin(LinkLayer::Ethernet, "192.0.2.1");
        assert!(fault(origin(LinkLayer::InfiniBand, "fe80::1"), 0, "192.0.2.2").contains("no LID"));
        assert!(fault(roce, 7, "::").contains("RoCE needs a GID"));
        assert!(fault(roce, 0, "fe80::2").contains("IPv6"));
    }
}
