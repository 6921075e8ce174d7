//! Memory to lend to a transport, with guard bytes on both sides.

use std::ops::Range;
use std::ptr::NonNull;

use farside_fabric::internal::transport::{MemoryExt, RegionExt};

use crate::conformance::ledger::difference;
use crate::transport::{Memory, Region};

const GUARD: u8 = 0xa5;
/// Odd, so that what is lent is not aligned.
const MARGIN: usize = 131;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Ordinary,
    Region,
}

/// No reference to its bytes is ever made, since a transport may be writing them.
pub(super) struct Block {
    /// Margins and all.
    whole: NonNull<[u8]>,
    /// Without one, `whole` is a leaked box.
    region: Option<Region>,
}

impl Block {
    pub(super) fn new(kind: Kind, contents: &[u8]) -> Self {
        let image = image(contents);
        let block = match kind {
            Kind::Ordinary => {
                Self { whole: Box::leak(image.clone().into_boxed_slice()).into(), region: None }
            }
            Kind::Region => {
                let region = Region::new(image.len()).expect("the kit gets some shared memory");
                let whole = NonNull::slice_from_raw_parts(region.bytes().cast(), image.len());
                Self { whole, region: Some(region) }
            }
        };
        block.store(&image);
        block
    }

    /// What lies between the margins.
    pub(super) fn memory(&self) -> Memory<'_> {
        Memory::new(self.whole, self.region.as_ref()).part(inside(self.whole.len()))
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let mut copy = vec![0; self.whole.len()];
        // SAFETY: both are that long. The kit looks only when no transfer may be writing.
        unsafe { copy.as_mut_ptr().copy_from(self.whole.cast().as_ptr(), copy.len()) };
        Snapshot(copy)
    }

    /// Overwrites it, as its next user would.
    pub(super) fn reuse(&self) {
        self.store(&vec![GUARD; self.whole.len()]);
    }

    fn store(&self, image: &[u8]) {
        assert_eq!(image.len(), self.whole.len());
        // SAFETY: both are that long. The kit writes only when no transfer may be using the block.
        unsafe { self.whole.cast::<u8>().as_ptr().copy_from(image.as_ptr(), image.len()) };
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.region.is_none() {
            // SAFETY: `new` leaked this box, and `Transfers` keeps a block while it is lent.
            drop(unsafe { Box::from_raw(self.whole.as_ptr()) });
        }
    }
}

/// A block's bytes at one moment.
#[derive(Clone, PartialEq)]
pub(super) struct Snapshot(Vec<u8>);

impl Snapshot {
    pub(super) fn contents(&self) -> &[u8] {
        &self.0[inside(self.0.len())]
    }

    /// Describes a guard byte that has changed.
    pub(super) fn trespass(&self) -> Option<String> {
        let Range { start, end } = inside(self.0.len());
        let before = self.0[..start].iter().rev().position(|&byte| byte != GUARD);
        let after = self.0[end..].iter().position(|&byte| byte != GUARD);
        (before.map(|gap| format!("the byte {} before its start changed", gap + 1)))
            .or(after.map(|gap| format!("the byte {} past its end changed", gap + 1)))
    }

    /// Describes how it differs from a block that holds `contents`.
    pub(super) fn change_from(&self, contents: &[u8]) -> Option<String> {
        self.trespass().or_else(|| difference(contents, self.contents()))
    }
}

fn image(contents: &[u8]) -> Vec<u8> {
    [&[GUARD; MARGIN], contents, &[GUARD; MARGIN]].concat()
}

fn inside(whole: usize) -> Range<usize> {
    MARGIN..whole - MARGIN
}
