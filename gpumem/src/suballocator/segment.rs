//! Registering a pool's segment with a NIC.

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use farside_verbs::{MemoryKind, ProtectionDomain, RemoteAccess, Segment};

use crate::context::Shared;
use crate::driver::{Address, Refusal};
use crate::{Error, Kind, Result};

/// Frees a segment once the NIC has let go of it, which a clone of its `Segment` may put off.
struct Owner {
    context: Arc<Shared>,
    kind: Kind,
    memory: Range<Address>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: it came from `acquire`, and the pool drops its segment only when it is unused.
        unsafe { self.context.release(self.kind, self.memory.clone()) };
    }
}

/// Takes over `memory`, which has just been acquired. On failure it is released.
pub(super) fn register(
    domain: &ProtectionDomain,
    context: &Arc<Shared>,
    kind: Kind,
    memory: Range<Address>,
) -> Result<Segment, Refusal> {
    let start =
        NonNull::new(ptr::with_exposed_provenance_mut(memory.start)).expect("it is not null");
    let bytes = NonNull::slice_from_raw_parts(start, memory.len());
    let seen = if kind.is_host_visible() { MemoryKind::Host } else { MemoryKind::Opaque };
    let owner = Owner { context: context.clone(), kind, memory };
    // SAFETY: `owner` keeps the memory. Peers cannot write it, and an opaque segment is given only
    // to callers of the unsafe `Buffer::segment`.
    let segment = unsafe { domain.register_raw(bytes, seen, RemoteAccess::READ, owner) };
    segment.map_err(|error| match error {
        farside_verbs::Error::MemoryLock { .. } => Refusal::Exhausted(error.to_string()),
        error => Error::driver(format_args!("register a pool's {kind} memory"), error).into(),
    })
}
