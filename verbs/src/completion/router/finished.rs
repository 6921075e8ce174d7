//! A request that the device is done with, in a form that stays in registers.

use std::mem::{self, ManuallyDrop};

use super::Posted;
use crate::{Cargo, Failure, Operation, QueuePairNumber, Token};

pub(in crate::completion) struct Finished {
    pub(in crate::completion) token: Token,
    pub(in crate::completion) operation: Operation,
    pub(in crate::completion) len: u32,
    pub(in crate::completion) status: Result<(), Failure>,
    pub(in crate::completion) queue_pair: QueuePairNumber,
    /// Whether a datagram arrived, whose sender the router now has.
    pub(in crate::completion) is_datagram: bool,
    /// Dropped by hand: the compiler's own code for that is a call, which takes our address and so
    /// forces every field through memory.
    cargo: ManuallyDrop<Cargo>,
}

impl Finished {
    /// Takes the cargo out of `request`.
    #[inline(always)]
    pub(super) fn new(
        request: &mut Posted,
        status: Result<(), Failure>,
        queue_pair: QueuePairNumber,
    ) -> Self {
        let mut finished = Self::bare(request, status, queue_pair);
        finished.cargo = ManuallyDrop::new(take(&mut request.cargo));
        finished
    }

    /// Leaves the cargo in `request`.
    #[inline(always)]
    pub(super) fn bare(
        request: &Posted,
        status: Result<(), Failure>,
        queue_pair: QueuePairNumber,
    ) -> Self {
        let &Posted { token, operation, len, .. } = request;
        let cargo = ManuallyDrop::new(Cargo::Nothing);
        Self { token, operation, len, status, queue_pair, is_datagram: false, cargo }
    }

    #[inline(always)]
    pub(in crate::completion) fn cargo(&self) -> &Cargo {
        &self.cargo
    }

    #[inline(always)]
    pub(in crate::completion) fn into_cargo(mut self) -> Cargo {
        take(&mut self.cargo)
    }
}

impl Drop for Finished {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn discard(_: Cargo) {}

        if !matches!(*self.cargo, Cargo::Nothing) {
            discard(take(&mut self.cargo));
        }
    }
}

/// Touches only the tag when there is nothing to take.
#[inline(always)]
fn take(cargo: &mut Cargo) -> Cargo {
    match cargo {
        Cargo::Nothing => Cargo::Nothing,
        _ => mem::replace(cargo, Cargo::Nothing),
    }
}
