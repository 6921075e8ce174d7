//! What comes before a collective's first step: its schedule, and the memory that the steps name.

use super::Execution;
use crate::collective::{Operands, Operation};
use crate::data::{Data, unusual};
use crate::raw::Engine;
use crate::{Error, NodeId, Result};

/// What the steps of a run work on. It borrows the operation and the execution's memory.
pub(super) struct Bound {
    /// They are all contiguous.
    pub(super) operands: Operands<'static>,
    /// The user's output, if the steps fill a packed copy of it.
    pub(super) scattered: Option<Box<Data<'static>>>,
}

impl Bound {
    #[inline(always)]
    pub(super) fn clear(&mut self) {
        self.operands.clear();
        self.scattered = None;
    }
}

// SAFETY: an execution changes threads only with an operation that is `Send`, and keeps it.
unsafe impl Send for Bound {}

impl Execution {
    /// Makes the schedule, unless it has it, and finds the memory that its steps name.
    ///
    /// # Safety
    ///
    /// As for [`advance`](Self::advance).
    #[inline(always)]
    pub(super) unsafe fn bind(
        &mut self,
        engine: &Engine,
        operation: *mut (dyn Operation + '_),
    ) -> Result<()> {
        if let Some(node) = engine.odd_member {
            return Err(members_differ(node));
        }
        self.check(engine)?;
        let operands = &raw mut self.bound.operands;
        // SAFETY: the caller keeps the operation in place until `end` or `abort` clears these.
        let lend = || unsafe { (*operation).lend(&mut *operands.cast()) };
        lend();
        // SAFETY: nothing else refers to them.
        let (planner, shape) = unsafe { ((*operands).planner, (*operands).shape()) };
        let is_new = self.planner != planner || self.planned_for != Some(shape);
        if is_new {
            unusual();
            self.planned_for = None;
            // SAFETY: as the caller promises, and the operation has its buffers back meanwhile.
            unsafe {
                (*operands).clear();
                (*operation).plan(self.communicator.group(), &mut self.schedule)?;
            }
            (self.planner, self.planned_for) = (planner, Some(shape));
            lend();
        }
        let [input, output, _] = &self.bound.operands.data;
        if is_new || !input.is_contiguous() || !output.is_contiguous() {
            self.lay_out_memory();
        }
        self.next_step = Some(0);
        Ok(())
    }

    /// Binds the scratch memory, and packed copies in place of the operands that are scattered.
    #[inline(never)]
    fn lay_out_memory(&mut self) {
        let [input, output, scratch] = &mut self.bound.operands.data;
        let packed = |data: &Data<'_>| if data.is_contiguous() { 0 } else { data.len() };
        let (length, alignment) =
            (self.schedule.scratch_length(), self.schedule.scratch_alignment());
        let needed = length + packed(input) + packed(output) + 3 * alignment;
        if self.memory.len() < needed {
            self.memory = vec![0; needed];
        }
        let mut rest = &mut self.memory[..];
        let mut allot = |length: usize| {
            let padding = rest.as_ptr().addr().wrapping_neg() & (alignment - 1);
            &mut rest.split_off_mut(..padding + length).expect("there is room")[padding..]
        };
        // SAFETY: only this function touches the memory, and it replaces all that is bound to it.
        let extend = |bytes: &mut [u8]| unsafe { Data::new_mut(bytes).extend() };
        *scratch = extend(allot(length));
        let mut pack = |data: &mut Data<'static>| {
            (!data.is_contiguous()).then(|| {
                let copy = allot(data.len());
                data.pack(0, copy);
                std::mem::replace(data, extend(copy))
            })
        };
        pack(input);
        self.bound.scattered = pack(output).map(Box::new);
    }
}

#[cold]
fn members_differ(node: NodeId) -> Error {
    Error::Misuse(format!(
        "node {node} has opened this communicator with other members than this node has, so they \
         can share no collective"
    ))
}
