//! What a peer is told of memory that it may reach.

use super::memory::MemoryId;
use crate::transport::Access;

/// Some memory of the process that made the key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct MemoryKey {
    pub(super) address: usize,
    pub(super) length: usize,
    /// The shared memory that it lies in, and how far in.
    pub(super) shared: Option<(MemoryId, usize)>,
}

impl MemoryKey {
    /// Appends 40 bytes, which decode only with the same `cookie` and `access`.
    pub(super) fn encode(self, cookie: u64, access: Access, bytes: &mut Vec<u8>) {
        let (id, offset) = self.shared.map_or((0, 0), |(id, offset)| (id.0.get(), offset));
        let fields = [self.address as u64, self.length as u64, id, offset as u64];
        bytes.extend_from_slice(bytemuck::bytes_of(&fields));
        bytes.extend_from_slice(&checksum(fields, cookie, access).to_ne_bytes());
    }

    pub(super) fn decode(bytes: &[u8], cookie: u64, access: Access) -> Option<Self> {
        let [fields @ .., sum] = bytemuck::try_pod_read_unaligned::<[u64; 5]>(bytes).ok()?;
        let [address, length, id, offset] = fields;
        (sum == checksum(fields, cookie, access)).then(|| Self {
            address: address as usize,
            length: length as usize,
            shared: MemoryId::from_label(id).map(|id| (id, offset as usize)),
        })
    }

    /// The `length` bytes from `skip` on, if they are all inside.
    pub(super) fn part(self, skip: usize, length: usize) -> Option<Self> {
        (skip.checked_add(length)? <= self.length).then(|| Self {
            address: self.address.saturating_add(skip),
            length,
            shared: self.shared.map(|(id, offset)| (id, offset.saturating_add(skip))),
        })
    }
}

/// Catches a key that is damaged, or meant for another link or use. It does not stop a forger.
fn checksum(fields: [u64; 4], cookie: u64, access: Access) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mix = |sum: u64, field: u64| (sum ^ field).wrapping_mul(ODD).rotate_left(32);
    fields.into_iter().fold(mix(cookie, access as u64), mix)
}
