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
    /// A success, and no datagram.
    #[inline(always)]
    pub(super) fn new(request: Posted, cargo: Cargo, queue_pair: QueuePairNumber) -> Self {
        let (Posted { token, operation, len, .. }, cargo) = (request, ManuallyDrop::new(cargo));
        Self { token, operation, len, status: Ok(()), queue_pair, is_datagram: false, cargo }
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
pub(super) fn take(cargo: &mut Cargo) -> Cargo {
    match cargo {
        Cargo::Nothing => Cargo::Nothing,
        _ => mem::replace(cargo, Cargo::Nothing),
    }
}
