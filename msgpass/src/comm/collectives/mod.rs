//! The blocking collectives. Each builds its operation, and runs it.

mod moving;
mod neighbors;
mod reducing;
mod vectors;

use std::panic::Location;

use crate::collective::{Call, Operation, in_place};
use crate::{Comm, Error, Result};

impl Comm {
    #[inline]
    #[track_caller]
    pub(super) fn run(&self, mut operation: impl Operation) -> Result<()> {
        self.lock()?.run(&self.communicator, &mut operation, Location::caller())
    }

    /// Takes our turn in a collective only to fail it, so that the other ranks learn why.
    ///
    /// A call that is two collectives must take both turns even if the first fails, since the first
    /// may have succeeded elsewhere. Otherwise the ranks would be out of step from then on.
    #[cold]
    #[track_caller]
    pub(super) fn fail(&self, name: &'static str, error: Error) -> Error {
        let why = || Error::Misuse(error.to_string());
        // Whatever this says, the cause is `error`.
        let _ = self.run(in_place(Call::of::<()>(name), [0_u8; 0], |_| Err(why())));
        error
    }
}
