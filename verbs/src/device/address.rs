//! What queue pairs tell each other before they talk.

#![forbid(unsafe_code)]

use crate::{Error, Gid, Lid, Mtu, Result};

/// Queue pair numbers and packet sequence numbers have 24 bits.
pub(crate) const NUMBER_MASK: u32 = 0xff_ffff;

/// The number of a queue pair on its device. It may be given out again after a drop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "qp_num", alias = "QPN")]
pub struct QueuePairNumber(pub u32);

/// All that a peer needs in order to connect to a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueuePairAddress {
    /// The queue pair's number.
    pub number: QueuePairNumber,
    /// The sequence number of the first packet that it will send.
    #[doc(alias = "psn")]
    pub first_packet: u32,
    /// Its port's LID, which is zero on RoCE.
    pub lid: Lid,
    /// Its port's GID.
    pub gid: Gid,
    /// The largest packets that it offers to use.
    pub mtu: Mtu,
    /// How many reads it can be answering at once.
    pub reads_served: u8,
}

impl QueuePairAddress {
    /// The length of the byte form.
    pub const BYTES: usize = 28;

    /// The byte form, in which integers are big-endian.
    ///
    /// | Bytes | Field |
    /// |---|---|
    /// | 0..4 | `number` |
    /// | 4..8 | `first_packet` |
    /// | 8..10 | `lid` |
    /// | 10..26 | `gid` |
    /// | 26 | `mtu`, from 1 for 256 bytes to 5 for 4,096 |
    /// | 27 | `reads_served` |
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..4].copy_from_slice(&self.number.0.to_be_bytes());
        bytes[4..8].copy_from_slice(&self.first_packet.to_be_bytes());
        bytes[8..10].copy_from_slice(&self.lid.0.to_be_bytes());
        bytes[10..26].copy_from_slice(&self.gid.0);
        bytes[26..].copy_from_slice(&[self.mtu as u8, self.reads_served]);
        bytes
    }

    /// Reads the [byte form](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let bytes: [u8; Self::BYTES] =
            bytes.try_into().map_err(|_| Error::Malformed("a queue pair address is 28 bytes"))?;
        let [0, n2, n1, n0, 0, p2, p1, p0, l1, l0, gid @ .., mtu, reads_served] = bytes else {
            return Err(Error::Malformed("queue pair and packet numbers have 24 bits"));
        };
        Ok(Self {
            number: QueuePairNumber(u32::from_be_bytes([0, n2, n1, n0])),
            first_packet: u32::from_be_bytes([0, p2, p1, p0]),
            lid: Lid(u16::from_be_bytes([l1, l0])),
            gid: Gid(gid),
            mtu: Mtu::from_code(mtu.into()).ok_or(Error::Malformed("the MTU is unknown"))?,
            reads_served,
        })
    }
}

/// The number that a datagram must carry for a queue pair to take it. Others are dropped in silence.
///
/// Like a UDP port, it is agreed beforehand and is no secret. Keys from 2³¹ up are the system's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "qkey")]
pub struct QueueKey(pub u32);

/// Where a datagram queue pair is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct DatagramAddress {
    /// The queue pair's number.
    pub number: QueuePairNumber,
    /// Its port's LID, which is zero on RoCE.
    pub lid: Lid,
    /// Its port's GID. That of a sender within an InfiniBand subnet is not known, and is zero.
    pub gid: Gid,
    /// The class of traffic that reaches it, from 0 to 15.
    #[doc(alias = "sl")]
    pub service_level: u8,
}

impl DatagramAddress {
    /// The length of the byte form.
    pub const BYTES: usize = 23;

    /// The byte form, in which integers are big-endian.
    ///
    /// | Bytes | Field |
    /// |---|---|
    /// | 0..4 | `number` |
    /// | 4..6 | `lid` |
    /// | 6..22 | `gid` |
    /// | 22 | `service_level` |
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..4].copy_from_slice(&self.number.0.to_be_bytes());
        bytes[4..6].copy_from_slice(&self.lid.0.to_be_bytes());
        bytes[6..22].copy_from_slice(&self.gid.0);
        bytes[22] = self.service_level;
        bytes
    }

    /// Reads the [byte form](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let bytes: [u8; Self::BYTES] =
            bytes.try_into().map_err(|_| Error::Malformed("a datagram address is 23 bytes"))?;
        let [0, n2, n1, n0, l1, l0, gid @ .., service_level @ 0..16] = bytes else {
            return Err(Error::Malformed("a queue pair number has 24 bits, and a service level 4"));
        };
        Ok(Self {
            number: QueuePairNumber(u32::from_be_bytes([0, n2, n1, n0])),
            lid: Lid(u16::from_be_bytes([l1, l0])),
            gid: Gid(gid),
            service_level,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: [u8; 28] = *b"\0\x01\x02\x03\0\x04\x05\x06\x07\x08sixteen byte GID\x03\x10";

    #[test]
    fn the_byte_form_is_as_documented() {
        let address = QueuePairAddress {
            number: QueuePairNumber(0x01_0203),
            first_packet: 0x04_0506,
            lid: Lid(0x0708),
            gid: Gid(*b"sixteen byte GID"),
            mtu: Mtu::Bytes1024,
            reads_served: 16,
        };
        assert_eq!(address.to_bytes(), BYTES);
        assert_eq!(QueuePairAddress::from_bytes(&BYTES).unwrap(), address);
    }

    #[test]
    fn a_wrong_length_or_an_impossible_field_is_an_error() {
        assert!(QueuePairAddress::from_bytes(&BYTES[..27]).is_err());
        for index in [0, 4, 26] {
            let mut bytes = BYTES;
            bytes[index] = 9;
            assert!(matches!(QueuePairAddress::from_bytes(&bytes), Err(Error::Malformed(_))));
        }
    }

    #[test]
    fn a_datagram_address_has_the_documented_byte_form_and_no_other() {
        let bytes = *b"\0\x01\x02\x03\x07\x08sixteen byte GID\x0f";
        let address = DatagramAddress {
            number: QueuePairNumber(0x01_0203),
            lid: Lid(0x0708),
            gid: Gid(*b"sixteen byte GID"),
            service_level: 15,
        };
        assert_eq!(address.to_bytes(), bytes);
        assert_eq!(DatagramAddress::from_bytes(&bytes).unwrap(), address);
        assert!(DatagramAddress::from_bytes(&BYTES).is_err());
        for index in [0, 22] {
            let mut bytes = bytes;
            bytes[index] = 16;
            assert!(matches!(DatagramAddress::from_bytes(&bytes), Err(Error::Malformed(_))));
        }
    }
}
