//! The operations of one endpoint, by name.
//!
//! `slotmap` moves a whole entry in and out. Here one is built and dropped where it lies, which
//! spares a short receive two copies of it.

use std::ops::{Index, IndexMut};

use slotmap::{Key, KeyData};

use super::operation::{Operation, OperationId, Task};
use crate::buffer::Keep;

#[derive(Debug, Default)]
pub(super) struct Table {
    slots: Vec<Slot>,
    free: Vec<u32>,
}

#[derive(Debug)]
struct Slot {
    /// Tells this use of the slot from earlier ones. It is odd, as in every `slotmap` key.
    version: u32,
    operation: Option<Operation>,
}

#[inline(always)]
fn name(index: u32, version: u32) -> OperationId {
    KeyData::from_ffi(u64::from(version) << 32 | u64::from(index)).into()
}

#[inline(always)]
fn parts(id: OperationId) -> (usize, u32) {
    let bits = id.data().as_ffi();
    (bits as u32 as usize, (bits >> 32) as u32)
}

impl Table {
    #[inline(always)]
    pub(super) fn insert(&mut self, make: impl FnOnce() -> Operation) -> OperationId {
        let index = self.free.pop().unwrap_or_else(|| self.grow());
        let slot = &mut self.slots[index as usize];
        // A free slot has nothing to drop.
        std::mem::forget(slot.operation.replace(make()));
        name(index, slot.version)
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.slots.push(Slot { version: 1, operation: None });
        // So that `remove` never allocates.
        self.free.reserve(self.slots.len());
        u32::try_from(self.slots.len() - 1).expect("memory runs out first")
    }

    #[inline(always)]
    pub(super) fn get(&self, id: OperationId) -> Option<&Operation> {
        let (index, version) = parts(id);
        self.slots.get(index).filter(|slot| slot.version == version)?.operation.as_ref()
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, id: OperationId) -> Option<&mut Operation> {
        let (index, version) = parts(id);
        self.slots.get_mut(index).filter(|slot| slot.version == version)?.operation.as_mut()
    }

    /// Gives the buffer that it owned, if any.
    #[inline(always)]
    pub(super) fn remove(&mut self, id: OperationId) -> Option<Keep> {
        let (index, version) = parts(id);
        let slot = self.slots.get_mut(index).filter(|slot| slot.version == version)?;
        let operation = slot.operation.as_mut()?;
        let keep = operation.keep.take();
        if matches!(operation.task, Task::Receive(_)) {
            // It owns nothing else, which the compiler would take a call to find out.
            std::mem::forget(slot.operation.take());
        } else {
            slot.operation = None;
        }
        slot.version = version.wrapping_add(2);
        self.free.push(index as u32);
        keep
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (OperationId, &Operation)> {
        let slots = (0..).zip(&self.slots);
        slots
            .filter_map(|(index, slot)| Some((name(index, slot.version), slot.operation.as_ref()?)))
    }

    pub(super) fn into_operations(self) -> impl Iterator<Item = Operation> {
        self.slots.into_iter().filter_map(|slot| slot.operation)
    }
}

const RELEASED: &str = "an operation is used only until it is released";

impl Index<OperationId> for Table {
    type Output = Operation;

    #[inline(always)]
    fn index(&self, id: OperationId) -> &Operation {
        self.get(id).expect(RELEASED)
    }
}

impl IndexMut<OperationId> for Table {
    #[inline(always)]
    fn index_mut(&mut self, id: OperationId) -> &mut Operation {
        self.get_mut(id).expect(RELEASED)
    }
}
