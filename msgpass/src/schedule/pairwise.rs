//! All-to-all, with each block going straight to its rank.

use super::blocks::Places;
use super::ring::Hop;
use super::{Builder, IN_FLIGHT};

pub(super) fn alltoall(builder: &mut Builder, sent: &Places, received: &Places) {
    let Builder { rank, size, input, output, .. } = *builder;
    builder.copy(sent.block(input, rank), received.block(output, rank));

    // Sends go backwards round the ring and receives forwards, so each meets its match in the
    // batch of the same number.
    for first in (1..size).step_by(IN_FLIGHT) {
        let batch = (first..size).take(IN_FLIGHT).map(|distance| Hop::new(rank, size, distance));
        batch.clone().for_each(|hop| builder.send(hop.behind, sent.block(input, hop.behind)));
        batch.for_each(|hop| builder.receive(hop.ahead, received.block(output, hop.ahead)));
        builder.wait();
    }
}
