//! Bruck's all-to-all, for short blocks: each takes the hops that add up to the way it has to go.

use super::Builder;
use super::blocks::Places;
use super::ring::{self, Hop};

pub(super) fn alltoall(builder: &mut Builder, each: usize) {
    let Builder { rank, size, input, output, .. } = *builder;
    let even = Places::Even(each);
    // The block whose whole way is `way` always lies where it belongs at its last rank.
    let place = |way| even.block(output, Hop::new(rank, size, way).ahead);
    for way in 0..size {
        builder.copy(even.block(input, Hop::new(rank, size, way).behind), place(way));
    }

    for hop in ring::hops(builder) {
        let moving = (0..size).filter(|way| way & hop.distance != 0);
        let length = moving.clone().count() * each;
        let [leaving, arriving] = builder.scratch(0, 2 * length).split_at(length);
        for (index, way) in (0..).zip(moving.clone()) {
            builder.copy(place(way), even.block(leaving, index));
        }
        builder.send(hop.behind, leaving);
        builder.receive(hop.ahead, arriving);
        for (index, way) in (0..).zip(moving) {
            builder.copy(even.block(arriving, index), place(way));
        }
    }
}
