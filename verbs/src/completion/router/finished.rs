//! A request that the device is done with, in a form that stays in registers.

use std::mem::{self, ManuallyDrop};

use super::Posted;
use crate::{Failure, Operation, QueuePairNumber, Resources, Token};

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
    resources: ManuallyDrop<Resources>,
}

impl Finished {
    /// A success, and no datagram.
    #[inline(always)]
    pub(super) fn new(request: Posted, resources: Resources, queue_pair: QueuePairNumber) -> Self {
        let (Posted { token, operation, len, .. }, resources) =
            (request, ManuallyDrop::new(resources));
        Self { token, operation, len, status: Ok(()), queue_pair, is_datagram: false, resources }
    }

    #[inline(always)]
    pub(in crate::completion) fn resources(&self) -> &Resources {
        &self.resources
    }

    #[inline(always)]
    pub(in crate::completion) fn into_resources(mut self) -> Resources {
        take(&mut self.resources)
    }
}

impl Drop for Finished {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn discard(_: Resources) {}

        if !matches!(*self.resources, Resources::Nothing) {
            discard(take(&mut self.resources));
        }
    }
}

/// Touches only the tag when there is nothing to take.
#[inline(always)]
pub(super) fn take(resources: &mut Resources) -> Resources {
    match resources {
        Resources::Nothing => Resources::Nothing,
        _ => mem::replace(resources, Resources::Nothing),
    }
}
