//! Each block follows its own edge.

use super::*;
use crate::topology::{Dimension, Grid, Topology};

#[test]
fn in_a_grid_what_goes_to_one_side_arrives_from_the_other() {
    let axes = [1, 2, 3].into_iter().flat_map(|n| [Dimension::open(n), Dimension::periodic(n)]);
    let pairs = axes.clone().flat_map(|first| axes.clone().map(move |second| [first, second]));
    for [first, second] in pairs {
        let (dimensions, size) =
            ([first, Dimension::periodic(1), second], first.size * second.size);
        let grid = |rank| Topology::cartesian(Grid::new(&dimensions, Rank(rank), size).unwrap());
        let topologies: &Vec<_> = &(0..size).map(grid).collect();
        let around = |rank: u32, sent: &dyn Fn(u32, u32) -> Vec<u8>| {
            joined(6, |side| match topologies[rank as usize].sources()[side as usize] {
                Rank::NOBODY => untouched(3),
                Rank(from) => sent(from, side ^ 1),
            })
        };
        for job in Job::every_way(size, 1).map(|job| Job { topologies, ..job }) {
            job.expect(
                |rank| [joined(6, |side| block(rank, side, 3)), untouched(18)],
                |it| plan::neighbor_alltoall(it, None, None),
                |rank| around(rank, &|from, side| block(from, side, 3)),
            );
            job.expect(
                |rank| [block(rank, 0, 3), untouched(18)],
                |it| plan::neighbor_allgather(it, None),
                |rank| around(rank, &|from, _| block(from, 0, 3)),
            );
        }
    }
}

#[test]
fn in_a_graph_repeated_edges_match_in_order() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = random.u32(1..6);
        // An edge's number is its place here. Destinations keep that order, and sources do not.
        let edge = |_| (random.u32(..size), random.u32(..size), random.usize(..4));
        let edges: Vec<_> = (0..).zip((0..seed).map(edge)).collect();
        let mut by_source = edges.clone();
        by_source.sort_by_key(|&(_, (from, ..))| from);

        let leaving = |rank| edges.iter().filter(move |(_, (from, ..))| *from == rank);
        let arriving = |rank| by_source.iter().filter(move |(_, (_, to, _))| *to == rank);
        let graph = |rank| {
            let sources = arriving(rank).map(|&(_, (from, ..))| Rank(from)).collect();
            Topology::graph(sources, leaving(rank).map(|&(_, (_, to, _))| Rank(to)).collect())
        };
        let topologies: &Vec<_> = &(0..size).map(graph).collect();
        let bytes = |&(number, (.., length)): &(u32, (u32, u32, usize))| block(number, 0, length);
        let counts =
            |blocks: Vec<Vec<u8>>| Blocks::from(Vec::from_iter(blocks.iter().map(Vec::len)));
        let outgoing = |rank| Vec::from_iter(leaving(rank).map(bytes));
        let incoming = |rank| Vec::from_iter(arriving(rank).map(bytes));

        for job in Job::every_way(size, 1).map(|job| Job { topologies, ..job }) {
            job.expect(
                |rank| [outgoing(rank).concat(), untouched(incoming(rank).concat().len())],
                |it| {
                    let (sent, received) = (counts(outgoing(it.rank)), counts(incoming(it.rank)));
                    plan::neighbor_alltoall(it, Some(&sent), Some(&received))
                },
                |rank| incoming(rank).concat(),
            );
        }
    }
}
