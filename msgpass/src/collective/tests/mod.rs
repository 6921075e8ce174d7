//! The algorithms alone, against plain reference results.

mod disagreement;
mod mock;
mod movement;
mod reductions;

use super::blocks::Blocks;
use super::tree::Tree;
use super::{Exchange, Sum, alltoall, gather, reduce, ring};
use crate::{Rank, Result};
use mock::Mock;

const SIZES: std::ops::RangeInclusive<u32> = 1..=17;

/// A collective of even blocks, which takes what it needs of the arguments.
type Call = fn(&mut Mock, Arguments) -> Result<()>;

/// Each with a length that is too much for its algorithm for short data, if it has one.
const CALLS: [(&str, usize, Call); 10] = [
    ("broadcast", 3000, |mock, mut a| a.tree.broadcast(mock, &mut a.ours)),
    ("reduce", reduce::SHORT + 1, |mock, mut a| reduce::reduce(mock, &a.tree, &mut a.ours, &Sum)),
    ("allreduce", reduce::SHORT + 1, |mock, mut a| reduce::allreduce(mock, &mut a.ours, &Sum)),
    ("gather", gather::RELAYED + 1, |mock, mut a| {
        gather::gather(mock, &a.tree, &a.ours, &mut a.all)
    }),
    ("scatter", gather::RELAYED + 1, |mock, mut a| {
        gather::scatter(mock, &a.tree, &a.all, &mut a.ours)
    }),
    ("allgather", 3000, |mock, mut a| ring::allgather(mock, &a.ours, &mut a.all)),
    ("alltoall", alltoall::RELAYED + 1, |mock, mut a| {
        alltoall::alltoall(mock, &a.all.clone(), &mut a.all)
    }),
    ("gather_varying", gather::RELAYED + 1, |mock, mut a| {
        let counted = a.tree.is_root().then_some(&a.blocks);
        gather::gather_varying(mock, &a.tree, &a.ours, &mut a.all, counted)
    }),
    ("scatter_varying", gather::RELAYED + 1, |mock, mut a| {
        let counted = a.tree.is_root().then_some(&a.blocks);
        gather::scatter_varying(mock, &a.tree, &a.all, &mut a.ours, counted)
    }),
    ("allgather_varying", 3000, |mock, mut a| {
        ring::allgather_varying(mock, &a.ours, &mut a.all, &a.blocks)
    }),
];

struct Arguments {
    tree: Tree,
    ours: Vec<u8>,
    all: Vec<u8>,
    blocks: Blocks,
}

fn make(call: Call, mock: &mut Mock, root: u32, length: usize) -> Result<()> {
    let (tree, all) = (tree(mock, root), for_all(mock, length));
    call(mock, Arguments { tree, ours: vec![0; length], all, blocks: Blocks::Even(length) })
}

fn tree(mock: &Mock, root: u32) -> Tree {
    Tree::new(mock, Rank(root)).unwrap()
}

fn for_all(mock: &Mock, each: usize) -> Vec<u8> {
    vec![0; mock.size() as usize * each]
}

fn succeed<T: Send>(size: u32, program: impl Fn(&mut Mock) -> Result<T> + Sync) -> Vec<T> {
    mock::run(size, program).into_iter().map(Result::unwrap).collect()
}

fn steps(size: u32, program: impl Fn(&mut Mock) -> Result<()> + Sync) -> usize {
    succeed(size, |mock| program(mock).map(|()| mock.steps)).into_iter().max().unwrap()
}

#[test]
fn short_and_empty_data_take_logarithmically_many_steps() {
    for (size, depth) in [(1, 0), (2, 1), (7, 3), (16, 4), (65, 7)] {
        assert_eq!(steps(size, |mock| ring::barrier(mock)), depth);
        for (name, _, call) in CALLS {
            let most = match name {
                "allgather" | "alltoall" => depth,
                "allreduce" => depth + usize::from(!size.is_power_of_two()),
                "gather_varying" => 3 * depth,
                _ => 2 * depth,
            };
            for length in [0, 8] {
                let taken = steps(size, |mock| make(call, mock, size / 3, length));
                assert!(taken <= most, "{name} of {length} bytes on {size} ranks took {taken}");
            }
        }
    }
}
