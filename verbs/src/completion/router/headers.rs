//! Where the device puts the 40 bytes that come before each datagram.

use std::net::{IpAddr, Ipv4Addr};
use std::ptr;

use crate::completion::reader::Slot;
use crate::{
    Buffer, DatagramAddress, Gid, Lid, LinkLayer, ProtectionDomain, QueuePairNumber, Result, sys,
};

pub(in crate::completion) const HEADER_LEN: u32 = 40;

/// A global route header, or on RoCE v2 an IPv6 header, or an IPv4 header after 20 undefined bytes.
type Header = [u8; HEADER_LEN as usize];

/// One header for each receive in flight, found by the low bits of its `wr_id`.
pub(crate) struct Headers {
    memory: Buffer,
    mask: u32,
    link_layer: LinkLayer,
}

impl Headers {
    pub(super) fn new(domain: &ProtectionDomain, depth: usize) -> Result<Self> {
        let count = depth.next_power_of_two();
        Ok(Self {
            memory: domain.buffer(count * size_of::<Header>())?,
            mask: count as u32 - 1,
            link_layer: domain.device().port().link_layer,
        })
    }

    #[inline]
    pub(super) fn element(&self, id: u64) -> sys::ibv_sge {
        let first = self.memory.element(HEADER_LEN);
        let offset = u64::from(id as u32 & self.mask) * u64::from(HEADER_LEN);
        sys::ibv_sge { addr: first.addr + offset, ..first }
    }

    /// Who sent the datagram whose entry is in `slot`.
    ///
    /// # Safety
    ///
    /// The receive `id` must have completed, and its place must not yet be free for another.
    pub(super) unsafe fn sender(&self, id: u64, slot: &impl Slot) -> DatagramAddress {
        let place = ptr::with_exposed_provenance::<Header>(self.element(id).addr as usize);
        // SAFETY: the place lies within `memory`, and the caller says that the device has left it.
        let header = unsafe { place.read() };
        let number = QueuePairNumber(slot.source_queue_pair());
        match self.link_layer {
            LinkLayer::InfiniBand => DatagramAddress {
                number,
                lid: Lid(slot.source_lid()),
                gid: if slot.has_grh() { global_source(&header) } else { Gid([0; 16]) },
                service_level: slot.service_level(),
            },
            // Adapters put other things in the entry's LID and service level here.
            LinkLayer::Ethernet => {
                DatagramAddress { number, lid: Lid(0), gid: roce_source(&header), service_level: 0 }
            }
        }
    }
}

fn global_source(header: &Header) -> Gid {
    Gid(std::array::from_fn(|index| header[8 + index]))
}

/// Undefined bytes may look like version 6, so then the IPv4 checksum decides.
fn roce_source(header: &Header) -> Gid {
    let ipv4 = &header[20..];
    let sum: u32 = ipv4.chunks(2).map(|word| u32::from(word[0]) << 8 | u32::from(word[1])).sum();
    if header[0] >> 4 == 6 && !(ipv4[0] == 0x45 && sum.is_multiple_of(0xffff)) {
        return global_source(header);
    }
    IpAddr::V4(Ipv4Addr::new(ipv4[12], ipv4[13], ipv4[14], ipv4[15])).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv4_source_is_found_whatever_precedes_its_header() {
        let ipv4 = [0x45, 0, 0, 60, 0, 0, 0x40, 0, 64, 17, 0xb6, 0xad, 192, 0, 2, 1, 192, 0, 2, 2];
        for undefined in [0, 0x60] {
            let mut header = [undefined; 40];
            header[20..].copy_from_slice(&ipv4);
            assert_eq!(roce_source(&header).to_string(), "192.0.2.1");
        }
    }

    #[test]
    fn an_ipv6_source_is_not_mistaken_for_an_ipv4_header() {
        let source = Gid::from("2001:db8::4500:1".parse::<IpAddr>().unwrap());
        let mut header = [0; 40];
        header[0] = 0x60;
        header[8..24].copy_from_slice(&source.0);
        assert_eq!((header[20], roce_source(&header)), (0x45, source));
    }
}
