//! Users' code that panics in a flush.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::network::Shared;
use super::rank::Rank;
use crate::core::Member;
use crate::core::bulk::Deferred;
use crate::data::Aliased;

struct PanicsWhenDropped;

impl Drop for PanicsWhenDropped {
    fn drop(&mut self) {
        resume_unwind(Box::new("as asked"));
    }
}

#[test]
fn a_deferred_action_that_panics_leaves_none_for_later() {
    let (mut rank, count) = (Rank::new(0, &Shared::new(0)), Arc::new(()));
    let buffers =
        [Aliased::new(PanicsWhenDropped).keep_alive(), Aliased::new(count.clone()).keep_alive()];
    rank.protocol.deferred.extend(buffers.map(|buffer| (Member(1), Deferred::Free(buffer))));

    let panic = catch_unwind(AssertUnwindSafe(|| rank.flush())).unwrap_err();
    assert_eq!((panic.downcast_ref(), Arc::strong_count(&count)), (Some(&"as asked"), 1));
}
