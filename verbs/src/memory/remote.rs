//! A peer's memory, as named in requests.

#![forbid(unsafe_code)]

use std::ops::{Bound, RangeBounds};

use crate::{Error, Result};

/// The key that opens a peer's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "rkey")]
pub struct RemoteKey(pub u32);

/// A range of a peer's memory, with its key.
///
/// The peer's device checks every access, so a wrong value can only fail a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteRegion {
    address: u64,
    len: usize,
    key: RemoteKey,
}

impl RemoteRegion {
    /// The length of the byte form.
    pub const BYTES: usize = 20;

    /// Names memory that a peer described in some other way than [`to_bytes`](Self::to_bytes).
    pub const fn new(address: u64, len: usize, key: RemoteKey) -> Self {
        Self { address, len, key }
    }

    /// Where the range starts, in the peer's addresses.
    #[inline]
    pub fn address(self) -> u64 {
        self.address
    }

    /// The length in bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether the length is zero.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The key.
    #[inline]
    pub fn key(self) -> RemoteKey {
        self.key
    }

    /// The bytes in `range`, or `None` if it reaches outside.
    #[inline]
    pub fn get(self, range: impl RangeBounds<usize>) -> Option<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(before) => before.checked_add(1)?,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.checked_add(1)?,
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        let (address, len) = (self.address.checked_add(start as u64)?, end.checked_sub(start)?);
        (end <= self.len).then_some(Self { address, len, key: self.key })
    }

    /// The byte form: address (8 bytes), length (8) and key (4), each big-endian.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..8].copy_from_slice(&self.address.to_be_bytes());
        bytes[8..16].copy_from_slice(&self.len.to_be_bytes());
        bytes[16..].copy_from_slice(&self.key.0.to_be_bytes());
        bytes
    }

    /// Reads the [byte form](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let parse = || {
            let (address, rest) = bytes.split_first_chunk()?;
            let (len, key) = rest.split_first_chunk()?;
            let key = RemoteKey(u32::from_be_bytes(key.try_into().ok()?));
            Some(Self::new(u64::from_be_bytes(*address), usize::from_be_bytes(*len), key))
        };
        parse().ok_or(Error::Malformed("a remote region is 20 bytes"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REGION: RemoteRegion = RemoteRegion::new(0x1000, 16, RemoteKey(0x0102_0304));

    #[test]
    fn a_part_never_reaches_outside_the_whole() {
        assert_eq!(REGION.get(4..=7), Some(RemoteRegion::new(0x1004, 4, REGION.key())));
        assert_eq!(REGION.get(16..).map(RemoteRegion::len), Some(0));
        assert_eq!([REGION.get(..17), REGION.get(17..), REGION.get(..=usize::MAX)], [None; 3]);
        assert_eq!(RemoteRegion::new(u64::MAX, 16, REGION.key()).get(1..), None);
    }

    #[test]
    fn the_byte_form_is_as_documented() {
        let bytes = [0, 0, 0, 0, 0, 0, 0x10, 0, 0, 0, 0, 0, 0, 0, 0, 16, 1, 2, 3, 4];
        assert_eq!(REGION.to_bytes(), bytes);
        assert_eq!(RemoteRegion::from_bytes(&bytes).unwrap(), REGION);
        assert!(RemoteRegion::from_bytes(&bytes[1..]).is_err());
        assert!(RemoteRegion::from_bytes(&[0; 21]).is_err());
    }
}
