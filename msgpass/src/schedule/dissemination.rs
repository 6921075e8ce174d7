//! The dissemination barrier: an empty message along each hop of the ring.

use super::{Builder, Span, ring};

#[inline]
pub(super) fn barrier(builder: &mut Builder) {
    for hop in ring::hops(builder) {
        builder.send(hop.behind, Span::EMPTY);
        builder.receive_and_wait(hop.ahead, Span::EMPTY);
    }
}
