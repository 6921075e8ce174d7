//! Users' code that panics in a flush.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::network::Shared;
use super::rank::Rank;
use crate::matching::Member;
use crate::protocol::bulk::Chore;

struct PanicsWhenDropped;

impl Drop for PanicsWhenDropped {
    fn drop(&mut self) {
        resume_unwind(Box::new("as asked"));
    }
}

#[test]
fn a_chore_that_panics_leaves_none_for_later() {
    let (mut rank, witness) = (Rank::new(0, &Shared::new(0)), Arc::new(()));
    let chores = [Chore::Free(Box::new(PanicsWhenDropped)), Chore::Free(Box::new(witness.clone()))];
    rank.protocol.chores.extend(chores.map(|chore| (Member(1), chore)));

    let panic = catch_unwind(AssertUnwindSafe(|| rank.flush())).unwrap_err();
    assert_eq!((panic.downcast_ref(), Arc::strong_count(&witness)), (Some(&"as asked"), 1));
}
