//! Ports, and the addresses by which they are reached.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use crate::sys;

/// A description of a port, taken at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[doc(alias = "ibv_query_port", alias = "ibv_port_attr")]
pub struct Port {
    /// Its number on the device, counting from 1.
    pub number: u8,
    /// Whether it carries traffic.
    pub state: PortState,
    /// The kind of network it is on.
    pub link_layer: LinkLayer,
    /// Its InfiniBand address, or zero.
    pub lid: Lid,
    /// The largest packet payload that the link carries.
    pub mtu: Mtu,
    /// The nominal speed of the link, in megabits a second.
    pub megabits_per_second: u32,
    /// The longest send, write or read, in bytes.
    pub message_limit: usize,
    /// The entries of its GID table that are in use.
    pub gids: Vec<GidEntry>,
    /// Whether packets need a routing header even within an InfiniBand subnet.
    pub(crate) needs_global_route: bool,
}

/// Whether a port carries traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_port_state")]
pub enum PortState {
    /// It has no link.
    Down,
    /// It has a link, and waits for a subnet manager.
    Initializing,
    /// It is ready.
    Active,
}

/// The kind of network that a port is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkLayer {
    /// Peers are addressed by [`Lid`].
    InfiniBand,
    /// RoCE: peers are addressed by [`Gid`].
    Ethernet,
}

/// A port's address within an InfiniBand subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lid(pub u16);

/// A port's global address. On RoCE it is an IP address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[doc(alias = "ibv_gid")]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// The same address in IP's form, as IPv4 if it holds one.
    pub fn to_ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    pub(crate) fn is_link_local(self) -> bool {
        match self.to_ip() {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
    }

    pub(crate) fn shares_subnet_with(self, other: Self) -> bool {
        self.0[..8] == other.0[..8]
    }
}

impl From<IpAddr> for Gid {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self(address.to_ipv6_mapped().octets()),
            IpAddr::V6(address) => Self(address.octets()),
        }
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.to_ip(), f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gid({self})")
    }
}

/// One entry of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_query_gid", alias = "ibv_gid_entry")]
pub struct GidEntry {
    /// Its place in the table.
    pub index: u8,
    /// The address.
    pub gid: Gid,
    /// The protocol spoken from it.
    pub kind: GidKind,
}

impl fmt::Display for GidEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            GidKind::InfiniBand => "InfiniBand",
            GidKind::RoceV1 => "RoCE v1",
            GidKind::RoceV2 => "RoCE v2",
        };
        write!(f, "GID {} ({}, {kind})", self.index, self.gid)
    }
}

/// The protocol spoken from a GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_gid_type")]
pub enum GidKind {
    /// Native InfiniBand.
    InfiniBand,
    /// RoCE in bare Ethernet frames, which no router forwards.
    RoceV1,
    /// RoCE in UDP.
    RoceV2,
}

/// The largest payload of one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias = "ibv_mtu")]
#[repr(u32)]
#[non_exhaustive]
pub enum Mtu {
    /// 256 bytes.
    Bytes256 = sys::IBV_MTU_256,
    /// 512 bytes.
    Bytes512 = sys::IBV_MTU_512,
    /// 1,024 bytes, the most that fits a standard Ethernet frame.
    Bytes1024 = sys::IBV_MTU_1024,
    /// 2,048 bytes.
    Bytes2048 = sys::IBV_MTU_2048,
    /// 4,096 bytes.
    Bytes4096 = sys::IBV_MTU_4096,
}

impl Mtu {
    /// The size in bytes.
    pub fn bytes(self) -> usize {
        128 << self as u32
    }

    pub(crate) fn from_code(code: sys::ibv_mtu) -> Option<Self> {
        [Self::Bytes256, Self::Bytes512, Self::Bytes1024, Self::Bytes2048, Self::Bytes4096]
            .into_iter()
            .find(|&mtu| mtu as u32 == code)
    }
}
