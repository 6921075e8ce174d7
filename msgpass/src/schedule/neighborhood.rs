//! One message along each edge of a topology, all started together.
//!
//! Even an empty block is sent, so a length that its two ends disagree on always shows.

use super::blocks::Places;
use super::{Builder, Span};
use crate::topology::Topology;
use crate::{Error, Rank, Result};

/// `sent` gives the block for each place among the destinations.
pub(super) fn exchange(
    builder: &mut Builder,
    topology: &Topology,
    sent: impl Fn(u32) -> Span,
    received: &Places,
) -> Result<()> {
    let (us, output) = (Rank(builder.rank), builder.output);
    let sends = (0..).zip(topology.destinations()).map(|(place, &to)| (to, sent(place)));
    let receives = (topology.arrival_order())
        .map(|place| (topology.sources()[place], received.block(output, place as u32)));

    let is_ours = |&(rank, _): &(Rank, Span)| rank == us;
    let loops = sends.clone().filter(is_ours).zip(receives.clone().filter(is_ours));
    for ((_, from), (_, to)) in loops {
        if from.length != to.length {
            return Err(Error::lengths_differ(us, from.length, to.length));
        }
        builder.copy(from, to);
    }

    let is_remote = |&(rank, _): &(Rank, Span)| rank != us && rank != Rank::NOBODY;
    sends.filter(is_remote).for_each(|(to, span)| builder.send(to.0, span));
    receives.filter(is_remote).for_each(|(from, span)| builder.receive(from.0, span));
    builder.wait();
    Ok(())
}
